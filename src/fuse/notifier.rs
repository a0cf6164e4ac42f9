//! Sends the mirror's invalidations to the kernel.

use std::ffi::OsStr;

use fuser::INodeNo;

use crate::mirror::{KernelCache, NodeId};

/// A failure means that the kernel has forgotten already, or that the mount is gone.
pub(super) struct Notifier(pub fuser::Notifier);

impl KernelCache for Notifier {
    fn drop_attributes(&self, node: NodeId) {
        let _ = self.0.inval_inode(INodeNo(node), -1, 0);
    }

    fn drop_contents(&self, node: NodeId) {
        let _ = self.0.inval_inode(INodeNo(node), 0, 0);
    }

    fn store(&self, node: NodeId, contents: &[u8]) -> bool {
        cfg!(target_os = "linux") && self.0.store(INodeNo(node), 0, contents).is_ok()
    }

    fn takes_loans(&self) -> bool {
        may_pass_through()
    }

    fn expire_name(&self, parent: NodeId, name: &OsStr) -> bool {
        self.0.expire_entry(INodeNo(parent), name).is_ok()
    }

    fn drop_name(&self, parent: NodeId, name: &OsStr) {
        let _ = self.0.inval_entry(INodeNo(parent), name);
    }

    fn report_deleted(&self, parent: NodeId, node: NodeId, name: &OsStr) {
        let _ = self.0.delete(INodeNo(parent), INodeNo(node), name);
    }
}

/// A kernel that disagrees refuses the loan, and the file is then served as any other.
pub(super) fn may_pass_through() -> bool {
    cfg!(target_os = "linux") && nix::unistd::geteuid().is_root()
}
