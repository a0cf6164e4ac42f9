//! What a batch of events says may have changed.

use std::ffi::OsString;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::mirror::NodeId;
use crate::mirror::tree::Tree;
use crate::mirror::watches::Source;
use crate::sys::fs::Kind;
use crate::sys::fs::watch::{Event, What};

const OVERFLOWED: &str = "inotify's queue overflowed, so every cached file was checked again; raise \
    fs.inotify.max_queued_events if that recurs";

pub(super) type Name = (NodeId, OsString);

/// How far beneath a directory its watches are laid afresh.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// As far as they turn out to have changed.
    Changes,
    Everything,
}

#[derive(Default)]
pub(super) struct News {
    /// With whether a writer closed the file.
    pub names: FxHashMap<Name, bool>,
    pub listings: FxHashSet<NodeId>,
    /// Directories that may now be somewhere else on the disk.
    pub to_rewatch: Vec<(NodeId, Reach)>,
    /// The two ends of each rename, by its number.
    pub moves: FxHashMap<u32, (Option<Name>, Option<Name>)>,
}

impl News {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.listings.is_empty() && self.to_rewatch.is_empty()
    }

    pub fn note(&mut self, tree: &Tree, event: Event) {
        match event {
            Event::Changed { watch, name, what } => {
                for (directory, source) in tree.watches.nodes(watch) {
                    self.note_change(tree, (directory, source), name.clone(), what);
                }
            }
            // A directory that is deleted and made again often gets its old inode number back.
            Event::Ended(watch) => {
                let directories = tree.watches.nodes(watch).into_iter();
                (self.to_rewatch).extend(directories.map(|(id, _)| (id, Reach::Changes)));
            }
            Event::Lost => {
                tree.gate.log().note_trouble(OVERFLOWED);
                (self.to_rewatch).push((crate::mirror::nodes::ROOT, Reach::Everything));
            }
        }
    }

    fn note_change(
        &mut self,
        tree: &Tree,
        (directory, source): (NodeId, Source),
        name: Option<OsString>,
        what: What,
    ) {
        let changes_listing = what.changes_listing();
        if name.is_none() || changes_listing {
            self.listings.insert(directory);
        }
        let Some(name) = name.map(|name| (directory, name)) else {
            return;
        };
        match what {
            What::MovedFrom(cookie) => self.moves.entry(cookie).or_default().0 = Some(name.clone()),
            What::MovedTo(cookie) => self.moves.entry(cookie).or_default().1 = Some(name.clone()),
            _ => {}
        }
        if source == Source::Layer && changes_listing {
            self.rewatch_at(tree, &name, Reach::Changes);
        }
        *self.names.entry(name).or_default() |= what == What::Closed;
    }

    /// Has the directory at `name`, if there is one, watched afresh.
    pub fn rewatch_at(&mut self, tree: &Tree, (parent, name): &Name, reach: Reach) {
        let is_directory = |id: &NodeId| tree.nodes.read(*id, |it| it.kind) == Ok(Kind::Directory);
        let directory = tree.nodes.child(*parent, name).filter(is_directory);
        self.to_rewatch.extend(directory.map(|id| (id, reach)));
    }
}
