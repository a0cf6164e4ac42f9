//! An overlay as a disk: its entries and listings, and what the gate asks of it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use nix::Result;
use nix::errno::Errno;
use nix::fcntl::OFlag;

use super::change::Change;
use super::visibility::Visibility;
use super::{Form, Overlay};
use crate::disk::listing::MergedListing;
use crate::disk::{Disk, Entry};
use writeward_gate::gate::{Holder, Permit, Survey};
use writeward_policy::policy::Act;
use writeward_sys::fs::{self, Stat};

const LISTING: MergedListing = MergedListing::with_room_for(1 << 40);

impl Overlay {
    /// Brings into view what other sessions held that runs by itself.
    pub fn trust_others(&self) -> Result<()> {
        self.viewer.trust_others();
        self.with_inherited().try_for_each(Overlay::prepare)
    }

    /// Readies the layer for a session. Call it before the mirror is served.
    pub fn prepare(&self) -> Result<()> {
        for layer in self.layers() {
            let listed = layer.listed();
            for siblings in listed
                .chunk_by(|one, other| one.parent() == other.parent())
                .rev()
            {
                // They must not come back with the next directory of that name.
                let is_lost = layer.has_lost_its_directory(&*self.lower, &siblings[0]);
                for path in siblings {
                    match is_lost {
                        true => layer.edit()?.set_aside(path)?,
                        false => self.report(path),
                    }
                }
            }
        }
        // The mirror watches nothing above its root, so it would not hear of these being made.
        let policy = self.viewer.gate.policy();
        for directory in [policy.repo(), policy.home()] {
            let layer = self.layer_for(directory);
            if layer.entry(directory).is_err() {
                layer.edit()?.scaffold(directory)?;
            }
        }
        Ok(())
    }

    /// Tells the gate of the held entry at `path`, which may make other paths protected.
    fn report(&self, path: &Path) {
        let is_in_view = || matches!(self.visibility(path), Ok(Visibility::Held(_)));
        let stored = self.layer_for(path).stored(path);
        self.viewer.gate.note_held(path, &stored, is_in_view);
    }

    fn list_held(
        &self,
        path: &Path,
        from: u64,
        visit: &mut dyn FnMut(Entry) -> bool,
    ) -> Result<()> {
        let directory = fs::open(&self.layer_for(path).stored(path), OFlag::O_DIRECTORY, 0)?;
        fs::read_dir_from(&directory, from, &mut |found| {
            let stat = match found.name.as_encoded_bytes() {
                b"." => self.stat(path),
                b".." => self.stat(path.parent().unwrap_or(path)),
                _ => self.stat(&path.join(found.name)),
            };
            stat == Err(Errno::ENOENT) || visit_known(found.name, stat, found.next, visit)
        })
    }

    /// Lists the names that the real directory lacks. Tells whether `visit` wants more.
    fn list_added(&self, path: &Path, from: u64, visit: &mut dyn FnMut(Entry) -> bool) -> bool {
        let children = self.layer_for(path).children(path);
        let children = LISTING.added(children, |it| it.file_name().unwrap_or_default(), from);
        children
            .iter()
            .all(|(next, child)| match self.visibility(child) {
                Ok(Visibility::Held(stat)) if self.lower.existing(child) == Ok(None) => {
                    let name = child.file_name().unwrap_or_default();
                    visit_known(name, Ok(stat), *next, visit)
                }
                _ => true,
            })
    }
}

fn visit_known(
    name: &OsStr,
    stat: Result<Stat>,
    next: u64,
    visit: &mut dyn FnMut(Entry) -> bool,
) -> bool {
    visit(Entry {
        name,
        inode: 0,
        kind: stat.ok().map(|stat| stat.kind),
        next,
        stat: &|| stat,
    })
}

