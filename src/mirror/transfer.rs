//! Reading and writing through a handle.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::handle::{Backing, Handle};
use super::opening::JUDGED_AT_FIRST_WRITE;
use super::{HandleId, Mirror};
use crate::disk::{Disk, Writer};
use crate::gate::{Requester, Stop};
use crate::sys::fs::errno;

/// Buffered writers send multiples of this until they finish.
const BLOCK: usize = 4096;

impl Mirror {
    /// Fills `buffer` up to the end of the file: the kernel takes a short read for that end.
    pub fn read(&self, id: HandleId, offset: u64, buffer: &mut [u8]) -> Result<usize> {
        let handle = self.readable(id)?;
        self.confirm_pages(&handle);
        let file = &handle.backing.read().file;
        let mut filled = 0;
        while filled < buffer.len() {
            match nix::sys::uio::pread(
                file,
                &mut buffer[filled..],
                (offset + filled as u64) as i64,
            )? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }

    /// `offset` is where the kernel thinks that an `append` goes, which may be stale.
    pub fn write(
        &self,
        thread: u32,
        id: HandleId,
        offset: u64,
        data: &[u8],
        append: bool,
    ) -> Result<usize> {
        self.write_through(thread, id, Some(offset), |writer| {
            writer.write(data, (!append).then_some(offset))
        })
    }

    pub fn allocate(
        &self,
        thread: u32,
        id: HandleId,
        mode: i32,
        offset: u64,
        length: u64,
    ) -> Result<()> {
        self.write_through(thread, id, None, |writer| {
            writer.allocate(mode, offset, length).map(|()| 0)
        })
        .map(drop)
    }

    pub fn copy_range(
        &self,
        thread: u32,
        from: (HandleId, u64),
        to: (HandleId, u64),
        length: usize,
    ) -> Result<usize> {
        let source = self
            .readable(from.0)?
            .backing
            .read()
            .file
            .try_clone()
            .map_err(errno)?;
        self.write_through(thread, to.0, Some(to.1), |writer| {
            writer.copy_from((&source, from.1), to.1, length)
        })
    }

    /// `SEEK_DATA` and `SEEK_HOLE`; the kernel does the rest itself.
    pub fn seek(&self, id: HandleId, offset: i64, whence: i32) -> Result<i64> {
        use nix::unistd::Whence;
        let whence = match whence {
            libc::SEEK_DATA => Whence::SeekData,
            libc::SEEK_HOLE => Whence::SeekHole,
            _ => return Err(Errno::EINVAL),
        };
        nix::unistd::lseek(&self.readable(id)?.backing.read().file, offset, whence)
    }

    pub fn sync(&self, id: HandleId, data_only: bool) -> Result<()> {
        let handle = self.readable(id)?;
        let file = &handle.backing.read().file;
        if data_only {
            file.sync_data()
        } else {
            file.sync_all()
        }
        .map_err(errno)
    }

    fn readable(&self, id: HandleId) -> Result<Arc<Handle>> {
        let handle = self.nodes.lock().handle(id)?;
        if handle.is_displaced() {
            let _still = self.paths.read();
            let path = self.nodes.lock().path(handle.node);
            if let Ok(file) = path.and_then(|path| self.view.open(&path)) {
                let mut backing = handle.backing.write();
                // A writer stays displaced until the gate has seen it again.
                if handle.is_displaced() {
                    backing.file = file;
                    if !handle.can_write() {
                        handle.settle();
                    }
                }
            }
        }
        Ok(handle)
    }

    /// `write` returns how many bytes it put at `offset`.
    fn write_through(
        &self,
        thread: u32,
        id: HandleId,
        offset: Option<u64>,
        write: impl FnOnce(Writer) -> Result<usize>,
    ) -> Result<usize> {
        let still = self.paths.read();
        let handle = self.nodes.lock().handle(id)?;
        self.make_writable(thread, &handle)?;
        let backing = handle.backing.read();
        let lease = backing.lease.as_ref().ok_or(Errno::EACCES)?;
        let permit = self
            .gate
            .admit_write(lease, self.moved_to(&handle).as_deref())?;
        let count = write(Writer::new(&backing.file, &permit)?)?;
        handle.was_written.store(true, Ordering::Release);
        if let Ok(node) = self.nodes.lock().get_mut(handle.node) {
            node.written = true;
            node.shown_size = node
                .shown_size
                .max(offset.map_or(0, |offset| offset + count as u64));
        }
        // Few programs check `close`, so the verdict comes with what looks like the last write.
        let may_be_finished = count % BLOCK != 0 && lease.is_held();
        drop(permit);
        drop((backing, still));
        if may_be_finished {
            self.land_held(&handle)?;
        }
        Ok(count)
    }

    /// The handle's path, if it is not the one that the gate last heard.
    pub(super) fn moved_to(&self, handle: &Handle) -> Option<PathBuf> {
        handle
            .moved
            .swap(false, Ordering::AcqRel)
            .then(|| self.nodes.lock().last_path(handle.node).ok())?
    }

    fn has_unleased_name(&self, handle: &Handle) -> Result<bool> {
        let links = handle.stat()?.links;
        let nodes = self.nodes.lock();
        let node = nodes.get(handle.node)?;
        let lost_its_own = node.remains.is_some();
        Ok(links > u64::from(!lost_its_own))
    }

    /// Takes a handle to the gate whose file was replaced by a copy, or that has not been there.
    pub(super) fn make_writable(&self, thread: u32, handle: &Handle) -> Result<()> {
        // The lease knows only the names that the file had when it was opened.
        let is_due = handle
            .backing
            .read()
            .lease
            .as_ref()
            .is_some_and(|lease| self.gate.is_due(lease));
        if is_due && self.has_unleased_name(handle)? {
            handle.displace();
        }
        let needs_verdict = |backing: &Backing| {
            handle.is_displaced() || JUDGED_AT_FIRST_WRITE && backing.lease.is_none()
        };
        if !needs_verdict(&handle.backing.read()) {
            return Ok(());
        }
        let mut backing = handle.backing.write();
        if needs_verdict(&backing) {
            let first_time = || Requester {
                thread,
                ..Requester::default()
            };
            let who = backing
                .lease
                .as_ref()
                .map_or_else(first_time, |lease| lease.holder());
            let path = self
                .nodes
                .lock()
                .path(handle.node)
                .map_err(|_| Errno::EACCES)?;
            let flags = handle.flags - OFlag::O_TRUNC;
            let (reopened, real) = self
                .open_for_writing(&who, &path, flags, &self.view.stat(&path)?)
                .map_err(Stop::errno)?;
            self.nodes.lock().adopt(handle.node, &real);
            *backing = reopened;
            handle.settle();
        }
        Ok(())
    }
}
