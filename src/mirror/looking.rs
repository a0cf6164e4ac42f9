//! Looks up names, and tells the kernel their nodes and attributes.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use nix::Result;
use nix::errno::Errno;

use super::attributes::{Stamp, ttl};
use super::nodes::Nodes;
use super::{Attributes, Entry, HandleId, Mirror, NodeId};
use crate::disk::Disk;
use crate::sys::fs::{Kind, Stat};

pub enum Found {
    Entry(Entry),
    /// The kernel may remember that for so long.
    Nothing(Duration),
}

impl Mirror {
    pub fn lookup(&self, thread: u32, parent: NodeId, name: &OsStr) -> Result<Found> {
        let _still = self.paths.read();
        let path = self.nodes.lock().child_path(parent, name)?;
        let glimpsed = self.glimpse(thread, parent, name, &path);
        let real = match glimpsed.map_or_else(|| self.view.stat(&path), Ok) {
            Ok(real) => real,
            Err(errno) => return self.miss(thread, parent, name, errno),
        };
        if real.kind == Kind::Socket {
            self.gate
                .log()
                .note_socket(&path, &self.gate.callers().identify(thread));
        }
        if !real.is_dir() && glimpsed.is_none() {
            self.hold_parent(parent, &path);
        }
        let (entry, opened) = self.enter_and_open(parent, name, real)?;
        // A new directory is looked up on the way to what it holds.
        opened
            .into_iter()
            .for_each(|directory| self.hold(entry.node, directory));
        Ok(Found::Entry(entry))
    }

    fn miss(&self, thread: u32, parent: NodeId, name: &OsStr, errno: Errno) -> Result<Found> {
        let mut nodes = self.nodes.lock();
        nodes.stale_opens.remove(&thread);
        match errno {
            Errno::ENOENT => Ok(Found::Nothing(ttl(nodes.note_absent(parent, name)))),
            // An ancestor is no longer a directory, so the kernel must walk the path again.
            Errno::ELOOP | Errno::ENOTDIR => Err(Errno::ESTALE),
            _ => Err(errno),
        }
    }

    /// Hands the kernel a reference to the node for `real`, which is at `name`.
    pub(super) fn enter(&self, parent: NodeId, name: &OsStr, real: Stat) -> Result<Entry> {
        Ok(self.enter_and_open(parent, name, real)?.0)
    }

    /// Like `enter`. Also returns a new directory, if it was opened in order to watch it.
    fn enter_and_open(
        &self,
        parent: NodeId,
        name: &OsStr,
        mut real: Stat,
    ) -> Result<(Entry, Option<OwnedFd>)> {
        let inode = self.presenter.inode(real.identity);
        let mut nodes = self.nodes.lock();
        let known = nodes.child(parent, name);
        let kept = known.filter(|id| {
            nodes.get(*id).is_ok_and(|node| match node.kind {
                // Its inode number may be an old symlink's, whose target the kernel still has.
                Kind::Symlink => node.shown == Stamp::of(&real),
                // A lane falls off when its mount point gets another id.
                _ => node.is(&real) || node.pinned && node.kind == real.kind,
            })
        });
        let id = match kept {
            Some(id) => id,
            None => self.add_node(&mut nodes, parent, name, &real)?,
        };
        nodes.refer(id, &real)?;
        // The kernel moves a directory to the name under which it is found.
        nodes.strays.remove(&id);
        let other_name = (kept.is_none() && real.is_shared() && id != inode).then_some(inode);
        other_name
            .filter(|other| nodes.get(*other).is_ok_and(|node| node.is(&real)))
            .inspect(|other| nodes.mark_shared(*other));
        let new_directory = (kept.is_none() && real.is_dir())
            .then(|| nodes.path(id).ok())
            .flatten();
        drop(nodes);

        other_name.inspect(|other| self.drop_attributes(*other));
        if known.is_some() && kept.is_none() && real.kind != Kind::Symlink {
            self.chores.doubt_name(parent, name);
        }
        let opened = new_directory.and_then(|path| {
            let directory = self.watch(id, &path)?;
            // It may have changed before the watch began.
            let now = self.view.stat_in(directory.as_fd(), ".".as_ref(), &path);
            real = now.ok().filter(|now| now.identity == real.identity)?;
            Some(directory)
        });
        Ok((self.entry(&self.nodes.lock(), parent, id, &real), opened))
    }

    fn add_node(
        &self,
        nodes: &mut Nodes,
        parent: NodeId,
        name: &OsStr,
        real: &Stat,
    ) -> Result<NodeId> {
        let pinned =
            nodes.get(parent)?.pinned && self.pinned.contains(&nodes.child_path(parent, name)?);
        let id = nodes.add(parent, name, real, self.presenter.inode(real.identity));
        nodes.attach(id, parent, name);
        nodes.get_mut(id)?.pinned = pinned;
        Ok(id)
    }

    pub(super) fn entry(&self, nodes: &Nodes, parent: NodeId, id: NodeId, real: &Stat) -> Entry {
        let mut attributes = self.attributes_of(nodes, id, real);
        // An entry has one field for both numbers, so the inode's own must come with a GETATTR.
        if attributes.stat.identity.inode != id {
            attributes.ttl = Duration::ZERO;
        }
        let ttl = match real.kind {
            // A look-up is the only sign that something tries to connect.
            Kind::Socket if !nodes.get(id).is_ok_and(|node| node.pinned) => Duration::ZERO,
            _ => ttl(nodes.is_watched(parent)),
        };
        Entry {
            node: id,
            attributes,
            ttl,
        }
    }

    fn attributes_of(&self, nodes: &Nodes, id: NodeId, real: &Stat) -> Attributes {
        let ttl = match nodes.get(id) {
            // No watch reports a change through another name, or to a file that has none.
            Ok(node) if node.attached && node.is(real) && !real.is_shared() => {
                ttl(if real.is_dir() {
                    node.is_watched()
                } else {
                    nodes.is_watched(node.place().0)
                })
            }
            _ => Duration::ZERO,
        };
        Attributes {
            stat: self.presenter.show(real),
            ttl,
        }
    }

    /// Notes that the kernel is being told `real`.
    pub(super) fn show(&self, id: NodeId, real: &Stat) -> Result<Attributes> {
        let mut nodes = self.nodes.lock();
        let node = nodes.get_mut(id)?;
        // The kernel would take another kind of file for a broken file system.
        if node.kind != real.kind {
            return Err(Errno::ESTALE);
        }
        node.show(real);
        Ok(self.attributes_of(&nodes, id, real))
    }

    pub fn forget(&self, id: NodeId, count: u64) {
        let unused = self.nodes.lock().forget(id, count);
        unused
            .into_iter()
            .for_each(|(watch, node)| self.watches.remove(watch, node));
    }

    pub fn attributes(&self, id: NodeId, handle: Option<HandleId>) -> Result<Attributes> {
        let _still = self.paths.read();
        self.show(id, &self.real_stat(id, handle)?)
    }

    pub(super) fn real_stat(&self, id: NodeId, handle: Option<HandleId>) -> Result<Stat> {
        let nodes = self.nodes.lock();
        let node = nodes.get(id)?;
        let usable = node
            .open
            .iter()
            .filter(|open| !open.is_displaced() || !node.attached);
        if let Some(open) = usable.max_by_key(|open| Some(open.id) == handle).cloned() {
            drop(nodes);
            return open.stat();
        }
        if let Some(remains) = &node.remains {
            return Ok(**remains);
        }
        let path = nodes.last_path(id)?;
        drop(nodes);
        self.view.stat(&path)
    }
}
