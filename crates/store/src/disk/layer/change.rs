//! Does one permitted operation in the layer or beneath it, with the errors that a real disk would give.

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::Path;

use nix::Result;
use nix::errno::Errno;
use nix::unistd::geteuid;

use super::database::{head_of, real_sides};
use super::marker::WHITEOUT;
use super::store::in_open_directory;
use super::store::{Editor, EntryDraft};
use super::visibility::Visibility;
use super::{Author, Base, Form, HeldLayer, Note, Overlay, is_database};
use crate::disk::Disk;
use crate::disk::install::{duplicate, install};
use crate::disk::perform::{check_may_change, check_may_edit_directory, perform, set};
use writeward_gate::gate::{Attribute, Contents, Hold, NewMode, Operation, Permit};
use writeward_policy::policy::{Act, Holding};
use writeward_sys::fs::{self, Kind, Stat};

pub(super) struct Change<'a> {
    pub overlay: &'a Overlay,
    pub permit: &'a Permit<'a>,
}

impl<'a> Change<'a> {
    pub fn new(overlay: &'a Overlay, permit: &'a Permit<'a>) -> Self {
        Change { overlay, permit }
    }

    pub fn carry_out(&self) -> Result<Option<File>> {
        let (path, operation) = (self.permit.path(), self.permit.operation());
        if let Operation::Unlink | Operation::Rmdir | Operation::Rename { .. } = operation {
            self.keep_returned_directory(path)?;
        }
        let opened = match (operation, self.permit.hold(path)) {
            (Operation::Rename { to, mode }, _) => {
                return self.rename(path, to, mode).map(|()| None);
            }
            (Operation::Link { to }, _) => return self.link(path, to).map(|()| None),
            (_, None) => return self.land(self.permit),
            (Operation::Symlink { target }, Some(_)) if target.as_os_str() == WHITEOUT => {
                return Err(Errno::EINVAL);
            }
            (Operation::Open { .. } | Operation::Set(_), Some(hold)) => {
                self.in_place(path, hold)?
            }
            (Operation::Unlink | Operation::Rmdir, Some(hold)) => {
                let is_directory = matches!(operation, Operation::Rmdir);
                self.check_removable(path, &self.overlay.stat(path)?, is_directory)?;
                self.check_parent(path)?;
                return self.white_out(path, hold).map(|()| None);
            }
            (Operation::Install { replace, like, .. }, Some(hold)) => {
                self.check_vacant(path, replace)?;
                let draft = self.layer(path).draft();
                perform(self.permit, &draft, None)?;
                let has_landed = self.land_harmless_keys(path, like)?;
                return self
                    .put(path, (hold, false), &draft, replace || has_landed)
                    .map(|()| None);
            }
            (_, Some(hold)) => self.create(path, hold, |at| perform(self.permit, at, None))?,
        };
        if let Some(file) = &opened {
            let quota = self.layer(path).quota.clone();
            self.permit
                .set_meter(self.saving_at_marks(path, file, quota)?);
        }
        Ok(opened)
    }

