//! The supervisor's side of an agent's hooks.

use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::turns::Turns;
use crate::advice::Adviser;
use crate::connect::{Bulletin, Moment, Notice, Tidings};
use crate::gate::Gate;
use crate::policy::{Act, Outcome};
use crate::session::connection::resolved;
use crate::session::store::Record;

pub struct Herald {
    record: Record,
    gate: Arc<Gate>,
    turns: Arc<Turns>,
    bulletin: Mutex<Bulletin>,
    log: Mutex<Option<crate::audit::Reader>>,
}

impl Herald {
    pub fn new(record: &Record, gate: &Arc<Gate>, turns: &Arc<Turns>) -> Herald {
        Herald {
            record: record.clone(),
            gate: Arc::clone(gate),
            turns: Arc::clone(turns),
            bulletin: Mutex::default(),
            log: Mutex::new(crate::audit::Reader::open(&record.log_path()).ok()),
        }
    }

    pub fn answer(&self, moment: Moment) -> Tidings {
        let bulletin = &mut *self.bulletin.lock();
        match moment {
            Moment::Start => {
                bulletin.forget();
                Tidings {
                    to_model: Adviser::new(&self.gate.policy(), &self.gate.facts()).brief(),
                    to_person: String::new(),
                }
            }
            Moment::Prompt(words) => {
                let mut tidings = bulletin.tell(self.unheard(), &self.turns.take_notes());
                bulletin.forget();
                if let Err(error) = self.turns.begin(&words) {
                    tidings.to_person = format!("writeward could not begin a turn: {error:#}");
                }
                tidings
            }
            Moment::BeforeChange(paths) => {
                let foreseen = paths.iter().filter_map(|path| self.foresee(path));
                bulletin.tell(foreseen.collect(), &[])
            }
            Moment::AfterTool { in_subagent: true } => bulletin.tell_subagent(self.unheard()),
            Moment::AfterTool { in_subagent: false } => {
                bulletin.tell(self.unheard(), &self.turns.take_notes())
            }
        }
    }

    fn unheard(&self) -> Vec<Notice> {
        let mut log = self.log.lock();
        std::iter::from_fn(|| log.as_mut()?.next_record().ok()?)
            .filter(|record| !record.allowed && !record.expected)
            .map(|record| Notice::refused(&record, self.record.places()))
            .collect()
    }

    /// The notice that a write to `path` would earn.
    fn foresee(&self, path: &Path) -> Option<Notice> {
        let (policy, facts) = (self.gate.policy(), self.gate.facts());
        let path = resolved(&self.record.unmirrored(path));
        let act = match path.exists() {
            true => Act::Modify,
            false => Act::CreateFile,
        };
        let verdict = policy.verdict(act, &path, &facts);
        (verdict.outcome == Outcome::Deny).then(|| {
            let remedy = Adviser::new(&policy, &facts).remedy(&path, verdict.rule);
            Notice::foreseen(&path, &verdict.rule.text, &remedy, self.record.places())
        })
    }
}
