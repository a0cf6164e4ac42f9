//! Decides which workers listen to the kernel.
//!
//! Waking a sleeping core costs more than serving a request. So while one thread makes all the
//! requests, a single worker serves it and polls briefly for its next, and the others stay out of
//! the kernel's queue, where each would be woken in turn.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use parking_lot::{Condvar, Mutex};

/// So many requests in a row from one thread mean that it is alone.
const STREAK: u32 = 8;
/// The most processor time that a burst of requests wastes at its end.
const POLL_FOR: Duration = Duration::from_micros(100);
/// A worker that is stuck on one request for this long gets help.
const PATIENCE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(super) struct Turns {
    device: OnceLock<OwnedFd>,
    last_caller: AtomicU32,
    streak: AtomicU32,
    /// Rises with each request.
    progress: AtomicU32,
    /// The number of the worker that polls, or 0.
    leader: AtomicU32,
    /// Rises each time that the benched workers are called back.
    bench: Mutex<u32>,
    recall: Condvar,
}

static WORKERS: AtomicU32 = AtomicU32::new(0);
thread_local!(static WORKER: u32 = WORKERS.fetch_add(1, Relaxed) + 1);

/// Lasts until the reply is sent. Dropping it may hold the worker back from its next read.
pub(super) struct Turn<'a>(&'a Turns);

impl Turns {
    /// Polling needs a second core, and a device to poll.
    pub fn enable(&self, device: OwnedFd) {
        let _ = self.device.set(device);
    }

    /// `caller` is 0 for what the kernel sends on its own.
    pub fn take(&self, caller: u32) -> Turn<'_> {
        self.progress.fetch_add(1, Relaxed);
        if caller != 0 && self.last_caller.swap(caller, Relaxed) != caller {
            self.end_streak();
        } else if self.streak.load(Relaxed) < STREAK {
            self.streak.fetch_add(1, Relaxed);
        }
        Turn(self)
    }

    fn end_streak(&self) {
        self.streak.store(0, Relaxed);
        if self.leader.swap(0, Relaxed) != 0 {
            *self.bench.lock() += 1;
            self.recall.notify_all();
        }
    }

    fn lead(&self, device: &OwnedFd) {
        let deadline = Instant::now() + POLL_FOR;
        let mut source = [PollFd::new(device.as_fd(), PollFlags::POLLIN)];
        while poll(&mut source, PollTimeout::ZERO) == Ok(0) {
            if Instant::now() > deadline {
                return self.end_streak();
            }
            // The caller may be waiting for this very core.
            std::thread::yield_now();
        }
    }

    fn sit_out(&self) {
        let mut bench = self.bench.lock();
        let round = *bench;
        while *bench == round && self.leader.load(Relaxed) != 0 {
            let before = self.progress.load(Relaxed);
            self.recall.wait_for(&mut bench, PATIENCE);
            if self.progress.load(Relaxed) == before {
                return;
            }
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let turns = self.0;
        let is_alone = turns.streak.load(Relaxed) >= STREAK;
        let Some(device) = turns.device.get().filter(|_| is_alone) else {
            return;
        };
        let this = WORKER.with(|number| *number);
        match turns.leader.compare_exchange(0, this, Relaxed, Relaxed) {
            Err(leader) if leader != this => turns.sit_out(),
            _ => turns.lead(device),
        }
    }
}
