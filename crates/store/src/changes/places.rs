//! Where a session's changes are stored, and which directories they are about.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::checkout;
use crate::disk::layer::HeldLayer;
use crate::sessions::Record;
use writeward_policy::policy::Policy;

/// A journal, and those of other sessions, which may know a file that looks changed to be as it was.
#[derive(Clone, Debug)]
pub struct Journals {
    pub own: PathBuf,
    pub others: Vec<PathBuf>,
    /// When the session began, in nanoseconds since 1970.
    pub started: i64,
}

impl Journals {
    /// For a caller that does not ask which files were moved in from elsewhere.
    pub fn alone(dir: &Path) -> Journals {
        Journals {
            own: dir.to_owned(),
            others: Vec::new(),
            started: 0,
        }
    }
}

/// Where one session's changes are kept, and what they apply to.
pub struct Places {
    pub repo: PathBuf,
    pub working_dirs: Vec<PathBuf>,
    /// The git directories that the working directories use, and that lie outside them.
    pub outside_git_dirs: Vec<PathBuf>,
    pub journals: Journals,
    pub stage: PathBuf,
    pub record: Record,
    /// What is protected now. It is loaded when it is first needed.
    pub policy: OnceLock<Policy>,
}

impl Places {
    /// `others` are the other sessions in the state directory.
    pub fn of(record: &Record, others: &[Record]) -> Places {
        // A mount's journal also has the changes of the sessions that joined it.
        let mut record = record.clone();
        let joined = Vec::from_iter(others.iter().filter(|it| it.shares_journal_with(&record)));
        for other in joined {
            let mut added = other.working_dirs.clone();
            added.retain(|dir| !record.working_dirs.contains(dir));
            record.working_dirs.extend(added);
            record.lifted.extend_from_slice(&other.lifted);
            record.held_layer = record.held_layer.or_else(|| other.held_layer.clone());
        }
        let overlaps = |dir: &PathBuf| record.working_dirs.contains(dir);
        // Only one that was active after this one began can have changed what this one left.
        let is_related = |other: &&Record| {
            !other.shares_journal_with(&record)
                && other.working_dirs.iter().any(overlaps)
                && other.last_active() >= record.started
        };
        let git_dirs = record
            .working_dirs
            .iter()
            .map(|top| checkout::git_dirs(top));
        let git_dirs = git_dirs.filter_map(|(_, common)| common.canonicalize().ok());
        let is_outside = |dir: &PathBuf| !record.working_dirs.iter().any(|it| dir.starts_with(it));
        Places {
            repo: record.repo.clone(),
            working_dirs: record.working_dirs.clone(),
            outside_git_dirs: git_dirs.filter(is_outside).collect(),
            journals: Journals {
                own: record.journal_dir(),
                started: record.started.as_nanosecond() as i64,
                others: (others.iter().filter(is_related).map(Record::journal_dir)).collect(),
            },
            stage: record.stage_dir(),
            record: record.clone(),
            policy: OnceLock::new(),
        }
    }

    /// The layer that the session used, if it has one and `is_needed`.
    pub(super) fn layer_if(&self, is_needed: bool) -> anyhow::Result<Option<HeldLayer>> {
        let dir = self.record.held_layer.as_deref().filter(|_| is_needed);
        Ok(dir.map(HeldLayer::open_existing).transpose()?.flatten())
    }

    pub(super) fn working_dir_of(&self, path: &Path) -> Option<&Path> {
        let holding = self.working_dirs.iter().filter(|dir| path.starts_with(dir));
        let innermost = holding.max_by_key(|dir| dir.as_os_str().len());
        innermost.map(PathBuf::as_path)
    }
}
