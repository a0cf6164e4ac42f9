//! Turns one permitted operation into system calls.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, UnlinkatFlags, ftruncate, geteuid, linkat, symlinkat, unlinkat};

use super::Disk;
use super::install::install;
use writeward_gate::gate::{Attribute, NewMode, Operation, Permit};
use writeward_sys::fs::{self, Kind, Stat, open_parent, with_umask, xattr};

/// Does the permit's operation at `path` and `to`, which are where its own paths really are.
pub(super) fn perform(permit: &Permit, path: &Path, to: Option<&Path>) -> Result<Option<File>> {
    let target = || open_parent(to.ok_or(Errno::EINVAL)?);
    match permit.operation() {
        Operation::Open { flags } => return open_existing(permit, path, flags).map(Some),
        Operation::Create { flags, mode } => {
            let flags = for_real_file(flags) | OFlag::O_CREAT | OFlag::O_EXCL;
            let file = masked(mode, |mode| fs::open(path, flags, mode & 0o7777))?;
            return Ok(Some(file.into()));
        }
        Operation::Mkdir { mode } => {
            let (directory, name) = open_parent(path)?;
            masked(mode, |mode| {
                mkdirat(
                    directory,
                    name,
                    Mode::from_bits_truncate(mode as libc::mode_t),
                )
            })?;
        }
        Operation::Mknod { mode } => {
            let (directory, name) = open_parent(path)?;
            masked(mode, |mode| fs::mknod(directory, name, mode))?;
        }
        Operation::Symlink { target } => {
            let (directory, name) = open_parent(path)?;
            symlinkat(target, directory, name)?;
        }
        Operation::Link { .. } => {
            let (old, new) = (open_parent(path)?, target()?);
            linkat(old.0, old.1, new.0, new.1, AtFlags::empty())?;
        }
        Operation::Rename { mode, .. } => fs::rename(open_parent(path)?, target()?, mode)?,
        Operation::Install {
            contents,
            like,
            replace,
        } => install(path, contents, like, replace)?,
        Operation::Unlink => {
            let (directory, name) = open_parent(path)?;
            unlinkat(directory, name, UnlinkatFlags::NoRemoveDir)?;
        }
        Operation::Rmdir => {
            let (directory, name) = open_parent(path)?;
            unlinkat(directory, name, UnlinkatFlags::RemoveDir)?;
        }
        Operation::Set(Attribute::Size(size)) => {
            ftruncate(open_existing(permit, path, OFlag::O_WRONLY)?, size as i64)?;
        }
        Operation::Set(attribute) => {
            let inode = fs::pin(path)?;
            require_judged(permit, path, &fs::fstat(&inode)?)?;
            set(inode.as_fd(), attribute)?;
        }
    }
    Ok(None)
}

/// A copy belongs to the user, so the `real` entry must be asked first whether it may change.
pub(super) fn check_may_change(real: &Path, found: &Stat, operation: Operation) -> Result<()> {
    let owns = geteuid().is_root() || geteuid().as_raw() == found.uid;
    let needs_owner = match operation {
        Operation::Set(Attribute::Mode(_) | Attribute::Owner { .. }) => true,
        Operation::Set(Attribute::Times { mtime, .. }) => owns || mtime != TimeSpec::UTIME_NOW,
        _ => false,
    };
    match needs_owner {
        true => owns.then_some(()).ok_or(Errno::EPERM),
        false => fs::access(real, AccessFlags::W_OK),
    }
}

/// Whether entries may come and go in the directory at `path`, which `disk` shows as `seen`.
pub(super) fn check_may_edit_directory(disk: &dyn Disk, path: &Path, seen: &Stat) -> Result<()> {
    match seen.uid == geteuid().as_raw() && !geteuid().is_root() {
        _ if !seen.is_dir() => Err(Errno::ENOTDIR),
        true => (seen.mode & 0o200 != 0).then_some(()).ok_or(Errno::EACCES),
        false => fs::access(&disk.locate(path)?, AccessFlags::W_OK),
    }
}

pub(super) fn set(inode: BorrowedFd, attribute: Attribute) -> Result<()> {
    match attribute {
        Attribute::Size(size) => ftruncate(inode, size as i64),
        Attribute::Mode(mode) => fs::chmod(inode, mode),
        Attribute::Owner { uid, gid } => fs::chown(inode, uid, gid),
        Attribute::Times { atime, mtime } => fs::set_times(inode, &atime, &mtime),
        Attribute::Xattr { name, value, flags } => xattr::set(inode, name, value, flags),
        Attribute::NoXattr { name } => xattr::remove(inode, name),
    }
}

/// Truncates only once the file is known to be the one that the permit means.
fn open_existing(permit: &Permit, path: &Path, flags: OFlag) -> Result<File> {
    let mut real_flags = for_real_file(flags);
    if flags & OFlag::O_ACCMODE == OFlag::O_RDONLY {
        real_flags |= OFlag::O_RDWR;
    }
    let file = File::from(fs::open(path, real_flags, 0)?);
    let found = fs::fstat(&file)?;
    if found.kind != Kind::File {
        return Err(Errno::ESTALE);
    }
    require_judged(permit, path, &found)?;
    if flags.contains(OFlag::O_TRUNC) {
        ftruncate(&file, 0)?;
    }
    Ok(file)
}

/// A rename may have put a link to a protected file at `path` since the verdict, and another may
/// have taken it away again since the open, which leaves the protected name as the only one.
fn require_judged(permit: &Permit, path: &Path, found: &Stat) -> Result<()> {
    let is_judged = found.is_dir()
        || found.links == 0
        || permit.covers_all_names(found)
        || is_only_name(path, *found);
    is_judged.then_some(()).ok_or(Errno::ESTALE)
}

/// Whether the file has only this one name. A link that comes and goes between two checks shows
/// only in the change time. That time never stays still in a file that is being written, so several
/// checks that agree on everything else are accepted too.
fn is_only_name(path: &Path, mut last: Stat) -> bool {
    const LOOKS: usize = 8;
    for _ in 0..LOOKS {
        match fs::settled_stat(path) {
            Ok(now) if (now.identity, now.links, last.links) != (last.identity, 1, 1) => {
                return false;
            }
            Ok(now) if now.ctime == last.ctime => break,
            Ok(now) => last = now,
            Err(_) => return false,
        }
    }
    true
}

/// `O_APPEND` is left out: it can be toggled later, and a mapping's pages must land where they are.
fn for_real_file(flags: OFlag) -> OFlag {
    flags & (OFlag::O_ACCMODE | OFlag::O_SYNC | OFlag::O_DSYNC)
        | OFlag::O_NONBLOCK
        | OFlag::O_NOCTTY
}

fn masked<T>(new: NewMode, create: impl FnOnce(u32) -> T) -> T {
    with_umask(new.mode, new.umask, create)
}
