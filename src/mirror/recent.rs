//! Briefly holds the directories whose files are being looked up, one after another.
//!
//! That takes one short system call a file, in place of three and a walk from the root. Nothing is
//! opened or changed this way, since a held directory may have been moved.

use std::ffi::OsStr;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

use super::{Mirror, NodeId};
use crate::disk::Disk;
use crate::sys::fs::{self, Stat};

/// `git status` has up to 20 threads, each in a directory of its own.
const HELD: NonZeroUsize = NonZeroUsize::new(24).unwrap();
/// A held directory keeps its file system from being unmounted, and its deletion from being told.
const HELD_FOR: Duration = Duration::from_millis(20);

pub(super) struct Recent(Mutex<LruCache<NodeId, (Instant, Arc<OwnedFd>), FxBuildHasher>>);

impl Recent {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::with_hasher(HELD, FxBuildHasher)))
    }

    /// Closes those whose time is up, and says whether any remain.
    pub fn expire(&self) -> bool {
        let (mut held, now) = (self.0.lock(), Instant::now());
        while held.peek_lru().is_some_and(|(_, (until, _))| *until < now) {
            held.pop_lru();
        }
        !held.is_empty()
    }
}

impl Mirror {
    /// What the held `parent` has at `name`. If nothing, another directory may be in its place.
    pub(super) fn glimpse(
        &self,
        thread: u32,
        parent: NodeId,
        name: &OsStr,
        path: &Path,
    ) -> Option<Stat> {
        let (until, directory) = self.recent.0.lock().get(&parent)?.clone();
        // After a stale open, the kernel walks the path again and must hear the truth.
        if until < Instant::now() || self.nodes.lock().stale_opens.contains_key(&thread) {
            return None;
        }
        self.view.stat_in(directory.as_fd(), name, path).ok()
    }

    /// Holds `parent`, which is the directory of the file at `path`.
    pub(super) fn hold_parent(&self, parent: NodeId, path: &Path) {
        let real = path.parent().and_then(|path| self.view.locate(path).ok());
        if let Some(Ok(directory)) = real.map(|real| fs::pin(&real)) {
            self.hold(parent, directory);
        }
    }

    pub(super) fn hold(&self, id: NodeId, directory: OwnedFd) {
        // A pinned node outlives its directory, so nothing would correct what the old one showed.
        if self.nodes.lock().get(id).is_ok_and(|node| node.pinned) {
            return;
        }
        let mut held = self.recent.0.lock();
        let was_empty = held.is_empty();
        let _closed_after_the_lock =
            held.push(id, (Instant::now() + HELD_FOR, Arc::new(directory)));
        drop(held);
        if was_empty {
            self.chores.ring();
        }
    }
}
