//! Puts a fresh copy of a file in place in one step.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::path::Path;

use nix::Result;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, unlinkat};

use super::succession::Rights;
use crate::gate::Contents;
use crate::sys::fs::{self, RenameMode, Stat, Time, errno, xattr};

pub(super) fn install(path: &Path, contents: Contents, like: &Stat, replace: bool) -> Result<()> {
    let (directory, name) = fs::open_parent(path)?;
    // tempfile only picks the name: its own calls would follow symlinks.
    let (copy, temporary) = tempfile::Builder::new()
        .prefix(".writeward-")
        .disable_cleanup(true)
        .make_in("/", |picked| {
            let name = picked.file_name().unwrap_or_default().to_owned();
            let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
            let copy = openat(&directory, &*name, flags, Mode::S_IRUSR | Mode::S_IWUSR)?;
            Ok((File::from(copy), name))
        })
        .map_err(errno)?
        .into_file();
    let mode = if replace {
        RenameMode::Replace
    } else {
        RenameMode::NoReplace
    };
    let replaced = replace.then(|| Rights::at(path)).flatten();
    fill(&copy, contents, like)
        .and_then(|()| replaced.map_or(Ok(()), |rights| rights.pass_to(copy.as_fd())))
        .and_then(|()| fs::rename((&directory, &temporary), (&directory, name), mode))
        .inspect_err(|_| {
            let _ = unlinkat(&directory, &*temporary, UnlinkatFlags::NoRemoveDir);
        })
}

fn fill(mut copy: &File, contents: Contents, like: &Stat) -> Result<()> {
    match contents {
        Contents::Bytes(bytes) => copy.write_all(bytes).map_err(errno)?,
        Contents::File(source) => {
            fs::copy_contents(source, copy).map_err(errno)?;
            xattr::copy(source, copy);
        }
    }
    // Only root may give a file away, and only a member may choose its group.
    let _ = fs::chown(copy.as_fd(), Some(like.uid), Some(like.gid))
        .or_else(|_| fs::chown(copy.as_fd(), None, Some(like.gid)));
    fs::chmod(copy.as_fd(), like.mode & 0o1777)?;
    let exactly = |time: Time| TimeSpec::new(time.seconds, time.nanos.into());
    fs::set_times(copy.as_fd(), &exactly(like.atime), &exactly(like.mtime))
}
