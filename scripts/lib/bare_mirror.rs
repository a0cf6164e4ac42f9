//! The benchmark's floor: a mirror with no gate, log, journal or coherence. Usage: `SOURCE MOUNTPOINT`
//!
//! It asks the kernel for the caches that writeward has, answers with the fewest system calls, and
//! polls between requests. It serves the benchmark's work and nothing else: keep no data behind it.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::hash::BuildHasher;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, DirEntryExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use fuser::*;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

const TTL: Duration = Duration::from_secs(86_400);
const POLL_FOR: Duration = Duration::from_micros(100);
const FIRST: Generation = Generation(0);

/// A node's id is its inode number, and all its handles share one file.
#[derive(Default)]
struct Bare {
    paths: Mutex<FxHashMap<u64, PathBuf>>,
    /// With the number of handles on each.
    files: Mutex<FxHashMap<u64, (Arc<File>, u32)>>,
    device: Arc<OnceLock<OwnedFd>>,
}

/// Sends the reply, then waits awake for the next request.
macro_rules! answer {
    ($this:ident, $reply:ident, $result:expr, |$value:pat_param| $send:expr) => {{
        match $result {
            Ok($value) => $send,
            Err(error) => $reply.error(Errno::from(error)),
        }
        $this.await_request();
    }};
}

impl Bare {
    fn await_request(&self) {
        let deadline = Instant::now() + POLL_FOR;
        let mut source = [PollFd::new(self.device.wait().as_fd(), PollFlags::POLLIN)];
        while poll(&mut source, PollTimeout::ZERO) == Ok(0) && Instant::now() < deadline {
            std::thread::yield_now();
        }
    }

    fn path(&self, node: INodeNo) -> PathBuf {
        self.paths.lock()[&node.0].clone()
    }

    fn enter(&self, path: PathBuf) -> io::Result<FileAttr> {
        let found = attributes(path.symlink_metadata()?);
        self.paths.lock().insert(found.ino.0, path);
        Ok(found)
    }

    fn file(&self, node: INodeNo) -> io::Result<Arc<File>> {
        let open = self.files.lock().get(&node.0).map(|open| open.0.clone());
        open.map_or_else(|| File::open(self.path(node)).map(Arc::new), Ok)
    }

    fn hand_out(&self, node: INodeNo, file: File, flags: i32) -> FopenFlags {
        let (mut files, file) = (self.files.lock(), Arc::new(file));
        files.entry(node.0).or_insert((file, 0)).1 += 1;
        let mut granted = FopenFlags::FOPEN_KEEP_CACHE | FopenFlags::FOPEN_NOFLUSH;
        granted.set(FopenFlags::FOPEN_DIRECT_IO, flags & libc::O_WRONLY != 0);
        granted
    }
}

fn attributes(real: Metadata) -> FileAttr {
    let time =
        |seconds, nanos| SystemTime::UNIX_EPOCH + Duration::new(seconds as u64, nanos as u32);
    FileAttr {
        ino: INodeNo(real.ino()),
        size: real.size(),
        blocks: real.blocks(),
        atime: time(real.atime(), real.atime_nsec()),
        mtime: time(real.mtime(), real.mtime_nsec()),
        ctime: time(real.ctime(), real.ctime_nsec()),
        crtime: SystemTime::UNIX_EPOCH,
        kind: FileType::from_std(real.file_type()).unwrap_or(FileType::RegularFile),
        perm: real.mode() as u16 & 0o7777,
        nlink: real.nlink() as u32,
        uid: real.uid(),
        gid: real.gid(),
        rdev: 0,
        blksize: real.blksize() as u32,
        flags: 0,
    }
}

