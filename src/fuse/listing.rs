//! Encodes the reply to READDIRPLUS.
//!
//! fuser fills an entry's node id and inode number from one field. So it cannot list a name
//! without attributes, which takes node 0, nor give the true number of a file's second name.

use std::ffi::OsStr;
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;

use crate::mirror::{Entry, Listed};

const ENTRY_BYTES: usize = 128;

/// A `fuse_out_header`, and a `fuse_direntplus` for each name.
pub(super) struct Listing(Vec<u8>);

impl Listing {
    pub fn new(request: u64) -> Self {
        let mut listing = Self(Vec::with_capacity(4096));
        // The length, which `send` fills in, and no error.
        listing.words([0, 0]);
        listing.longs([request]);
        listing
    }

    pub fn push(&mut self, name: &OsStr, listed: &Listed) {
        match &listed.entry {
            Some(entry) => self.entry(entry),
            None => self.0.extend([0; ENTRY_BYTES]),
        }
        self.longs([listed.inode, listed.next]);
        self.words([name.len() as u32, listed.kind.bits() >> 12]);
        self.0.extend(name.as_bytes());
        self.0.resize(self.0.len().next_multiple_of(8), 0);
    }

    pub fn send(mut self, device: BorrowedFd) -> nix::Result<()> {
        let length = self.0.len() as u32;
        self.0[..4].copy_from_slice(&length.to_ne_bytes());
        nix::unistd::write(device, &self.0).map(drop)
    }

    /// A `fuse_entry_out`.
    fn entry(&mut self, entry: &Entry) {
        let (stat, ttls) = (&entry.attributes.stat, [entry.ttl, entry.attributes.ttl]);
        let times = [stat.atime, stat.mtime, stat.ctime];
        self.longs([entry.node, super::convert::GENERATION.0]);
        self.longs(ttls.map(|ttl| ttl.as_secs()));
        self.words(ttls.map(|ttl| ttl.subsec_nanos()));
        self.longs([stat.identity.inode, stat.size, stat.blocks]);
        self.longs(times.map(|time| time.seconds as u64));
        self.words(times.map(|time| time.nanos));
        self.words([stat.kind.bits() | stat.mode, stat.links as u32]);
        self.words([stat.uid, stat.gid, stat.rdev as u32, stat.block_size, 0]);
    }

    fn longs<const N: usize>(&mut self, values: [u64; N]) {
        self.0.extend(values.map(u64::to_ne_bytes).as_flattened());
    }

    fn words<const N: usize>(&mut self, values: [u32; N]) {
        self.0.extend(values.map(u32::to_ne_bytes).as_flattened());
    }
}
