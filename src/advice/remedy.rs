//! What a person can do about a refusal.

use std::path::{Path, PathBuf};

use super::Adviser;
use super::need::{GRANT_THE_FILE_INSTEAD, Needs};
use crate::load::REPO_POLICY;
use crate::policy::{Act, Cause, Effect, Outcome, Rule};
use crate::text::shell_word;

pub const TO_HOLD: &str = "to hold: --hold";

impl Adviser<'_> {
    /// Whether `--hold` would have let the refused `act` succeed.
    pub fn would_hold(&self, path: &Path, act: Act) -> bool {
        let policy = self.policy;
        if policy.holds() || policy.setup.repo_forbids_holding {
            return false;
        }
        match policy.verdict_with(true, act, path, self.facts).outcome {
            Outcome::Hold(_) => true,
            Outcome::Vet(_) => {
                (policy.index).with(path, |subject, hits| policy.may_hold(subject, hits))
            }
            _ => false,
        }
    }

    /// What would lift `rule`, which refused something at `path`.
    pub fn remedy(&self, path: &Path, rule: &Rule) -> String {
        let pattern = shell_word(self.policy.pattern_for(path));
        let is_granted = self.policy.is_granted(path, Act::PlaceFile);
        let also_write = if is_granted {
            String::new()
        } else if self.is_scoped_by_file(path) {
            ", and add it to the write set".to_owned()
        } else {
            format!(" {}", self.granting_flags(path))
        };
        match rule.cause {
            Cause::OwnFiles => "no session can change that".into(),
            Cause::Credential => {
                format!("to uncover: --unprotect {pattern}")
            }
            Cause::HiddenHome => format!("to allow: --read {pattern}"),
            Cause::Redirect => "to allow: grant the directory that holds it instead".into(),
            Cause::Hide | Cause::ReadOnly | Cause::Deny => "to allow: remove that rule".into(),
            Cause::Protection
                if is_granted
                    && self
                        .policy
                        .index
                        .with(path, |_, hits| hits.exact(Effect::VetClaudeState)) =>
            {
                "make that change outside the guard".into()
            }
            Cause::Protection if self.is_git_config(path) => {
                format!("to allow: {}", self.granting_flags(path))
            }
            Cause::Protection => {
                format!("could run outside the guard; to allow: --unprotect {pattern}{also_write}")
            }
            Cause::Narrowed => {
                format!("to allow: add it to write in {REPO_POLICY}")
            }
            Cause::Revoked => {
                format!("to allow: writeward allow {pattern}")
            }
            Cause::OutsideWriteSet if self.grant_for(path).is_none() => {
                GRANT_THE_FILE_INSTEAD.into()
            }
            Cause::OutsideWriteSet => format!("to allow: {}", self.granting_flags(path)),
            Cause::WriteSet => "to answer: writeward watch".into(),
        }
    }

    /// The flags, or else the command, that put `path` in the write set, together with what its writer will need next.
    fn granting_flags(&self, path: &Path) -> String {
        let path = &self.grant_for(path).unwrap_or_else(|| path.to_owned());
        let unlocked = if path
            .extension()
            .is_some_and(|extension| extension == "lock")
        {
            &path.with_extension("")
        } else {
            path
        };
        if self.is_git_config(unlocked) {
            return format!(
                "--write {0} --ask {0}",
                shell_word(self.policy.pattern_for(unlocked))
            );
        }
        // gpg's first step is a lock file with a random name, and its next the hidden keys.
        let gnupg = self.policy.home().join(".gnupg");
        if path.parent() == Some(&gnupg) {
            let [dir, keys] = [gnupg.clone(), gnupg.join("private-keys-v1.d")]
                .map(|path| shell_word(self.policy.pattern_for(&path)));
            return format!("--write {dir} --unprotect {keys}");
        }
        let git_dirs = self.policy.setup.git_dirs.iter();
        let git_dir = git_dirs.filter(|dir| path.starts_with(dir)).min();
        let grant = git_dir.unwrap_or(path);
        let granting = match self.is_scoped_by_file(grant) {
            true => "writeward allow --save",
            false => "--write",
        };
        format!("{granting} {}", shell_word(self.policy.pattern_for(grant)))
    }

    fn grant_for(&self, path: &Path) -> Option<PathBuf> {
        let shared = self.policy.setup.places.shared_git_dir(self.policy.repo());
        Needs::new(self.policy.repo(), shared).grant_for(path)
    }

    fn is_scoped_by_file(&self, path: &Path) -> bool {
        self.policy.setup.is_scoped_by_file && path.starts_with(self.policy.repo())
    }

    fn is_git_config(&self, path: &Path) -> bool {
        self.policy
            .setup
            .places
            .git_configs
            .iter()
            .any(|config| config == path)
    }
}
