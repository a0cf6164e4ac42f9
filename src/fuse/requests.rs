//! One call down to the mirror, and one reply, for each request.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use fuser::{
    AccessFlags, BsdFileFlags, CopyFileRangeFlags, FileHandle, Filesystem, FopenFlags, INodeNo,
    KernelConfig, LockOwner, OpenFlags, Owner, RenameFlags, ReplyAttr, ReplyCreate, ReplyData,
    ReplyDirectory, ReplyDirectoryPlus, ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen,
    ReplyStatfs, ReplyWrite, ReplyXattr, Request, RequestId, TimeOrNow, WriteFlags,
};
use nix::fcntl::OFlag;

use super::Device;
use super::convert::{
    GENERATION, Respond, error, file_attr, file_type, rename_mode, respond_sized, time_spec,
};
use super::kernel::Kernel;
use super::listing::Listing;
use super::turns::Turns;
use crate::gate::{Attribute, NewMode, Operation, Requester, Stop};
use crate::mirror::{Found, Lock, LockRequest, Mirror};
use crate::sys::fs::Stat;
use crate::sys::fs::lock::{Mode, Range};

pub(super) struct Requests {
    mirror: Arc<Mirror>,
    kernel: Kernel,
    device: Device,
    turns: Turns,
}

impl Requests {
    pub fn new(mirror: Arc<Mirror>, device: Device, turns: Turns) -> Self {
        Self {
            mirror,
            kernel: Kernel::default(),
            device,
            turns,
        }
    }

    /// Runs a change. If the gate has a question, the reply waits for the answer and no worker does.
    fn change<T, R, F>(&self, request: &Request, reply: R, attempt: F)
    where
        R: Respond<T> + Send + 'static,
        F: Fn(&Mirror, &Requester) -> Result<T, Stop> + Send + 'static,
    {
        let who = requester(request);
        match attempt(&self.mirror, &who) {
            Err(Stop::Ask(question)) => {
                let mirror = self.mirror.clone();
                self.mirror.gate().ask(*question, move |answer| {
                    let who = Requester {
                        answer: Some(answer),
                        ..who
                    };
                    reply.respond(attempt(&mirror, &who).map_err(Stop::errno));
                });
            }
            done => reply.respond(done.map_err(Stop::errno)),
        }
    }

    fn make(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        operation: Operation<'static>,
        reply: ReplyEntry,
    ) {
        let name = name.to_owned();
        self.change(request, reply, move |mirror, who| {
            mirror.make(who, (parent.0, &name), operation)
        });
    }

    fn remove(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        operation: Operation<'static>,
        reply: ReplyEmpty,
    ) {
        let name = name.to_owned();
        self.change(request, reply, move |mirror, who| {
            mirror.remove(who, (parent.0, &name), operation)
        });
    }

    fn lock(&self, request: &Request, lock: LockRequest, wait: bool, reply: ReplyEmpty) {
        self.mirror
            .lock(request.request_id().0, lock, wait, |result| {
                reply.respond(result)
            });
    }
}

fn requester(request: &Request) -> Requester {
    Requester {
        thread: request.pid(),
        request: request.request_id().0,
        ..Requester::default()
    }
}

fn range_lock(
    handle: FileHandle,
    owner: LockOwner,
    (start, end): (u64, u64),
    mode: i32,
    pid: u32,
) -> LockRequest {
    let lock = Lock::Range(Range {
        mode: Mode::from_raw(mode),
        start,
        end,
    });
    LockRequest {
        handle: handle.0,
        owner: owner.0,
        pid,
        lock,
    }
}

impl Filesystem for Requests {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> std::io::Result<()> {
        self.kernel.negotiate(config);
        Ok(())
    }

