//! What the journal's records add up to for one path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use writeward_gate::journal::{Image, Stamp};
use writeward_policy::policy::UndoScope;
use writeward_sys::fs::Kind;

/// The programs that undo and apply put in the journal for their own changes.
pub const UNDO: &str = "writeward undo";
/// An undo that stopped at a checkpoint, and so may have left some of the session's work.
pub const UNDO_TO: &str = "writeward undo --to";
pub const APPLY: &str = "writeward apply";
pub const ACCEPT: &str = "writeward accept";

/// What a path held at some moment.
#[derive(Clone, Debug)]
pub struct PreImage {
    pub stamp: Option<Stamp>,
    pub contents: Option<Saved>,
    pub target: Option<PathBuf>,
    /// Unique in one history.
    pub serial: u64,
}

/// Where the contents of a pre-image are.
#[derive(Clone, Debug)]
pub enum Saved {
    Image(Image),
    /// They moved along with a directory, and are at this path.
    InPlace(PathBuf),
    /// The same, but someone else has written to them there.
    Edited(PathBuf),
    /// They moved along with a directory, and someone else has taken them from there.
    Gone,
}

/// An inode that came here from another path, whose pre-image it is.
#[derive(Clone, Debug)]
pub struct Source {
    pub ino: u64,
    pub path: PathBuf,
    /// The pre-image's. It has none yet if undo or apply named the path ahead of changing it.
    pub serial: Option<u64>,
}

impl Source {
    /// Whether someone else has used the path since. `there` is its history.
    pub fn is_displaced(&self, there: Option<&PathHistory>) -> bool {
        match self.serial {
            Some(serial) => there.is_none_or(|there| there.newest().serial != serial),
            None => there.is_some_and(|there| there.interim.is_some()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct PathHistory {
    /// From before the first change.
    pub origin: PreImage,
    /// The version that someone else last left between two of the session's changes.
    pub interim: Option<Box<PreImage>>,
    /// Their other versions, which a forced undo or a redo can make the newest again.
    pub superseded: Vec<PreImage>,
    /// How the last change left the path or, while one is unfinished, found it.
    pub last: Option<Stamp>,
    /// Whether someone else also wrote to the path during the change that left `last`.
    pub mixed: bool,
    /// When a change began whose end is not recorded.
    pub unfinished: Option<i64>,
    /// One at most, but for a rename that is unfinished and may fail.
    pub sources: Vec<Source>,
    /// The inode that stands for the newest pre-image, as a saved or a restored copy of it does.
    pub stand_in: Option<u64>,
    pub program: Option<Arc<Path>>,
    pub scope: UndoScope,
    pub began_with_undo: bool,
    /// How undo last left the path.
    pub undone_to: Option<Stamp>,
    /// The file that undo has saved and is about to replace, and the program that left it.
    pub replacing: Option<(u64, Option<Arc<Path>>)>,
}

impl PathHistory {
    /// The pre-image that undo goes back to, unless it is forced.
    pub fn newest(&self) -> &PreImage {
        self.interim.as_deref().unwrap_or(&self.origin)
    }

    pub fn newest_mut(&mut self) -> &mut PreImage {
        self.interim.as_deref_mut().unwrap_or(&mut self.origin)
    }

    pub fn set_interim(&mut self, version: Option<PreImage>) {
        let former = std::mem::replace(&mut self.interim, version.map(Box::new));
        self.superseded.extend(former.map(|it| *it));
    }

    /// Makes the interim with this serial the newest pre-image again, or else the origin.
    pub fn return_to(&mut self, interim: Option<u64>) {
        self.set_interim(None);
        let found = (self.superseded.iter()).position(|it| Some(it.serial) == interim);
        self.interim = found.map(|index| Box::new(self.superseded.swap_remove(index)));
    }

    pub fn source_of(&self, ino: u64) -> Option<&Source> {
        self.sources.iter().rfind(|source| source.ino == ino)
    }

    /// Whether `entry` is the newest pre-image, or stands for it.
    pub fn is_own(&self, entry: Stamp) -> bool {
        self.newest().stamp.is_some_and(|own| {
            own.kind == entry.kind && (own.ino == entry.ino || self.stand_in == Some(entry.ino))
        })
    }

    /// Notes that the last change left `now`.
    pub fn advance(&mut self, now: Option<Stamp>) {
        let last = std::mem::replace(&mut self.last, now);
        self.stand_in.take_if(|_| now.is_none());
        let is_new = |now: &Stamp| ![last.map(|it| it.ino), self.stand_in].contains(&Some(now.ino));
        let Some(now) = now.filter(is_new) else {
            return;
        };
        let was_own = last.is_some_and(|last| self.is_own(last));
        self.stand_in = None;
        if now.kind != Kind::File || self.source_of(now.ino).is_some() {
            return;
        }
        // A save through a temporary file gives a file a new inode, and no new origin.
        let saved = last.filter(|_| !self.is_writewards());
        self.stand_in = (self.is_undone() || saved.is_some() && was_own).then_some(now.ino);
        if let Some(source) = saved.and_then(|it| self.source_of(it.ino)).cloned() {
            let ino = now.ino;
            self.sources.push(Source { ino, ..source });
        }
    }

    /// Whether the session's changes to the path came to nothing.
    pub fn is_void(&self) -> bool {
        let only_touched = self
            .origin
            .stamp
            .zip(self.last)
            .is_some_and(|(first, last)| {
                self.origin.contents.is_none()
                    && first.kind == Kind::File
                    && first.mode == last.mode
            });
        self.unfinished.is_none()
            && self.interim.is_none()
            && !self.mixed
            && self.sources.is_empty()
            && (only_touched || Stamp::same(self.origin.stamp, self.last))
    }

    /// Whether the engine made the last change.
    pub fn is_writewards(&self) -> bool {
        is_writeward(self.program.as_deref())
    }

    pub fn is_undone(&self) -> bool {
        is_undo(self.program.as_deref())
    }

    /// Whether the session has changed the path since undo did. `git status` rewriting the index
    /// does not count.
    pub fn has_overtaken_undo(&self) -> bool {
        !self.is_undone() && (self.unfinished.is_some() || !Stamp::same(self.undone_to, self.last))
    }

    pub fn was_last_changed_by(&self, actor: &str) -> bool {
        self.program.as_deref() == Some(Path::new(actor))
    }
}

pub fn is_writeward(program: Option<&Path>) -> bool {
    is_undo(program) || program.is_some_and(|program| program == APPLY || program == ACCEPT)
}

pub fn is_undo(program: Option<&Path>) -> bool {
    program.is_some_and(|program| program == UNDO || program == UNDO_TO)
}
