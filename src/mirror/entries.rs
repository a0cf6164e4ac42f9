//! Requests that make, move and remove names.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::atomic::Ordering;

use nix::errno::Errno;

use super::nodes::Nodes;
use super::{Entry, Mirror, NodeId};
use crate::audit::Op;
use crate::disk::Disk;
use crate::gate::{Contents, Operation, Request, Requester, Route, Stop};
use crate::sys::fs::{self, RenameMode, Stat};

/// A name in a directory.
type Place<'a> = (NodeId, &'a OsStr);

impl Mirror {
    /// Makes a directory, symlink, FIFO, socket or empty file.
    pub fn make(
        &self,
        who: &Requester,
        (parent, name): Place,
        operation: Operation,
    ) -> Result<Entry, Stop> {
        let _still = self.paths.read();
        let path = self.nodes.lock().child_path(parent, name)?;
        let permit = self
            .gate
            .admit(Request::new(who, &path, operation), &self.view)?;
        self.view.apply(&permit)?;
        Ok(self.enter_new(parent, name, self.view.stat(&path)?)?)
    }

    /// The disk may have given the new entry the inode number of the last one with its name.
    pub(super) fn enter_new(&self, parent: NodeId, name: &OsStr, real: Stat) -> nix::Result<Entry> {
        let mut nodes = self.nodes.lock();
        nodes.child(parent, name).inspect(|old| nodes.detach(*old));
        drop(nodes);
        self.enter(parent, name, real)
    }

    /// `operation` is `Unlink` or `Rmdir`.
    pub fn remove(
        &self,
        who: &Requester,
        (parent, name): Place,
        operation: Operation,
    ) -> Result<(), Stop> {
        let _still = self.paths.read();
        let nodes = self.nodes.lock();
        let (path, id) = (nodes.child_path(parent, name)?, nodes.child(parent, name));
        let (in_use, pinned) = (is_in_use(&nodes, id), is_pinned(&nodes, id));
        drop(nodes);
        let last = self.view.stat(&path)?;
        let permit = self.gate.admit(
            Request {
                in_use,
                ..Request::new(who, &path, operation)
            },
            &self.view,
        )?;
        if pinned {
            return Err(Errno::EBUSY.into());
        }
        self.view.apply(&permit)?;
        bury(&mut self.nodes.lock(), id, Some(last));
        Ok(())
    }

    pub fn link(&self, who: &Requester, id: NodeId, (parent, name): Place) -> Result<Entry, Stop> {
        let _still = self.paths.read();
        let nodes = self.nodes.lock();
        let (from, to) = (nodes.path(id), nodes.child_path(parent, name)?);
        drop(nodes);
        let Ok(from) = from else {
            return self.name_unnamed(who, id, (parent, name), &to);
        };
        let subject = self.view.stat(&from)?;
        let request = Request::new(who, &from, Operation::Link { to: &to }).on(&subject);
        self.view.apply(&self.gate.admit(request, &self.view)?)?;
        let linked = self.view.stat(&to)?;
        if linked.is_shared() {
            let mut nodes = self.nodes.lock();
            nodes.adopt(id, &linked);
            nodes.mark_shared(id);
        }
        self.drop_attributes(id);
        Ok(self.enter_new(parent, name, linked)?)
    }

    /// A file from `O_TMPFILE` meets the gate here. A copy lands, and its descriptors follow.
    fn name_unnamed(
        &self,
        who: &Requester,
        id: NodeId,
        (parent, name): Place,
        to: &Path,
    ) -> Result<Entry, Stop> {
        let handle = self
            .nodes
            .lock()
            .get(id)?
            .open
            .first()
            .cloned()
            .ok_or(Errno::ESTALE)?;
        let source = fs::reopen(&handle.backing.read().file, nix::fcntl::OFlag::O_RDONLY)?;
        let like = fs::fstat(&source)?;
        if like.links != 0 {
            return Err(Errno::ESTALE.into());
        }
        let operation = Operation::Install {
            contents: Contents::File(&source),
            like: &like,
            replace: false,
        };
        let request = Request {
            op: Op::Link,
            ..Request::new(who, to, operation)
        };
        self.view.apply(&self.gate.admit(request, &self.view)?)?;
        let real = self.view.stat(to)?;
        let mut nodes = self.nodes.lock();
        nodes.adopt(id, &real);
        nodes.attach(id, parent, name);
        nodes.refer(id, &real)?;
        Ok(self.entry(&nodes, parent, id, &real))
    }

