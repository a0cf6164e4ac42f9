//! Which directories are watched for changes from outside.

use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::{Mirror, NodeId};
use crate::disk::Disk;
use crate::sys::fs::watch::{Watch, Watcher};
use crate::sys::fs::{self, Volume};

const EXHAUSTED: &str = "inotify ran out of watches, so changes made outside took up to a second to \
    show; raise fs.inotify.max_user_watches or max_user_instances";

pub(super) struct Watches {
    pub watcher: nix::Result<Watcher>,
    /// One real directory can be several nodes, through a bind mount or while it is moved.
    directories: Mutex<FxHashMap<Watch, Vec<NodeId>>>,
    allowance: usize,
}

impl Watches {
    pub fn new() -> Self {
        Self {
            watcher: Watcher::new(),
            directories: Mutex::default(),
            // The user's editor needs watches too.
            allowance: Watcher::allowance() / 2,
        }
    }

    pub fn nodes(&self, watch: Watch) -> Vec<NodeId> {
        self.directories
            .lock()
            .get(&watch)
            .cloned()
            .unwrap_or_default()
    }

    /// The lock spans the call, so that `remove` cannot end a watch that is just being shared.
    fn add(&self, directory: &OwnedFd, node: NodeId) -> nix::Result<Watch> {
        let mut directories = self.directories.lock();
        if directories.len() >= self.allowance {
            return Err(Errno::ENOSPC);
        }
        let watch = self
            .watcher
            .as_ref()
            .map_err(|error| *error)?
            .add(directory)?;
        directories.entry(watch).or_default().push(node);
        Ok(watch)
    }

    pub fn remove(&self, watch: Watch, node: NodeId) {
        let mut directories = self.directories.lock();
        let nodes = directories.entry(watch).or_default();
        if let Some(index) = nodes.iter().position(|watching| *watching == node) {
            nodes.swap_remove(index);
        }
        if nodes.is_empty() {
            directories.remove(&watch);
            self.watcher
                .iter()
                .for_each(|watcher| watcher.remove(watch));
        }
    }
}

impl Mirror {
    /// Watches the directory now at `path`, in place of any that the node had, and returns it.
    pub(super) fn watch(&self, id: NodeId, path: &Path) -> Option<OwnedFd> {
        let opened = self
            .view
            .locate(path)
            .and_then(|real| fs::open(&real, OFlag::O_DIRECTORY, 0))
            .ok()
            .filter(|directory| fs::volume(directory) == Ok(Volume::Local));
        let watch = (opened.as_ref()).map(|directory| self.watches.add(directory, id));
        if let Some(Err(Errno::ENOSPC | Errno::EMFILE)) = watch {
            self.gate.log().note_trouble(EXHAUSTED);
        }
        let watch = watch.and_then(Result::ok);
        let unused = match self.nodes.lock().directory_mut(id) {
            Some(directory) => std::mem::replace(&mut directory.watch, watch),
            None => watch,
        };
        unused.inspect(|unused| self.watches.remove(*unused, id));
        watch.and(opened)
    }
}
