//! The difference at one path between the real disk and what undo or apply would put there.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::history::History;
use super::{Places, Version};
use crate::journal::Stamp;

#[derive(Clone, Debug)]
pub struct Delta {
    pub path: PathBuf,
    pub now: Option<Version>,
    /// The pre-image, or what the stage holds.
    pub wanted: Option<Version>,
    pub clash: Option<Clash>,
    pub program: Option<Arc<Path>>,
}

/// Why a path cannot simply be made as wanted.
#[derive(Clone, Debug)]
pub enum Clash {
    /// Someone changed it after the session, which knew it like this.
    Changed {
        known: Option<Stamp>,
    },
    /// Someone left this version between two of the session's changes.
    Interleaved(Option<Box<Version>>),
    HeadMoved,
    /// The session has changed it since the undo that is being taken back.
    Overtaken,
    Lost,
    Occupied,
    Orphaned,
    GitState,
}

impl Clash {
    /// Whether it comes of someone else's work, which `--force` overwrites.
    pub fn is_foreign(&self) -> bool {
        matches!(
            self,
            Clash::Changed { .. } | Clash::Interleaved(_) | Clash::HeadMoved | Clash::Overtaken
        )
    }

    pub fn reason(&self) -> &'static str {
        match self {
            Clash::Changed { .. } => "changed outside the session",
            Clash::Interleaved(_) => "changed outside the session while it ran",
            Clash::HeadMoved => "HEAD has moved outside the session",
            Clash::Overtaken => "the session has changed it since the undo",
            Clash::Lost => "its saved contents are damaged or were edited under another name",
            Clash::Occupied => "holds entries that are not the session's; move them away first",
            Clash::Orphaned => "its directory is gone; make it again first",
            Clash::GitState => "git's refs, HEAD and index change together or not at all",
        }
    }
}

impl Delta {
    pub fn is_void(&self) -> bool {
        Version::same(self.now.as_ref(), self.wanted.as_ref())
    }

    pub fn is_dir_now(&self) -> bool {
        self.now.as_ref().is_some_and(Version::is_dir)
    }

    pub fn wants_dir(&self) -> bool {
        self.wanted.as_ref().is_some_and(Version::is_dir)
    }

    /// Whether what is there must go first, because no rename can replace it.
    pub fn needs_removal(&self) -> bool {
        self.now.is_some() && (self.wanted.is_none() || self.is_dir_now() != self.wants_dir())
    }
}

/// The paths that seem to have changed outside the session.
pub fn suspects(deltas: &[Delta]) -> FxHashSet<&Path> {
    let changed = deltas
        .iter()
        .filter(|it| matches!(it.clash, Some(Clash::Changed { .. })));
    changed.map(|delta| delta.path.as_path()).collect()
}

/// Clears the clash of each file that a later session changed and an undo put back. Its inode
/// and times are new, but that session's pre-image shows that its contents are not.
pub fn excuse_restored(deltas: &mut [Delta], places: &Places) {
    for journal in &places.other_journals {
        let suspects = suspects(deltas);
        if suspects.is_empty() {
            return;
        }
        let Ok((history, _)) = History::read_from(journal, None, |it| suspects.contains(it)) else {
            continue;
        };
        for delta in deltas.iter_mut() {
            if let Some(Clash::Changed { known }) = delta.clash
                && let Some(trail) = history.trails.get(&delta.path)
                && Stamp::same(known, trail.origin.stamp)
                && history.is_back_at_origin(&delta.path, trail, delta.now.as_ref())
            {
                delta.clash = None;
            }
        }
    }
}
