//! Sends the mirror's invalidations to the kernel.

use std::ffi::OsStr;
use std::os::fd::RawFd;
use std::sync::OnceLock;
use std::sync::mpsc::{SyncSender, sync_channel};

use fuser::INodeNo;

use super::kernel::may_pass_through;
use crate::mirror::{KernelCache, NodeId};

/// How many invalidations may wait for a courier.
const BACKLOG: usize = 1 << 14;

type Errand = Box<dyn FnOnce(&fuser::Notifier) + Send>;

/// A failure means that the kernel has forgotten already, or that the mount is gone.
pub(super) struct Notifier {
    kernel: fuser::Notifier,
    device: RawFd,
    can_expire: bool,
    /// Apart, so that a directory that is held for a question delays no file's contents.
    names: OnceLock<Option<SyncSender<Errand>>>,
    contents: OnceLock<Option<SyncSender<Errand>>>,
}

impl Notifier {
    pub fn new(kernel: fuser::Notifier, device: RawFd) -> Self {
        // No node has this id, so only a kernel that lacks the call reports an error.
        let can_expire = kernel.expire_entry(INodeNo(0), OsStr::new("probe")).is_ok();
        Self {
            kernel,
            device,
            can_expire,
            names: OnceLock::new(),
            contents: OnceLock::new(),
        }
    }

    /// Hands over a notification that may wait, unkillably, for a lock that a request holds.
    ///
    /// If the supervisor is killed then, that request ends only when the workers' device closes.
    /// So the thread that waits, the courier, keeps a device of its own and none of theirs.
    fn send(
        &self,
        courier: &OnceLock<Option<SyncSender<Errand>>>,
        errand: impl FnOnce(&fuser::Notifier) + Send + 'static,
    ) {
        let start = || {
            let (sender, errands) = sync_channel::<Errand>(BACKLOG);
            let (kernel, device) = (self.kernel.clone(), self.device);
            let run = move || {
                #[cfg(target_os = "linux")]
                if let Err(errno) = crate::sys::fs::keep_only_a_clone(device) {
                    tracing::debug!(%errno, "the courier shares the workers' device");
                }
                #[cfg(not(target_os = "linux"))]
                let _ = device;
                errands.into_iter().for_each(|errand| errand(&kernel));
            };
            std::thread::Builder::new()
                .name("courier".into())
                .spawn(run)
                .ok()
                .map(|_| sender)
        };
        match courier.get_or_init(start) {
            Some(courier) => _ = courier.send(Box::new(errand)),
            None => errand(&self.kernel),
        }
    }
}

impl KernelCache for Notifier {
    fn drop_attributes(&self, node: NodeId) {
        let _ = self.kernel.inval_inode(INodeNo(node), -1, 0);
    }

    fn drop_contents(&self, node: NodeId) {
        self.send(&self.contents, move |kernel| {
            _ = kernel.inval_inode(INodeNo(node), 0, 0)
        });
    }

    fn await_contents(&self) {
        let (done, wait) = sync_channel::<()>(0);
        self.send(&self.contents, move |_| drop(done));
        let _ = wait.recv();
    }

    fn store(&self, node: NodeId, contents: &[u8]) -> bool {
        cfg!(target_os = "linux") && self.kernel.store(INodeNo(node), 0, contents).is_ok()
    }

    fn takes_loans(&self) -> bool {
        may_pass_through()
    }

    fn expire_name(&self, parent: NodeId, name: &OsStr) -> bool {
        if self.can_expire {
            let name = name.to_owned();
            self.send(&self.names, move |kernel| {
                _ = kernel.expire_entry(INodeNo(parent), &name)
            });
        }
        self.can_expire
    }

    fn drop_name(&self, parent: NodeId, name: &OsStr) {
        let name = name.to_owned();
        self.send(&self.names, move |kernel| {
            _ = kernel.inval_entry(INodeNo(parent), &name)
        });
    }

    fn report_deleted(&self, parent: NodeId, node: NodeId, name: &OsStr) {
        let name = name.to_owned();
        self.send(&self.names, move |kernel| {
            _ = kernel.delete(INodeNo(parent), INodeNo(node), &name)
        });
    }
}
