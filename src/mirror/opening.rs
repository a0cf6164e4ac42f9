//! Opening and closing. Every open is checked against the real disk, whatever the caches say.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::sync::atomic::Ordering;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::unistd::AccessFlags;

use super::handle::{Backing, Handle, can_write};
use super::{Entry, Found, HandleId, Mirror, NodeId, Opened};
use crate::disk::Disk;
use crate::gate::{Attribute, NewMode, Operation, Request, Requester, Stop};
use crate::sys::fs::{self, Kind, Stat};

/// Linux marks an open for `execve` with this flag.
const FOR_EXEC: OFlag = OFlag::from_bits_retain(if cfg!(target_os = "linux") { 0x20 } else { 0 });

/// macFUSE asks for write access at every open, so a refusal there would stop readers too.
pub(super) const JUDGED_AT_FIRST_WRITE: bool = cfg!(target_os = "macos");

impl Mirror {
    pub fn open(&self, who: &Requester, id: NodeId, flags: OFlag) -> Result<Opened, Stop> {
        let _still = self.paths.read();
        let mut nodes = self.nodes.lock();
        // After ESTALE the kernel walks the path and opens once more. The second answer is final.
        let stale = nodes.stale_opens.remove(&who.thread);
        let is_last_try = stale.is_some() || who.answer.is_some() || !cfg!(target_os = "linux");
        let (path, node) = (nodes.last_path(id), nodes.get(id)?);
        let (identity, size, attached) = (node.identity, node.shown_size, node.attached);
        // Only `/proc/self/fd` leads to the same stale node twice.
        let via_descriptor = node.open.first().filter(|_| stale == Some(id)).cloned();
        let is_astray = nodes.is_astray(id);
        drop(nodes);

        let found = path.and_then(|path| Ok((self.probe(who, &path, flags)?, path)));
        let is_same = matches!(&found, Ok(((_, real), _)) if attached && real.identity == identity);
        let is_current = is_same
            && !is_astray
            && matches!(&found, Ok(((_, real), _)) if real.size == size || flags.contains(OFlag::O_TRUNC));
        match (found, via_descriptor) {
            (Err(errno), _)
                if !matches!(
                    errno,
                    Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::ESTALE
                ) =>
            {
                Err(errno.into())
            }
            // With a stale size, `sendfile` would cut the file short.
            _ if !is_current && !is_last_try => {
                self.nodes.lock().stale_opens.insert(who.thread, id);
                Err(Errno::ESTALE.into())
            }
            (_, Some(open)) if !is_same => self.reopen(who, &open, flags),
            (Ok(((Some(file), real), _)), _) => {
                Ok(self.add_handle(id, flags, Backing { file, lease: None }, &real, is_same)?)
            }
            (Ok(((None, real), path)), _) => {
                let (backing, opened) = self.open_for_writing(who, &path, flags, &real)?;
                if is_same {
                    self.nodes.lock().adopt(id, &opened);
                }
                let handle = self.add_handle(id, flags, backing, &opened, is_same)?;
                self.shed_set_id(who, id, handle.handle, &opened);
                Ok(handle)
            }
            (Err(errno), _) => Err(errno.into()),
        }
    }

    /// Finds what is at `path` now, and opens it if that takes no permit.
    fn probe(
        &self,
        who: &Requester,
        path: &Path,
        flags: OFlag,
    ) -> nix::Result<(Option<File>, Stat)> {
        let (file, real) =
            if is_change(flags) && (!JUDGED_AT_FIRST_WRITE || flags.contains(OFlag::O_TRUNC)) {
                (None, self.view.stat(path)?)
            } else {
                self.gate.admit_read(who.thread, path)?;
                if flags.intersects(FOR_EXEC) {
                    fs::access(&self.view.locate(path)?, AccessFlags::X_OK)?;
                }
                let file = self.view.open(path)?;
                let real = fs::fstat(&file)?;
                (Some(file), real)
            };
        if real.kind == Kind::File {
            Ok((file, real))
        } else {
            Err(Errno::ESTALE)
        }
    }

    pub(super) fn open_for_writing(
        &self,
        who: &Requester,
        path: &Path,
        flags: OFlag,
        real: &Stat,
    ) -> Result<(Backing, Stat), Stop> {
        let other_names = self.other_names(path, real);
        let request = Request::new(who, path, Operation::Open { flags }).on(real);
        let permit = self.gate.admit(
            Request {
                other_names: &other_names,
                ..request
            },
            &self.view,
        )?;
        let file = self.view.apply(&permit)?.ok_or(Errno::EIO)?;
        let opened = fs::fstat(&file)?;
        Ok((
            Backing {
                file,
                lease: permit.into_lease(),
            },
            opened,
        ))
    }

