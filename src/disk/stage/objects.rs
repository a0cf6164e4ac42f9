//! The stage's own inodes: one file, symlink or empty directory each, named by a number.

use std::fs::{self as files, DirBuilder};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use nix::Result;
use nix::sys::time::TimeSpec;
use rustc_hash::FxHashSet;

use crate::disk::install::install;
use crate::gate::Contents;
use crate::sys::clock::now;
use crate::sys::fs::{self, Kind, Stat, Time, errno, open_regular};

const DIRECTORY: &str = "objects";

pub struct Objects {
    dir: PathBuf,
    next: AtomicU64,
}

impl Objects {
    pub fn new(stage_dir: &Path) -> Objects {
        Objects {
            dir: stage_dir.join(DIRECTORY),
            // Counting from the clock passes every number of an earlier run.
            next: AtomicU64::new(now().unsigned_abs()),
        }
    }

    pub fn create_dir(&self) -> io::Result<()> {
        DirBuilder::new().recursive(true).create(&self.dir)
    }

    pub fn path(&self, object: u64) -> PathBuf {
        self.dir.join(object.to_string())
    }

    /// A number that no object has yet.
    pub fn reserve(&self) -> u64 {
        self.next.fetch_add(1, Ordering::Relaxed)
    }

    /// A copy of the real entry, without a directory's entries or, if `emptied`, a file's contents.
    pub fn copy(&self, lower: &Path, like: &Stat, emptied: bool) -> Result<u64> {
        let object = self.reserve();
        let path = self.path(object);
        let fill = || {
            match like.kind {
                Kind::File if emptied => install(&path, Contents::Bytes(&[]), like, false)?,
                Kind::File => {
                    let original = open_regular(lower).map_err(errno)?;
                    install(&path, Contents::File(&original), like, false)?;
                }
                Kind::Directory => files::create_dir(&path).map_err(errno)?,
                Kind::Symlink => symlink(fs::read_link(lower)?, &path).map_err(errno)?,
                Kind::Fifo => nix::unistd::mkfifo(&path, nix::sys::stat::Mode::empty())?,
                _ => return Err(nix::errno::Errno::EPERM),
            }
            let inode = fs::pin(&path)?;
            // Only root may give a file away.
            let _ = fs::chown(inode.as_fd(), Some(like.uid), Some(like.gid));
            if like.kind != Kind::Symlink {
                fs::chmod(inode.as_fd(), like.mode)?;
            }
            let exactly = |time: Time| TimeSpec::new(time.seconds, time.nanos.into());
            fs::set_times(inode.as_fd(), &exactly(like.atime), &exactly(like.mtime))
        };
        fill().map(|()| object).inspect_err(|_| self.remove(object))
    }

    /// Marks a directory as modified now.
    pub fn touch(&self, object: u64) {
        let (omit, now) = (TimeSpec::UTIME_OMIT, TimeSpec::UTIME_NOW);
        let flags = nix::sys::stat::UtimensatFlags::NoFollowSymlink;
        let _ =
            nix::sys::stat::utimensat(nix::fcntl::AT_FDCWD, &self.path(object), &omit, &now, flags);
    }

    /// One that stays behind only takes room until the stage goes.
    pub fn remove(&self, object: u64) {
        let path = self.path(object);
        let _ = files::remove_file(&path).or_else(|_| files::remove_dir(&path));
    }

    pub fn keep_only(&self, wanted: &FxHashSet<u64>) -> io::Result<()> {
        for entry in files::read_dir(&self.dir)? {
            let object = entry?.file_name().to_string_lossy().parse().ok();
            if let Some(object) = object.filter(|object| !wanted.contains(object)) {
                self.remove(object);
            }
        }
        Ok(())
    }
}