impl Filesystem for Bare {
    fn init(&mut self, _: &Request, config: &mut KernelConfig) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        let _ = config.add_capabilities(InitFlags::FUSE_HANDLE_KILLPRIV_V2);
        let _ = config.set_max_background(256);
        Ok(())
    }

    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let found = self.enter(self.path(parent).join(name));
        answer!(self, reply, found, |found| reply.entry(&TTL, &found, FIRST))
    }

    fn getattr(&self, _: &Request, node: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let found = self.path(node).symlink_metadata().map(attributes);
        answer!(self, reply, found, |found| reply.attr(&TTL, &found))
    }

    fn setattr(
        &self,
        _: &Request,
        node: INodeNo,
        _: Option<u32>,
        _: Option<u32>,
        _: Option<u32>,
        size: Option<u64>,
        _: Option<TimeOrNow>,
        mtime: Option<TimeOrNow>,
        _: Option<SystemTime>,
        _: Option<FileHandle>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<SystemTime>,
        _: Option<BsdFileFlags>,
        _: bool,
        reply: ReplyAttr,
    ) {
        let is_open = self.files.lock().contains_key(&node.0);
        if !is_open && self.path(node).is_symlink() {
            // Opening it would reach its target, and no row reads a link's times.
            let found = self.path(node).symlink_metadata().map(attributes);
            return answer!(self, reply, found, |found| reply.attr(&TTL, &found));
        }
        let set = self.file(node).and_then(|file| {
            size.map(|size| file.set_len(size)).transpose()?;
            if let Some(TimeOrNow::SpecificTime(time)) = mtime {
                file.set_modified(time)?;
            }
            file.metadata().map(attributes)
        });
        answer!(self, reply, set, |now| reply.attr(&TTL, &now))
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let path = self.path(parent).join(name);
        let made = fs::DirBuilder::new().mode(mode).create(&path);
        let made = made.and_then(|()| self.enter(path));
        answer!(self, reply, made, |made| reply.entry(&TTL, &made, FIRST))
    }

    fn symlink(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        target: &Path,
        _: Owner,
        reply: ReplyEntry,
    ) {
        let path = self.path(parent).join(name);
        let made = std::os::unix::fs::symlink(target, &path).and_then(|()| self.enter(path));
        answer!(self, reply, made, |made| reply.entry(&TTL, &made, FIRST))
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let removed = fs::remove_file(self.path(parent).join(name));
        answer!(self, reply, removed, |()| reply.ok())
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let removed = fs::remove_dir(self.path(parent).join(name));
        answer!(self, reply, removed, |()| reply.ok())
    }

    fn open(&self, _: &Request, node: INodeNo, flags: OpenFlags, _: bool, reply: ReplyOpen) {
        let writes = flags.0 & libc::O_ACCMODE != libc::O_RDONLY;
        let file = File::options()
            .read(true)
            .write(writes)
            .open(self.path(node));
        let opened = file.map(|file| self.hand_out(node, file, flags.0));
        answer!(self, reply, opened, |granted| reply
            .opened(FileHandle(0), granted))
    }

    fn create(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        mode: u32,
        _: u32,
        flags: i32,
        _: bool,
        _: Owner,
        reply: ReplyCreate,
    ) {
        let path = self.path(parent).join(name);
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&path);
        let made = file.and_then(|file| {
            let made = attributes(file.metadata()?);
            self.paths.lock().insert(made.ino.0, path);
            Ok((made, self.hand_out(made.ino, file, flags)))
        });
        answer!(self, reply, made, |(made, granted)| reply.created(
            &TTL,
            &made,
            FIRST,
            FileHandle(0),
            granted
        ))
    }

    fn read(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut data = vec![0; size as usize];
        let read = self
            .file(node)
            .and_then(|file| file.read_at(&mut data, offset));
        answer!(self, reply, read, |count| reply.data(&data[..count]))
    }

    fn write(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let written = self.file(node).and_then(|file| file.write_at(data, offset));
        answer!(self, reply, written, |count| reply.written(count as u32))
    }

    fn release(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        let mut files = self.files.lock();
        if let Some((file, handles @ 2..)) = files.remove(&node.0) {
            files.insert(node.0, (file, handles - 1));
        }
        drop(files);
        reply.ok();
        self.await_request();
    }

    /// After ENOSYS the kernel opens directories by itself, and caches their listings.
    fn opendir(&self, _: &Request, _: INodeNo, _: OpenFlags, reply: ReplyOpen) {
        reply.error(Errno::ENOSYS);
    }

    /// A position is a hash of the name, so that `rm -r` can resume after what it has removed.
    fn readdir(
        &self,
        _: &Request,
        node: INodeNo,
        _: FileHandle,
        from: u64,
        mut reply: ReplyDirectory,
    ) {
        let position = |name: &OsStr| (FxBuildHasher.hash_one(name) >> 2) + 1;
        let listed = fs::read_dir(self.path(node)).and_then(|entries| {
            let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
            entries.retain(|entry| position(&entry.file_name()) > from);
            entries.sort_by_cached_key(|entry| position(&entry.file_name()));
            for entry in entries {
                let (name, kind) = (entry.file_name(), FileType::from_std(entry.file_type()?));
                if reply.add(
                    INodeNo(entry.ino()),
                    position(&name),
                    kind.unwrap_or(FileType::RegularFile),
                    name,
                ) {
                    break;
                }
            }
            Ok(())
        });
        answer!(self, reply, listed, |()| reply.ok())
    }
}

fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [source, mountpoint] = &arguments[..] else {
        return Err(io::Error::other("usage: bare-mirror SOURCE MOUNTPOINT"));
    };
    let bare = Bare::default();
    bare.paths.lock().insert(INodeNo::ROOT.0, source.into());
    let device = bare.device.clone();
    let session = Session::new(bare, Path::new(mountpoint), &Config::default())?;
    let _ = device.set(session.as_fd().try_clone_to_owned()?);
    session.run()
}
