//! Keeps two runs of undo, apply or accept from changing the same files at once.
//!
//! Each directory has a slot in one lock file. A run takes those of its working directories for
//! itself and shares those of their ancestors, so a repo inside another excludes it too.

use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxBuildHasher;

use super::Places;
use crate::sessions::Store;
use writeward_gate::audit::ProcessStatus;
use writeward_sys::fs::lock::{self, LockMode, Range};
use writeward_sys::text::printable;

const FILE: &str = "changing.lock";
/// The size of a directory's slot in the lock file. These locks do not report their process, so
/// each one's length is its holder's pid, which always fits in a slot.
const SLOT: u64 = 1 << 23;
const RETRY: Duration = Duration::from_millis(20);

/// The locks of one run. The kernel releases them however the holder ends.
pub struct Exclusion {
    locks: File,
}

impl Drop for Exclusion {
    /// Closing would not do while a child that another thread is starting has the file open too.
    fn drop(&mut self) {
        let (mode, start, end) = (LockMode::Unlocked, 0, i64::MAX as u64);
        let _ = lock::set(&self.locks, Range { mode, start, end });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IfBusy {
    /// Fail at once, since after another undo the same command could mean something else.
    Fail,
    Wait,
}

pub fn take(places: &Places, if_busy: IfBusy) -> Result<Exclusion> {
    let path = places.record.state_dir().join(FILE);
    let mut own = places.working_dirs.clone();
    own.extend(places.outside_git_dirs.iter().cloned());
    own.push(places.journals.own.clone());
    let mut has_said_so = false;
    loop {
        let holder = match try_take(&path, &own) {
            Ok(Ok(exclusion)) => return Ok(exclusion),
            Ok(Err(holder)) => holder,
            Err(error) => return Err(error).context(format!("cannot lock {}", printable(&path))),
        };
        let repo = printable(&places.repo);
        let is_stopped = ProcessStatus::of(holder)
            .is_some_and(|status| status.field("State").is_some_and(|it| it.starts_with('T')));
        let cause = format!("another undo or apply (pid {holder}) is changing {repo}");
        ensure!(
            !is_stopped,
            "{cause}, and is stopped; resume or end it first"
        );
        ensure!(
            if_busy == IfBusy::Wait,
            "{cause}; run this again when it is done"
        );
        if !std::mem::replace(&mut has_said_so, true) {
            let _ = writeln!(io::stderr(), "writeward: {cause}; waiting for it");
        }
        std::thread::sleep(RETRY);
    }
}

/// Keeps undo away from one journal, unless an undo is already using it.
pub fn of_journal(store: &Store, journal_dir: PathBuf) -> io::Result<Option<Exclusion>> {
    Ok(try_take(&store.root().join(FILE), &[journal_dir])?.ok())
}

/// All of the locks, or else the process that has one of them.
fn try_take(path: &Path, own: &[PathBuf]) -> io::Result<Result<Exclusion, u32>> {
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(path)?;
    let mut wanted: Vec<&Path> = own.iter().flat_map(|it| it.ancestors()).collect();
    // Every run takes its locks in the same order, so that one of two always succeeds.
    wanted.sort_unstable();
    for directory in wanted {
        let start = FxBuildHasher.hash_one(directory) % (i64::MAX as u64 / SLOT) * SLOT;
        let is_own = own.iter().any(|it| it == directory);
        let range = Range {
            mode: if is_own {
                LockMode::Exclusive
            } else {
                LockMode::Shared
            },
            start,
            end: start + u64::from(std::process::id()),
        };
        while let Err(errno) = lock::set(&file, range) {
            if errno != nix::errno::Errno::EAGAIN {
                return Err(errno.into());
            }
            if let Some((held, _)) = lock::conflict(&file, range)? {
                return Ok(Err((held.end - held.start) as u32));
            }
        }
    }
    Ok(Ok(Exclusion { locks: file }))
}
