//! Carries changes made outside into the kernel's caches, on a thread that no request waits for.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustc_hash::{FxHashMap, FxHashSet};

use super::attributes::Stamp;
use super::{Mirror, NodeId};
use crate::disk::Disk;
use crate::sys::fs::watch::{Event, What};
use crate::sys::fs::{Kind, Stat};

const OVERFLOWED: &str = "inotify's queue overflowed, so every cached file was checked again; raise \
    fs.inotify.max_queued_events if that recurs";

/// The session's own writes raise events too, so they are left to gather and be merged.
const GATHER: Duration = Duration::from_millis(10);
const POLL_MILLIS: u8 = 50;
/// Keeps a flood of events from delaying the first of them.
const READS_PER_BATCH: usize = 32;

type Name = (NodeId, OsString);

/// What one batch of events says may have changed.
#[derive(Default)]
struct News {
    /// With whether a writer closed the file.
    names: FxHashMap<Name, bool>,
    listings: FxHashSet<NodeId>,
    ended: Vec<NodeId>,
    moves: FxHashMap<u32, (Option<Name>, Option<Name>)>,
}

impl Mirror {
    pub(super) fn keep_coherent(&self) {
        let watcher = self.watches.watcher.as_ref().ok();
        let mut is_behind = false;
        loop {
            let has_timed_work =
                self.chores.run(self) | self.poll_open_files() | self.recent.expire();
            let sources = [
                Some(self.chores.bell()),
                watcher.map(|watcher| watcher.descriptor()),
            ];
            let mut sources: Vec<_> = sources
                .into_iter()
                .flatten()
                .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
                .collect();
            let _ = poll(
                &mut sources,
                if has_timed_work {
                    POLL_MILLIS.into()
                } else {
                    PollTimeout::NONE
                },
            );
            let Some(watcher) = watcher.filter(|_| sources[1].any() == Some(true)) else {
                continue;
            };
            if !is_behind {
                std::thread::sleep(GATHER);
            }
            let mut news = News::default();
            is_behind = (0..READS_PER_BATCH).all(|_| {
                let events = watcher.read();
                let any = !events.is_empty();
                events
                    .into_iter()
                    .for_each(|event| self.note(event, &mut news));
                any
            });
            self.act_on(news);
        }
    }

    fn note(&self, event: Event, news: &mut News) {
        let (watch, name, what) = match event {
            Event::Changed { watch, name, what } => (watch, name, what),
            Event::Ended(watch) => return news.ended.extend(self.watches.nodes(watch)),
            Event::Lost => {
                self.gate.log().note_trouble(OVERFLOWED);
                let directories: Vec<_> = self.nodes.lock().directories().collect();
                return directories
                    .into_iter()
                    .for_each(|directory| self.doubt_directory(directory, news));
            }
        };
        for directory in self.watches.nodes(watch) {
            if name.is_none() || !matches!(what, What::Altered | What::Closed) {
                news.listings.insert(directory);
            }
            let Some(name) = name.clone().map(|name| (directory, name)) else {
                continue;
            };
            match what {
                What::MovedFrom(cookie) => {
                    news.moves.entry(cookie).or_default().0 = Some(name.clone())
                }
                What::MovedTo(cookie) => {
                    news.moves.entry(cookie).or_default().1 = Some(name.clone())
                }
                _ => {}
            }
            *news.names.entry(name).or_default() |= what == What::Closed;
        }
    }

    fn doubt_directory(&self, id: NodeId, news: &mut News) {
        news.listings.insert(id);
        if let Some(directory) = self.nodes.lock().directory_mut(id) {
            let known = directory.children.keys().map(|name| name.to_os_string());
            news.names.extend(
                known
                    .chain(directory.absent.drain())
                    .map(|name| ((id, name), false)),
            );
        }
    }

    fn act_on(&self, mut news: News) {
        for directory in std::mem::take(&mut news.ended) {
            self.rewatch(directory, &mut news);
        }
        let mut suspects = Vec::new();
        for (name, closed) in news.names {
            if !self.refresh(&name, closed) {
                suspects.push(name);
            }
        }
        news.listings
            .iter()
            .for_each(|directory| self.drop_contents(*directory));
        if suspects.is_empty() {
            return;
        }

        // One of the session's own renames may have been half done. With `paths` held, none is.
        let still = self.paths.write();
        for (from, to) in news
            .moves
            .values()
            .filter_map(|ends| ends.0.as_ref().zip(ends.1.as_ref()))
        {
            self.follow_move(from, to);
        }
        let mut replaced = News::default();
        let deleted: Vec<_> = suspects
            .iter()
            .map(|name| self.let_go(name, &mut replaced))
            .collect();
        drop(still);

        for ((parent, name), deleted) in suspects.iter().zip(deleted) {
            match deleted.zip(self.kernel.get()) {
                Some((node, kernel)) => kernel.report_deleted(*parent, node, name),
                None => self.doubt_name(*parent, name),
            }
        }
        if !replaced.listings.is_empty() {
            self.act_on(replaced);
        }
    }

