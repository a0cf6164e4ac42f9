//! Lists directories.

use std::ffi::OsStr;
use std::time::Duration;

use nix::Result;
use nix::errno::Errno;

use super::nodes::ROOT;
use super::{Attributes, Entry, Mirror, NodeId};
use crate::disk::Disk;
use crate::sys::fs::{Identity, Kind, Stat};

impl Mirror {
    /// Calls `add` with each name, its position and its entry, until it says that it has no room.
    pub fn list(
        &self,
        id: NodeId,
        from: u64,
        add: &mut dyn FnMut(&OsStr, u64, &Entry) -> bool,
    ) -> Result<()> {
        let _still = self.paths.read();
        let nodes = self.nodes.lock();
        let (path, device) = (nodes.path(id)?, nodes.get(id)?.identity.device);
        drop(nodes);
        self.view.list(&path, from, &mut |found| {
            let is_dots = found.name == "." || found.name == "..";
            let dots = |real| unreferenced(self.presenter.inode(real), Kind::Directory);
            let entered = match (is_dots, found.inode) {
                (true, 0) => (found.stat)().map(|real| dots(real.identity)),
                (true, inode) => Ok(dots(Identity { device, inode })),
                (false, _) => (found.stat)().and_then(|real| self.enter(id, found.name, real)),
            };
            let entry = match entered {
                Ok(entry) => entry,
                Err(Errno::ENOENT) => return true,
                // A directory can be readable and not searchable. The kernel lists an entry that
                // claims to be the root, and keeps nothing of it.
                Err(_) => unreferenced(ROOT, found.kind.unwrap_or_default()),
            };
            let had_room = add(found.name, found.next, &entry);
            if !had_room && !is_dots {
                self.forget(entry.node, 1);
            }
            had_room
        })?;
        if !self.nodes.lock().is_watched(id) {
            self.chores.limit_listing(id);
        }
        Ok(())
    }

    /// Like `list`, for a kernel that takes only each name's inode number and kind.
    pub fn list_names(
        &self,
        id: NodeId,
        from: u64,
        add: &mut dyn FnMut(&OsStr, u64, &Stat) -> bool,
    ) -> Result<()> {
        let _still = self.paths.read();
        let path = self.nodes.lock().path(id)?;
        self.view
            .list(&path, from, &mut |found| match (found.stat)() {
                Ok(real) => add(found.name, found.next, &self.presenter.show(&real)),
                Err(_) => true,
            })
    }
}

/// An entry that the kernel lists and takes no reference to.
fn unreferenced(inode: u64, kind: Kind) -> Entry {
    let stat = Stat {
        identity: Identity { device: 0, inode },
        kind,
        ..Stat::default()
    };
    Entry {
        node: inode,
        attributes: Attributes {
            stat,
            ttl: Duration::ZERO,
        },
        ttl: Duration::ZERO,
    }
}
