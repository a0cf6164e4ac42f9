//! Lock requests. One thread waits for them all, so that no worker ever does.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use nix::Result;
use nix::errno::Errno;
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashMap;

use super::handle::Handle;
use super::lock_table::{Asker, FileLocks};
use super::{HandleId, Mirror, NodeId};
use crate::disk::Disk;
use crate::sys::fs::lock::{self, Mode, Range};
use crate::sys::fs::{self, Identity};

/// How often a lock that is held outside is tried again.
const RETRY: Duration = Duration::from_millis(5);
/// How long a lock may outlive its descriptor, whose release the kernel reports without waiting.
const RELEASE_LAG: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Debug)]
pub enum Lock {
    /// `flock`
    WholeFile(Mode),
    /// `fcntl`
    Range(Range),
}

#[derive(Clone, Copy, Debug)]
pub struct LockRequest {
    pub handle: HandleId,
    pub owner: u64,
    pub pid: u32,
    pub lock: Lock,
}

#[derive(Default)]
pub(super) struct Locks {
    /// Held across lock calls, none of which waits.
    files: Mutex<FxHashMap<Identity, FileLocks>>,
    any_held: AtomicBool,
    waiters: Mutex<Vec<Waiter>>,
    changed: Condvar,
    has_thread: OnceLock<bool>,
}

struct Waiter {
    id: u64,
    request: LockRequest,
    /// The last try's result. A granted lock waits here until the kernel's pages are fresh.
    outcome: Result<Stale>,
    give_up: Option<Instant>,
    done: Box<dyn FnOnce(Result<()>) + Send>,
}

/// Nodes whose pages may be older than what the last holder of a lock wrote.
type Stale = Vec<NodeId>;

impl Locks {
    pub fn are_held_on(&self, file: Identity) -> bool {
        self.any_held.load(Ordering::Acquire) && self.files.lock().contains_key(&file)
    }

    /// `owner` closed a descriptor of the handle or, without one, the handle itself is closed.
    pub fn close(&self, handle: &Handle, owner: Option<u64>) {
        if !self.any_held.load(Ordering::Acquire) {
            return;
        }
        if let Ok(real) = handle.stat()
            && self.are_held_on(real.identity)
        {
            if owner.is_none() {
                let _ = lock::whole_file(&handle.backing.read().file, Mode::Unlocked);
            }
            self.with_file(real.identity, |locks| locks.release(handle.id, owner));
            self.changed.notify_one();
        }
    }

    fn with_file<T>(&self, file: Identity, act: impl FnOnce(&mut FileLocks) -> T) -> T {
        let mut files = self.files.lock();
        let locks = files.entry(file).or_default();
        let result = act(locks);
        if locks.is_empty() {
            files.remove(&file);
        }
        self.any_held.store(!files.is_empty(), Ordering::Release);
        result
    }
}

impl Mirror {
    /// Calls `done` when the lock is taken or refused. `id` is what `interrupt` would name.
    pub fn lock(
        self: &Arc<Self>,
        id: u64,
        request: LockRequest,
        wait: bool,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let outcome = self.try_lock(&request);
        let give_up = match &outcome {
            Ok(stale) if !stale.is_empty() => None,
            Err(Errno::EAGAIN) if wait => None,
            Err(Errno::EAGAIN) if self.may_be_releasing(request.handle) => {
                Some(Instant::now() + RELEASE_LAG)
            }
            _ => return done(outcome.map(drop)),
        };
        let start = || {
            let mirror = self.clone();
            std::thread::Builder::new()
                .name("locks".into())
                .spawn(move || mirror.serve_waiters())
                .is_ok()
        };
        if !self.locks.has_thread.get_or_init(start) {
            return done(Err(Errno::ENOLCK));
        }
        self.locks.waiters.lock().push(Waiter {
            id,
            request,
            outcome,
            give_up,
            done: Box::new(done),
        });
        self.locks.changed.notify_one();
    }

    /// The lock that stands in the way, and its process.
    pub fn test_lock(&self, request: &LockRequest) -> Result<Option<(Range, u32)>> {
        let Lock::Range(range) = request.lock else {
            return Err(Errno::EINVAL);
        };
        match self.with_range_locks(request, |locks, asker| locks.conflict(asker, range)) {
            Err(Errno::EAGAIN) => Ok(Some((
                Range {
                    mode: Mode::Exclusive,
                    ..range
                },
                0,
            ))),
            tested => tested,
        }
    }

    /// Ends a wait for a lock or for a person.
    pub fn interrupt(&self, id: u64) {
        let mut waiters = self.locks.waiters.lock();
        let waiter = waiters
            .extract_if(.., |waiter| waiter.id == id && waiter.outcome.is_err())
            .next();
        drop(waiters);
        match waiter {
            Some(waiter) => (waiter.done)(Err(Errno::EINTR)),
            None => self.gate.withdraw(id),
        }
    }

