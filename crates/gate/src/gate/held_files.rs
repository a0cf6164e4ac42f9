//! What the gate does about a file once it is held.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};

use super::{Gate, Operation, Owner, Permit};
use crate::audit::{Caller, Event, Op};
use writeward_policy::policy::{MAX_FACT_BYTES, Policy};
use writeward_sys::fs::{self, Kind};

const KNOWN_RULE: &str = "a version of this tracked file that you have had before";

impl Gate {
    /// A path is protected if the real tree or the session's protects it, and a held symlink or git
    /// config can do that. The layer has the entry for `path` at `stored`.
    pub fn note_held(&self, path: &Path, stored: &Path, is_in_view: impl FnOnce() -> bool) {
        let is_config = path.ends_with("config") || path.ends_with("config.worktree");
        match fs::stat(stored) {
            Ok(stat)
                if stat.kind != Kind::Symlink && (!is_config || stat.size > MAX_FACT_BYTES) => {}
            Ok(stat) if is_in_view() => match stat.kind {
                Kind::Symlink => {
                    let target = fs::read_link(stored).ok();
                    self.tighten_for_hold(|it| {
                        it.through_link_to(path, Some(target.as_ref()?.as_ref()))
                    });
                }
                _ => {
                    let mut bytes = Vec::new();
                    let _ = fs::open_regular(stored).and_then(|mut it| it.read_to_end(&mut bytes));
                    self.tighten_for_hold(|it| it.with_git_config(path, &bytes));
                }
            },
            _ => {}
        }
    }

    fn tighten_for_hold(&self, tighter: impl Fn(&Policy) -> Option<Policy>) {
        self.tighten(|policy| {
            let remember = || Arc::new(policy.clone());
            tighter(policy).inspect(|_| _ = self.policy_before_holds.get_or_init(remember))
        });
    }

    /// A permit to land a held version that the person has had on the real disk before, as a change
    /// by `program`, or to make or remove a directory for it. The gate must be paused.
    pub fn admit_known_version<'a>(
        &self,
        path: &'a Path,
        operation: Operation<'a>,
        program: Option<&Path>,
    ) -> anyhow::Result<Permit<'a>> {
        let is_own = self.policy().is_in_own_checkout(path);
        ensure!(is_own, "it is in none of the session's checkouts");
        let journal = self.journal().context("the session has no journal")?;
        let permit = Owner::new(journal.clone()).permit(path, operation)?;
        self.log().append(&Event {
            op: match operation {
                Operation::Install { .. } => Op::Create,
                operation => operation.op(),
            },
            path: Some(path),
            to: None,
            host: None,
            allowed: true,
            rule: KNOWN_RULE,
            cause: None,
            caller: &Caller::new(None, None, program.map(Into::into), Vec::new()),
            scratch: false,
            expected: false,
            remedy: None,
            obstacle: None,
        })?;
        Ok(permit)
    }
}
