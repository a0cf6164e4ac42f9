//! The last moment at which the session may have changed anything.
//!
//! After `kill -9`, a file that was still open has no closing stamp. It is the agent's work if it
//! last changed before this moment, and someone else's if later.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

const FILE: &str = "alive";

/// How far ahead the lease is written, in nanoseconds. It is renewed when half has run out.
pub const LEASE: i64 = 10_000_000;

pub struct Lease {
    file: Mutex<File>,
    until: AtomicI64,
}

impl Lease {
    pub fn create(journal_dir: &Path) -> io::Result<Lease> {
        let lease = Lease {
            file: Mutex::new(File::create(journal_dir.join(FILE))?),
            until: AtomicI64::new(0),
        };
        lease.extend()?;
        Ok(lease)
    }

    pub fn renew(&self) {
        if now() + LEASE / 2 > self.until.load(Ordering::Relaxed) {
            // A lease that ends early only makes undo more cautious.
            let _ = self.extend();
        }
    }

    fn extend(&self) -> io::Result<()> {
        let file = self.file.lock();
        let until = now() + LEASE;
        file.write_all_at(format!("{until:020}").as_bytes(), 0)?;
        self.until.store(until, Ordering::Relaxed);
        Ok(())
    }
}

/// When the lease ran out, or will.
pub fn alive_until(journal_dir: &Path) -> i64 {
    let text = fs::read_to_string(journal_dir.join(FILE)).unwrap_or_default();
    text.parse().unwrap_or(0)
}

/// Nanoseconds since 1970.
pub fn now() -> i64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    elapsed.map_or(0, |elapsed| elapsed.as_nanos() as i64)
}