impl Disk for Overlay {
    fn locate<'p>(&self, path: &'p Path) -> Result<Cow<'p, Path>> {
        match self.visibility(path)? {
            Visibility::Real | Visibility::Merged(_) => self.lower.locate(path),
            Visibility::Held(_) => Ok(self.layer_for(path).stored(path).into()),
            Visibility::Deleted => Err(Errno::ENOENT),
        }
    }

    fn also_watched(&self, directory: &Path) -> Vec<PathBuf> {
        match self.visibility(directory) {
            Ok(Visibility::Held(_)) => Vec::new(),
            _ => {
                let own = self.layer_for(directory).stored(directory);
                [self.lower.also_watched(directory), vec![own]].concat()
            }
        }
    }

    fn stat(&self, path: &Path) -> Result<Stat> {
        self.stat_seen(path, self.visibility(path)?)
    }

    fn stat_in(&self, directory: BorrowedFd, name: &OsStr, path: &Path) -> Result<Stat> {
        // The directory may be the layer's own, whose entries are not all in view.
        match self.layer_for(path).entry(path) {
            Err(Errno::ENOENT) => match self.visibility_without_entry(path)? {
                Visibility::Real => self.lower.stat_in(directory, name, path),
                seen_as => self.stat_seen(path, seen_as),
            },
            _ => self.stat(path),
        }
    }

    fn open(&self, path: &Path) -> Result<File> {
        let layer = self.layer_for(path);
        let open_copy = || layer.look(path, fs::open_readable);
        // A copy is nearly always in view, and opening it first spares a second walk to it.
        let seen_as = match open_copy() {
            Ok(copy) => {
                let held = layer.compare_entry(&*self.lower, path, fs::fstat(&copy)?);
                match self.visibility_of(path, held)? {
                    Visibility::Held(_) => return Ok(copy),
                    // Held keys may yet be carried over into a new copy.
                    _ => self.visibility(path)?,
                }
            }
            Err(Errno::ENOENT) => self.visibility_without_entry(path)?,
            Err(_) => self.visibility(path)?,
        };
        match seen_as {
            Visibility::Real | Visibility::Merged(_) => self.lower.open(path),
            Visibility::Held(_) => open_copy().map_err(|error| layer.unless_deleted(path, error)),
            Visibility::Deleted => Err(Errno::ENOENT),
        }
    }

    fn list(&self, path: &Path, from: u64, visit: &mut dyn FnMut(Entry) -> bool) -> Result<()> {
        let is_merged = match self.visibility(path)? {
            Visibility::Deleted => return Err(Errno::ENOENT),
            Visibility::Held(_) => return self.list_held(path, from, visit),
            Visibility::Merged(_) => true,
            Visibility::Real => false,
        };
        if is_merged && LISTING.is_among_added(from) && !self.list_added(path, from, visit) {
            return Ok(());
        }
        // Positions are the same whether or not it is merged, since `rm -r` merges it mid-listing.
        LISTING.list_lower(&*self.lower, path, from, |entry| {
            let seen_as = match is_merged && entry.name != "." && entry.name != ".." {
                true => self
                    .visibility(&path.join(entry.name))
                    .unwrap_or(Visibility::Real),
                false => Visibility::Real,
            };
            match seen_as {
                Visibility::Real => visit(entry),
                Visibility::Deleted => true,
                Visibility::Held(stat) | Visibility::Merged(stat) => {
                    visit_known(entry.name, Ok(stat), entry.next, visit)
                }
            }
        })
    }

    fn apply(&self, permit: &Permit) -> Result<Option<File>> {
        let done = Change::new(self, permit).carry_out();
        if done.is_ok() {
            self.note_link(permit);
        }
        let listed = permit.held_paths().filter(|(_, it)| it.holding.is_listed());
        for (path, _) in listed {
            self.report(path);
            self.listed_changes.0.lock().insert(path.clone());
            self.listed_changes.1.notify_all();
        }
        done
    }

    fn holder(&self) -> Option<&dyn Holder> {
        Some(self)
    }
}

impl Holder for Overlay {
    fn has_entries_under(&self, path: &Path) -> bool {
        let layer = self.layer_for(path);
        layer.any_beneath(path, |path, stat| {
            layer.form(path, stat) != Form::Scaffold
                || layer.note(path).is_ok_and(|it| it.is_some())
        })
    }

    fn is_in_the_way(&self, path: &Path, act: Act) -> bool {
        let layer = self.layer_for(path);
        // Beneath a held directory that covers a real file or link, nothing can land.
        for above in path.ancestors().skip(1) {
            if layer.entry(above).is_err() {
                return false;
            }
            match self.lower.existing(above) {
                Ok(None) => {}
                Ok(Some(real)) if !real.is_dir() => return self.shows_layer_at(above),
                _ => break,
            }
        }
        let real = || self.lower.existing(path).ok().flatten();
        let implied = || layer.note(path).ok().flatten().filter(|it| it.implied);
        match self.visibility(path) {
            Ok(Visibility::Deleted) => {
                real().is_some_and(|real| !(real.is_dir() && act == Act::PlaceDirectory))
            }
            Ok(Visibility::Held(held)) => {
                real().is_some_and(|real| real.kind != held.kind) || implied().is_some()
            }
            Ok(Visibility::Merged(_)) => {
                act == Act::Modify && implied().is_some_and(|it| it.mode.is_some())
            }
            _ => false,
        }
    }

    fn beneath(&self) -> &dyn Survey {
        &self.beneath
    }

    fn check_room(&self, path: &Path, copied: u64) -> std::result::Result<(), String> {
        let more = if self.shows_layer_at(path) { 0 } else { copied };
        self.layer_for(path).quota.take(more)
    }
}
