//! The tree as one session sees it: a disk, with that session's scratch files laid over it.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::Result;
use nix::errno::Errno;
use nix::unistd::AccessFlags;

use super::listing::MergedListing;
use super::perform::{check_may_edit_directory, perform};
use super::scratch::Scratch;
use super::{Disk, Entry, Real};
use writeward_gate::gate::{Contents, Holder, Meter, NewMode, Operation, Permit, Route, Survey};
use writeward_sys::fs::{self, Kind, RenameMode, Stat};

const LISTING: MergedListing = MergedListing::with_room_for(1 << 20);

pub struct View {
    disk: Arc<dyn Disk>,
    scratch: Scratch,
}

impl View {
    pub fn new(disk: Arc<dyn Disk>, scratch_dir: PathBuf) -> Self {
        Self {
            disk,
            scratch: Scratch::new(scratch_dir),
        }
    }

    /// A file for `O_TMPFILE`. It needs no permit, since it is nowhere until it is linked.
    pub fn unnamed(&self, new: NewMode) -> Result<(File, Box<dyn Meter>)> {
        let (file, meter) = self.scratch.unnamed()?;
        fs::chmod(file.as_fd(), new.mode & !new.umask & 0o1777)?;
        Ok((file, meter))
    }

    /// Removes the scratch file that stands in for a vetted one at `path`, if there is one.
    pub fn drop_draft(&self, path: &Path) {
        if self.scratch.is_draft(path) {
            self.discard(path);
        }
    }

    /// Where the scratch files that still exist are stored.
    pub fn leftovers(&self, may_be_work: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        self.scratch.leftovers(may_be_work)
    }

    fn stat_scratch(&self, path: &Path) -> Option<Result<Stat>> {
        self.scratch.locate(path).map(|stored| fs::stat(&stored))
    }

    fn discard(&self, path: &Path) {
        if let Some(stored) = self.scratch.forget(path) {
            let _ = std::fs::remove_file(stored);
        }
    }

    fn apply_directly(&self, permit: &Permit) -> Result<Option<File>> {
        let (path, operation) = (permit.path(), permit.operation());
        let emptied = match operation {
            Operation::Rmdir => Some(path),
            Operation::Rename {
                to,
                mode: RenameMode::Replace,
            } => Some(to),
            _ => None,
        };
        if emptied.is_some_and(|directory| !self.scratch.children(directory).is_empty()) {
            return Err(Errno::ENOTEMPTY);
        }
        let opened = self.disk.apply(permit)?;
        if let Operation::Rename { to, mode } = operation {
            self.scratch
                .follow_rename(path, to, mode == RenameMode::Exchange);
        }
        Ok(opened)
    }

    fn apply_to_scratch(&self, permit: &Permit) -> Result<Option<File>> {
        let (path, operation) = (permit.path(), permit.operation());
        let last = operation.to().unwrap_or(path);
        let (stored, is_new) = match self.scratch.locate(last) {
            Some(stored) => (stored, false),
            None => (self.scratch.reserve(last)?, true),
        };
        permit.set_meter(Box::new(self.scratch.quota.clone()));
        if is_new && matches!(operation, Operation::Open { .. }) {
            let real = self.disk.open(path)?;
            super::install::install(&stored, Contents::File(&real), &fs::fstat(&real)?, false)?;
        }
        let opened = match operation.to() {
            Some(_) => perform(
                permit,
                &self.scratch.locate(path).ok_or(Errno::ENOENT)?,
                Some(&stored),
            )?,
            None => perform(permit, &stored, None)?,
        };
        if is_new {
            self.scratch
                .show(last, stored, *permit.route() == Route::Draft);
        }
        if self.stat_scratch(path) == Some(Err(Errno::ENOENT)) {
            self.scratch.forget(path);
        }
        Ok(opened)
    }

    fn land_copy(&self, permit: &Permit, vetted: Option<&[u8]>) -> Result<()> {
        let (path, source, stat);
        let (target, contents, like, replace) = match permit.operation() {
            Operation::Install {
                contents,
                like,
                replace,
            } => (permit.path(), contents, like, replace),
            operation => {
                path = permit.path();
                source = self.open(path)?;
                stat = fs::fstat(&source)?;
                if !self.is_scratch(path) {
                    if let (Operation::Rename { .. }, Some(parent)) = (operation, path.parent()) {
                        // The source goes last, when the copy has replaced the target already.
                        check_may_edit_directory(&*self.disk, parent, &self.disk.stat(parent)?)?;
                    }
                    let is_held = self
                        .disk
                        .holder()
                        .is_some_and(|it| it.has_entries_under(path));
                    permit.record_transfer(Some(&*self.disk.locate(path)?).filter(|_| is_held))?;
                }
                let replace = matches!(
                    operation,
                    Operation::Rename {
                        mode: RenameMode::Replace,
                        ..
                    }
                );
                (
                    operation.to().ok_or(Errno::EINVAL)?,
                    Contents::File(&source),
                    &stat,
                    replace,
                )
            }
        };
        let contents = vetted.map_or(contents, Contents::Bytes);
        self.disk
            .apply(&permit.install(target, contents, like, replace))?;
        self.drop_draft(target);
        if let Operation::Rename { .. } = permit.operation() {
            let removal = permit.remove_source();
            match self.is_scratch(permit.path()) {
                true => self.apply_to_scratch(&removal)?,
                false => self.disk.apply(&removal)?,
            };
        }
        Ok(())
    }

