//! Verdicts for paths in git directories.

use std::sync::LazyLock;

use super::layout::{Entry, Owner, Place, locate};
use crate::policy::Policy;
use crate::policy::checkout::protection_rule;
use crate::policy::index::Subject;
use crate::policy::sightings::exists;
use crate::policy::verdict::{Act, Outcome, Rule, Verdict, Vetting};

static CODE: LazyLock<Rule> = LazyLock::new(|| protection_rule("git hooks and attributes"));
static CONFIG: LazyLock<Rule> = LazyLock::new(|| protection_rule("git config"));
pub static POINTER: LazyLock<Rule> = LazyLock::new(|| protection_rule("git directory"));
static TODO: LazyLock<Rule> = LazyLock::new(|| protection_rule("git rebase steps"));
static UNKNOWN: LazyLock<Rule> = LazyLock::new(|| protection_rule("not known git state"));

impl Policy {
    /// Protection within the git directory made of the path's first `depth` names.
    /// It is `own` if it belongs to a working directory, and then cannot be removed.
    pub(in crate::policy) fn git_protection(
        &self,
        subject: &Subject,
        depth: usize,
        own: bool,
        act: Act,
    ) -> Option<Verdict<'static>> {
        let place = locate(subject.prefix(depth), &subject.names[depth..]);
        if place.entry == Entry::State && act != Act::PlaceSpecial {
            // What looks like the state `logs` of submodule `a` could become the submodule `a/logs`.
            let below = depth + place.depth + 1;
            return (place.owner == Owner::Submodule)
                .then(|| self.bare_protection(subject, below, act))?;
        }
        let git_dir = subject.prefix(depth + place.depth);
        let is_dot_git = depth == subject.names.len();
        // Asked before git makes the directory, so that the answer holds for what git then puts in it.
        let is_new = self.sightings.is_new(git_dir);
        let is_own = (self.layout.git_dirs.iter())
            .any(|dir| subject.depth_of(dir) == Some(depth + place.depth));
        let removable = is_new || !is_own && (!own || place.owner == Owner::Worktree);
        if let (true, Some(checkout)) = (is_dot_git, subject.path.parent())
            && (act.places() || exists(subject.path))
        {
            self.sightings.note_checkout(checkout);
        }

        let vet = |how| Some(Outcome::Vet(how));
        let writes_file = matches!(act, Act::CreateFile | Act::PlaceFile);
        let on_directory = matches!(
            act,
            Act::PlaceDirectory
                | Act::Metadata { directory: true }
                | Act::Remove { directory: true }
        );
        let outcome = match (place.entry, act) {
            (_, Act::Remove { .. }) if removable => None,
            (Entry::Probe, Act::CreateFile | Act::PlaceSpecial) => Some(Outcome::Scratch),
            (_, Act::PlaceSpecial) => Some(Outcome::Deny),
            (Entry::Root, _) if is_dot_git && !own && (writes_file || act == Act::Modify) => {
                vet(Vetting::GitPointer)
            }
            // What such a directory holds keeps it from being moved or removed.
            (Entry::Root | Entry::Container, _) if on_directory => None,
            (Entry::Probe, _) if on_directory && place.owner == Owner::Submodule => None,
            (Entry::Config, _) if writes_file => vet(Vetting::GitConfig),
            // `git init` flips the mode of the config to learn whether the disk keeps modes.
            (Entry::Config, Act::Metadata { .. })
                if is_new || self.sightings.was_rewritten(subject.path) =>
            {
                None
            }
            (Entry::Commondir, _) if writes_file && place.owner == Owner::Worktree => {
                vet(Vetting::GitPointer)
            }
            (Entry::Todo, _) if writes_file || act == Act::Modify => vet(Vetting::RebaseTodo),
            (Entry::Todo, _) => None,
            (Entry::HooksDir, _) if on_directory && (is_new || !own) => None,
            (Entry::SampleHook, _) if is_new || !own && writes_file => None,
            _ => Some(Outcome::Deny),
        };
        outcome.map(|outcome| Verdict::new(outcome, rule_for(place)))
    }
}

pub fn rule_for(place: Place) -> &'static Rule {
    match place.entry {
        Entry::HooksDir | Entry::SampleHook | Entry::Code => &CODE,
        Entry::Config => &CONFIG,
        Entry::Root | Entry::Container | Entry::Commondir | Entry::State | Entry::Probe => &POINTER,
        Entry::Todo => &TODO,
        Entry::Unknown => &UNKNOWN,
    }
}
