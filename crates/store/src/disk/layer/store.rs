//! Reads and edits the files of a held layer.
//!
//! A note is written before its entry and means nothing without it, and an entry arrives by one
//! rename. So readers need no lock, and a kill leaves each path as it was or as it was to be.

use std::fs::{self as files, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, anyhow, ensure};
use nix::Result;
use nix::errno::Errno;
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, unlinkat};
use parking_lot::{Mutex, MutexGuard};

use super::empty_subtrees::EmptySubtrees;
use super::format::{CACHES, DRAFTS, FILES, LISTED, MARKS, NOTES, SUPERSEDED};
use super::header::{HEADER, Header, VERSION};
use super::{Form, Note};
use crate::paths;
use writeward_gate::quota::{self, Quota};
use writeward_sys::fs::tree::remove_tree;
use writeward_sys::fs::{self, RenameMode, Stat, errno};
use writeward_sys::text::printable;

const WAY_TO_ROOM: &str = "`writeward held` shows what fills it, `writeward drop` makes room";

/// A process holds the lock for microseconds, unless it has been stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);

pub struct HeldLayer {
    dir: PathBuf,
    files: PathBuf,
    repo: PathBuf,
    pub quota: Arc<Quota>,
    lock: Mutex<File>,
    /// Every process that has the layer open shares a lock on this.
    users: File,
    serial: AtomicU64,
    empty: EmptySubtrees,
}

/// The right to change the layer's tree.
pub struct Editor<'a> {
    layer: &'a HeldLayer,
    lock: MutexGuard<'a, File>,
}

