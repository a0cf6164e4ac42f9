//! Git directories that are not named `.git`. Git takes any directory with a `HEAD` for one, so no
//! directory may come to hold both that and something that git would run.

use std::collections::HashMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use parking_lot::Mutex;

use super::layout::{Entry, has_head, is, locate};
use super::protect::{POINTER, rule_for};
use crate::policy::Policy;
use crate::policy::fold::fold;
use crate::policy::index::Subject;
use crate::policy::load::read_small;
use crate::policy::sightings::exists;
use crate::policy::verdict::{Act, Outcome, Verdict, Vetting};

/// Past this many directories, no further one gets a `HEAD`.
const MAX_CLAIMS: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holds {
    Head,
    Code,
}

/// Which of the two each directory got first in this session. The disk cannot tell for a directory
/// that is staged, still on its way in a rename, or open for writing.
#[derive(Default)]
pub struct Claims {
    hasher: RandomState,
    by_dir: Mutex<HashMap<u64, Holds>>,
}

impl Claims {
    /// Whether `dir` may hold `what`, which from now on it is taken to.
    fn claim(&self, dir: &Path, what: Holds) -> bool {
        let mut by_dir = self.by_dir.lock();
        let is_full = by_dir.len() >= MAX_CLAIMS;
        match by_dir.get(&self.key(dir)) {
            Some(&first) => first == what,
            None if is_full => what == Holds::Code,
            None => by_dir.insert(self.key(dir), what).is_none(),
        }
    }

    fn got_head(&self, dir: &Path) -> bool {
        self.by_dir.lock().get(&self.key(dir)) == Some(&Holds::Head)
    }

    fn key(&self, dir: &Path) -> u64 {
        self.hasher.hash_one(fold(dir.as_os_str().as_bytes()))
    }
}

impl Policy {
    /// Protection of a bare git directory beneath depth `base`, or of one in the making.
    pub(in crate::policy) fn bare_protection(
        &self,
        subject: &Subject,
        base: usize,
        act: Act,
    ) -> Option<Verdict<'static>> {
        let names = subject.names;
        let (last, _) = names[base..].split_last()?;
        let is_own_file = ["config", "config.worktree", "commondir"]
            .iter()
            .any(|name| is(last, name));
        let holders = (base..names.len())
            .filter(|&depth| is(names[depth], "hooks") || is_own_file && depth + 1 == names.len());
        let verdict = holders
            .filter_map(|depth| self.bare_entry(subject, depth, act))
            .next();

        let is_head = *last == b"HEAD" || subject.folded && *last == b"head";
        let dir = subject.prefix(names.len().saturating_sub(1));
        if is_head && act.places() && act != Act::PlaceDirectory && !has_head(dir) {
            let claims = &self.sightings.bare;
            if !claims.got_head(dir) && self.would_run_code(dir) || !claims.claim(dir, Holds::Head)
            {
                return Some(Verdict::deny(&POINTER));
            }
        }
        verdict
    }

    /// For a hook or a configuration file of the directory made of the first `depth` names.
    fn bare_entry(&self, subject: &Subject, depth: usize, act: Act) -> Option<Verdict<'static>> {
        let (dir, below) = (subject.prefix(depth), &subject.names[depth..]);
        let claims = &self.sightings.bare;
        let place = locate(dir, below);
        let is_git_dir = has_head(dir) || claims.got_head(dir);
        // No hook has a dot in its name.
        let is_inert = matches!(below, [_, name] if name.contains(&b'.')) || below.len() > 2;
        let outcome = match (place.entry, act) {
            (_, Act::Remove { .. } | Act::PlaceDirectory | Act::Metadata { directory: true }) => {
                return None;
            }
            (Entry::SampleHook, Act::CreateFile | Act::PlaceFile) => return None,
            // `git init` flips the mode of the config to learn whether the disk keeps modes.
            (Entry::Config, Act::Metadata { .. }) if !is_git_dir || claims.got_head(dir) => {
                return None;
            }
            (Entry::Config, Act::CreateFile | Act::PlaceFile) if is_git_dir => {
                Outcome::Vet(Vetting::GitConfig)
            }
            // `git init` writes the config before `HEAD`, and a repo that moves brings them in either order.
            (Entry::Config, Act::PlaceFile) if exists(&dir.join("config.lock")) || !exists(dir) => {
                Outcome::Vet(Vetting::GitConfigOrData)
            }
            _ if !is_git_dir && (is_inert || claims.claim(dir, Holds::Code)) => return None,
            _ => Outcome::Deny,
        };
        Some(Verdict::new(outcome, rule_for(place)))
    }

    /// Accepts any contents, at the price that the directory can then get no `HEAD`.
    pub(in crate::policy) fn vet_git_config_or_data(
        &self,
        path: &Path,
        new: &[u8],
    ) -> Result<(), String> {
        let dir = path.parent().unwrap_or(path);
        self.vet_git_config(path, None, new).or_else(|why| {
            self.sightings
                .bare
                .claim(dir, Holds::Code)
                .then_some(())
                .ok_or(why)
        })
    }

    /// Whether `dir`, taken as a git directory, has hooks or a configuration that would not pass vetting.
    fn would_run_code(&self, dir: &Path) -> bool {
        let (hooks, config) = (dir.join("hooks"), dir.join("config"));
        let is_harmless_config = match read_small(&config) {
            Ok(text) => text.is_none_or(|text| self.vet_git_config(&config, None, &text).is_ok()),
            Err(_) => config.is_dir(),
        };
        let has_hook = match fs::read_dir(&hooks) {
            Ok(entries) => entries
                .flatten()
                .any(|hook| hook.path().extension().is_none()),
            Err(_) => hooks.is_dir(),
        };
        !is_harmless_config
            || has_hook
            || hooks.is_symlink()
            || config.is_symlink()
            || ["commondir", "config.worktree"]
                .iter()
                .any(|name| exists(&dir.join(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_the_limit_no_further_directory_gets_a_head() {
        let claims = Claims::default();
        let all_but_one = (1..262_144).map(|key| (key, Holds::Code));
        claims.by_dir.lock().extend(all_but_one);
        assert!(claims.claim(Path::new("/last"), Holds::Head));
        assert!(!claims.claim(Path::new("/next"), Holds::Head));
        assert!(claims.claim(Path::new("/next"), Holds::Code));
    }
}
