//! Follows a moved file from name to name, also where undo or apply puts a copy in its place.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::trail::{Source, Trail};
use crate::journal::{Edition, Stamp};
use crate::sys::fs::Kind;

type Trails = FxHashMap<PathBuf, Trail>;

#[derive(Default)]
pub struct Lineage {
    /// The source of each copy that undo or apply is about to place, by the copy's path.
    handed: FxHashMap<PathBuf, Source>,
    /// The source of each saved file that was moved or was someone else's, since an undo may bring it back.
    saved: FxHashMap<(PathBuf, Edition), Source>,
    /// Where undo is about to place a copy that holds someone else's write.
    mixed: FxHashSet<PathBuf>,
}

impl Lineage {
    /// Notes that a pre-image of `path` begins.
    pub fn save(&mut self, trails: &Trails, path: &Path) {
        let Some((trail, stamp)) = file_at(trails, path) else {
            return;
        };
        // Someone else may yet put a newer version in the place of their own.
        let matters = |source: &Source| source.path != path || trail.interim.is_some();
        if let Some(source) = source(trails, path).filter(matters) {
            self.saved
                .insert((path.to_owned(), stamp.edition()), source);
        }
    }

    pub fn hand_over(&mut self, trails: &Trails, from: PathBuf, to: PathBuf) {
        let source = match trails.get(&from).and_then(|trail| trail.last) {
            Some(_) => source(trails, &from),
            None => Some(Source {
                ino: 0,
                path: from,
                serial: None,
            }),
        };
        self.handed.extend(source.map(|source| (to, source)));
    }

    /// What is known of the edition itself overrules a handover.
    pub fn restore(&mut self, trails: &Trails, path: PathBuf, edition: Edition, mixed: bool) {
        self.mixed.extend(mixed.then(|| path.clone()));
        // A trail that undo began, by moving a directory back, has not seen the edition saved.
        let replaced = file_at(trails, &path).filter(|(trail, _)| trail.began_with_undo);
        if let Some(source) = self.saved.get(&(path.clone(), edition)) {
            self.handed.insert(path, source.clone());
        } else if let Some(source) = replaced.and_then(|(trail, it)| trail.source_of(it.ino)) {
            self.handed.entry(path).or_insert(source.clone());
        }
    }

    /// Notes that a change left `stamp` at `path`, which may be a copy that was announced.
    pub fn place(&mut self, trails: &mut Trails, path: &Path, stamp: Option<Stamp>) {
        let Some(Stamp { ino, .. }) = stamp.filter(|it| it.kind != Kind::Directory) else {
            return;
        };
        let source = self.handed.remove(path);
        arrive(trails, path, source.map(|source| Source { ino, ..source }));
        if let Some(trail) = trails.get_mut(path) {
            trail.mixed |= self.mixed.remove(path);
        }
    }
}

/// Whose pre-image the entry that is leaving `from` is.
pub fn source(trails: &Trails, from: &Path) -> Option<Source> {
    let trail = trails.get(from)?;
    let leaving = trail.last?;
    let own = trail.is_own(leaving).then(|| Source {
        ino: leaving.ino,
        path: from.to_owned(),
        serial: Some(trail.newest().serial),
    });
    // It may have been away and been edited there, or its inode number may have been reused.
    let both = own.into_iter().chain(trail.source_of(leaving.ino).cloned());
    both.max_by_key(|source| source.serial)
}

pub fn arrive(trails: &mut Trails, path: &Path, source: Option<Source>) {
    // A file that comes home needs no source, unless someone else has used the path meanwhile.
    if let (Some(source), Some(trail)) = (source, trails.get_mut(path)) {
        match source.path == path && !source.is_displaced(Some(trail)) {
            true => trail.heir = Some(source.ino),
            false => trail.sources.push(source),
        }
    }
}

/// The path's trail, and the file that it ends with.
fn file_at<'a>(trails: &'a Trails, path: &Path) -> Option<(&'a Trail, Stamp)> {
    let trail = trails.get(path)?;
    Some((trail, trail.last.filter(|it| it.kind != Kind::Directory)?))
}
