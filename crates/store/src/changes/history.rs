//! Folds a journal into one history for each path.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustc_hash::{FxHashMap, FxHashSet};

use super::carried::{self, MovedEntries};
use super::held_history::HeldHistory;
use super::lineage::{self, Lineage};
use super::marks::{Mark, Since};
use super::origins::Origins;
use super::path_history::{PathHistory, PreImage, Saved, is_undo, is_writeward};
use super::places::Journals;
use super::{Body, Version};
use crate::disk::layer::HeldState;
use crate::paths::Tops;
use crate::sessions::Record;
use writeward_gate::journal::{self, Before, Check, Entry, Held, Image, Move, Stamp, image_path};
use writeward_policy::policy::UndoScope;
use writeward_sys::fs::Kind;
use writeward_sys::text::printable;

pub struct History {
    dir: PathBuf,
    /// Of the last mark that was read, or else of the start.
    time: i64,
    pub alive_until: i64,
    has_reminders: bool,
    pub path_histories: FxHashMap<PathBuf, PathHistory>,
    pub held: HeldHistory,
    lineage: Lineage,
    pub origins: Origins,
    pub others: Rc<Others>,
    /// Counts the changes that were not undo's.
    pub session_changes: u64,
    pub undo_changes: u64,
    /// How to tell whether each image is as it was saved.
    checks: FxHashMap<u64, Check>,
    evicted: FxHashSet<u64>,
    programs: FxHashSet<Arc<Path>>,
    serial: u64,
}

/// The other sessions that were active since this one began.
pub struct Others {
    journals: Vec<PathBuf>,
    histories: OnceCell<Vec<History>>,
}

impl Others {
    /// Those whose journals can be read. It reads them only once.
    pub fn read(&self) -> &[History] {
        let read = |dir: &PathBuf| History::read(&Journals::alone(dir), Since::Start).ok();
        (self.histories).get_or_init(|| self.journals.iter().filter_map(read).collect())
    }
}

/// One `Before`, recorded or implied by a move.
struct Beginning<'a> {
    path: &'a Path,
    time: i64,
    program: Option<Arc<Path>>,
    first: bool,
    scope: UndoScope,
    stamp: Option<Stamp>,
    contents: Option<Saved>,
    target: Option<PathBuf>,
}

impl History {
    pub fn read(journals: &Journals, since: Since) -> Result<History> {
        match (History::read_from(journals, since)?, since) {
            ((_, false), Since::Checkpoint(name)) => bail!(
                "the session has no checkpoint {}; `writeward checkpoint --list` shows them",
                printable(name)
            ),
            ((history, _), _) => Ok(history),
        }
    }

    /// All changes if there is no such mark as `since`, and whether there is.
    pub fn read_from(journals: &Journals, since: Since) -> Result<(History, bool)> {
        let mut found = false;
        let history = History::fold(journals, |history, index, mark| {
            let is_start = match (since, &mark) {
                (Since::Checkpoint(wanted), Mark::Checkpoint { name, .. }) => wanted == name,
                _ => since == Since::Mark(index),
            };
            if is_start {
                history.start_over();
                found = true;
            }
        })?;
        Ok((history, found))
    }

    /// Reads the whole journal, and calls `at_mark` on the way. Should a directory have moved, it
    /// starts over once, from mark 0.
    pub fn fold(
        journals: &Journals,
        mut at_mark: impl FnMut(&mut History, usize, Mark),
    ) -> Result<History> {
        let dir = &journals.own;
        let (mut moves, mut ends) = (0, Tops::default());
        let others = Rc::new(Others {
            journals: journals.others.clone(),
            histories: OnceCell::new(),
        });
        let mut history = History::new(journals, others.clone());
        let mut marks = 0..;
        read(dir, |entry| match entry {
            Entry::Move(moved) => {
                moves += 1;
                ends.add(&moved.from.0);
                ends.add(&moved.to.0);
            }
            _ if moves > 0 => {}
            entry => history.add(entry, &mut marks, &mut at_mark),
        })?;
        if moves > 0 {
            let vouch = |path: &Path| {
                let restored = others
                    .read()
                    .iter()
                    .filter_map(|it| it.restored_stamp(path));
                restored.min_by_key(|stamp| stamp.ctime)
            };
            let all_moved = carried::entries_of_moves(dir, (moves, &ends), &vouch);
            let mut all_moved = all_moved.with_context(|| unreadable(dir))?.into_iter();
            (history, marks) = (History::new(journals, others), 0..);
            read(dir, |entry| match entry {
                Entry::Move(moved) => history.carry(&moved, all_moved.next().unwrap_or_default()),
                entry => history.add(entry, &mut marks, &mut at_mark),
            })?;
        }
        history.count_held(None);
        // A running session may have gone on while its journal was read.
        history.alive_until = journal::alive_until(dir);
        Ok(history)
    }

