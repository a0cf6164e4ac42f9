//! Lists directories.

use std::ffi::OsStr;

use nix::Result;
use nix::errno::Errno;

use super::{Entry, Mirror, NodeId};
use crate::disk::{self, Disk};
use crate::sys::fs::{Identity, Kind};

/// One name in a listing.
pub struct Listed {
    pub inode: u64,
    pub kind: Kind,
    /// Where a later listing resumes after it.
    pub next: u64,
    /// Its node and attributes, which spare a look-up. Left out if the kernel has them already.
    pub entry: Option<Entry>,
}

impl Mirror {
    /// Calls `add` with each name, until it says that it has no room. A kernel that cannot take
    /// entries with the names gets none.
    pub fn list(
        &self,
        id: NodeId,
        from: u64,
        with_entries: bool,
        add: &mut dyn FnMut(&OsStr, &Listed) -> bool,
    ) -> Result<()> {
        let _still = self.paths.read();
        let mut nodes = self.nodes.lock();
        let (path, node) = (nodes.path(id)?, nodes.get_mut(id)?);
        node.is_idle = false;
        let device = node.identity.device;
        drop(nodes);
        self.view.list(&path, from, &mut |found| {
            let Some(listed) = self.describe((id, device), &found, with_entries) else {
                return true;
            };
            let had_room = add(found.name, &listed);
            if let Some(entry) = listed.entry.filter(|_| !had_room) {
                self.forget(entry.node, 1);
            }
            had_room
        })?;
        if !self.nodes.lock().is_watched(id) {
            self.chores.limit_listing(id);
        }
        Ok(())
    }

    /// `None` if the name has gone since it was read.
    fn describe(
        &self,
        (parent, device): (NodeId, u64),
        found: &disk::Entry,
        with_entry: bool,
    ) -> Option<Listed> {
        let listed = |identity, kind, entry| Listed {
            inode: self.presenter.inode(identity),
            kind,
            next: found.next,
            entry,
        };
        let inode = found.inode;
        let as_read = Identity { device, inode };
        let is_dots = found.name == "." || found.name == "..";
        if let Some(kind) = found.kind
            && inode != 0
            && (is_dots || self.is_cached(parent, found.name, as_read))
        {
            return Some(listed(as_read, kind, None));
        }
        match (found.stat)() {
            Ok(real) => {
                let entry = (with_entry && !is_dots).then(|| self.enter(parent, found.name, real));
                Some(listed(real.identity, real.kind, entry.and_then(Result::ok)))
            }
            Err(Errno::ENOENT) => None,
            // A directory can be readable and not searchable. The C library skips inode 0.
            Err(_) => {
                let inode = inode.max(1);
                let kind = found.kind.unwrap_or_default();
                Some(listed(Identity { device, inode }, kind, None))
            }
        }
    }

    /// Whether the kernel should still have the attributes of `name`. If not, it asks for them.
    fn is_cached(&self, parent: NodeId, name: &OsStr, identity: Identity) -> bool {
        let nodes = self.nodes.lock();
        let node = nodes.child(parent, name).and_then(|id| nodes.get(id).ok());
        node.is_some_and(|node| node.is_idle && node.identity == identity)
            && nodes.is_watched(parent)
    }
}