    fn interrupt(&self, _: &Request, id: RequestId) -> Result<(), fuser::Errno> {
        self.mirror.interrupt(id.0);
        Ok(())
    }

    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let _turn = self.turns.take_first(request.pid());
        match self.mirror.lookup(request.pid(), parent.0, name) {
            Ok(Found::Entry(entry)) => reply.succeed(entry),
            // Node 0 is a "no" that Linux may cache.
            Ok(Found::Nothing(ttl)) if cfg!(target_os = "linux") => {
                reply.entry(&ttl, &file_attr(&Stat::default()), GENERATION)
            }
            Ok(Found::Nothing(_)) => reply.error(fuser::Errno::ENOENT),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn forget(&self, _: &Request, node: INodeNo, count: u64) {
        self.mirror.forget(node.0, count);
    }

    fn getattr(
        &self,
        request: &Request,
        node: INodeNo,
        handle: Option<FileHandle>,
        reply: ReplyAttr,
    ) {
        let _turn = self.turns.take(request.pid());
        reply.respond(
            self.mirror
                .attributes(node.0, handle.map(|handle| handle.0)),
        );
    }

    fn setattr(
        &self,
        request: &Request,
        node: INodeNo,
        mode: Option<u32>,
        uid: Option<u32>,
        gid: Option<u32>,
        size: Option<u64>,
        atime: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _ctime: Option<SystemTime>,
        handle: Option<FileHandle>,
        _crtime: Option<SystemTime>,
        _chgtime: Option<SystemTime>,
        _bkuptime: Option<SystemTime>,
        _flags: Option<BsdFileFlags>,
        _kill_set_id: bool,
        reply: ReplyAttr,
    ) {
        let _turn = self.turns.take(request.pid());
        // Truncating sets the time by itself.
        let mtime = mtime.filter(|time| size.is_none() || *time != TimeOrNow::Now);
        let changes = [
            size.map(Attribute::Size),
            uid.or(gid).map(|_| Attribute::Owner { uid, gid }),
            mode.map(|mode| Attribute::Mode(mode & 0o7777)),
            atime.or(mtime).map(|_| Attribute::Times {
                atime: time_spec(atime),
                mtime: time_spec(mtime),
            }),
        ];
        let (changes, handle): (Vec<_>, _) = (
            changes.into_iter().flatten().collect(),
            handle.map(|handle| handle.0),
        );
        self.change(request, reply, move |mirror, who| {
            mirror.set(who, node.0, handle, &changes)
        });
    }

    fn readlink(&self, request: &Request, node: INodeNo, reply: ReplyData) {
        let _turn = self.turns.take(request.pid());
        match self.mirror.read_link(node.0) {
            Ok(target) => reply.data(target.as_bytes()),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn mknod(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.turns.take(request.pid());
        self.make(
            request,
            parent,
            name,
            Operation::Mknod {
                mode: NewMode { mode, umask },
            },
            reply,
        );
    }

    fn mkdir(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.turns.take(request.pid());
        self.make(
            request,
            parent,
            name,
            Operation::Mkdir {
                mode: NewMode { mode, umask },
            },
            reply,
        );
    }

    fn symlink(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let _turn = self.turns.take(request.pid());
        let (name, target) = (name.to_owned(), target.to_owned());
        self.change(request, reply, move |mirror, who| {
            mirror.make(
                who,
                (parent.0, &name),
                Operation::Symlink { target: &target },
            )
        });
    }

    fn unlink(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.turns.take(request.pid());
        self.remove(request, parent, name, Operation::Unlink, reply);
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.turns.take(request.pid());
        self.remove(request, parent, name, Operation::Rmdir, reply);
    }

    fn rename(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        new_parent: INodeNo,
        new_name: &OsStr,
        flags: RenameFlags,
        _: Option<Owner>,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        let (name, new_name) = (name.to_owned(), new_name.to_owned());
        self.change(request, reply, move |mirror, who| {
            mirror.rename(
                who,
                (parent.0, &name),
                (new_parent.0, &new_name),
                rename_mode(flags)?,
            )
        });
    }

    fn link(
        &self,
        request: &Request,
        node: INodeNo,
        parent: INodeNo,
        name: &OsStr,
        reply: ReplyEntry,
    ) {
        let _turn = self.turns.take(request.pid());
        let name = name.to_owned();
        self.change(request, reply, move |mirror, who| {
            mirror.link(who, node.0, (parent.0, &name))
        });
    }

    fn open(&self, request: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let _turn = self.turns.take_first(request.pid());
        let (kernel, flags) = (self.kernel, OFlag::from_bits_retain(flags.0));
        self.change(request, reply, move |mirror, who| {
            Ok(kernel.hand(mirror.open(who, node.0, flags)?, flags))
        });
    }

    fn create(
        &self,
        request: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.turns.take(request.pid());
        let (kernel, name, flags) = (self.kernel, name.to_owned(), OFlag::from_bits_retain(flags));
        self.change(request, reply, move |mirror, who| {
            let (entry, opened) =
                mirror.create(who, parent.0, &name, flags, NewMode { mode, umask })?;
            Ok((entry, kernel.hand(opened, flags)))
        });
    }

    fn tmpfile(
        &self,
        request: &Request,
        parent: INodeNo,
        mode: u32,
        umask: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let _turn = self.turns.take(request.pid());
        let flags = OFlag::from_bits_retain(flags);
        let created = self.mirror.create_unnamed(
            &requester(request),
            parent.0,
            flags,
            NewMode { mode, umask },
        );
        reply.respond(created.map(|(entry, opened)| (entry, self.kernel.hand(opened, flags))));
    }

    fn read(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let _turn = self.turns.take(request.pid());
        thread_local!(static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        BUFFER.with_borrow_mut(|buffer| {
            buffer.resize(buffer.len().max(size as usize), 0);
            let filled = self
                .mirror
                .read(handle.0, offset, &mut buffer[..size as usize]);
            reply.respond(filled.map(|filled| &buffer[..filled]));
        });
    }

    fn write(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        data: &[u8],
        origin: WriteFlags,
        flags: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let _turn = self.turns.take(request.pid());
        let append =
            flags.0 & libc::O_APPEND != 0 && !origin.contains(WriteFlags::FUSE_WRITE_CACHE);
        reply.respond(
            self.mirror
                .write(request.pid(), handle.0, offset, data, append),
        );
    }

    fn flush(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        reply.respond(self.mirror.flush(handle.0, owner.0));
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let mirror = self.mirror.clone();
        self.turns.postpone(move || {
            mirror.release(handle.0);
            reply.ok();
        });
    }

    fn fsync(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        data_only: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        reply.respond(self.mirror.sync(handle.0, data_only));
    }

    /// After ENOSYS the kernel opens directories by itself, and caches their listings.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        match self.kernel.skips_opendir {
            true => reply.error(fuser::Errno::ENOSYS),
            false => reply.opened(FileHandle(0), FopenFlags::empty()),
        }
    }

    fn readdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectory,
    ) {
        let _turn = self.turns.take(request.pid());
        let listed = self.mirror.list(node.0, from, false, &mut |name, listed| {
            let (inode, kind) = (INodeNo(listed.inode), file_type(listed.kind));
            !reply.add(inode, listed.next, kind, name)
        });
        reply.respond(listed);
    }

    fn readdirplus(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectoryPlus,
    ) {
        let _turn = self.turns.take(request.pid());
        let (mut listing, blank) = (
            Listing::new(request.request_id().0),
            file_attr(&Stat::default()),
        );
        let listed = self.mirror.list(node.0, from, true, &mut |name, listed| {
            // Only fuser's reply knows how much the kernel takes.
            let has_room = !reply.add(blank.ino, 0, name, &Duration::ZERO, &blank, GENERATION);
            if has_room {
                listing.push(name, listed);
            }
            has_room
        });
        let sent = listed.and_then(|()| listing.send(self.device.wait().as_fd()));
        // fuser must reply too, which the kernel ignores if it has had its answer.
        reply.error(error(sent.err().unwrap_or(nix::errno::Errno::EIO)));
    }

    fn fsyncdir(
        &self,
        request: &Request,
        node: INodeNo,
        _: FileHandle,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        reply.respond(self.mirror.sync_directory(node.0));
    }

    #[allow(clippy::useless_conversion)] // The counts are narrower on macOS.
    fn statfs(&self, request: &Request, node: INodeNo, reply: ReplyStatfs) {
        let _turn = self.turns.take(request.pid());
        match self.mirror.statfs(node.0) {
            Ok(volume) => reply.statfs(
                volume.blocks().into(),
                volume.blocks_free().into(),
                volume.blocks_available().into(),
                volume.files().into(),
                volume.files_free().into(),
                volume.block_size() as u32,
                volume.name_max() as u32,
                volume.fragment_size() as u32,
            ),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn setxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        value: &[u8],
        flags: i32,
        _: u32,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        let (name, value) = (name.to_owned(), value.to_owned());
        self.change(request, reply, move |mirror, who| {
            mirror.set_xattr(
                who,
                node.0,
                Attribute::Xattr {
                    name: &name,
                    value: &value,
                    flags,
                },
            )
        });
    }

    fn removexattr(&self, request: &Request, node: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let _turn = self.turns.take(request.pid());
        let name = name.to_owned();
        self.change(request, reply, move |mirror, who| {
            mirror.set_xattr(who, node.0, Attribute::NoXattr { name: &name })
        });
    }

    fn getxattr(
        &self,
        request: &Request,
        node: INodeNo,
        name: &OsStr,
        room: u32,
        reply: ReplyXattr,
    ) {
        let _turn = self.turns.take(request.pid());
        respond_sized(reply, room, |value| {
            self.mirror.get_xattr(request.pid(), node.0, name, value)
        });
    }

    fn listxattr(&self, request: &Request, node: INodeNo, room: u32, reply: ReplyXattr) {
        let _turn = self.turns.take(request.pid());
        respond_sized(reply, room, |names| self.mirror.list_xattrs(node.0, names));
    }

    fn access(&self, request: &Request, node: INodeNo, wanted: AccessFlags, reply: ReplyEmpty) {
        let _turn = self.turns.take(request.pid());
        reply.respond(self.mirror.access(
            node.0,
            nix::unistd::AccessFlags::from_bits_truncate(wanted.bits()),
        ));
    }

    fn getlk(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        mode: i32,
        pid: u32,
        reply: ReplyLock,
    ) {
        let _turn = self.turns.take(request.pid());
        match self
            .mirror
            .test_lock(&range_lock(handle, owner, (start, end), mode, pid))
        {
            Ok(Some((found, pid))) => reply.locked(found.start, found.end, found.mode.raw(), pid),
            Ok(None) => reply.locked(start, end, Mode::Unlocked.raw(), 0),
            Err(errno) => reply.error(error(errno)),
        }
    }

    fn setlk(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        start: u64,
        end: u64,
        mode: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        self.lock(
            request,
            range_lock(handle, owner, (start, end), mode, pid),
            wait,
            reply,
        );
    }

    fn flock(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        owner: LockOwner,
        mode: i32,
        pid: u32,
        wait: bool,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        let lock = Lock::WholeFile(Mode::from_raw(mode));
        self.lock(
            request,
            LockRequest {
                handle: handle.0,
                owner: owner.0,
                pid,
                lock,
            },
            wait,
            reply,
        );
    }

    fn fallocate(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        let _turn = self.turns.take(request.pid());
        reply.respond(
            self.mirror
                .allocate(request.pid(), handle.0, mode, offset, length),
        );
    }

    fn lseek(
        &self,
        request: &Request,
        _: INodeNo,
        handle: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let _turn = self.turns.take(request.pid());
        reply.respond(self.mirror.seek(handle.0, offset, whence));
    }

    fn copy_file_range(
        &self,
        request: &Request,
        _: INodeNo,
        source: FileHandle,
        read_at: u64,
        _: INodeNo,
        target: FileHandle,
        write_at: u64,
        length: u64,
        _: CopyFileRangeFlags,
        reply: ReplyWrite,
    ) {
        let _turn = self.turns.take(request.pid());
        // The reply counts bytes in 32 bits.
        let length = length.min(1 << 30) as usize;
        reply.respond(self.mirror.copy_range(
            request.pid(),
            (source.0, read_at),
            (target.0, write_at),
            length,
        ));
    }
}
