//! Questions that the real file answers: link targets, access, the volume and extended attributes.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use nix::Result;
use nix::errno::Errno;
use nix::sys::statvfs::Statvfs;
use nix::unistd::AccessFlags;

use super::NodeId;
use super::lookups::Lookups;
use super::nodes::ROOT;
use super::tree::Tree;
use crate::disk::Disk;
use crate::sys::fs::{self, xattr};

pub struct Inspection {
    tree: Arc<Tree>,
    lookups: Arc<Lookups>,
}

impl Inspection {
    pub(super) fn new(tree: Arc<Tree>, lookups: Arc<Lookups>) -> Self {
        Self { tree, lookups }
    }

    pub fn read_link(&self, id: NodeId) -> Result<OsString> {
        self.tree.gate.note_link(&self.tree.nodes.last_path(id)?);
        self.at_real_path(id, |real| match fs::read_link(real) {
            Err(Errno::EINVAL) => Err(Errno::ESTALE),
            target => target,
        })
    }

    /// The real disk's answer. The policy's comes when the write is tried, so that it is logged.
    pub fn access(&self, id: NodeId, wanted: AccessFlags) -> Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        match self.at_real_path(id, |real| fs::access(real, wanted)) {
            // It is open but has no name, or it is the mirror's own mount point.
            Err(Errno::ENOENT) => self.lookups.attributes(id, None).map(drop),
            answer => answer,
        }
    }

    pub fn statfs(&self, id: NodeId) -> Result<Statvfs> {
        let of = |id| self.with_inode(id, |inode| nix::sys::statvfs::fstatvfs(inode));
        of(id).or_else(|_| of(ROOT))
    }

    pub fn get_xattr(
        &self,
        thread: u32,
        id: NodeId,
        name: &OsStr,
        value: &mut [u8],
    ) -> Result<usize> {
        // These can hold what the contents do; the others are asked for by every `ls -l`.
        if name.as_bytes().starts_with(b"user.") {
            let path = self.tree.nodes.last_path(id)?;
            self.tree.gate.admit_read(thread, &path)?;
        }
        self.with_inode(id, |inode| xattr::get(inode, name, value))
    }

    pub fn list_xattrs(&self, id: NodeId, names: &mut [u8]) -> Result<usize> {
        self.with_inode(id, |inode| xattr::list(inode, names))
    }

    pub fn sync_directory(&self, id: NodeId) -> Result<()> {
        self.at_real_path(id, |real| {
            nix::unistd::fsync(fs::open(real, nix::fcntl::OFlag::O_DIRECTORY, 0)?)
        })
    }

    fn at_real_path<T>(&self, id: NodeId, act: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let claim = self.tree.look_at(id)?;
        act(&self.tree.view.locate(claim.path())?)
    }

    fn with_inode<T>(&self, id: NodeId, act: impl FnOnce(BorrowedFd) -> Result<T>) -> Result<T> {
        let open = self.tree.nodes.read(id, |node| {
            node.open.iter().find(|open| !open.is_displaced()).cloned()
        })?;
        match open {
            Some(open) => {
                let _claim = self.tree.use_of(&open);
                act(open.backing.read().file.as_fd())
            }
            None => self.at_real_path(id, |real| act(fs::pin(real)?.as_fd())),
        }
    }
}