impl HeldLayer {
    /// Opens the layer in `dir`, which is made for `repo` if it does not exist.
    pub fn open(dir: &Path, repo: &Path) -> anyhow::Result<HeldLayer> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
            HeldLayer::with_header(dir, Header::read_or_rebuild(dir, repo)?)
        };
        open().with_context(|| cannot_open(dir))
    }

    /// Opens the layer in `dir`, if there is one.
    pub fn open_existing(dir: &Path) -> anyhow::Result<Option<HeldLayer>> {
        let header = Header::read(dir).map_err(|error| match error.is::<serde_json::Error>() {
            true => anyhow!("its {HEADER} is damaged; `writeward held` in its repo rebuilds that"),
            false => error,
        });
        let open = |header: Option<_>| header.map(|it| HeldLayer::with_header(dir, it)).transpose();
        header.and_then(open).with_context(|| cannot_open(dir))
    }

    fn with_header(dir: &Path, header: Header) -> anyhow::Result<HeldLayer> {
        let file = |name: &str| {
            let mut options = File::options();
            (options.read(true).write(true).create(true).truncate(false)).open(dir.join(name))
        };
        if !dir.join(MARKS).exists() {
            for name in [NOTES, LISTED, CACHES, DRAFTS, SUPERSEDED, FILES, MARKS] {
                files::create_dir_all(dir.join(name))?;
            }
        }
        let layer = HeldLayer {
            dir: dir.to_owned(),
            files: dir.join(FILES),
            repo: header.repo.into(),
            quota: Arc::new(Quota::new(
                dir,
                quota::limit()?,
                "the held layer",
                WAY_TO_ROOM,
            )),
            lock: Mutex::new(file("lock")?),
            users: file("users")?,
            serial: AtomicU64::new(0),
            empty: EmptySubtrees::new(file("edits")?)?,
        };
        if header.version < VERSION {
            layer.migrate()?;
        }
        layer.users.lock_shared()?;
        Ok(layer)
    }

    fn migrate(&self) -> anyhow::Result<()> {
        let editor = self.edit()?;
        // Another process may have done it while this one waited for the lock.
        let mut header = Header::read_or_rebuild(&self.dir, &self.repo)?;
        if header.version < VERSION {
            ensure!(
                self.users.try_lock().is_ok(),
                "a session of an earlier writeward is using it; end that session first"
            );
            editor.migrate_markers()?;
            header.version = VERSION;
            header.write(&self.dir)?;
        }
        Ok(())
    }

    pub fn exists(dir: &Path) -> bool {
        dir.join(HEADER).exists()
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn repo(&self) -> &Path {
        &self.repo
    }

    pub fn mark_used(&self) {
        let _ = self.users.set_modified(SystemTime::now());
    }

    /// When a session last began or ended with it.
    pub fn last_used(&self) -> SystemTime {
        (self.users.metadata().and_then(|it| it.modified())).unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Runs `work` if no other process has the layer open, and keeps the others out meanwhile.
    pub fn if_alone<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        // A failed attempt gives up the shared lock, so nobody else may try in between.
        let editor = self.edit().ok()?;
        let is_alone = self.users.try_lock().is_ok();
        if !is_alone {
            let _ = self.users.lock_shared();
        }
        drop(editor);
        let done = is_alone.then(work);
        let _ = self.users.lock_shared();
        done
    }

    /// Where the layer's entry for the real `path` is or would be.
    pub fn stored(&self, path: &Path) -> PathBuf {
        let mut stored = self.files.clone().into_os_string();
        if path.parent().is_some() {
            stored.push(path);
        }
        stored.into()
    }

    pub fn entry(&self, path: &Path) -> Result<Stat> {
        self.look(path, fs::stat)
    }

    /// Calls `look` on the place of the entry for `path`, unless it is known that there is none.
    pub(super) fn look<T>(&self, path: &Path, look: fn(&Path) -> Result<T>) -> Result<T> {
        if self.empty.contains(path) {
            return Err(Errno::ENOENT);
        }
        let found = look(&self.stored(path));
        if matches!(found, Err(Errno::ENOENT)) {
            let is_missing = |it: &Path| matches!(fs::pin(&self.stored(it)), Err(Errno::ENOENT));
            self.empty.note_miss(path, is_missing);
        }
        found
    }

    /// The paths of the layer's entries in the directory `path`.
    pub fn children(&self, path: &Path) -> Vec<PathBuf> {
        let names = fs::read_dir(&self.stored(path)).unwrap_or_default();
        names.iter().map(|name| path.join(name)).collect()
    }

    /// Whether an entry at or beneath `path` passes `test`.
    pub fn any_beneath(&self, path: &Path, mut test: impl FnMut(&Path, &Stat) -> bool) -> bool {
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            match self.entry(&path) {
                Ok(stat) if test(&path, &stat) => return true,
                Ok(stat) if stat.is_dir() => pending.extend(self.children(&path)),
                _ => {}
            }
        }
        false
    }

    /// An error means that there is a note, and it cannot be read.
    pub fn note(&self, path: &Path) -> io::Result<Option<Note>> {
        match files::read(self.keyed(NOTES, path)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    /// The paths of protected files and settings, found without walking the tree.
    pub fn listed(&self) -> Vec<PathBuf> {
        self.index(LISTED)
    }

    /// The directories beneath which all that is not listed is a cache.
    pub fn cache_roots(&self) -> Vec<PathBuf> {
        self.index(CACHES)
    }

    pub(super) fn add_cache_root(&self, root: &Path) -> Result<()> {
        self.add_to_index(CACHES, root)
    }

    fn index(&self, index: &str) -> Vec<PathBuf> {
        let entries = files::read_dir(self.dir.join(index)).into_iter().flatten();
        let targets = entries.filter_map(|entry| files::read_link(entry.ok()?.path()).ok());
        let mut paths: Vec<PathBuf> = targets.collect();
        paths.sort_unstable();
        paths
    }

    fn add_to_index(&self, index: &str, path: &Path) -> Result<()> {
        match std::os::unix::fs::symlink(path, self.keyed(index, path)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            made => made.map_err(errno),
        }
    }

    pub(super) fn keyed(&self, directory: &str, path: &Path) -> PathBuf {
        self.dir.join(format!("{directory}/{}", paths::key(path)))
    }

    /// An unused place at which to prepare an entry. What is left there goes when this is dropped.
    pub fn draft(&self) -> EntryDraft {
        EntryDraft(self.dir.join(DRAFTS).join(self.unique_name()))
    }

    /// Later names sort after earlier ones.
    pub(super) fn unique_name(&self) -> String {
        let (time, process) = (jiff::Timestamp::now().as_nanosecond(), std::process::id());
        let serial = self.serial.fetch_add(1, Ordering::Relaxed);
        format!("{time:020}-{process}-{serial}")
    }

    /// Removes the drafts of killed processes. Call it only while no other process has the layer
    /// open.
    pub fn clear_drafts(&self) {
        let drafts = files::read_dir(self.dir.join(DRAFTS)).into_iter().flatten();
        drafts.flatten().for_each(|it| drop(EntryDraft(it.path())));
    }

    pub fn edit(&self) -> Result<Editor<'_>> {
        let (lock, started) = (self.lock.lock(), Instant::now());
        loop {
            match lock.try_lock() {
                Ok(()) => {
                    let editor = Editor { layer: self, lock };
                    return self.empty.begin_edit().map(|()| editor).map_err(errno);
                }
                Err(TryLockError::Error(error)) => return Err(errno(error)),
                Err(_) if started.elapsed() > LOCK_PATIENCE => return Err(Errno::EBUSY),
                Err(_) => std::thread::sleep(Duration::from_micros(50).max(started.elapsed() / 8)),
            }
        }
    }
}