    fn new(journals: &Journals, others: Rc<Others>) -> History {
        let (dir, started) = (&journals.own, journals.started);
        History {
            time: started,
            dir: dir.to_owned(),
            alive_until: journal::alive_until(dir),
            has_reminders: journal::has_reminders(dir),
            path_histories: FxHashMap::default(),
            held: HeldHistory::beside(dir),
            lineage: Lineage::default(),
            origins: Origins::new(started),
            others,
            session_changes: 0,
            undo_changes: 0,
            checks: FxHashMap::default(),
            evicted: FxHashSet::default(),
            programs: FxHashSet::default(),
            serial: 0,
        }
    }

    /// Forgets every change so far.
    pub fn start_over(&mut self) {
        self.path_histories.clear();
        self.held.path_histories.clear();
        self.lineage = Lineage::default();
        self.origins = Origins::new(self.time);
    }

    fn add(
        &mut self,
        entry: Entry,
        marks: &mut impl Iterator<Item = usize>,
        at_mark: &mut impl FnMut(&mut History, usize, Mark),
    ) {
        let mark = match entry {
            Entry::Before(before) => {
                let path = &*before.path.0;
                let from = before.from.map(PathBuf::from);
                let source =
                    (from.as_ref()).and_then(|it| lineage::source(&self.path_histories, it));
                if let Some(from) = from {
                    let origins = self.origins.at(&from).to_vec();
                    // The engine says where a file is from before it renames the draft into place.
                    let is_draft = is_writeward(before.program.as_ref().map(|it| &*it.0));
                    (self.origins).arrive(path, origins, is_draft || before.stamp.is_some());
                }
                (self.checks).extend(before.image.and_then(|it| Some((it.id, it.check?))));
                let beginning = Beginning {
                    path,
                    time: before.time,
                    program: before.program.map(|name| self.intern(&name.0)),
                    first: before.first,
                    scope: before.scope,
                    stamp: before.stamp,
                    contents: before.image.map(Saved::Image),
                    target: before.target.map(Into::into),
                };
                self.begin(beginning);
                return lineage::arrive(&mut self.path_histories, path, source);
            }
            Entry::After { path, stamp, mixed } => return self.end(&path.0, stamp, mixed),
            Entry::Transfer(transfer) => {
                let own = self.origins_of(&transfer);
                return self.origins.transfer(&transfer, own);
            }
            Entry::Handover { from, to } => {
                return self
                    .lineage
                    .hand_over(&self.path_histories, from.into(), to.into());
            }
            Entry::Restore {
                path,
                edition,
                mixed,
            } => {
                self.origins.undo(&path.0);
                return self.lineage.restore(path.into(), edition, mixed);
            }
            Entry::Held(held) => {
                match is_undo(held.program.as_ref().map(|it| &*it.0)) {
                    true => {
                        self.undo_changes += 1;
                        self.origins.undo(&held.path.0);
                    }
                    false => self.session_changes += 1,
                }
                (self.checks).extend(held.image.and_then(|it| Some((it.id, it.check?))));
                let image = held.image.zip(held.stamp);
                let body = image.map_or(Body::None, |(image, stamp)| self.body_of(image, &stamp));
                return self.held.add(held, body);
            }
            Entry::Dropped { images } => return self.drop_images(&images),
            Entry::Evicted { images } => return self.evicted.extend(images),
            Entry::Move(_) | Entry::Packed {} => return,
            Entry::Checkpoint { name, time } => Mark::Checkpoint { name, time },
            Entry::Turn(turn) => Mark::Turn(turn),
        };
        self.count_held(Some(&mark));
        self.time = mark.time().as_nanosecond() as i64;
        at_mark(self, marks.next().unwrap_or_default(), mark);
    }

