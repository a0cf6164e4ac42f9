//! Follows files through the moves and links that `lineage` cannot see: those with an end that is
//! held or is not journaled. Such a move is often a copy, so it goes by paths and not by inodes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use super::Version;
use super::history::History;
use super::lineage;
use super::path_history::Source;
use writeward_gate::journal::{Edition, Transfer, Transferred};

/// Where a file was that the session did not make, before the session moved or linked it.
#[derive(Clone)]
pub enum Origin {
    /// It is a pre-image in the journal.
    Saved(Source),
    /// It was at a real path that the journal does not cover.
    Real(PathBuf, Edition),
    /// It was in the layer. The version is how it was before the session edited it, if it did.
    Held(PathBuf, Edition, Option<Box<Version>>),
}

impl Origin {
    pub fn path(&self) -> &Path {
        match self {
            Origin::Saved(Source { path, .. }) | Origin::Real(path, _) | Origin::Held(path, ..) => {
                path
            }
        }
    }

    fn inode(&self) -> u64 {
        match self {
            Origin::Saved(source) => source.ino,
            Origin::Real(_, edition) | Origin::Held(_, edition, _) => edition.0,
        }
    }

    fn is(&self, other: &Origin) -> bool {
        (self.inode(), self.path()) == (other.inode(), other.path())
    }
}

/// The origins of the file at each path. Where it is in doubt, a path keeps an origin, since that
/// only makes undo leave more files.
pub struct Origins {
    /// When the history begins. A file that was made later is the session's own.
    pub since: i64,
    current: BTreeMap<PathBuf, Vec<Origin>>,
    /// Those of the files that a path had earlier, which an undo may bring back.
    former: FxHashMap<PathBuf, Vec<Origin>>,
}

impl Origins {
    pub fn new(since: i64) -> Origins {
        Origins {
            since,
            current: BTreeMap::new(),
            former: FxHashMap::default(),
        }
    }

    pub fn at(&self, path: &Path) -> &[Origin] {
        self.current.get(path).map_or(&[], Vec::as_slice)
    }

    pub fn any(&self) -> bool {
        !self.current.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = (&PathBuf, &Vec<Origin>)> {
        self.current.iter()
    }

    /// `own` are the file's origins at the path that it leaves.
    pub fn transfer(&mut self, transfer: &Transfer, own: [Option<Origin>; 2]) {
        let from = transfer.from.0.to_path_buf();
        let mut origins = self.at(&from).to_vec();
        for own in own.into_iter().flatten() {
            // A file that came to `from` with its inode has its origin already.
            if origins.iter().all(|it| it.inode() != own.inode()) {
                origins.push(own);
            }
        }
        self.arrive(&transfer.to.0, origins, transfer.replaces);
        // A stage moves a directory with one record.
        let beneath = self.current.range(from.clone()..).map_while(|(path, all)| {
            let rest = path.strip_prefix(&from).ok()?;
            Some((
                PathBuf::from_iter(transfer.to.0.iter().chain(rest)),
                all.clone(),
            ))
        });
        for (path, origins) in Vec::from_iter(beneath) {
            self.arrive(&path, origins, true);
        }
    }

    /// Notes that a file with these origins is about to be at `path`.
    pub fn arrive(&mut self, path: &Path, origins: Vec<Origin>, replaces: bool) {
        if !replaces && let Some((path, gone)) = self.current.remove_entry(path) {
            self.former.entry(path).or_default().extend(gone);
        }
        for origin in origins {
            let known = self.current.entry(path.to_owned()).or_default();
            if !known.iter().any(|it| it.is(&origin)) {
                known.push(origin);
            }
        }
    }

    /// Notes that undo is about to put one of its earlier files at `path`.
    pub fn undo(&mut self, path: &Path) {
        if let Some(former) = self.former.remove(path) {
            self.arrive(path, former, true);
        }
    }
}

impl History {
    /// The file that is leaving a path, in the layer and on the real disk, unless the session made it.
    pub(super) fn origins_of(&self, transfer: &Transfer) -> [Option<Origin>; 2] {
        let (from, since) = (&*transfer.from.0, self.origins.since);
        let is_shared = |other: &History| match other.held.path_histories.get(from) {
            Some(theirs) => {
                theirs.saved_at < self.alive_until && theirs.time.max(other.alive_until) > since
            }
            // A cache is not saved, but a file that came into it from elsewhere is on record.
            None => !other.origins.at(from).is_empty(),
        };
        let in_layer = |file: Transferred| {
            let first = self
                .held
                .first_file(from, transfer.real.map(|it| it.edition));
            let is_first = first.is_some_and(|it| it.stamp.ino == file.edition.0);
            // A program's state has no author, so any session that used the path may have put it there.
            let is_theirs =
                !is_first && (file.born <= since || self.others.read().iter().any(is_shared));
            let first = first.filter(|_| !is_theirs).cloned().map(Box::new);
            (is_theirs || first.is_some()).then(|| Origin::Held(from.into(), file.edition, first))
        };
        let on_disk = |file: Transferred| match self.path_histories.contains_key(from) {
            true => lineage::source(&self.path_histories, from).map(Origin::Saved),
            false => (file.born <= since).then(|| Origin::Real(from.into(), file.edition)),
        };
        [
            transfer.held.and_then(in_layer),
            transfer.real.and_then(on_disk),
        ]
    }
}
