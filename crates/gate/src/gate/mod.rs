//! The one door: judge, save the pre-image, log, and only then hand out a [`Permit`].

mod connect;
mod denial;
mod facts;
mod held_files;
mod holds;
mod judge;
mod lease;
mod nested;
mod observations;
mod operation;
mod owner;
mod permit;
mod privilege;
mod questions;
mod reading;
mod request;
mod survey;
mod terms;
#[cfg(test)]
mod tests;
mod tickets;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use nix::errno::Errno;
use parking_lot::{RwLock, RwLockWriteGuard};

use crate::audit::{Caller, Callers, Event, Log, Op};
use crate::journal::{Effect, Journal};
use denial::{Denial, JudgeError};
use facts::{SessionFacts, TreeFacts};
use holds::LayerTerms;
use observations::Observations;
use permit::Sharing;
use tickets::Tickets;
use writeward_policy::advice::Adviser;
use writeward_policy::policy::{Act, Holding, Policy, Rule};
use writeward_sys::sharing::write_patiently;

pub use connect::{Connection, Judge};
pub use holds::{Hold, Meter};
pub use lease::Lease;
pub use operation::{Attribute, Contents, NewMode, Operation};
pub use owner::Owner;
pub use permit::{Permit, Route};
pub use questions::{Answer, Audience, Choice, Prompt, Question, Requester, Stop, Topic, Unit};
pub use request::Request;
pub use survey::{Holder, Survey};

pub struct Gate {
    policy: RwLock<Arc<Policy>>,
    /// The policy as it was before the first held link or git config tightened it.
    policy_before_holds: OnceLock<Arc<Policy>>,
    /// Rises when the policy changes, so that open descriptors are judged again.
    revision: AtomicU64,
    observations: Observations,
    searched: nested::SearchedDirs,
    log: Arc<Log>,
    callers: Callers,
    journal: Option<Arc<Journal>>,
    questions: questions::Questions,
    /// Every permit shares it.
    running: RwLock<()>,
}

/// What a record says of an operation, whatever the verdict.
#[derive(Clone, Copy)]
struct Attempt<'a> {
    op: Op,
    path: &'a Path,
    to: Option<&'a Path>,
    caller: &'a Arc<Caller>,
}

impl Gate {
    pub fn new(policy: Policy, log: Arc<Log>, journal: Option<Arc<Journal>>) -> Self {
        let gate = Self {
            policy: RwLock::new(Arc::new(policy)),
            policy_before_holds: OnceLock::new(),
            revision: AtomicU64::new(0),
            observations: Observations::default(),
            searched: Default::default(),
            log,
            callers: Callers::default(),
            journal,
            questions: Default::default(),
            running: RwLock::default(),
        };
        gate.offer_dropped_variables();
        gate
    }

    pub fn policy(&self) -> Arc<Policy> {
        self.policy.read().clone()
    }