    fn serve_waiters(&self) {
        loop {
            let mut waiters = self.locks.waiters.lock();
            let finished = loop {
                for waiter in waiters.iter_mut().filter(|waiter| waiter.outcome.is_err()) {
                    waiter.outcome = self.try_lock(&waiter.request);
                }
                let is_over = |waiter: &mut Waiter| {
                    waiter.outcome != Err(Errno::EAGAIN)
                        || waiter.give_up.is_some_and(|time| time < Instant::now())
                };
                let finished: Vec<_> = waiters.extract_if(.., is_over).collect();
                if !finished.is_empty() {
                    break finished;
                } else if waiters.is_empty() {
                    self.locks.changed.wait(&mut waiters);
                } else {
                    self.locks.changed.wait_for(&mut waiters, RETRY);
                }
            };
            drop(waiters);
            for waiter in finished {
                for node in waiter.outcome.iter().flatten() {
                    let handle = self
                        .nodes
                        .lock()
                        .get(*node)
                        .ok()
                        .and_then(|node| node.open.first().cloned());
                    handle
                        .and_then(|handle| handle.stat().ok())
                        .inspect(|real| self.renew_pages(*node, real));
                }
                (waiter.done)(waiter.outcome.map(drop));
            }
        }
    }

    fn try_lock(&self, request: &LockRequest) -> Result<Stale> {
        let handle = self.nodes.lock().handle(request.handle)?;
        let (mode, reports_close) = match request.lock {
            Lock::WholeFile(mode) => {
                lock::whole_file(&handle.backing.read().file, mode)?;
                (mode, false)
            }
            Lock::Range(range) => {
                self.with_range_locks(request, |locks, asker| locks.set(asker, range))?;
                (range.mode, handle.flushes)
            }
        };
        if mode == Mode::Unlocked {
            self.locks.changed.notify_one();
            return Ok(Stale::new());
        }
        let real = handle.stat()?;
        if !reports_close {
            self.locks.with_file(real.identity, |locks| {
                if !locks.unflushed.contains(&handle.id) {
                    locks.unflushed.push(handle.id);
                }
            });
        }
        // A lock promises that what was written under the last one can be read.
        let mut stale = std::mem::take(&mut *handle.stale_with_claim.lock());
        let is_shared_memory = self.database_beside(handle.node).is_some();
        if !is_shared_memory && !self.has_pages_of(handle.node, &real) {
            stale.push(handle.node);
        }
        Ok(stale)
    }

    fn with_range_locks<T>(
        &self,
        request: &LockRequest,
        act: impl FnOnce(&mut FileLocks, &Asker) -> Result<T>,
    ) -> Result<T> {
        let handle = self.nodes.lock().handle(request.handle)?;
        let database = self
            .database_beside(handle.node)
            .filter(|_| handle.can_write());
        let may_write = handle.can_write() || self.is_writable(handle.node);
        let file = &handle.backing.read().file;
        let asker = Asker {
            file,
            handle: handle.id,
            owner: request.owner,
            pid: request.pid,
            may_write,
        };
        self.locks.with_file(fs::fstat(file)?.identity, |locks| {
            if let Some(database) = database
                && locks.claim(file)?
            {
                *handle.stale_with_claim.lock() = database;
            }
            act(locks, &asker)
        })
    }

    /// For SQLite's `NAME-shm`, the nodes of the database's three files.
    fn database_beside(&self, id: NodeId) -> Option<Stale> {
        let nodes = self.nodes.lock();
        let (parent, name) = nodes.get(id).ok()?.place();
        let stem = name.as_bytes().strip_suffix(b"-shm")?;
        let names = ["", "-wal", "-shm"].map(|suffix| [stem, suffix.as_bytes()].concat());
        Some(
            names
                .iter()
                .filter_map(|name| nodes.child(parent, OsStr::from_bytes(name)))
                .collect(),
        )
    }

    fn is_writable(&self, id: NodeId) -> bool {
        let path = self.nodes.lock().path(id);
        path.is_ok_and(|path| {
            self.gate.is_freely_writable(&path)
                && self.view.stat(&path).is_ok_and(|real| !real.is_shared())
        })
    }

    fn may_be_releasing(&self, id: HandleId) -> bool {
        let handle = self.nodes.lock().handle(id);
        let has_other = |locks: &mut FileLocks| locks.unflushed.iter().any(|other| *other != id);
        handle
            .and_then(|handle| handle.stat())
            .is_ok_and(|real| self.locks.with_file(real.identity, has_other))
    }
}