    pub fn rename(
        &self,
        who: &Requester,
        from: Place,
        to: Place,
        mode: RenameMode,
    ) -> Result<(), Stop> {
        let still = self.paths.read();
        if self.try_rename(who, from, to, mode, false)?.is_some() {
            return Ok(());
        }
        drop(still);
        let _alone = self.paths.write();
        self.try_rename(who, from, to, mode, true).map(drop)
    }

    /// Does nothing, and returns `None`, if a directory would move and the caller is not `alone`.
    fn try_rename(
        &self,
        who: &Requester,
        from: Place,
        to: Place,
        mode: RenameMode,
        alone: bool,
    ) -> Result<Option<()>, Stop> {
        let nodes = self.nodes.lock();
        let (from_path, to_path) = (
            nodes.child_path(from.0, from.1)?,
            nodes.child_path(to.0, to.1)?,
        );
        let (source, target) = (nodes.child(from.0, from.1), nodes.child(to.0, to.1));
        let in_use = is_in_use(&nodes, source) || is_in_use(&nodes, target);
        let pinned = is_pinned(&nodes, source) || is_pinned(&nodes, target);
        drop(nodes);
        let exchange = mode == RenameMode::Exchange;
        let subject = self.view.stat(&from_path)?;
        let displaced = (target.is_some() || exchange)
            .then(|| self.view.stat(&to_path).ok())
            .flatten();
        if !alone && (subject.is_dir() || displaced.is_some_and(|stat| stat.is_dir())) {
            return Ok(None);
        }

        let request =
            Request::new(who, &from_path, Operation::Rename { to: &to_path, mode }).on(&subject);
        let permit = self.gate.admit(Request { in_use, ..request }, &self.view)?;
        // A lane would move with its ancestor, to a path that no rule was asked about.
        if pinned {
            return Err(Errno::EBUSY.into());
        }
        self.view.apply(&permit)?;

        let landed = self.view.stat(&to_path);
        let mut nodes = self.nodes.lock();
        match target.filter(|_| exchange) {
            Some(target) => relocate(&mut nodes, target, from),
            None => bury(&mut nodes, target, displaced),
        }
        if let Some(source) = source {
            relocate(&mut nodes, source, to);
            let was_copied = *permit.route() != Route::Direct
                || nodes.get(source).is_ok_and(|node| node.is(&subject));
            landed
                .iter()
                .filter(|_| was_copied)
                .for_each(|landed| nodes.adopt(source, landed));
        }
        drop(nodes);
        if let (Route::Copy(_), Some(source)) = (permit.route(), source) {
            self.drop_attributes(source);
        }
        Ok(Some(()))
    }
}

fn is_in_use(nodes: &Nodes, id: Option<NodeId>) -> bool {
    id.is_some_and(|id| !nodes.handles_within(id).is_empty())
}

fn is_pinned(nodes: &Nodes, id: Option<NodeId>) -> bool {
    id.is_some_and(|id| nodes.get(id).is_ok_and(|node| node.pinned))
}

fn relocate(nodes: &mut Nodes, id: NodeId, (parent, name): Place) {
    nodes.attach(id, parent, name);
    nodes
        .handles_within(id)
        .iter()
        .for_each(|handle| handle.moved.store(true, Ordering::Release));
}

/// Keeps the attributes of a removed entry for whoever still holds it without a handle.
fn bury(nodes: &mut Nodes, id: Option<NodeId>, last: Option<Stat>) {
    let Some(id) = id else { return };
    nodes.detach(id);
    if let (Ok(node), Some(last)) = (nodes.get_mut(id), last) {
        let links = if last.is_dir() {
            0
        } else {
            last.links.saturating_sub(1)
        };
        node.remains = Some(Box::new(Stat { links, ..last }));
    }
}
