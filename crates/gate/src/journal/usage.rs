//! How much of its quota a journal uses, and which saved build output goes to make room.
//!
//! `Quota` would not do here. It measures a directory, but an image that is a hard link to a file
//! in use takes no room, and each eviction must count at once.

use std::collections::VecDeque;

/// How many bytes earlier turns may keep of build output that the session itself made. Each build
/// replaces that output, so it would soon fill a long session's journal.
const REBUILT_ALLOWANCE: u64 = 128 << 20;

/// An image of build output.
#[derive(Clone, Copy, Debug)]
pub(super) struct Evictable {
    /// Later images have higher ids.
    pub id: u64,
    pub bytes: u64,
    pub epoch: u64,
    /// The session made this version, so an undo of the whole session does not need it.
    pub is_rebuilt: bool,
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    images: VecDeque<Evictable>,
    bytes: u64,
}

pub(super) struct Usage {
    pub quota: u64,
    used: u64,
    original: Queue,
    rebuilt: Queue,
    /// The newest epoch that has rebuilt output, and the bytes of that.
    newest: (u64, u64),
}

impl Usage {
    pub fn new(quota: u64) -> Usage {
        Usage {
            quota,
            used: 0,
            original: Queue::default(),
            rebuilt: Queue::default(),
            newest: (0, 0),
        }
    }

    pub fn count(&mut self, bytes: u64) {
        self.used += bytes;
    }

    /// The images to give up so that `bytes` more fit. `None` if giving up all would not do.
    pub fn make_room(&mut self, bytes: u64) -> Option<Vec<u64>> {
        let most = self.quota.checked_sub(bytes)?;
        if self.used - self.original.bytes - self.rebuilt.bytes > most {
            return None;
        }
        let mut evicted = Vec::new();
        while self.used > most {
            let oldest = |queue: &Queue| queue.images.front().map_or(u64::MAX, |it| it.id);
            evicted.push(self.evict_oldest(oldest(&self.rebuilt) < oldest(&self.original))?);
        }
        Some(evicted)
    }

    /// Counts an image that may be removed later, and returns the ids of those to remove now.
    pub fn add(&mut self, image: Evictable) -> Vec<u64> {
        let queue = self.queue(image.is_rebuilt);
        queue.images.push_back(image);
        queue.bytes += image.bytes;
        self.used += image.bytes;
        if image.epoch > self.newest.0 {
            self.newest = (image.epoch, 0);
        }
        if image.is_rebuilt {
            self.newest.1 += image.bytes;
        }
        let mut evicted = Vec::new();
        while self.rebuilt.bytes > self.newest.1 + REBUILT_ALLOWANCE {
            evicted.extend(self.evict_oldest(true));
        }
        evicted
    }

    fn queue(&mut self, is_rebuilt: bool) -> &mut Queue {
        match is_rebuilt {
            true => &mut self.rebuilt,
            false => &mut self.original,
        }
    }

    fn evict_oldest(&mut self, is_rebuilt: bool) -> Option<u64> {
        let queue = self.queue(is_rebuilt);
        let image = queue.images.pop_front()?;
        queue.bytes -= image.bytes;
        self.used -= image.bytes;
        Some(image.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn image(id: u64, bytes: u64, epoch: u64, is_rebuilt: bool) -> Evictable {
        Evictable {
            id,
            bytes,
            epoch,
            is_rebuilt,
        }
    }

    #[test]
    fn the_oldest_goes_first_and_none_goes_in_vain() {
        let mut usage = Usage::new(100);
        usage.count(40);
        for (id, is_rebuilt) in [(1, true), (2, false), (3, true)] {
            assert!(usage.add(image(id, 20, id, is_rebuilt)).is_empty());
        }
        assert_eq!(usage.make_room(61), None);
        assert_eq!(usage.make_room(0), Some(vec![]));
        assert_eq!(usage.make_room(21), Some(vec![1, 2]));
        assert_eq!(usage.make_room(60), Some(vec![3]));
    }

    #[test]
    fn fifty_builds_keep_the_output_from_before_the_session_and_that_of_the_last_turn() {
        let (mut usage, mut evicted) = (Usage::new(10 << 30), Vec::new());
        for turn in 0..50 {
            for name in 0..2 {
                evicted.extend(usage.add(image(turn * 2 + name, 240 * MIB, turn, turn > 0)));
                assert!(usage.used < 1 << 30);
            }
        }
        assert_eq!(evicted, Vec::from_iter(2..98));
    }
}
