//! Patterns, layers and profiles, turned into verdicts.
//!
//! `load` reduces every layer to a list of clauses. `index` finds those that bear on a path, and
//! `judge` applies the order of precedence to them.

#![forbid(unsafe_code)]

mod brief;
mod checkout;
mod clause;
mod environment;
mod explain;
mod flags;
mod fold;
mod git;
mod glob;
mod hosts;
mod index;
mod judge;
mod lanes;
mod links;
mod live;
mod load;
mod need;
mod pattern;
mod remedy;
mod save;
mod scratch;
mod sightings;
#[cfg(test)]
mod tests;
mod trie;
mod verdict;
mod vet;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use checkout::PROTECTED_NAMES;
pub use clause::{Clause, Effect};
pub use explain::Ungated;
pub use flags::{Flags, Launch};
pub use hosts::Net;
pub use judge::OUTSIDE_WRITE_SET;
pub use load::{REPO_POLICY, find_repo, load, real_path};
pub use need::{GRANT_THE_FILE_INSTEAD, Needs};
pub use pattern::{Pattern, Segment};
#[cfg(test)]
pub use tests::Site;
pub use verdict::{Act, Outcome, Rule, Vetting};

/// Everything that a session may and may not do. Cheap to clone.
#[derive(Clone)]
pub struct Policy {
    index: Arc<index::Index>,
    layout: Arc<Layout>,
    sightings: Arc<sightings::Sightings>,
}

/// The part of a policy that a live grant leaves as it is.
struct Layout {
    places: load::Places,
    /// Those of the working directories, shared and per worktree.
    git_dirs: Vec<PathBuf>,
    outside_git_dirs: Vec<PathBuf>,
    fast_dirs: Vec<PathBuf>,
    sockets: Vec<PathBuf>,
    net: Net,
    net_bounds: Vec<hosts::NetBound>,
    expected_hosts: Vec<String>,
    variables: environment::VariableRules,
    review: bool,
    /// A file or a profile narrows the write set in the repo, which a `--write` there would replace.
    is_scoped_by_file: bool,
    profiles: Vec<String>,
    warnings: Vec<String>,
    user_policy: PathBuf,
}

impl Policy {
    pub fn repo(&self) -> &Path {
        self.layout.places.repo()
    }

    pub fn home(&self) -> &Path {
        &self.layout.places.home
    }

    /// The repo, then the added directories.
    pub fn working_dirs(&self) -> &[PathBuf] {
        &self.layout.places.working_dirs
    }

    /// The git directories that a linked worktree or a submodule has outside the working directories.
    pub fn outside_git_dirs(&self) -> &[PathBuf] {
        &self.layout.outside_git_dirs
    }

    pub fn fast_dirs(&self) -> &[PathBuf] {
        &self.layout.fast_dirs
    }

    pub fn sockets(&self) -> &[PathBuf] {
        &self.layout.sockets
    }

    pub fn net(&self) -> &Net {
        &self.layout.net
    }

    /// The names of the profiles in force.
    pub fn profiles(&self) -> &[String] {
        &self.layout.profiles
    }

    /// What was ignored while loading, and why.
    pub fn warnings(&self) -> &[String] {
        &self.layout.warnings
    }

    /// Every rule on paths, but for `PROTECTED_NAMES` beneath the top of a working directory and
    /// the rules within git directories.
    pub fn clauses(&self) -> &[Clause] {
        &self.index.clauses
    }

    /// The clauses that make up the write set.
    pub fn grants(&self) -> impl Iterator<Item = &Clause> {
        self.clauses()
            .iter()
            .filter(|clause| clause.effect.grants())
    }

    fn with_clauses(&self, clauses: Vec<Clause>) -> Policy {
        Policy {
            index: Arc::new(index::Index::new(clauses, self.index.folding.clone())),
            ..self.clone()
        }
    }
}