    /// Takes in what release 0.2.0 stored of held changes before `mark`.
    fn count_held(&mut self, mark: Option<&Mark>) {
        self.session_changes += self.held.reach(mark);
    }

    /// Adds what the records would say if each entry had moved by itself.
    fn carry(&mut self, moved: &Move, beneath: MovedEntries) {
        let program = moved.program.as_ref().map(|name| self.intern(&name.0));
        let scope_of = |end: &Path| {
            self.path_histories
                .get(end)
                .map(|it| it.scope)
                .unwrap_or_default()
        };
        let (from_scope, to_scope) = (scope_of(&moved.from.0), scope_of(&moved.to.0));
        let nothing = |path| Beginning {
            path,
            scope: match Path::starts_with(path, &moved.from.0) {
                true => from_scope,
                false => to_scope,
            },
            time: moved.time,
            program: program.clone(),
            first: true,
            stamp: None,
            contents: None,
            target: None,
        };
        let mut sources = Vec::new();
        for entry in &beneath.entries {
            self.begin(Beginning {
                stamp: Some(entry.state.stamp),
                contents: entry.state.contents.clone(),
                target: entry.state.target.clone(),
                ..nothing(&entry.from)
            });
            let origins = self.origins.at(&entry.from).to_vec();
            sources.push((lineage::source(&self.path_histories, &entry.from), origins));
        }
        for entry in &beneath.entries {
            self.end(&entry.from, None, false);
        }
        for (entry, (source, origins)) in beneath.entries.iter().zip(sources) {
            self.origins.arrive(&entry.to, origins, false);
            self.begin(nothing(&entry.to));
            lineage::arrive(&mut self.path_histories, &entry.to, source);
            self.end(&entry.to, Some(entry.state.stamp), entry.edited_there);
        }
        if beneath.is_lost
            && let Some(path_history) = self.path_histories.get_mut(&*moved.from.0)
            // A file that was there first, or was exchanged for the directory, has its own image.
            && (path_history.newest().stamp).is_some_and(|it| it.kind == Kind::Directory)
        {
            path_history.newest_mut().contents = Some(Saved::Gone);
        }
    }

    /// From here on it is as if the saving of these contents had been put off.
    fn drop_images(&mut self, ids: &[u64]) {
        let ids: FxHashSet<&u64> = ids.iter().collect();
        for path_history in self.path_histories.values_mut() {
            let is_dropped =
                |saved: &mut Saved| matches!(saved, Saved::Image(it) if ids.contains(&it.id));
            path_history.origin.contents.take_if(is_dropped);
        }
    }