    /// A directory that is deleted and made again often gets its old inode number back.
    fn rewatch(&self, directory: NodeId, news: &mut News) {
        let _still = self.paths.read();
        let path = self.nodes.lock().path(directory);
        if let Ok(path) = path {
            self.watch(directory, &path);
            self.doubt_directory(directory, news);
        }
    }

    /// The node at `name`, and what is really there.
    fn compare(&self, (parent, name): &Name) -> Option<(NodeId, nix::Result<Stat>)> {
        let nodes = self.nodes.lock();
        let (id, path) = (
            nodes.child(*parent, name)?,
            nodes.child_path(*parent, name).ok()?,
        );
        drop(nodes);
        Some((id, self.view.stat(&path)))
    }

    /// Drops what is stale of the entry. False if it seems to be gone or replaced.
    fn refresh(&self, name: &Name, closed: bool) -> bool {
        let Some((id, real)) = self.compare(name) else {
            self.doubt_name(name.0, &name.1);
            return true;
        };
        let mut nodes = self.nodes.lock();
        let (Ok(real), Ok(node)) = (real, nodes.get_mut(id)) else {
            return false;
        };
        if !node.is(&real) {
            return false;
        }
        let stamp = Stamp::of(&real);
        let is_own = std::mem::take(&mut node.written);
        let is_stale = std::mem::replace(&mut node.shown, stamp) != stamp;
        if closed {
            node.cached = Stamp::UNKNOWN;
        }
        // A closed file's pages are checked at its next open.
        let pages_in_use = node.kind == Kind::Symlink || !node.open.is_empty();
        let has_stale_pages = pages_in_use && !is_own && node.cached != stamp;
        drop(nodes);
        if has_stale_pages {
            self.drop_contents(id);
        } else if is_stale {
            self.drop_attributes(id);
        }
        // A look-up may still be on its way to the kernel with the old attributes.
        if is_stale && !is_own {
            self.kernel
                .get()
                .inspect(|kernel| _ = kernel.expire_name(name.0, &name.1));
        }
        true
    }

    /// Keeps a moved directory's node, so that a process whose working directory it is carries on.
    fn follow_move(&self, from: &Name, to: &Name) {
        let nodes = self.nodes.lock();
        let (Some(id), None, Ok(path)) = (
            nodes.child(from.0, &from.1),
            nodes.child(to.0, &to.1),
            nodes.child_path(to.0, &to.1),
        ) else {
            return;
        };
        let is_own_descendant = nodes.path(id).is_ok_and(|old| path.starts_with(old));
        drop(nodes);
        let Ok(real) = self.view.stat(&path) else {
            return;
        };
        let mut nodes = self.nodes.lock();
        if real.is_dir()
            && !is_own_descendant
            && nodes
                .get(id)
                .is_ok_and(|node| node.is(&real) && !node.pinned)
        {
            nodes.attach(id, to.0, &to.1);
            nodes.strays.insert(id);
            nodes
                .handles_within(id)
                .iter()
                .for_each(|handle| handle.moved.store(true, Ordering::Release));
        }
    }

    /// Parts a node from a name that is no longer its file's. Returns it if the name is gone.
    fn let_go(&self, name: &Name, replaced: &mut News) -> Option<NodeId> {
        let (id, real) = self.compare(name)?;
        let mut nodes = self.nodes.lock();
        let node = nodes.get(id).ok()?;
        match real {
            Ok(real) if node.is(&real) => None,
            _ if node.pinned => {
                real.iter().for_each(|real| nodes.adopt(id, real));
                let path = nodes.path(id).ok()?;
                drop(nodes);
                self.watch(id, &path);
                self.doubt_directory(id, replaced);
                None
            }
            Ok(_) | Err(Errno::ENOENT) => {
                nodes.detach(id);
                real.is_err().then_some(id)
            }
            // It may only be out of reach for now.
            Err(_) => None,
        }
    }

    /// Looks at the open files that no watch covers, and says whether there are any.
    fn poll_open_files(&self) -> bool {
        let polled: Vec<_> = self
            .nodes
            .lock()
            .handles()
            .filter(|handle| handle.polled)
            .map(Arc::downgrade)
            .collect();
        for handle in polled.iter().filter_map(|handle| handle.upgrade()) {
            let (id, real) = (handle.node, handle.stat());
            drop(handle);
            if let Ok(real) = real {
                self.renew_pages(id, &real);
            }
        }
        !polled.is_empty()
    }
}
