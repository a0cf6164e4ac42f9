//! Folds a journal into one trail for each path, in one pass.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::version::{Body, Version};
use crate::journal::{self, Before, Entry, Image, Stamp, image_path};
use crate::sys::fs::Kind;
use crate::text::printable;

/// The programs that undo and apply put in the journal for their own changes.
pub const UNDO: &str = "writeward undo";
/// An undo that stopped at a checkpoint, and so may have left some of the session's work.
pub const UNDO_TO: &str = "writeward undo --to";
pub const APPLY: &str = "writeward apply";

/// What a path held at some moment.
#[derive(Clone, Debug)]
pub struct PreImage {
    pub stamp: Option<Stamp>,
    image: Option<Image>,
    target: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Trail {
    /// From before the first change.
    pub origin: PreImage,
    /// What someone else last left between two of the session's changes.
    pub interim: Option<Box<PreImage>>,
    /// How the last change left the path or, while one is unfinished, found it.
    pub last: Option<Stamp>,
    /// When a change began whose end is not recorded.
    unfinished: Option<i64>,
    pub program: Option<Arc<Path>>,
    pub began_with_undo: bool,
    /// How undo last left the path.
    undone_to: Option<Stamp>,
}

pub struct History {
    dir: PathBuf,
    alive_until: i64,
    pub trails: FxHashMap<PathBuf, Trail>,
    programs: FxHashSet<Arc<Path>>,
}

impl History {
    /// The changes since the newest checkpoint named `since`, or else all.
    pub fn read(dir: &Path, since: Option<&str>) -> Result<History> {
        let (history, found) = History::read_from(dir, since, |_| true)?;
        ensure!(
            found || since.is_none(),
            "the session has no checkpoint {}; `writeward checkpoint --list` shows them",
            printable(since.unwrap_or_default())
        );
        Ok(history)
    }

    /// The changes to the `wanted` paths, and whether there is a checkpoint named `since`.
    pub fn read_from(
        dir: &Path,
        since: Option<&str>,
        wanted: impl Fn(&Path) -> bool,
    ) -> Result<(History, bool)> {
        let mut history = History {
            dir: dir.to_owned(),
            alive_until: 0,
            trails: FxHashMap::default(),
            programs: FxHashSet::default(),
        };
        let mut found = false;
        read(dir, |entry| match entry {
            Entry::Before(before) if wanted(&before.path.0) => history.begin(before),
            Entry::After { path, stamp } => history.end(&path.0, stamp),
            Entry::Checkpoint { name, .. } if since == Some(&name) => {
                history.trails.clear();
                found = true;
            }
            _ => {}
        })?;
        history.alive_until = journal::alive_until(dir);
        Ok((history, found))
    }

    fn begin(&mut self, before: Before) {
        let program = before.program.map(|name| self.intern(&name.0));
        let saved = PreImage {
            stamp: before.stamp,
            image: before.image,
            target: before.target.map(Into::into),
        };
        let alive = self.trails.get_mut(&*before.path.0);
        let is_foreign = |trail: &Trail| {
            before.first && trail.unfinished.is_none() && !Stamp::same(trail.last, before.stamp)
        };
        match alive.filter(|trail| !(is_foreign(trail) && trail.is_void())) {
            Some(trail) => {
                if is_foreign(trail) {
                    trail.interim = Some(Box::new(saved));
                } else {
                    let newest = trail.interim.as_deref_mut().unwrap_or(&mut trail.origin);
                    newest.image = newest.image.or(saved.image);
                }
                trail.last = before.stamp;
                trail.unfinished = Some(before.time);
                trail.program = program;
            }
            None if before.first => {
                let trail = Trail {
                    origin: saved,
                    interim: None,
                    last: before.stamp,
                    unfinished: Some(before.time),
                    began_with_undo: is_undo(program.as_deref()),
                    undone_to: None,
                    program,
                };
                self.trails.insert(before.path.into(), trail);
            }
            None => {}
        }
    }

    fn end(&mut self, path: &Path, stamp: Option<Stamp>) {
        let Some(trail) = self.trails.get_mut(path) else {
            return;
        };
        (trail.last, trail.unfinished) = (stamp, None);
        if trail.is_undone() {
            trail.undone_to = stamp;
        }
        // Most records are of temporary files, and memory must not follow their number.
        if stamp.is_none() && trail.is_void() {
            self.trails.remove(path);
        }
    }