    fn begin(&mut self, begun: Beginning) {
        let Beginning { stamp, program, .. } = begun;
        self.serial += 1;
        match is_undo(program.as_deref()) {
            true => self.undo_changes += 1,
            false => self.session_changes += 1,
        }
        let is_saved_by_undo = is_undo(program.as_deref()) && begun.contents.is_some();
        let saved = PreImage {
            stamp,
            contents: begun.contents,
            target: begun.target,
            serial: self.serial,
        };
        let is_foreign = self
            .path_histories
            .get(begun.path)
            .is_some_and(|path_history| {
                // The session may itself be in the middle of a change, and undo never is.
                let may_differ = path_history.unfinished.is_some() && !is_undo(program.as_deref());
                begun.first
                    && (path_history.mixed
                        || !may_differ && !self.accounts_for(path_history, stamp))
            });
        let alive = self.path_histories.get_mut(begun.path);
        match alive.filter(|path_history| !(is_foreign && path_history.is_void())) {
            Some(path_history) => {
                if is_foreign {
                    path_history.set_interim(Some(saved));
                    (path_history.last, path_history.stand_in, path_history.mixed) =
                        (stamp, None, false);
                } else {
                    let newest = path_history.newest_mut();
                    newest.contents = newest.contents.take().or(saved.contents);
                    // A file that stays open has no record of its last change's end.
                    path_history.advance(stamp);
                }
                path_history.unfinished = Some(begun.time);
                path_history.scope = path_history.scope.max(begun.scope);
                let earlier = std::mem::replace(&mut path_history.program, program);
                let replaced = stamp.filter(|_| is_saved_by_undo);
                path_history.replacing = replaced.map(|it| (it.ino, earlier));
            }
            None if begun.first => {
                let path_history = PathHistory {
                    origin: saved,
                    interim: None,
                    superseded: Vec::new(),
                    last: stamp,
                    mixed: false,
                    unfinished: Some(begun.time),
                    sources: Vec::new(),
                    stand_in: None,
                    scope: begun.scope,
                    began_with_undo: is_undo(program.as_deref()),
                    undone_to: None,
                    replacing: None,
                    program,
                };
                self.path_histories
                    .insert(begun.path.to_owned(), path_history);
            }
            None => {}
        }
        if begun.first {
            self.lineage.save(&self.path_histories, begun.path);
        }
    }

    fn end(&mut self, path: &Path, stamp: Option<Stamp>, mixed: bool) {
        self.lineage.place(&mut self.path_histories, path, stamp);
        let Some(path_history) = self.path_histories.get_mut(path) else {
            return;
        };
        if let Some((ino, earlier)) = path_history.replacing.take()
            && stamp.is_some_and(|it| it.ino == ino)
        {
            // The undo failed, so the session's work still stands.
            path_history.program = earlier;
        }
        path_history.advance(stamp);
        path_history.sources =
            Vec::from_iter(stamp.and_then(|it| path_history.source_of(it.ino).cloned()));
        path_history.unfinished = None;
        path_history.mixed |= mixed;
        if path_history.is_undone() {
            path_history.undone_to = stamp;
        }
        // Most records are of temporary files, which are forgotten so that memory does not grow
        // with their number.
        if stamp.is_none() && path_history.is_void() {
            self.path_histories.remove(path);
        }
    }

    fn intern(&mut self, program: &Path) -> Arc<Path> {
        if let Some(known) = self.programs.get(program) {
            return known.clone();
        }
        let program = Arc::<Path>::from(program);
        self.programs.insert(program.clone());
        program
    }

    /// Whether the held `state` would be in view at `path` after an undo, and not superseded. If the
    /// session has changed the real path too, undo takes that back first.
    pub fn would_show(&self, path: &Path, state: &HeldState) -> bool {
        // A change whose end was not recorded may have left the file as it was.
        let is_untouched = |first: Option<Stamp>| {
            first.is_some_and(|it| it.kind != Kind::Directory)
                && Stamp::of(path).is_ok_and(|now| Stamp::same(first, now))
        };
        let is_real_restored = (self.path_histories.get(path))
            .is_some_and(|it| !it.is_void() && !is_untouched(it.origin.stamp));
        is_real_restored || !state.is_superseded_at(path)
    }

    /// Whether `now` is how the session left the path.
    pub fn accounts_for(&self, path_history: &PathHistory, now: Option<Stamp>) -> bool {
        let while_alive = |begun: i64| {
            let latest = match self.has_reminders {
                true => begun.saturating_add(2 * journal::REMINDER),
                false => i64::MAX,
            };
            let deadline = begun.saturating_add(journal::HEARTBEAT);
            let deadline = deadline.max(self.alive_until.min(latest));
            // A directory's change time follows its entries, whoever makes them. Undo and apply
            // have no heartbeat, but what they put in place was written before the step began.
            now.is_none_or(|now| {
                now.kind == Kind::Directory
                    || now.ctime <= deadline
                    || (path_history.is_writewards() && now.mtime <= deadline)
            })
        };
        !path_history.mixed
            && (Stamp::same(path_history.last, now)
                || path_history.unfinished.is_some_and(while_alive))
    }

