//! Ways to make the kernel forget, and the queue of those that a handler may not use itself.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::attributes::UNWATCHED_TTL;
use super::{Mirror, NodeId};

/// `drop_attributes` is done when it returns. The others that drop something follow shortly, and
/// may wait for room in a queue behind a request, so they are not for handlers.
pub trait KernelCache: Send + Sync {
    fn drop_attributes(&self, node: NodeId);
    /// Drops a file's pages, a symlink's target or a directory's listing, and the attributes.
    fn drop_contents(&self, node: NodeId);
    /// Returns when every earlier `drop_contents` has taken effect.
    fn await_contents(&self);
    /// Gives the kernel a whole file. Safe in a handler while nobody can be reading that file.
    fn store(&self, node: NodeId, contents: &[u8]) -> bool;
    /// Whether the kernel can read a real file by itself, which takes a privileged supervisor.
    fn takes_loans(&self) -> bool;
    /// Has the name looked up again before its next use. Mounts beneath it stay.
    fn expire_name(&self, parent: NodeId, name: &OsStr) -> bool;
    /// Drops the name at once, and any mount beneath it.
    fn drop_name(&self, parent: NodeId, name: &OsStr);
    /// Like `drop_name`, and watchers inside hear of it.
    fn report_deleted(&self, parent: NodeId, node: NodeId, name: &OsStr);
}

impl Mirror {
    pub(super) fn drop_attributes(&self, node: NodeId) {
        self.kernel
            .get()
            .inspect(|kernel| kernel.drop_attributes(node));
    }

    pub(super) fn drop_contents(&self, node: NodeId) {
        self.kernel
            .get()
            .inspect(|kernel| kernel.drop_contents(node));
    }

    /// Makes the kernel ask again what is at `name`.
    pub(super) fn doubt_name(&self, parent: NodeId, name: &OsStr) {
        let is_pinned = || {
            let nodes = self.nodes.lock();
            nodes
                .child(parent, name)
                .is_some_and(|id| nodes.get(id).is_ok_and(|node| node.pinned))
        };
        if let Some(kernel) = self.kernel.get()
            && !kernel.expire_name(parent, name)
            && !is_pinned()
        {
            kernel.drop_name(parent, name);
        }
    }
}

/// Work for the coherence thread.
pub(super) struct Chores {
    queue: Mutex<Queue>,
    bell: (UnixStream, UnixStream),
}

#[derive(Default)]
struct Queue {
    names: Vec<(NodeId, Arc<OsStr>)>,
    /// Listings of unwatched directories, in the order in which they run out.
    listings: VecDeque<(Instant, NodeId)>,
}

impl Chores {
    pub fn new() -> std::io::Result<Self> {
        let bell = UnixStream::pair()?;
        bell.0.set_nonblocking(true)?;
        bell.1.set_nonblocking(true)?;
        Ok(Self {
            queue: Mutex::default(),
            bell,
        })
    }

    pub fn doubt_name(&self, parent: NodeId, name: &OsStr) {
        self.queue.lock().names.push((parent, name.into()));
        self.ring();
    }

    /// The kernel keeps a listing until it is told otherwise.
    pub fn limit_listing(&self, directory: NodeId) {
        let mut queue = self.queue.lock();
        queue
            .listings
            .push_back((Instant::now() + UNWATCHED_TTL, directory));
        if queue.listings.len() == 1 {
            drop(queue);
            self.ring();
        }
    }

    pub fn ring(&self) {
        // A full socket has rung already.
        let _ = (&self.bell.0).write(&[0]);
    }

    /// Readable after `ring`.
    pub fn bell(&self) -> BorrowedFd<'_> {
        self.bell.1.as_fd()
    }

    /// Does what is due, and says whether anything still waits for its time.
    pub fn run(&self, mirror: &Mirror) -> bool {
        let _ = (&self.bell.1).read(&mut [0; 4096]);
        let mut queue = self.queue.lock();
        let names = std::mem::take(&mut queue.names);
        let now = Instant::now();
        let due = queue
            .listings
            .partition_point(|(deadline, _)| *deadline <= now);
        let listings: Vec<_> = queue.listings.drain(..due).collect();
        let is_waiting = !queue.listings.is_empty();
        drop(queue);
        names
            .iter()
            .for_each(|(parent, name)| mirror.doubt_name(*parent, name));
        listings
            .iter()
            .for_each(|(_, directory)| mirror.drop_contents(*directory));
        is_waiting
    }
}
