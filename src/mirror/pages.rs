//! Decides, at each open, what becomes of the pages that the kernel has of the file.

use std::any::Any;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::OFlag;
use parking_lot::Mutex;

use super::attributes::Stamp;
use super::handle::{Backing, Handle};
use super::{HandleId, Mirror, NodeId};
use crate::policy::Act;
use crate::sys::fs::Stat;

/// A file up to this size goes to the kernel with its first open. That saves a READ, and the
/// GETATTR that follows every READ.
const PUSHED_BYTES: u64 = 128 << 10;

/// From this size, a file that the session cannot write is worth lending to the kernel.
const LENT_BYTES: u64 = 4 << 20;

pub struct Opened {
    pub handle: HandleId,
    /// The kernel's pages of the file are right.
    pub keep_pages: bool,
    /// The node's pages are another file's.
    pub bypass_pages: bool,
    /// Each close must be reported.
    pub flushes: bool,
    pub loan: Option<Loan>,
}

/// The real file, for a kernel that can read it without asking. All handles of a node share one.
#[derive(Clone)]
pub struct Loan(Arc<(File, OnceLock<Box<dyn Any + Send + Sync>>)>);

impl Loan {
    /// What `lend` made of the file, the first time. It lives until the last handle closes.
    pub fn receipt<T: Any + Send + Sync>(&self, lend: impl FnOnce(&File) -> T) -> Option<&T> {
        let (file, receipt) = &*self.0;
        receipt.get_or_init(|| Box::new(lend(file))).downcast_ref()
    }
}

/// Keeps a node from being opened while its pages are pushed, since a READ would hold their locks.
#[derive(Default)]
pub(super) struct Turnstiles([Mutex<()>; 32]);

impl Mirror {
    /// `is_same` says whether `real` is the file that the node stands for.
    pub(super) fn add_handle(
        &self,
        id: NodeId,
        flags: OFlag,
        backing: Backing,
        real: &Stat,
        is_same: bool,
    ) -> Result<Opened> {
        let mut handle = Handle::new(id, flags, backing);
        let (stamp, is_write_only) = (Stamp::of(real), flags.contains(OFlag::O_WRONLY));
        // A close releases range locks. Readers and new write-only files seldom take any, and are
        // spared the round trip.
        let is_plain = !handle.can_write() || is_write_only && flags.contains(OFlag::O_EXCL);
        handle.flushes = handle.is_held() || !is_plain || self.locks.are_held_on(real.identity);

        let offer = self.offer_loan(&handle, real);

        let _alone = self.turnstiles.0[id as usize % self.turnstiles.0.len()].lock();
        let mut nodes = self.nodes.lock();
        let is_watched = nodes.is_watched(nodes.get(id)?.place().0);
        let node = nodes.get_mut(id)?;
        handle.loan = node.open.first().map_or(offer, |open| open.loan.clone());
        // The kernel would serve this handle from the lent file too, so it needs a node of its own.
        if handle.loan.is_some() && (handle.can_write() || !is_same && !node.open.is_empty()) {
            nodes.detach(id);
            return Err(Errno::ESTALE);
        }
        let bypass_pages = !is_same && !node.open.is_empty();
        let mut keep_pages = bypass_pages || node.cached == stamp;
        if !keep_pages {
            node.cached = Stamp::UNKNOWN;
            *handle.fresh_pages.get_mut() = Some(Stamp::settled(real));
        }
        if flags.contains(OFlag::O_TRUNC) {
            (node.shown_size, node.written) = (0, true);
        }
        let is_unread = !node.was_read && node.open.is_empty() && real.size == node.shown_size;
        let may_push = is_unread && !handle.can_write() && (1..=PUSHED_BYTES).contains(&real.size);
        node.was_read |= !is_write_only;
        let has_stale_attributes = std::mem::replace(&mut node.shown, stamp) != stamp;
        handle.polled = !is_write_only && node.attached && (real.is_shared() || !is_watched);
        let starts_polling = handle.polled && !nodes.handles().any(|other| other.polled);
        let handle = nodes.add_handle(handle)?;
        drop(nodes);

        if has_stale_attributes {
            self.drop_attributes(id);
        }
        if starts_polling {
            self.chores.ring();
        }
        if may_push && self.push_pages(&handle, real.size) {
            keep_pages = true;
            self.confirm_pages(&handle);
        }
        Ok(Opened {
            handle: handle.id,
            keep_pages,
            bypass_pages,
            flushes: handle.flushes,
            loan: handle.loan.clone(),
        })
    }

    /// Writes to a lent file would pass the gate by, so only those that have no writers are lent.
    fn offer_loan(&self, handle: &Handle, real: &Stat) -> Option<Loan> {
        let is_wanted =
            real.size >= LENT_BYTES && !handle.can_write() && self.kernel.get()?.takes_loans();
        let path = is_wanted.then(|| self.nodes.lock().path(handle.node).ok())??;
        let is_refused = self.gate.policy().refuses(&path, Act::Modify);
        let file = is_refused.then(|| handle.backing.read().file.try_clone().ok())??;
        Some(Loan(Arc::new((file, OnceLock::new()))))
    }

    fn push_pages(&self, handle: &Handle, size: u64) -> bool {
        let mut contents = vec![0; size as usize];
        handle
            .backing
            .read()
            .file
            .read_exact_at(&mut contents, 0)
            .is_ok()
            && self
                .kernel
                .get()
                .is_some_and(|kernel| kernel.store(handle.node, &contents))
    }

    /// Notes that the kernel has acted on the open, so that later ones may keep its pages.
    pub(super) fn confirm_pages(&self, handle: &Handle) {
        let fresh = handle.fresh_pages.lock().take();
        if let Some(stamp) = fresh
            && let Ok(node) = self.nodes.lock().get_mut(handle.node)
        {
            node.cached = stamp;
        }
    }

    /// Drops the node's pages unless they are known to be those of `real`. Not for handlers.
    pub(super) fn renew_pages(&self, id: NodeId, real: &Stat) {
        let settled = Stamp::settled(real);
        if !self.has_pages_of(id, real) {
            self.drop_contents(id);
            self.kernel.get().inspect(|kernel| kernel.await_contents());
            if let Ok(node) = self.nodes.lock().get_mut(id) {
                node.cached = settled;
            }
        }
    }

    pub(super) fn has_pages_of(&self, id: NodeId, real: &Stat) -> bool {
        self.nodes
            .lock()
            .get(id)
            .is_ok_and(|node| node.cached == Stamp::of(real))
    }
}
