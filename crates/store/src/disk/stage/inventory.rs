//! A stage as `diff` and `apply` see it: a flat list of the paths at which it may differ.

use std::collections::BTreeSet;
use std::fs as files;
use std::io;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use rustc_hash::{FxHashMap, FxHashSet};

use super::objects::Objects;
use super::tree::{EDITS_FILE, Edit, Place, Tree, VERSION};
use writeward_gate::journal::Stamp;
use writeward_sys::fs::{self, Kind};
use writeward_sys::text::lines;

pub struct Inventory {
    dir: PathBuf,
    tree: Tree,
    objects: Objects,
    /// Parents come before their entries.
    pub entries: Vec<Staged>,
}

pub struct Staged {
    pub path: PathBuf,
    /// Where the entry that the session sees really is, if it sees one.
    pub location: Option<PathBuf>,
    /// How the real entry looked when the stage took it over.
    pub base: Option<Stamp>,
    /// Where the real entry has moved with its directory, as it is now, so that no change is lost.
    pub carried_to: Option<PathBuf>,
    /// The real entry that it is, or began as a copy of.
    pub origin: Option<PathBuf>,
    object: Option<u64>,
}

impl Inventory {
    /// Whether the stage in `dir` has changed anything. Looks at nothing but its own record.
    pub fn holds_changes(dir: &Path) -> io::Result<bool> {
        Tree::load(dir).map(|tree| !tree.is_empty())
    }

    pub fn take(dir: &Path) -> io::Result<Inventory> {
        let (tree, objects) = (Tree::load(dir)?, Objects::new(dir));
        let mut entries = Vec::new();
        let mut moved = FxHashMap::default();
        let mut pending: Vec<PathBuf> = tree.roots.clone();
        pending.sort_by(|one, other| other.cmp(one));
        while let Some(path) = pending.pop() {
            let place = tree.find(&path);
            let in_place = place.lower() == Some(&path);
            if in_place && place.object().is_none() {
                continue;
            }
            let mut names = BTreeSet::new();
            if let Place::Directory(directory) = &place {
                names.extend(directory.children.keys().cloned());
            }
            if !in_place {
                for directory in place.lower().into_iter().chain([path.as_path()]) {
                    names.extend(names_in(directory)?);
                }
                moved.extend(place.lower().map(|from| (from.to_owned(), path.clone())));
            }
            pending.extend(names.iter().rev().map(|name| path.join(name)));
            let own = place.object().map(|object| objects.path(object));
            entries.push(Staged {
                origin: place
                    .lower()
                    .map(Path::to_owned)
                    .or_else(|| tree.copied_from(&path)),
                location: own.or_else(|| place.lower().map(Path::to_owned)),
                base: tree.bases.get(&path).copied(),
                carried_to: None,
                object: place.object(),
                path,
            });
        }
        for entry in &mut entries {
            entry.carried_to = moved.remove(&entry.path).filter(|_| entry.base.is_none());
        }
        Ok(Inventory {
            dir: dir.to_owned(),
            tree,
            objects,
            entries,
        })
    }

    pub fn roots(&self) -> &[PathBuf] {
        &self.tree.roots
    }

    /// Whether the stage reads real entries from other paths, which `apply` would pull away.
    pub fn has_moves(&self) -> bool {
        self.entries.iter().any(|entry| {
            let place = self.tree.find(&entry.path);
            place.lower().is_some_and(|lower| lower != entry.path)
        })
    }

    /// Stores the stage afresh, in one step, with the entries that `keep` picks. What had only
    /// been moved is copied, so that each entry depends on no real path but its own.
    pub fn rewrite(self, keep: impl Fn(&Path) -> bool, mut step: impl FnMut()) -> io::Result<()> {
        let draft = self.dir.join("edits.new");
        if draft.exists() {
            files::remove_file(&draft)?;
        }
        let edits = lines::Writer::open(&draft, VERSION)?;
        for root in self.roots() {
            edits.append(&Edit::Root {
                path: root.as_path().into(),
            })?;
        }
        let mut kept: Vec<&Staged> = Vec::new();
        for entry in self.entries.iter().rev() {
            let leads_to_kept = kept
                .last()
                .is_some_and(|it| it.path.starts_with(&entry.path));
            if leads_to_kept || keep(&entry.path) {
                kept.push(entry);
            }
        }
        // The real files' stamps are taken before the copies, so that an edit in between is a
        // conflict and is never lost.
        for entry in &kept {
            let base = if entry.carried_to.is_some() {
                Stamp::of(&entry.path)?
            } else {
                entry.base
            };
            if let Some(stamp) = base {
                edits.append(&Edit::Base {
                    path: entry.path.as_path().into(),
                    stamp,
                })?;
            }
        }
        let mut objects = FxHashSet::default();
        for entry in kept.into_iter().rev() {
            let path = entry.path.as_path();
            let owned = self.own(entry)?;
            objects.extend(owned.map(|(object, _)| object));
            edits.append(&match owned {
                Some((object, Kind::Directory)) => Edit::Directory {
                    path: path.into(),
                    object,
                    lower: Some(path.into()),
                },
                Some((object, _)) => Edit::Leaf {
                    path: path.into(),
                    object,
                    origin: entry.origin.as_deref().map(Into::into),
                },
                None => Edit::Delete {
                    path: path.into(),
                    hide: true,
                },
            })?;
            step();
        }
        files::File::open(&draft)?.sync_all()?;
        files::rename(draft, self.dir.join(EDITS_FILE))?;
        self.objects.keep_only(&objects)
    }

    fn own(&self, entry: &Staged) -> io::Result<Option<(u64, Kind)>> {
        let Some(location) = &entry.location else {
            return Ok(None);
        };
        let stat = match fs::stat(location) {
            Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => return Ok(None),
            found => found?,
        };
        Ok(match entry.object {
            Some(object) => Some((object, stat.kind)),
            None if stat.kind == Kind::Socket => None,
            None => Some((self.objects.copy(location, &stat, false)?, stat.kind)),
        })
    }
}

fn names_in(path: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    match fs::read_dir(path) {
        Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => Ok(Vec::new()),
        names => Ok(names?),
    }
}