    /// Moves a directory, and replaces each vetted file in it with a copy of the checked bytes.
    ///
    /// An error must mean that nothing has moved. The mirror would go on judging a descriptor that
    /// is open on such a file by its old name.
    fn move_and_renew(&self, permit: &Permit, vetted: &[(PathBuf, Vec<u8>)]) -> Result<()> {
        let (from, to) = (permit.path(), permit.operation().to().ok_or(Errno::EINVAL)?);
        for (path, _) in vetted {
            let source = match path.strip_prefix(to) {
                Ok(rest) => from.join(rest),
                Err(_) => to.join(path.strip_prefix(from).map_err(|_| Errno::EINVAL)?),
            };
            let directory = self.disk.locate(source.parent().ok_or(Errno::EINVAL)?)?;
            fs::access(&directory, AccessFlags::W_OK)?;
        }
        self.apply_directly(permit)?;
        let renew = |(path, bytes): &(PathBuf, Vec<u8>)| self.renew(permit, path, Some(bytes));
        match vetted.iter().try_for_each(renew) {
            Err(error) if self.apply_directly(&permit.move_back()).is_ok() => Err(error),
            // If the move stands, the gate revokes those descriptors when it hears their new name.
            _ => Ok(()),
        }
    }

    fn renew(&self, permit: &Permit, path: &Path, vetted: Option<&[u8]>) -> Result<()> {
        let old = self.disk.open(path)?;
        let like = fs::fstat(&old)?;
        if like.kind != Kind::File {
            return Err(Errno::ESTALE);
        }
        let contents = vetted.map_or(Contents::File(&old), Contents::Bytes);
        self.disk
            .apply(&permit.install(path, contents, &like, true))
            .map(drop)
    }
}

impl Disk for View {
    fn locate<'p>(&self, path: &'p Path) -> Result<Cow<'p, Path>> {
        match self.scratch.locate(path) {
            Some(stored) => Ok(Cow::Owned(stored)),
            None => self.disk.locate(path),
        }
    }

    fn open(&self, path: &Path) -> Result<File> {
        match self.scratch.locate(path) {
            Some(stored) => fs::open_readable(&stored),
            None => self.disk.open(path),
        }
    }

    fn also_watched(&self, directory: &Path) -> Vec<PathBuf> {
        self.disk.also_watched(directory)
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        self.stat_scratch(path)
            .unwrap_or_else(|| self.disk.stat(path))
    }

    fn stat_in(&self, directory: BorrowedFd, name: &OsStr, path: &Path) -> Result<Stat> {
        self.stat_scratch(path)
            .unwrap_or_else(|| self.disk.stat_in(directory, name, path))
    }

    fn list(
        &self,
        directory: &Path,
        from: u64,
        visit: &mut dyn FnMut(Entry) -> bool,
    ) -> Result<()> {
        if let Some(stored) = self.scratch.locate(directory) {
            return Real::new(None).list(&stored, from, visit);
        }
        let scratch = self.scratch.children(directory);
        for (next, (name, stored)) in LISTING.added(&scratch, |it| it.0.as_os_str(), from) {
            let entry = Entry {
                name,
                inode: 0,
                kind: None,
                next,
                stat: &|| fs::stat(stored),
            };
            if !visit(entry) {
                return Ok(());
            }
        }
        LISTING.list_lower(&*self.disk, directory, from, |entry| {
            scratch.iter().any(|(name, _)| name == entry.name) || visit(entry)
        })
    }

    /// Follows the permit's route.
    fn apply(&self, permit: &Permit) -> Result<Option<File>> {
        match permit.route() {
            Route::Direct | Route::EntryByEntry => self.apply_directly(permit),
            Route::Scratch | Route::Draft => self.apply_to_scratch(permit),
            Route::Unshare => {
                self.renew(permit, permit.path(), None)?;
                self.disk.apply(permit)
            }
            Route::Copy(vetted) => self.land_copy(permit, vetted.as_deref()).map(|()| None),
            Route::MoveAndRenew(vetted) => self.move_and_renew(permit, vetted).map(|()| None),
        }
    }
}

impl Survey for View {
    fn is_scratch(&self, path: &Path) -> bool {
        self.scratch.locate(path).is_some()
    }

    fn is_draft(&self, path: &Path) -> bool {
        self.scratch.is_draft(path)
    }

    fn contents(&self, path: &Path) -> Result<File> {
        self.open(path)
    }

    fn real_contents(&self, path: &Path) -> Result<File> {
        self.disk.open(path)
    }

    fn real_kind(&self, path: &Path) -> Result<Kind> {
        self.disk.stat(path).map(|stat| stat.kind)
    }

    fn real_link(&self, path: &Path) -> Result<PathBuf> {
        fs::read_link(&self.disk.locate(path)?).map(PathBuf::from)
    }

    fn holder(&self) -> Option<&dyn Holder> {
        self.disk.holder()
    }

    fn real_children(&self, directory: &Path) -> Result<Vec<(OsString, Kind)>> {
        let mut children = Vec::new();
        self.disk.list(directory, 0, &mut |entry| {
            if entry.name != "." && entry.name != ".." {
                let kind = entry
                    .kind
                    .map_or_else(|| (entry.stat)().map(|stat| stat.kind), Ok);
                children.push(kind.map(|kind| (entry.name.to_owned(), kind)));
            }
            true
        })?;
        children
            .into_iter()
            .filter(|child| *child != Err(Errno::ENOENT))
            .collect()
    }
}