    pub fn version(&self, path: &Path, saved: &PreImage) -> Option<Version> {
        let stamp = saved.stamp?;
        let body = match (stamp.kind, &saved.contents) {
            (Kind::Symlink, _) => saved.target.clone().map_or(Body::None, Body::Target),
            (Kind::File, Some(Saved::Image(image))) => self.body_of(*image, &stamp),
            (Kind::File, Some(Saved::InPlace(it) | Saved::Edited(it))) => Body::Real(it.clone()),
            // Only its metadata changed.
            (Kind::File, None) if self.has_kept_its_name(path, &stamp) => {
                Body::Real(path.to_owned())
            }
            _ => Body::None,
        };
        Some(Version { stamp, body })
    }

    /// Not so if it moved along with a directory, and someone else then deleted it.
    fn has_kept_its_name(&self, path: &Path, stamp: &Stamp) -> bool {
        let last = self
            .path_histories
            .get(path)
            .map(|path_history| path_history.last);
        last.is_none_or(|last| last.is_some_and(|last| last.kind == stamp.kind))
    }

    /// Whether `now` is what the path held before the first change.
    pub fn is_back_at_origin(
        &self,
        path: &Path,
        path_history: &PathHistory,
        now: Option<&Version>,
    ) -> bool {
        let saved = self.version(path, &path_history.origin);
        Version::same(now, saved.as_ref())
            // Without saved contents, only the stamp can show that they are the same.
            && (saved.is_some_and(|it| matches!(it.body, Body::Stored(_)))
                || path_history.interim.is_none() && self.accounts_for(path_history, now.map(|now| now.stamp)))
    }

    /// The stamp that `path` had before this session, if it is back to what it held then.
    fn restored_stamp(&self, path: &Path) -> Option<Stamp> {
        let path_history = self.path_histories.get(path)?;
        let now = Version::on_disk(path).ok()?;
        let stamp = path_history.origin.stamp;
        stamp.filter(|_| self.is_back_at_origin(path, path_history, now.as_ref()))
    }

    /// The file that holds a saved version, if it is no longer what was saved. It may read it all.
    pub fn damaged_copy<'v>(&self, saved: &'v Version) -> Option<&'v Path> {
        let Body::Stored(copy) = &saved.body else {
            return None;
        };
        let check = self
            .checks
            .get(&copy.file_name()?.to_str()?.parse().ok()?)?;
        let is_whole = saved.open().and_then(|file| check.holds_for(&file));
        (!is_whole.unwrap_or(false)).then_some(copy)
    }

    /// A power cut can leave an image short, and a shared one can be edited by its other name.
    fn body_of(&self, image: Image, original: &Stamp) -> Body {
        if self.evicted.contains(&image.id) {
            return Body::Evicted;
        }
        let path = image_path(&self.dir, image);
        let intact = |found: Stamp| match image.shared {
            Some(mtime) => (found.size, found.mtime) == (original.size, mtime),
            None => found.size >= original.size || original.staged.is_some(),
        };
        match Stamp::of(&path) {
            Ok(Some(found)) if intact(found) => Body::Stored(path),
            _ => Body::None,
        }
    }
}

/// Whether the session's journal names a path at or beneath `top`.
pub fn has_changed(record: &Record, top: &Path) -> Result<bool> {
    let mut is_named = false;
    read(&record.journal_dir(), |entry| {
        if let Entry::Before(Before { path, .. }) | Entry::Held(Held { path, .. }) = entry {
            is_named |= path.0.starts_with(top);
        }
    })?;
    Ok(is_named)
}

/// A journal's checkpoints, oldest first.
pub fn checkpoints(dir: &Path) -> Result<Vec<(String, Timestamp)>> {
    let mut marks = Vec::new();
    read(dir, |entry| {
        if let Entry::Checkpoint { name, time } = entry {
            marks.push((name, time));
        }
    })?;
    Ok(marks)
}

pub fn read(dir: &Path, visit: impl FnMut(Entry<'static>)) -> Result<()> {
    journal::read(dir, visit).with_context(|| unreadable(dir))
}

fn unreadable(dir: &Path) -> String {
    format!("cannot read the journal {}", printable(dir))
}