fn cannot_open(dir: &Path) -> String {
    format!("cannot open the held layer {}", printable(dir))
}

pub struct EntryDraft(PathBuf);

impl std::ops::Deref for EntryDraft {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for EntryDraft {
    fn drop(&mut self) {
        if files::remove_file(&self.0).is_err_and(|error| error.kind() != ErrorKind::NotFound) {
            let _ = remove_tree(&self.0);
        }
    }
}

impl<'a> std::ops::Deref for Editor<'a> {
    type Target = HeldLayer;

    fn deref(&self) -> &HeldLayer {
        self.layer
    }
}

impl Drop for HeldLayer {
    fn drop(&mut self) {
        // A child that another thread is starting has a copy of the descriptor until its `exec`.
        let _ = self.users.unlock();
    }
}

impl Drop for Editor<'_> {
    fn drop(&mut self) {
        self.layer.empty.end_edit();
        let _ = self.lock.unlock();
    }
}

impl Editor<'_> {
    pub fn set_note(&self, path: &Path, note: Option<&Note>) -> Result<()> {
        let place = self.keyed(NOTES, path);
        let Some(note) = note.filter(|note| !note.is_blank()) else {
            if files::remove_file(place).is_ok() {
                self.unlist(path);
            }
            return Ok(());
        };
        if note.author.is_some() {
            self.add_to_index(LISTED, path)?;
        }
        let (draft, json) = (self.draft(), serde_json::to_vec(note));
        files::write(&*draft, json.map_err(|_| Errno::EINVAL)?)
            .and_then(|()| files::rename(&*draft, place))
            .map_err(errno)
    }

    pub fn unlist(&self, path: &Path) {
        let _ = files::remove_file(self.keyed(LISTED, path));
    }

    /// Makes the directories on the way to `directory`, and that itself. Whatever else is in their
    /// way has been superseded, or nothing could be written beneath it.
    pub fn scaffold(&self, directory: &Path) -> Result<()> {
        let is_there = |path: &&Path| self.entry(path).is_ok_and(|stat| stat.is_dir());
        let missing: Vec<&Path> = (directory.ancestors().take_while(|it| !is_there(it))).collect();
        for path in missing.into_iter().rev() {
            self.set_aside(path)?;
            let stored = self.stored(path);
            let (parent, name) = fs::open_parent(&stored)?;
            let before = fs::fstat(&parent)?;
            self.set_note(path, None)?;
            self.set_mark(path, Form::Scaffold)?;
            in_open_directory(&parent, || mkdirat(&parent, name, Mode::S_IRWXU))?;
            // A directory shows the later of its two times, and nothing has changed for a session.
            let (omit, old) = (TimeSpec::UTIME_OMIT, before.mtime);
            let old = TimeSpec::new(old.seconds, old.nanos.into());
            fs::set_times(parent.as_fd(), &omit, &old)?;
            fs::set_times(fs::pin(&stored)?.as_fd(), &omit, &TimeSpec::new(0, 0))?;
        }
        Ok(())
    }

    /// Removes the note and the mark of a path that has no entry any more.
    pub(crate) fn forget_about(&self, path: &Path) -> Result<()> {
        self.set_mark(path, Form::Copy)?;
        self.set_note(path, None)
    }

    /// Visits each entry at or beneath `top`, a directory after its entries. A directory that the
    /// session has closed to its owner is opened meanwhile.
    pub(super) fn visit_all(
        &self,
        top: &Path,
        mut visit: impl FnMut(&Path, &Stat) -> Result<()>,
    ) -> Result<()> {
        let mut pending = vec![(top.to_owned(), None)];
        while let Some((path, entered)) = pending.pop() {
            let entry = match entered.map_or_else(|| self.entry(&path), Ok) {
                Err(Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP) => continue,
                found => found?,
            };
            let is_entering = entry.is_dir() && entered.is_none();
            if entry.is_dir() && entry.mode & 0o700 != 0o700 {
                let opening = if is_entering { 0o700 } else { 0 };
                set_mode(&self.stored(&path), entry.mode | opening)?;
            }
            if is_entering {
                let children = self.children(&path);
                pending.push((path, Some(entry)));
                pending.extend(children.into_iter().map(|child| (child, None)));
            } else {
                visit(&path, &entry)?;
            }
        }
        Ok(())
    }

    /// Moves the entry at `source` to `path`, in place of whatever the layer has there.
    pub fn put(&self, path: &Path, note: Option<&Note>, source: &Path) -> Result<()> {
        self.scaffold(path.parent().ok_or(Errno::EBUSY)?)?;
        let (new, old) = (fs::stat(source)?, self.entry(path).ok());
        self.quota.count(new.room());
        let stored = self.stored(path);
        let (parent, name) = fs::open_parent(&stored)?;
        let rename = |mode| {
            let rename = || fs::rename(fs::open_parent(source)?, (&parent, name), mode);
            // A directory that gets another parent must itself be writable.
            in_open_directory(&parent, || match new.is_dir() {
                true => in_open_directory(fs::pin(source)?, rename),
                false => rename(),
            })
        };
        if old.is_some_and(|old| old.is_dir()) {
            self.erase(path)?;
        }
        self.set_note(path, note)?;
        if new.is_dir() {
            self.set_mark(path, Form::Copy)?;
        }
        match old.filter(|old| !old.is_dir()) {
            Some(_) if new.is_dir() => {
                rename(RenameMode::Exchange)?;
                files::remove_file(source).map_err(errno)
            }
            _ => rename(RenameMode::Replace),
        }
    }

    /// Forgets the entry at `path` and all beneath it, so that the real one shows.
    pub fn erase(&self, path: &Path) -> Result<()> {
        self.visit_all(path, |path, entry| {
            let stored = self.stored(path);
            let (parent, name) = fs::open_parent(&stored)?;
            let how = match entry.is_dir() {
                true => UnlinkatFlags::RemoveDir,
                false => UnlinkatFlags::NoRemoveDir,
            };
            in_open_directory(&parent, || unlinkat(&parent, name, how))?;
            if entry.is_dir() {
                return self.forget_about(path);
            }
            self.set_note(path, None)
        })
    }
}

pub(super) fn is_listable(directory: &Stat) -> bool {
    directory.mode & 0o500 == 0o500
}

/// Go's module cache, for one, makes its directories read-only.
pub(super) fn in_open_directory(directory: impl AsFd, work: impl Fn() -> Result<()>) -> Result<()> {
    match work() {
        Err(Errno::EACCES) => {
            let mode = fs::fstat(&directory)?.mode;
            fs::chmod(directory.as_fd(), mode | 0o700)?;
            let done = work();
            fs::chmod(directory.as_fd(), mode).and(done)
        }
        done => done,
    }
}

pub(super) fn set_mode(stored: &Path, mode: u32) -> Result<()> {
    fs::chmod(fs::pin(stored)?.as_fd(), mode)
}