    /// Opens again a file whose name is gone or is now another's.
    fn reopen(&self, who: &Requester, open: &Handle, flags: OFlag) -> Result<Opened, Stop> {
        let lease = match is_change(flags) {
            true => Some(self.lease_if_nameless(who, open)?),
            false => None,
        };
        let file = fs::reopen(&open.backing.read().file, flags & OFlag::O_ACCMODE)?;
        if let Some(lease) = lease.as_ref().filter(|_| flags.contains(OFlag::O_TRUNC)) {
            self.set_leased(who, (open, &file), lease, Attribute::Size(0))?;
        }
        let real = fs::fstat(&file)?;
        Ok(self.add_handle(open.node, flags, Backing { file, lease }, &real, true)?)
    }

    /// A file that still has a name somewhere cannot be judged without knowing it.
    pub(super) fn lease_if_nameless(
        &self,
        who: &Requester,
        open: &Handle,
    ) -> nix::Result<crate::gate::Lease> {
        if open.stat()?.links != 0 {
            return Err(Errno::ESTALE);
        }
        let path = self
            .nodes
            .lock()
            .last_path(open.node)
            .unwrap_or_else(|_| "/".into());
        Ok(self.gate.lease_nameless(who.thread, &path))
    }

    pub fn create(
        &self,
        who: &Requester,
        parent: NodeId,
        name: &OsStr,
        flags: OFlag,
        mode: NewMode,
    ) -> Result<(Entry, Opened), Stop> {
        let still = self.paths.read();
        let path = self.nodes.lock().child_path(parent, name)?;
        let permit = self.gate.admit(
            Request::new(who, &path, Operation::Create { flags, mode }),
            &self.view,
        )?;
        let file = match self.view.apply(&permit) {
            Err(Errno::EEXIST) if !flags.contains(OFlag::O_EXCL) => {
                drop((permit, still));
                return self.open_newcomer(who, parent, name, flags);
            }
            Err(Errno::ELOOP | Errno::ENOTDIR) => return Err(Errno::ESTALE.into()),
            created => created?.ok_or(Errno::EIO)?,
        };
        let real = fs::fstat(&file)?;
        let entry = self.enter_new(parent, name, real)?;
        let backing = Backing {
            file,
            lease: permit.into_lease(),
        };
        Ok((
            entry,
            self.add_handle(entry.node, flags, backing, &real, true)?,
        ))
    }

    /// The file appeared outside since the kernel last looked.
    fn open_newcomer(
        &self,
        who: &Requester,
        parent: NodeId,
        name: &OsStr,
        flags: OFlag,
    ) -> Result<(Entry, Opened), Stop> {
        let Found::Entry(mut entry) = self.lookup(who.thread, parent, name)? else {
            return Err(Errno::ESTALE.into());
        };
        self.nodes.lock().stale_opens.insert(who.thread, 0);
        entry.attributes.ttl = std::time::Duration::ZERO;
        if flags.contains(OFlag::O_TRUNC) {
            entry.attributes.stat.size = 0;
        }
        let opened = self
            .open(who, entry.node, flags)
            .inspect_err(|_| self.forget(entry.node, 1))?;
        Ok((entry, opened))
    }

    pub fn create_unnamed(
        &self,
        who: &Requester,
        parent: NodeId,
        flags: OFlag,
        mode: NewMode,
    ) -> nix::Result<(Entry, Opened)> {
        self.access(parent, AccessFlags::W_OK)?;
        let file = self.view.unnamed(mode)?;
        let real = fs::fstat(&file)?;
        let mut nodes = self.nodes.lock();
        let name = OsStr::new("(unnamed)");
        let near = nodes.child_path(parent, name)?;
        let id = nodes.add(parent, name, &real, 0);
        // The kernel counts the link that a new file has, and then takes it away.
        let shown = Stat { links: 1, ..real };
        nodes.refer(id, &shown)?;
        let entry = self.entry(&nodes, parent, id, &shown);
        drop(nodes);
        let lease = Some(self.gate.lease_nameless(who.thread, &near));
        Ok((
            entry,
            self.add_handle(id, flags, Backing { file, lease }, &real, true)?,
        ))
    }

    /// One descriptor of the handle was closed, by the process that `owner` stands for.
    pub fn flush(&self, id: HandleId, owner: u64) -> nix::Result<()> {
        let handle = self.nodes.lock().handle(id)?;
        self.locks.close(&handle, Some(owner));
        // A shell closes the descriptor that it opened, and writes through a duplicate.
        match handle.was_written.load(Ordering::Acquire) {
            true => self.land_held(&handle),
            false => Ok(()),
        }
    }

    pub fn release(&self, id: HandleId) {
        let Ok(handle) = self.nodes.lock().handle(id) else {
            return;
        };
        // Nobody waits for a release, so a refusal here shows in the log alone.
        let _ = self.land_held(&handle);
        self.confirm_pages(&handle);
        self.nodes.lock().remove_handle(id);
        self.locks.close(&handle, None);
        self.forget(handle.node, 0);
    }
}

fn is_change(flags: OFlag) -> bool {
    can_write(flags) || flags.contains(OFlag::O_TRUNC)
}