    pub fn layer(&self, path: &Path) -> &'a HeldLayer {
        self.overlay.layer_for(path)
    }

    pub fn lower(&self) -> &'a dyn Disk {
        &*self.overlay.lower
    }

    /// Does an operation with one path on the real disk.
    pub fn land(&self, permit: &Permit) -> Result<Option<File>> {
        let (path, operation) = (permit.path(), permit.operation());
        let held = self.layer(path).look_up(self.lower(), path);
        let is_superseded = held.as_ref().is_ok_and(|held| !held.is_current);
        if is_superseded && matches!(operation, Operation::Unlink | Operation::Rmdir) {
            // It could come back into view once the real entry has gone.
            self.begin(path)?.set_aside(path)?;
        }
        let was_deleted = held
            .as_ref()
            .is_ok_and(|it| it.form == Form::DeletedDirectory);
        let seen_as = self.overlay.visibility_of(path, held)?;
        if was_deleted
            && matches!(
                (operation, seen_as),
                (Operation::Mkdir { .. }, Visibility::Real)
            )
        {
            // The real directory that it deleted has gone, and it must not hide the new one.
            self.begin(path)?.turn_into_scaffold(path)?;
        }
        match (operation, seen_as) {
            (Operation::Mkdir { mode }, Visibility::Deleted) => {
                // The real directory has stayed for the held files in it, and is to look new.
                self.check_parent(path)?;
                let chmod = Operation::Set(Attribute::Mode(mode.mode & !mode.umask & 0o1777));
                self.lower().apply(&self.permit.step(path, chmod)?)?;
                self.begin(path)?.turn_into_scaffold(path).map(|()| None)
            }
            (Operation::Rmdir, Visibility::Held(seen) | Visibility::Merged(seen)) => {
                self.check_removable(path, &seen, true)?;
                self.check_parent(path)?;
                match self.lower().apply(permit) {
                    Ok(_) | Err(Errno::ENOENT | Errno::ENOTEMPTY | Errno::EEXIST) => {}
                    Err(error) => return Err(error),
                }
                // The real directory stays if held files are in it.
                self.white_out(path, Hold::IMPLIED).map(|()| None)
            }
            (Operation::Set(_), Visibility::Held(seen)) if seen.is_dir() => {
                self.make_real(path)?;
                self.lower().apply(permit)
            }
            // Only a vetted file is in view where such a change may land.
            (
                Operation::Unlink | Operation::Install { replace: true, .. },
                Visibility::Held(seen),
            ) if !seen.is_dir() => {
                self.check_parent(path)?;
                self.make_parent_real(path)?;
                match self.lower().apply(permit) {
                    Ok(_) | Err(Errno::ENOENT) => self.begin(path)?.erase(path).map(|()| None),
                    failed => failed,
                }
            }
            (Operation::Set(_), Visibility::Held(_)) => self.set_on_both(permit).map(|()| None),
            (_, Visibility::Deleted) => Err(Errno::ENOENT),
            (_, Visibility::Held(_)) => Err(Errno::EEXIST),
            (_, Visibility::Real | Visibility::Merged(_)) => match self.lower().apply(permit) {
                Err(Errno::ENOENT) if self.make_parent_real(path)? => self.lower().apply(permit),
                done => done,
            },
        }
    }

    /// Gives a vetted file's mode or times to the real file, and to the copy that has its held keys.
    fn set_on_both(&self, permit: &Permit) -> Result<()> {
        let (path, editor) = (permit.path(), self.begin(permit.path())?);
        perform(permit, &editor.stored(path), None)?;
        if self.lower().existing(path)?.is_none() {
            return Ok(());
        }
        self.lower().apply(permit)?;
        let base = Some(Base::with_digest(
            self.lower(),
            path,
            &self.lower().stat(path)?,
        ));
        let note = editor.note(path).map_err(fs::errno)?;
        editor.set_note(path, note.map(|it| Note { base, ..it }).as_ref())
    }

    /// Tells whether the directory of `path` was only in the layer.
    pub fn make_parent_real(&self, path: &Path) -> Result<bool> {
        path.parent().map_or(Ok(false), |it| self.make_real(it))
    }

    /// Something is to land in `directory`, so it must be on the real disk too.
    fn make_real(&self, directory: &Path) -> Result<bool> {
        let Visibility::Held(held) = self.overlay.visibility(directory)? else {
            return Ok(false);
        };
        self.make_parent_real(directory)?;
        // The layer's directory then makes no difference and may go, but undo needs it back.
        self.save(directory)?;
        let mode = NewMode {
            mode: held.mode & 0o1777,
            umask: 0,
        };
        match (self.lower()).apply(&self.permit.step(directory, Operation::Mkdir { mode })?) {
            Ok(_) | Err(Errno::EEXIST) => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// Tells whether there were any.
    fn land_harmless_keys(&self, path: &Path, like: &Stat) -> Result<bool> {
        let Some(bytes) = self.permit.split().and_then(|it| it.landing.as_deref()) else {
            return Ok(false);
        };
        self.make_parent_real(path)?;
        let operation = Operation::Install {
            contents: Contents::Bytes(bytes),
            like,
            replace: true,
        };
        (self.lower().apply(&self.permit.step(path, operation)?)).map(|_| true)
    }

    fn in_place(&self, path: &Path, hold: Hold) -> Result<Option<File>> {
        let (operation, seen) = (self.permit.operation(), self.overlay.stat(path)?);
        if let (Operation::Set(attribute), true) = (operation, seen.is_dir()) {
            return self.set_on_directory(path, hold, attribute).map(|()| None);
        }
        if let Visibility::Real = self.overlay.visibility(path)? {
            check_may_change(&self.lower().locate(path)?, &seen, operation)?;
        }
        self.copy_up(path, hold, operation.empties())?;
        let layer = self.layer(path);
        perform(self.permit, &layer.stored(path), None)
            .map_err(|error| layer.unless_deleted(path, error))
    }

    pub fn set_on_directory(&self, path: &Path, hold: Hold, attribute: Attribute) -> Result<()> {
        let (layer, real) = (self.layer(path), self.lower().existing(path)?);
        let Some(real) = real.filter(Stat::is_dir) else {
            self.copy_up(path, hold, false)?;
            return match attribute {
                Attribute::Mode(mode) => self.begin(path)?.own_directory(path, mode),
                _ => set(fs::pin(&layer.stored(path))?.as_fd(), attribute),
            };
        };
        let is_own = geteuid().is_root() || geteuid().as_raw() == real.uid;
        is_own.then_some(()).ok_or(Errno::EPERM)?;
        let editor = self.begin(path)?;
        editor.scaffold(path)?;
        match attribute {
            Attribute::Mode(mode) => {
                // It may be a deleted directory that has come back with someone's new entry.
                editor.mark_directory(path, Form::Scaffold)?;
                let note = Note {
                    mode: Some(mode & 0o7777),
                    ..self.new_note(path, self.in_view(path, hold, Act::Modify))?
                };
                editor.set_note(path, Some(&note).filter(|_| note.mode != Some(real.mode)))
            }
            Attribute::Times { .. } => set(fs::pin(&layer.stored(path))?.as_fd(), attribute),
            Attribute::Owner { uid, gid } => {
                let is_same =
                    uid.is_none_or(|it| it == real.uid) && gid.is_none_or(|it| it == real.gid);
                is_same.then_some(()).ok_or(Errno::EPERM)
            }
            _ => Err(Errno::ENOTSUP),
        }
    }

    /// Gives the layer its own entry for what is seen at `path`, in this session's name.
    pub fn copy_up(&self, path: &Path, hold: Hold, is_emptied: bool) -> Result<()> {
        self.copy_up_database_of(path, hold)?;
        let layer = self.layer(path);
        let real = match self.overlay.visibility(path)? {
            Visibility::Real => self.lower().stat(path)?,
            Visibility::Held(_) if !hold.holding.is_listed() => {
                self.save(path)?;
                return self.overlay.note_unlisted(path, hold.holding);
            }
            Visibility::Held(_) => {
                let editor = self.begin(path)?;
                let Some(old) = layer.note(path).map_err(fs::errno)? else {
                    return editor.set_note(path, Some(&self.new_note(path, hold)?));
                };
                let Note {
                    holding, author, ..
                } = self.new_note(path, hold)?;
                return editor.set_note(
                    path,
                    Some(&Note {
                        holding,
                        author,
                        ..old
                    }),
                );
            }
            Visibility::Deleted | Visibility::Merged(_) => return Err(Errno::ENOENT),
        };
        // The base goes first: a change that comes during the copy then supersedes it.
        let mut note = self.note_over(path, hold, Some(&real))?;
        let (draft, source) = (layer.draft(), self.lower().locate(path)?);
        let mut side_drafts = Vec::new();
        if is_emptied && real.kind == Kind::File {
            install(&draft, Contents::Bytes(&[]), &real, false)?;
        } else {
            let has_sides = real.kind == Kind::File && is_database(&self.lower().open(path)?);
            note.sides = has_sides.then(|| Base::of_sides(self.lower(), path));
            duplicate(&source, &real, &draft)?;
            let sides = has_sides.then(|| real_sides(self.lower(), path));
            for (side, stat) in sides.into_iter().flatten().flatten() {
                let draft = layer.draft();
                duplicate(&self.lower().locate(&side)?, &stat, &draft)?;
                self.save(&side)?;
                side_drafts.push((side, draft));
            }
        }
        let editor = self.begin(path)?;
        if !matches!(self.overlay.locked_visibility(path)?, Visibility::Real) {
            // Another session was first.
            return Ok(());
        }
        editor.set_aside(path)?;
        // The side files go first. Without the database's note they are out of view.
        for (side, draft) in &side_drafts {
            self.move_in(&editor, side, None, draft)?;
        }
        self.move_in(&editor, path, Some(&note), &draft)
    }

    /// A side file that is written must be the held database's, and never the real one's.
    fn copy_up_database_of(&self, path: &Path, hold: Hold) -> Result<()> {
        let is_real_database = |head: &Path| {
            matches!(self.overlay.visibility(head), Ok(Visibility::Real))
                && self
                    .lower()
                    .stat(head)
                    .is_ok_and(|it| it.kind == Kind::File)
                && self.lower().open(head).is_ok_and(|file| is_database(&file))
        };
        match head_of(path).filter(|head| is_real_database(head)) {
            Some(head) => self.copy_up(&head, hold, false),
            None => Ok(()),
        }
    }

    /// Makes a new entry. `make` is told where.
    pub fn create(
        &self,
        path: &Path,
        hold: Hold,
        make: impl Fn(&Path) -> Result<Option<File>>,
    ) -> Result<Option<File>> {
        self.check_parent(path)?;
        self.copy_up_database_of(path, hold)?;
        let real = self.lower().existing(path)?;
        if hold.holding == Holding::Cache
            && real.is_some_and(|real| real.is_dir())
            && matches!(self.overlay.visibility(path)?, Visibility::Deleted)
        {
            // It has stayed deleted without a look at its entries, which may have changed since.
            self.white_out_entries(path, hold, false)?;
        }
        self.save_deletions_in(path, real)?;
        let note = self.note_over(path, hold, real.as_ref())?;
        let editor = self.begin(path)?;
        let old = editor.entry(path);
        let held = old.and_then(|old| editor.compare_entry(self.lower(), path, old));
        let seen_as = self.overlay.visibility_of(path, held)?;
        match seen_as {
            Visibility::Deleted => {}
            Visibility::Real if real.is_none() => {}
            _ => return Err(Errno::EEXIST),
        }
        let old = old.ok();
        if old.is_none() && !matches!(seen_as, Visibility::Deleted) {
            self.scaffold_parent(&editor, path)?;
            editor.set_note(path, Some(&note))?;
            let (stored, opened) = (editor.stored(path), Cell::new(None));
            let make_in_place = || make(&stored).map(|it| opened.set(it));
            // The layer's directory may be read-only although the real one, which counts, is not.
            match make_in_place() {
                Err(Errno::EACCES) => {
                    in_open_directory(fs::open_parent(&stored)?.0, make_in_place)?
                }
                made => made?,
            }
            let opened = opened.into_inner();
            let made = (opened.as_ref()).map_or_else(|| editor.entry(path), fs::fstat)?;
            if made.is_dir() {
                // A kill may have left the mark of an earlier directory.
                editor.set_mark(path, Form::Copy)?;
            }
            return Ok(opened);
        }
        let draft = editor.draft();
        let opened = make(&draft)?;
        let made = fs::stat(&draft)?;
        if made.is_dir() && old.is_some_and(|old| old.is_dir()) {
            // Entries that this session cannot see stay in the directory.
            match self.lower().existing(path)?.filter(Stat::is_dir) {
                Some(real) => {
                    let note = Note {
                        base: None,
                        mode: Some(made.mode),
                        implied: self.in_view(path, hold, Act::Modify).implied,
                        ..note
                    };
                    // The mark goes first, since apply passes over a deletion that has no note.
                    editor.mark_directory(path, Form::Scaffold)?;
                    editor.set_note(path, Some(&note).filter(|_| made.mode != real.mode))?;
                }
                None => {
                    editor.set_note(path, Some(&note))?;
                    editor.own_directory(path, made.mode)?;
                }
            }
            return Ok(None);
        }
        self.make_way(&editor, path, seen_as)?;
        self.move_in(&editor, path, Some(&note), &draft)?;
        Ok(opened)
    }

    /// Puts a finished entry at `path`. `moved_in` is for its note.
    pub fn put(
        &self,
        path: &Path,
        (hold, moved_in): (Hold, bool),
        draft: &EntryDraft,
        replace: bool,
    ) -> Result<()> {
        self.copy_up_database_of(path, hold)?;
        let real = self.lower().existing(path)?;
        self.save_deletions_in(path, real)?;
        let mut note = self.note_over(path, hold, real.as_ref())?;
        if moved_in && !hold.holding.is_listed() {
            // Wherever it lies, it is no cache: nothing could fetch it again.
            (note.moved_in, note.holding) = (true, Holding::State);
            self.overlay.keep_saving(path);
        }
        let editor = self.begin(path)?;
        let seen_as = self.overlay.locked_visibility(path)?;
        if !replace && self.overlay.stat_seen(path, seen_as).is_ok() {
            return Err(Errno::EEXIST);
        }
        let mut is_replaced_by_own = false;
        if let Some(split) = self.permit.split() {
            note.keys = split.keys.clone();
            // The harmless keys have just landed, which makes this session's own copy look superseded.
            let old = editor.note(path).ok().flatten();
            let old =
                old.filter(|old| old.author.is_some() && self.overlay.viewer.may_see(path, old));
            is_replaced_by_own = old.is_some() && split.landing.is_some();
            if let Some(old) = old.filter(|old| old.keys.is_some() && old.keys == note.keys) {
                note.author = old.author;
            }
        }
        if !is_replaced_by_own {
            self.make_way(&editor, path, seen_as)?;
        }
        self.move_in(&editor, path, Some(&note), draft)
    }

    /// Holds the removal of what is seen at `path`, which is not a directory with entries in view.
    pub fn white_out(&self, path: &Path, hold: Hold) -> Result<()> {
        let real = self.lower().existing(path)?;
        let is_directory = real.is_some_and(|real| real.is_dir());
        // With nothing real to cover, no entry is left that would have to be in view.
        let hold = real.map_or(hold, |real| {
            let directory = real.is_dir();
            self.in_view(path, hold, Act::Remove { directory })
        });
        let note = match (is_directory, real) {
            (true, Some(real)) => Note {
                base: Some(Base::from_stat(&real)),
                ..self.new_note(path, hold)?
            },
            _ => self.note_over(path, hold, real.as_ref())?,
        };
        let editor = self.begin(path)?;
        if real.is_none() {
            let had_directory = editor.entry(path).is_ok_and(|old| old.is_dir());
            // Its entries may be out of this session's view.
            return match had_directory && !editor.children(path).is_empty() {
                true => editor.turn_into_scaffold(path),
                false => editor.erase(path),
            };
        }
        let seen_as = self.overlay.locked_visibility(path)?;
        if !is_directory {
            let draft = editor.whiteout()?;
            self.make_way(&editor, path, seen_as)?;
            return self.move_in(&editor, path, Some(&note), &draft);
        }
        let covered_it_whole = matches!(seen_as, Visibility::Held(_));
        if covered_it_whole {
            editor.erase(path)?;
        }
        editor.scaffold(path)?;
        editor.set_note(path, Some(&note))?;
        editor.mark_directory(path, Form::DeletedDirectory)?;
        drop(editor);
        self.white_out_entries(path, hold, covered_it_whole)
    }

    /// Holds the removal of the real directory's entries: of `all`, or else of those that show.
    fn white_out_entries(&self, directory: &Path, hold: Hold, all: bool) -> Result<()> {
        for name in self.lower().names(directory)? {
            let child = directory.join(name);
            if all || !matches!(self.overlay.visibility(&child)?, Visibility::Deleted) {
                self.white_out(&child, hold)?;
            }
        }
        Ok(())
    }

    /// Saves for undo what is about to change, and takes the layer's lock.
    pub fn begin(&self, path: &Path) -> Result<Editor<'a>> {
        self.save(path)?;
        self.layer(path).edit()
    }

    /// Keeps what the layer has at `path` out of this session's view from being overwritten.
    pub fn make_way(&self, editor: &Editor, path: &Path, seen_as: Visibility) -> Result<()> {
        let is_directory = editor.entry(path).is_ok_and(|old| old.is_dir());
        if is_directory && matches!(seen_as, Visibility::Deleted) {
            // Should this fail part-way, the note must not vouch for deletions that have gone.
            editor.look_into_if_deleted(path)?;
        }
        match is_directory || matches!(seen_as, Visibility::Real) {
            true => editor.set_aside(path),
            false => Ok(()),
        }
    }

    fn move_in(
        &self,
        editor: &Editor,
        path: &Path,
        note: Option<&Note>,
        from: &Path,
    ) -> Result<()> {
        self.scaffold_parent(editor, path)?;
        editor.put(path, note, from)
    }

    pub fn scaffold_parent(&self, editor: &Editor, path: &Path) -> Result<()> {
        editor.scaffold(path.parent().ok_or(Errno::EBUSY)?)
    }

    /// The hold for an entry that stands for `act`. An operation is held as a whole, so `act` alone
    /// might land, and the entry would then be out of view.
    fn in_view(&self, path: &Path, hold: Hold, act: Act) -> Hold {
        let implied = hold.implied || self.overlay.viewer.would_land(path, act);
        Hold { implied, ..hold }
    }

    /// The note of a new entry at `path`, where the real disk has `real`.
    fn note_over(&self, path: &Path, hold: Hold, real: Option<&Stat>) -> Result<Note> {
        let base = real.map(|real| match hold.holding {
            Holding::Cache => Base::from_stat(real),
            _ => Base::with_digest(self.lower(), path, real),
        });
        Ok(Note {
            base,
            ..self.new_note(path, hold)?
        })
    }

    fn new_note(&self, path: &Path, hold: Hold) -> Result<Note> {
        let viewer = &self.overlay.viewer;
        if !hold.holding.is_listed() {
            self.overlay.note_unlisted(path, hold.holding)?;
        }
        let author = hold.holding.is_listed().then(|| {
            self.overlay.note_listed(path);
            let policy = viewer.gate.policy();
            let is_shared = !path.starts_with(policy.repo()) || policy.is_in_own_git_dir(path);
            Author {
                session: viewer.session.clone(),
                time: jiff::Timestamp::now(),
                program: self.permit.program().map(|it| it.to_owned().into()),
                reach: None,
                checkout: (!is_shared).then(|| policy.repo().to_owned().into()),
            }
        });
        Ok(Note {
            author,
            implied: hold.implied,
            ..Note::new(hold.holding)
        })
    }

    pub fn check_vacant(&self, path: &Path, replace: bool) -> Result<()> {
        match self.overlay.existing(path)? {
            Some(_) if !replace => Err(Errno::EEXIST),
            Some(stat) if stat.is_dir() => Err(Errno::EISDIR),
            _ => self.check_parent(path),
        }
    }

    pub fn check_removable(&self, path: &Path, found: &Stat, is_directory: bool) -> Result<()> {
        match (is_directory, found.is_dir()) {
            (false, true) => Err(Errno::EISDIR),
            (true, false) => Err(Errno::ENOTDIR),
            (true, true) if !self.overlay.names(path)?.is_empty() => Err(Errno::ENOTEMPTY),
            _ => Ok(()),
        }
    }

    /// The layer's directories are the user's own, so the one that is seen must be asked.
    pub fn check_parent(&self, path: &Path) -> Result<()> {
        let parent = path.parent().ok_or(Errno::EBUSY)?;
        // A directory that only the layer has can be seen in no other way.
        let layer = self.layer(parent);
        let is_own = |entry: &Stat| entry.is_dir() && layer.form(parent, entry) == Form::Copy;
        let seen = match layer.entry(parent) {
            Ok(own) if is_own(&own) && self.lower().existing(parent)?.is_none() => own,
            _ => self.overlay.stat(parent)?,
        };
        check_may_edit_directory(self.overlay, parent, &seen)
    }
}
