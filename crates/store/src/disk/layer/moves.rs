//! Links and renames in which the layer has a say. Each entry takes the fate of its destination.
//!
//! No inode ever passes between the layer and the real disk, since a descriptor or another name
//! could then write to the one side through the other.

use std::fs::File;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};

use super::Form;
use super::change::Change;
use super::store::{is_listable, set_mode};
use crate::disk::Disk;
use crate::disk::install::duplicate;
use writeward_gate::gate::{Attribute, Contents, Hold, Holder, NewMode, Operation, Route};
use writeward_sys::fs::{self, Kind, RenameMode, Stat, errno};

impl Change<'_> {
    pub fn link(&self, from: &Path, to: &Path) -> Result<()> {
        if *self.permit.route() != Route::EntryByEntry {
            return self.land_whole(to);
        }
        let source = self.overlay.stat(from)?;
        if source.is_dir() {
            return Err(Errno::EPERM);
        }
        self.check_vacant(to, false)?;
        // A copy would do, but pnpm links a file to learn which file system its store belongs on.
        if self.permit.hold(from).is_none() && self.device_around(from) != self.device_around(to) {
            return Err(Errno::EXDEV);
        }
        self.add_name(from, &source, to, false)
    }

    /// The device of the nearest real directory above `path`.
    fn device_around(&self, path: &Path) -> Option<u64> {
        let dir = (path.ancestors().skip(1)).find_map(|dir| self.lower().stat(dir).ok());
        dir.map(|it| it.identity.device)
    }

    /// Makes anything but a directory appear at `to` as well.
    fn add_name(&self, from: &Path, source: &Stat, to: &Path, replace: bool) -> Result<()> {
        let moved_in = self.permit.hold(to).is_some() && self.is_irreplaceable(from)?;
        if moved_in || self.is_journaled([from, to]) {
            self.record_transfer(from, to)?;
        }
        let draft = || self.layer(to).draft();
        let is_only_name =
            matches!(self.permit.operation(), Operation::Rename { .. }) && !source.is_shared();
        let may_share = is_only_name || !self.crosses_journal(from, to);
        let shared = self.unlisted_ends(from, to).filter(|_| may_share);
        match (shared, self.permit.hold(to)) {
            (Some((old, new)), _) => {
                self.copy_up(from, old, false)?;
                let (stored, draft) = (self.layer(from).stored(from), draft());
                let (directory, name) = fs::open_parent(&stored)?;
                nix::unistd::linkat(directory, name, AT_FDCWD, &*draft, AtFlags::empty())?;
                self.put(to, (new, moved_in), &draft, replace)
            }
            (None, Some(hold)) => {
                let draft = draft();
                duplicate(&self.overlay.locate(from)?, source, &draft)?;
                self.put(to, (hold, moved_in), &draft, replace)
            }
            (None, None) => self.land_copy(from, source, to, replace),
        }
    }

    pub fn rename(&self, from: &Path, to: &Path, mode: RenameMode) -> Result<()> {
        if *self.permit.route() != Route::EntryByEntry {
            return self.land_whole(to);
        }
        let (moved, displaced) = (self.overlay.stat(from)?, self.overlay.existing(to)?);
        match (mode, displaced) {
            (RenameMode::NoReplace, Some(_)) => return Err(Errno::EEXIST),
            (RenameMode::Exchange, None) => return Err(Errno::ENOENT),
            (_, Some(displaced)) if displaced.identity == moved.identity => return Ok(()),
            _ if to.starts_with(from) => return Err(Errno::EINVAL),
            (RenameMode::Replace, Some(it)) => self.check_removable(to, &it, moved.is_dir())?,
            _ => {}
        }
        self.check_parent(from)?;
        self.check_parent(to)?;
        if self.move_within_layer(from, to, mode)? {
            return Ok(());
        }
        match mode {
            // As on a file system that has no exchange, from which programs fall back.
            RenameMode::Exchange => Err(Errno::EINVAL),
            _ => self.move_entry(from, &moved, to, mode == RenameMode::Replace),
        }
    }

    fn land_whole(&self, to: &Path) -> Result<()> {
        match self.lower().apply(self.permit) {
            Err(Errno::ENOENT) if self.make_parent_real(to)? => self.lower().apply(self.permit),
            done => done,
        }
        .map(drop)
    }

    /// The holds of two paths of one layer that need no author, and so may share an inode.
    fn unlisted_ends(&self, from: &Path, to: &Path) -> Option<(Hold, Hold)> {
        let unlisted = |path| self.permit.hold(path).filter(|it| !it.holding.is_listed());
        let is_one_layer = std::ptr::eq(self.layer(from), self.layer(to));
        unlisted(from).zip(unlisted(to)).filter(|_| is_one_layer)
    }

    /// Whether changes are saved at one end only. The two must not share an inode, or a write
    /// through the name in a cache would change a saved file unnoticed.
    fn crosses_journal(&self, from: &Path, to: &Path) -> bool {
        let policy = self.overlay.viewer.gate.policy();
        policy.journals_held(from).is_some() != policy.journals_held(to).is_some()
    }

    /// One rename does for what only the layer has, which is the usual case in a cache.
    /// Tells whether it did.
    fn move_within_layer(&self, from: &Path, to: &Path, mode: RenameMode) -> Result<bool> {
        let is_only_held = |path| Ok::<_, Errno>(self.lower().existing(path)?.is_none());
        let Some((_, hold)) = self.unlisted_ends(from, to) else {
            return Ok(false);
        };
        if !self.permit.holds_all_unlisted() || !is_only_held(from)? || !is_only_held(to)? {
            return Ok(false);
        }
        self.overlay.note_unlisted(to, hold.holding)?;
        [from, to].into_iter().try_for_each(|end| self.save(end))?;
        if self.is_journaled([from, to]) {
            self.save_tree(from, to)?;
            if mode == RenameMode::Exchange {
                self.save_tree(to, from)?;
            }
        }
        let editor = self.layer(from).edit()?;
        // Notes and marks are kept by path, so they would stay behind.
        let is_described = |path: &Path, entry: &Stat| {
            editor.form(path, entry) != Form::Copy
                || !matches!(editor.note(path), Ok(None))
                || entry.is_dir() && !is_listable(entry)
                || entry.is_shared() && self.crosses_journal(from, to)
        };
        if editor.any_beneath(from, is_described) || editor.any_beneath(to, is_described) {
            return Ok(false);
        }
        self.scaffold_parent(&editor, to)?;
        if editor.entry(to).is_err() {
            editor.forget_about(to)?;
        }
        let (from, to) = (editor.stored(from), editor.stored(to));
        match fs::rename(fs::open_parent(&from)?, fs::open_parent(&to)?, mode) {
            // The layer's directory may be read-only although the real one, which counts, is not.
            Err(Errno::EACCES) => Ok(false),
            renamed => renamed.map(|()| true),
        }
    }

    /// Saves each of the layer's entries at or beneath `from`, as if it moved to `to` by itself.
    fn save_tree(&self, from: &Path, to: &Path) -> Result<()> {
        let mut entries = Vec::new();
        self.layer(from).any_beneath(from, |path, entry| {
            entries.push((path.to_owned(), entry.is_dir()));
            false
        });
        for (old, is_directory) in entries {
            let rest = old.strip_prefix(from).map_err(|_| Errno::EINVAL)?;
            let new = PathBuf::from_iter(to.iter().chain(rest));
            self.save(&new)?;
            match is_directory {
                true => self.save(&old)?,
                false => self.record_transfer(&old, &new)?,
            }
        }
        Ok(())
    }

    /// The copy is in place before the source goes, so a failure part-way loses nothing.
    fn move_entry(&self, from: &Path, moved: &Stat, to: &Path, replace: bool) -> Result<()> {
        let is_all_real =
            |path| !self.permit.holds_within(path) && !self.overlay.has_entries_under(path);
        if is_all_real(from) && is_all_real(to) && !self.permit.vets_within(to) {
            self.make_parent_real(to)?;
            let mode = match replace {
                true => RenameMode::Replace,
                false => RenameMode::NoReplace,
            };
            let step = self.permit.step(from, Operation::Rename { to, mode })?;
            return self.lower().apply(&step).map(drop);
        }
        let removal = if moved.is_dir() {
            self.move_directory(from, moved, to)?;
            if self.overlay.existing(from)?.is_none() {
                // It showed only for its entries.
                return Ok(());
            }
            Operation::Rmdir
        } else {
            self.add_name(from, moved, to, replace)?;
            Operation::Unlink
        };
        self.remove(from, removal)
    }

    fn remove(&self, path: &Path, removal: Operation) -> Result<()> {
        match self.permit.hold(path) {
            Some(hold) => self.white_out(path, hold),
            None => self.land_step(path, removal),
        }
    }

    fn move_directory(&self, from: &Path, moved: &Stat, to: &Path) -> Result<()> {
        let open_mode = moved.mode & 0o1777 | 0o700;
        let hold = self.permit.hold(to);
        // The empty directory that it replaces may have another mode.
        if (self.overlay.existing(to)?).is_some_and(|old| old.mode != open_mode) {
            self.keep_returned_directory(to)?;
            self.remove(to, Operation::Rmdir)?;
        }
        if self.overlay.existing(to)?.is_none() {
            let make = |at: &Path| -> Result<Option<File>> {
                let mut builder = std::fs::DirBuilder::new();
                builder.mode(0o700).create(at).map_err(errno)?;
                set_mode(at, open_mode).map(|()| None)
            };
            let mode = NewMode {
                mode: open_mode,
                umask: 0,
            };
            match hold {
                Some(hold) => self.create(to, hold, make).map(drop)?,
                None => self.land_step(to, Operation::Mkdir { mode })?,
            }
        }
        for name in self.overlay.names(from)? {
            let child = from.join(&name);
            let moved = self.overlay.stat(&child)?;
            if !self.permit.carries(&child, moved.kind) {
                return Err(Errno::EBUSY);
            }
            self.keep_returned_directory(&child)?;
            self.move_entry(&child, &moved, &to.join(name), true)?;
        }
        let mode = Attribute::Mode(moved.mode & 0o1777);
        match hold {
            _ if moved.mode & 0o700 == 0o700 => Ok(()),
            None => self.land_step(to, Operation::Set(mode)),
            Some(hold) => self.set_on_directory(to, hold, mode),
        }
    }

    /// Whether this operation takes an entry from `from` that was not made as state or as a cache.
    fn is_irreplaceable(&self, from: &Path) -> Result<bool> {
        let note = self.layer(from).note(from).map_err(errno)?;
        let is_work = self
            .permit
            .hold(from)
            .is_none_or(|it| it.holding.is_listed());
        Ok(note.is_some_and(|note| note.moved_in)
            || matches!(self.permit.operation(), Operation::Rename { .. })
                && (is_work || self.lower().existing(from)?.is_some()))
    }

    /// Puts a fresh copy of anything but a directory at `to`, on the real disk.
    fn land_copy(&self, from: &Path, source: &Stat, to: &Path, replace: bool) -> Result<()> {
        let located = self.overlay.locate(from)?;
        if source.kind == Kind::File {
            let file = self.overlay.open(from)?;
            let vetted = self.permit.vetted_bytes(to);
            let operation = Operation::Install {
                contents: vetted.map_or(Contents::File(&file), Contents::Bytes),
                like: source,
                replace,
            };
            return self.land_step(to, operation);
        }
        if replace && self.overlay.existing(to)?.is_some() {
            self.land_step(to, Operation::Unlink)?;
        }
        let mode = NewMode {
            mode: source.kind.bits() | source.mode & 0o777,
            umask: 0,
        };
        match source.kind {
            Kind::Symlink => {
                let target = fs::read_link(&located)?;
                let target = Path::new(&target);
                self.land_step(to, Operation::Symlink { target })
            }
            Kind::Fifo | Kind::Socket => self.land_step(to, Operation::Mknod { mode }),
            _ => Err(Errno::EPERM),
        }
    }

    fn land_step(&self, path: &Path, operation: Operation) -> Result<()> {
        self.land(&self.permit.step(path, operation)?).map(drop)
    }
}