    fn intern(&mut self, program: &Path) -> Arc<Path> {
        if let Some(known) = self.programs.get(program) {
            return known.clone();
        }
        let program = Arc::<Path>::from(program);
        self.programs.insert(program.clone());
        program
    }

    /// Whether `now` is how the session left the path.
    pub fn accounts_for(&self, trail: &Trail, now: Option<Stamp>) -> bool {
        let while_alive = |begun: i64| {
            let deadline = self.alive_until.max(begun.saturating_add(journal::LEASE));
            // A directory's change time follows its entries, whoever makes them. Undo and apply
            // hold no lease, but what they put in place was written before the step began.
            now.is_none_or(|now| {
                now.kind == Kind::Directory
                    || now.ctime <= deadline
                    || (trail.is_writewards() && now.mtime <= deadline)
            })
        };
        Stamp::same(trail.last, now) || trail.unfinished.is_some_and(while_alive)
    }

    pub fn version(&self, path: &Path, saved: &PreImage) -> Option<Version> {
        let stamp = saved.stamp?;
        let body = match (&saved.target, saved.image) {
            (Some(target), _) => Body::Target(target.clone()),
            _ if stamp.kind != Kind::File => Body::None,
            (None, Some(image)) => self.body_of(image, &stamp),
            // Only its metadata changed.
            (None, None) => Body::Real(path.to_owned()),
        };
        Some(Version { stamp, body })
    }

    /// Whether `now` is what the path held before the first change.
    pub fn is_back_at_origin(&self, path: &Path, trail: &Trail, now: Option<&Version>) -> bool {
        let saved = self.version(path, &trail.origin);
        Version::same(now, saved.as_ref())
            // Without saved contents, only the stamp can vouch for them.
            && (saved.is_some_and(|it| matches!(it.body, Body::Stored(_)))
                || self.accounts_for(trail, now.map(|now| now.stamp)))
    }

    /// A power cut can leave an image short, and a shared one can be edited by its other name.
    fn body_of(&self, image: Image, original: &Stamp) -> Body {
        let path = image_path(&self.dir, image);
        let intact = |found: Stamp| match image.shared {
            Some(mtime) => (found.size, found.mtime) == (original.size, mtime),
            None => found.size >= original.size || original.staged.is_some(),
        };
        match Stamp::of(&path) {
            Ok(Some(found)) if intact(found) => Body::Stored(path),
            _ => Body::None,
        }
    }
}

impl Trail {
    /// Whether the session's changes to the path came to nothing.
    pub fn is_void(&self) -> bool {
        let only_touched = self
            .origin
            .stamp
            .zip(self.last)
            .is_some_and(|(first, last)| {
                self.origin.image.is_none() && first.kind == Kind::File && first.mode == last.mode
            });
        self.unfinished.is_none()
            && self.interim.is_none()
            && (only_touched || Stamp::same(self.origin.stamp, self.last))
    }

    /// Whether undo or apply made the last change.
    pub fn is_writewards(&self) -> bool {
        self.is_undone() || self.was_last_changed_by(APPLY)
    }

    pub fn is_undone(&self) -> bool {
        is_undo(self.program.as_deref())
    }

    /// Whether the session has made more of the path than undo left. `git status` does not, though
    /// it rewrites the index.
    pub fn has_overtaken_undo(&self) -> bool {
        !self.is_undone() && (self.unfinished.is_some() || !Stamp::same(self.undone_to, self.last))
    }

    pub fn was_last_changed_by(&self, actor: &str) -> bool {
        self.program.as_deref() == Some(Path::new(actor))
    }
}

fn is_undo(program: Option<&Path>) -> bool {
    program.is_some_and(|program| program == UNDO || program == UNDO_TO)
}

/// A journal's checkpoints, oldest first.
pub fn checkpoints(dir: &Path) -> Result<Vec<(String, Timestamp)>> {
    let mut marks = Vec::new();
    read(dir, |entry| {
        if let Entry::Checkpoint { name, time } = entry {
            marks.push((name, time));
        }
    })?;
    Ok(marks)
}

fn read(dir: &Path, visit: impl FnMut(Entry<'static>)) -> Result<()> {
    journal::read(dir, visit).with_context(|| format!("cannot read the journal {}", printable(dir)))
}
