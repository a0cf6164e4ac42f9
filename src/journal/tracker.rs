//! Remembers which paths are saved and which are being changed, so that each is saved only once.

use std::hash::BuildHasher;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::images::{Images, Keep};
use super::record::{Before, Entry};
use super::{Image, Stamp, lease, lines};
use crate::sys::{self, fs::Kind};

/// A copy holds its shard's lock, so a long one delays this fraction of other paths.
const SHARDS: usize = 64;

/// The paths that one operation or one open descriptor may still change.
#[derive(Clone, Debug)]
pub struct Ticket {
    /// `None` once it is released.
    paths: Arc<Mutex<Option<Vec<Arc<Path>>>>>,
}

impl Default for Ticket {
    fn default() -> Ticket {
        Ticket {
            paths: Arc::new(Mutex::new(Some(Vec::new()))),
        }
    }
}

impl Ticket {
    /// Its paths that still hold something, with the names that an open file has gained since.
    pub fn paths(&self) -> Vec<Arc<Path>> {
        let mut paths = self.paths.lock().clone().unwrap_or_default();
        paths.retain(|path| sys::fs::stat(path).is_ok_and(|stat| stat.kind == Kind::File));
        paths
    }

    fn is(&self, other: &Ticket) -> bool {
        Arc::ptr_eq(&self.paths, &other.paths)
    }
}

pub struct Request<'a> {
    pub path: &'a Path,
    pub keep: Keep,
    pub epoch: u64,
    pub program: Option<&'a Path>,
}

/// A path that the session has changed. One that it left absent is forgotten.
struct Known {
    path: Arc<Path>,
    /// When its newest pre-image was begun.
    epoch: u64,
    /// Whether that pre-image is whole. A change of metadata alone puts off saving the contents.
    whole: bool,
    /// How the last finished change left it.
    left: Option<Stamp>,
    holders: Vec<Ticket>,
    /// An image that shares this inode until the removal that is under way succeeds.
    linked: Option<(Image, u64)>,
}

impl Known {
    fn join(&mut self, ticket: &Ticket) {
        if self.holders.iter().any(|holder| holder.is(ticket)) {
            return;
        }
        if let Some(paths) = ticket.paths.lock().as_mut() {
            paths.push(self.path.clone());
            self.holders.push(ticket.clone());
        }
    }
}

type Shard = Mutex<FxHashMap<Box<[u8]>, Known>>;

pub struct Tracker {
    shards: [Shard; SHARDS],
    records: lines::Writer,
    images: Images,
}

impl Tracker {
    pub fn new(records: lines::Writer, images: Images) -> Tracker {
        Tracker {
            shards: std::array::from_fn(|_| Shard::default()),
            records,
            images,
        }
    }

    pub fn mark(&self, name: &str, time: jiff::Timestamp) -> io::Result<()> {
        self.images.check_room(0)?;
        let name = name.to_owned();
        self.append(&Entry::Checkpoint { name, time })
    }

    fn append(&self, entry: &Entry) -> io::Result<()> {
        let length = self.records.append(entry)?;
        self.images.count(length);
        Ok(())
    }

    /// Saves the path as far as need be, and counts it as changing until `ticket` is released.
    pub fn hold(&self, ticket: &Ticket, request: &Request, budget: &mut u64) -> io::Result<()> {
        let Request { path, epoch, .. } = *request;
        let mut shard = self.shard(path).lock();
        let mut known = shard.get_mut(key(path));
        let busy = known.as_ref().is_some_and(|it| !it.holders.is_empty());
        if let Some(known) = &mut known
            && busy
            && known.epoch == epoch
            && (known.whole || request.keep == Keep::Nothing)
        {
            known.join(ticket);
            return Ok(());
        }

        self.images.check_room(0)?;
        let stamp = Stamp::of(path)?;
        let kind = stamp.map(|stamp| stamp.kind);
        let continued = known
            .as_ref()
            .filter(|it| it.epoch == epoch && (busy || Stamp::same(it.left, stamp)));
        let first = continued.is_none();
        let whole = continued.map_or(kind != Some(Kind::File), |it| it.whole);
        let image = match (stamp, request.keep) {
            (None, _) | (_, Keep::Nothing) => None,
            _ if whole => None,
            (Some(stamp), _) if busy => Some(self.images.copy(path, &stamp)?),
            (Some(stamp), keep) => Some(self.images.keep(path, &stamp, keep, budget)?),
        };
        let target = match kind {
            Some(Kind::Symlink) if first => Some(PathBuf::from(sys::fs::read_link(path)?)),
            _ => None,
        };
        let written = self.append(&Entry::Before(Before {
            path: path.into(),
            time: lease::now(),
            program: request.program.map(Into::into),
            first,
            stamp,
            image,
            target: target.map(Into::into),
        }));
        if let (Err(_), Some(image)) = (&written, image) {
            self.images.discard(image);
        }
        written?;

        let known = shard.entry(key(path).into()).or_insert_with(|| Known {
            path: path.into(),
            epoch,
            whole,
            left: None,
            holders: Vec::new(),
            linked: None,
        });
        known.epoch = epoch;
        known.whole = whole || image.is_some();
        if let (Some(image), Some(stamp)) = (image, stamp) {
            known.linked = image.linked.then_some((image, stamp.ino));
        }
        known.join(ticket);
        Ok(())
    }

    /// Lets descriptors that are open on `from` count as changing `to`, its new name, as well.
    pub fn follow(&self, from: &Path, to: &Path) {
        let holders = match self.shard(from).lock().get(key(from)) {
            Some(known) => known.holders.clone(),
            None => return,
        };
        if let Some(known) = self.shard(to).lock().get_mut(key(to)) {
            holders.iter().for_each(|holder| known.join(holder));
        }
    }

    /// Stamps each of the ticket's paths that nothing else is changing.
    pub fn release(&self, ticket: &Ticket) {
        let paths = ticket.paths.lock().take();
        for path in paths.into_iter().flatten() {
            let mut shard = self.shard(&path).lock();
            let Some(known) = shard.get_mut(key(&path)) else {
                continue;
            };
            known.holders.retain(|holder| !holder.is(ticket));
            if known.holders.is_empty() && !self.stamp(known) {
                shard.remove(key(&path));
            }
        }
    }

    /// Records how the path was left, and tells whether there is anything to remember of it.
    /// Should that fail, the change reads as one that a crash cut short, which undo copes with.
    fn stamp(&self, known: &mut Known) -> bool {
        let Ok(stamp) = Stamp::of(&known.path) else {
            return false;
        };
        known.left = stamp;
        if let Some((image, inode)) = known.linked.take()
            && stamp.is_some_and(|stamp| stamp.ino == inode)
            && self.images.detach(image).is_ok()
        {
            known.left = Stamp::of(&known.path).unwrap_or(stamp);
        }
        let entry = Entry::After {
            path: known.path.as_ref().into(),
            stamp: known.left,
        };
        self.append(&entry).is_ok() && stamp.is_some()
    }

    fn shard(&self, path: &Path) -> &Shard {
        // The table inside a shard uses the low and the top bits of the same hash.
        &self.shards[(FxBuildHasher.hash_one(key(path)) >> 32) as usize % SHARDS]
    }
}

/// Paths here are canonical, and bytes hash several times faster than components.
fn key(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}