    /// The real disk and what the session has done so far, for a question that changes nothing.
    pub fn facts(&self) -> SessionFacts<'_> {
        SessionFacts::on_disk(&self.observations)
    }

    /// When this returns, nothing that only the old policy allowed is still under way.
    pub fn update_policy(
        &self,
        change: impl FnOnce(&Policy) -> anyhow::Result<Policy>,
    ) -> anyhow::Result<()> {
        let _quiet = self.pause();
        let mut policy = self.policy.write();
        *policy = Arc::new(change(&policy)?);
        self.revision.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Extends the restrictions on a symlink to its target, before the kernel follows it.
    pub fn note_link(&self, link: &Path) {
        self.tighten(|policy| policy.through_link(link));
    }

    /// Lets the rules follow a directory that was moved outside the session.
    pub fn note_outside_move(&self, from: &Path, to: &Path) {
        self.tighten(|policy| policy.after_move(from, to));
    }

    /// Replaces the policy with a `tighter` one, if there is one. It waits for no other request.
    pub fn tighten(&self, tighter: impl Fn(&Policy) -> Option<Policy>) {
        if tighter(&self.policy()).is_some() {
            let mut policy = self.policy.write();
            if let Some(tighter) = tighter(&policy) {
                *policy = Arc::new(tighter);
                self.revision.fetch_add(1, Ordering::Release);
            }
        }
    }

    /// Waits for the changes under way, and lets no other start while the guard lives.
    pub fn pause(&self) -> RwLockWriteGuard<'_, ()> {
        write_patiently(&self.running)
    }

    pub fn log(&self) -> &Arc<Log> {
        &self.log
    }

    pub fn callers(&self) -> &Callers {
        &self.callers
    }

    pub fn journal(&self) -> Option<&Arc<Journal>> {
        self.journal.as_ref()
    }

    /// A thread must drop one permit before it asks for the next, or it could deadlock with `pause`.
    pub fn admit<'a>(
        &'a self,
        request: Request<'a, '_>,
        survey: &dyn Survey,
    ) -> Result<Permit<'a>, Stop> {
        self.expire_task_grants();
        let running = self.running.read();
        self.note_nested_repos(&request);
        // Read first: `note_link` may tighten the policy while this request is being judged.
        let revision = self.revision.load(Ordering::Acquire);
        let policy = self.policy();
        let caller = request
            .who
            .caller
            .clone()
            .unwrap_or_else(|| self.callers.identify(request.who.thread));
        let to = request
            .operation
            .to()
            .or((request.op == Op::Link).then_some(request.path));
        let attempt = Attempt {
            op: request.op,
            path: request.path,
            to,
            caller: &caller,
        };
        let policy = self.policy_for(policy, &caller, [Some(request.path), to]);
        // A write that lands must not reach the real file through a name that is staged.
        let is_staged = |path: &Path| self.journal.as_ref().is_some_and(|it| it.is_staged(path));
        let request =
            match request.other_names.iter().any(|it| is_staged(it)) && !is_staged(request.path) {
                true => Request {
                    other_names: &[],
                    ..request
                },
                false => request,
            };
        let beneath = survey.holder().map(|it| TreeFacts(it.beneath(), None));
        let tree = TreeFacts(survey, beneath.as_ref());
        let facts = SessionFacts::new(&tree, &self.observations);
        let policies = (&*policy, self.policy_before_holds.get().map(Arc::as_ref));
        let allowed =
            judge::judge(policies, survey, &facts, &request).map_err(|error| match error {
                JudgeError::Denied(denial) => {
                    self.ask_or_refuse_change(attempt, denial, request.who)
                }
                JudgeError::Failed(errno) => errno.into(),
            })?;
        self.require_consent(attempt, &allowed.asks, request.who)?;

        let mut permit = Permit::new(request.path, request.operation);
        (permit.route, permit.sharing) = (allowed.route, allowed.sharing);
        permit.layer = survey.holder().map(|_| {
            Arc::new(LayerTerms {
                holds: allowed.holds,
                caller: caller.clone(),
                journal: self.journal.clone(),
            })
        });
        let other_names = if matches!(permit.sharing, Sharing::Only(_)) {
            request.other_names
        } else {
            &[]
        };
        // These get new inodes on the way, which undo would else take for someone else's edits.
        let renewed = permit.renewed_sources();
        let changes = permit.changes(other_names, survey.is_scratch(request.path));
        let renewals = renewed.iter().map(|it| (Effect::Rewrite, it.as_path()));
        permit.tickets = self.save(attempt, renewals.chain(changes), request.in_use)?;

        if allowed.lands {
            let scratch = matches!(permit.route, Route::Scratch | Route::Draft);
            self.allow(attempt, allowed.rule, scratch)?;
        }
        if let Some((path, holding, rule)) = &allowed.held {
            self.record_held(attempt, path, *holding, rule)?;
        }
        if let Operation::Open { .. } | Operation::Create { .. } = request.operation {
            permit.terms = Some(self.terms(&permit, (allowed.rule, revision), other_names, caller));
        }
        permit.running = Some(running);
        Ok(permit)
    }

    fn save<'c>(
        &self,
        attempt: Attempt,
        changes: impl Iterator<Item = (Effect<'c>, &'c Path)>,
        in_use: bool,
    ) -> Result<Tickets, Errno> {
        Tickets::open(
            self.journal.as_ref(),
            changes,
            in_use,
            attempt.caller.exe.as_deref(),
        )
        .map_err(|error| {
            self.refuse(
                attempt,
                &Denial::because(attempt.path, format!("{error:#}")),
            )
        })
    }

    fn allow(&self, attempt: Attempt, rule: &Rule, scratch: bool) -> Result<(), Errno> {
        let event = Event {
            scratch,
            cause: Some(rule.cause),
            ..attempt.event(true, &rule.text)
        };
        self.record(&event).then_some(()).ok_or(Errno::EACCES)
    }

    /// A cache is routine. For all else, the record says that the real disk was not changed.
    fn record_held(
        &self,
        attempt: Attempt,
        path: &Path,
        holding: Holding,
        rule: &str,
    ) -> Result<(), Errno> {
        let event = Event {
            expected: holding == Holding::State,
            obstacle: Some(path),
            ..attempt.event(holding == Holding::Cache, rule)
        };
        self.log.append_held(&event).map_err(|_| Errno::EACCES)
    }

    fn refuse(&self, attempt: Attempt, denial: &Denial) -> Errno {
        let policy = self.policy();
        let act = act_of(attempt.op);
        let (facts, program) = (self.facts(), attempt.caller.program());
        let adviser = Adviser::new(&policy, &facts).about(&program);
        let remedy = (denial.rule).map(|rule| adviser.remedy_for(act, &denial.path, rule));
        self.record(&Event {
            // Tools answer EXDEV by copying, so nothing has gone wrong for them.
            expected: denial.errno == Errno::EXDEV || policy.expects(&denial.path),
            cause: denial.rule.map(|rule| rule.cause),
            remedy: remedy.as_deref(),
            obstacle: Some(&denial.path),
            ..attempt.event(false, &denial.reason)
        });
        denial.errno
    }

    fn record(&self, event: &Event) -> bool {
        self.log.append(event).is_ok()
    }
}

/// The act that stands for `op` in advice, unless it changes nothing.
pub fn act_of(op: Op) -> Option<Act> {
    op.is_change().then_some(match op {
        Op::Symlink => Act::PlaceSpecial,
        Op::Mkdir => Act::PlaceDirectory,
        Op::Create | Op::Rename | Op::Link | Op::Mknod => Act::PlaceFile,
        _ => Act::Modify,
    })
}

impl<'a> Attempt<'a> {
    fn event(self, allowed: bool, rule: &'a str) -> Event<'a> {
        Event {
            op: self.op,
            path: Some(self.path),
            to: self.to,
            host: None,
            allowed,
            rule,
            caller: self.caller,
            cause: None,
            scratch: false,
            expected: false,
            remedy: None,
            obstacle: None,
        }
    }
}
