//! One entry of the layer, compared with the real disk.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::Result;
use nix::errno::Errno;

use super::{Base, Form, HeldLayer, Note};
use crate::disk::Disk;
use crate::disk::install::install;
use crate::gate::Contents;
use crate::sys::fs::{self, Kind, Stat, errno};

/// SQLite's. The first two hold data, and the third is rebuilt from them.
const SIDE_SUFFIXES: [&str; 3] = ["-wal", "-journal", "-shm"];

pub struct Kept {
    pub stat: Stat,
    pub form: Form,
    pub note: Option<Note>,
    pub real: Option<Stat>,
    /// The real entry is still the one that it was laid over.
    pub is_current: bool,
}

impl Kept {
    pub fn is_over_directory(&self) -> bool {
        self.stat.is_dir() && self.real.is_some_and(|real| real.is_dir())
    }
}

impl HeldLayer {
    /// The layer's entry at `path`. `lower` is the disk beneath the layer.
    pub fn kept(&self, lower: &dyn Disk, path: &Path) -> Result<Kept> {
        let kept = self.compare(lower, path)?;
        let has_keys = kept.note.as_ref().is_some_and(|note| note.keys.is_some());
        if kept.is_current || !has_keys || self.carry_keys_over(lower, path).is_err() {
            return Ok(kept);
        }
        self.compare(lower, path)
    }

    /// Like `kept`, but it changes nothing and so takes no lock.
    pub(super) fn compare(&self, lower: &dyn Disk, path: &Path) -> Result<Kept> {
        let stat = self.entry(path)?;
        let (real, note) = (lower.existing(path)?, self.note(path));
        let mut kept = Kept {
            stat,
            form: Form::of(&stat),
            is_current: note.is_ok(),
            note: note.ok().flatten(),
            real,
        };
        kept.is_current &= match kept.form {
            _ if kept.is_over_directory() => true,
            Form::Scaffold | Form::DeletedDirectory => real.is_none(),
            Form::Copy | Form::Deletion => self.covers_its_base(lower, path, &kept),
        };
        Ok(kept)
    }

    fn covers_its_base(&self, lower: &dyn Disk, path: &Path, kept: &Kept) -> bool {
        if let Some(head) = head_of(path).and_then(|head| self.compare(lower, &head).ok())
            && head.form == Form::Copy
            && (!head.is_current || head.note.is_some_and(|note| note.sides.is_some()))
        {
            return head.is_current;
        }
        let note = kept.note.as_ref();
        let is_same = match (note.and_then(|note| note.base.as_ref()), &kept.real) {
            (Some(base), Some(real)) => base.matches(lower, path, real),
            (base, real) => base.is_none() && real.is_none(),
        };
        let sides = note.and_then(|note| note.sides.as_ref());
        let has_same_sides = sides.is_none_or(|then| {
            (then.iter().zip(real_sides(lower, path))).all(|sides| match sides {
                (Some(then), Some((side, now))) => then.matches(lower, &side, &now),
                (then, now) => then.is_none() && now.is_none(),
            })
        });
        is_same && has_same_sides || self.is_open_database(path, &kept.stat)
    }

    /// Its users would go on with a mix of two databases if it went.
    pub fn is_open_database(&self, path: &Path, stat: &Stat) -> bool {
        let has_side = || side_files(path).any(|side| self.entry(&side).is_ok());
        stat.kind == Kind::File
            && fs::open_regular(&self.stored(path)).is_ok_and(|file| {
                (is_database(&file) || has_side()) && fs::lock::has_writers(&file)
            })
    }

    /// Lays a vetted file's held keys over the real file, which has changed.
    fn carry_keys_over(&self, lower: &dyn Disk, path: &Path) -> Result<()> {
        let editor = self.edit()?;
        let Kept {
            note: Some(mut note),
            real: Some(real),
            is_current: false,
            form: Form::Copy,
            ..
        } = self.compare(lower, path)?
        else {
            return Ok(());
        };
        let mut bytes = Vec::new();
        lower.open(path)?.read_to_end(&mut bytes).map_err(errno)?;
        let Some(carried) = note.keys.as_ref().and_then(|keys| keys.lay_over(&bytes)) else {
            return Ok(());
        };
        let draft = self.draft();
        install(&draft, Contents::Bytes(&carried.contents), &real, false)?;
        if carried.lost_some {
            editor.set_aside(path)?;
        }
        if carried.keys.is_empty() {
            return editor.erase(path);
        }
        self.room.gain(&fs::stat(&draft)?);
        // The copy goes first. Under the new note, the old one would hide the outside change.
        editor.put(path, Some(&note), &draft)?;
        (note.base, note.keys) = (Some(Base::glance(&real)), Some(carried.keys));
        editor.set_note(path, Some(&note))
    }
}

pub fn is_database(file: &std::fs::File) -> bool {
    let mut header = [0; 16];
    nix::sys::uio::pread(file, &mut header, 0).is_ok() && header == *b"SQLite format 3\0"
}

pub fn side_files(database: &Path) -> impl Iterator<Item = PathBuf> {
    SIDE_SUFFIXES.into_iter().map(|suffix| {
        let mut side = database.as_os_str().to_owned();
        side.push(suffix);
        side.into()
    })
}

/// The database that `path` would be a side file of.
pub fn head_of(path: &Path) -> Option<PathBuf> {
    let bytes = path.as_os_str().as_bytes();
    let head = (SIDE_SUFFIXES.iter()).find_map(|suffix| bytes.strip_suffix(suffix.as_bytes()))?;
    (!head.ends_with(b"/")).then(|| OsStr::from_bytes(head).into())
}

impl Base {
    pub fn of_sides(lower: &dyn Disk, database: &Path) -> [Option<Base>; 2] {
        real_sides(lower, database).map(|side| side.map(|(_, stat)| Base::glance(&stat)))
    }
}

/// The real side files that hold data. A reader leaves an empty one behind.
pub(super) fn real_sides(lower: &dyn Disk, database: &Path) -> [Option<(PathBuf, Stat)>; 2] {
    let mut sides = side_files(database).map(|side| {
        let stat = lower.stat(&side).ok()?;
        (stat.kind == Kind::File && stat.size > 0).then_some((side, stat))
    });
    [(); 2].map(|()| sides.next().flatten())
}

/// Whether an error of `HeldLayer::entry` says that an entry above is no directory.
pub(super) fn is_beneath_leaf(error: Errno) -> bool {
    matches!(error, Errno::ENOTDIR | Errno::ELOOP)
}
