//! An entry kept outside the layer's tree, as a superseded copy is, and the way back in.

use std::fs as files;
use std::path::{Path, PathBuf};

use nix::Result;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};

use super::format::SUPERSEDED;
use super::store::{Editor, EntryDraft, in_open_directory, is_listable, set_mode};
use super::{Author, Form, HeldLayer, Note};
use crate::disk::install::{duplicate, install};
use crate::disk::{Body, Disk, Real, Version};
use writeward_gate::gate::Contents;
use writeward_policy::policy::Holding;
use writeward_sys::fs::tree::remove_tree;
use writeward_sys::fs::{self, Kind, RenameMode, Stat, Time, errno};
use writeward_sys::text::Name;

const ABOUT: &str = "about.json";

#[derive(Clone, Serialize, Deserialize)]
pub struct SavedEntry {
    #[serde(skip)]
    dir: PathBuf,
    path: Name<'static>,
    pub time: jiff::Timestamp,
    pub note: Option<Note>,
    /// Absent if the layer had no entry, or was of version 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    form: Option<Form>,
}

/// What the layer knows of an entry, beyond the entry itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct About {
    pub form: Form,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
    /// It is a superseded copy outside the tree.
    #[serde(
        default,
        rename = "is_aside",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_outside_tree: bool,
}

impl Default for About {
    fn default() -> About {
        About {
            form: Form::Copy,
            note: None,
            is_outside_tree: false,
        }
    }
}

/// What a layer has at one path.
#[derive(Clone)]
pub struct HeldState {
    pub about: About,
    pub version: Version,
}

impl HeldState {
    pub fn of(layer: &HeldLayer, path: &Path) -> Option<HeldState> {
        let about = layer.about(path)?;
        let version = Version::stored_at(&layer.stored(path)).ok()??;
        Some(HeldState { about, version })
    }

    /// Its version, unless it is a directory or a deletion.
    pub fn file(&self) -> Option<&Version> {
        Some(&self.version).filter(|it| self.about.form == Form::Copy && !it.is_dir())
    }

    pub fn author(&self) -> Option<&Author> {
        self.about.note.as_ref()?.author.as_ref()
    }

    /// The mode that it gives a real directory.
    pub fn held_mode(&self) -> Option<u32> {
        self.about.note.as_ref()?.mode
    }

    /// Whether it would be out of view at `path`, since the real entry is not the one it covered.
    pub fn is_superseded_at(&self, path: &Path) -> bool {
        let (disk, note) = (Real::new(None), self.about.note.as_ref());
        match (note.and_then(|it| it.base.as_ref()), disk.existing(path)) {
            (_, Ok(real)) if self.version.is_dir() && real.is_none_or(|it| it.is_dir()) => false,
            (Some(base), Ok(Some(real))) => !base.matches(&disk, path, &real),
            (base, Ok(real)) => base.is_some() != real.is_some(),
            (_, Err(_)) => false,
        }
    }

    /// Whether a session would see no difference between the two.
    pub fn looks_like(&self, other: &HeldState) -> bool {
        (self.about.form, self.held_mode()) == (other.about.form, other.held_mode())
            && (self.about.form != Form::Copy
                || Version::same(Some(&self.version), Some(&other.version)))
    }
}

/// An entry that is ready to go into the tree, so that no lock is held while it is copied.
pub enum NewEntry {
    Directory(Form, u32),
    Leaf(EntryDraft),
}

impl SavedEntry {
    /// Those in `shelf`, oldest first.
    pub fn all_in(parent: &Path) -> Vec<SavedEntry> {
        let read = |dir: PathBuf| {
            let saved_entry: SavedEntry =
                serde_json::from_slice(&files::read(dir.join(ABOUT)).ok()?).ok()?;
            Some(SavedEntry { dir, ..saved_entry })
        };
        let entries = files::read_dir(parent).into_iter().flatten().flatten();
        let mut all: Vec<SavedEntry> = entries.filter_map(|entry| read(entry.path())).collect();
        all.sort_unstable_by(|one, other| one.dir.cmp(&other.dir));
        all
    }

    pub fn path(&self) -> &Path {
        &self.path.0
    }

    /// Where the entry is. Nothing is there if the layer had none.
    pub fn entry(&self) -> PathBuf {
        self.dir.join("entry")
    }

    /// `None` if the layer had no entry.
    pub fn state(&self) -> Option<HeldState> {
        let in_version_1 = Form::in_version_1(&fs::stat(&self.entry()).ok()?);
        let about = About {
            form: self.form.unwrap_or(in_version_1),
            note: self.note.clone(),
            is_outside_tree: false,
        };
        let version = Version::stored_at(&self.entry()).ok()??;
        Some(HeldState { about, version })
    }

    pub(super) fn move_to(self, path: PathBuf) -> Result<()> {
        let path = path.into();
        SavedEntry { path, ..self }.describe()
    }

    pub fn discard(&self) -> std::io::Result<()> {
        remove_tree(&self.dir)
    }

    fn begin(parent: &Path, layer: &HeldLayer, path: &Path) -> Result<SavedEntry> {
        let saved_entry = SavedEntry {
            dir: parent.join(layer.unique_name()),
            path: path.to_owned().into(),
            time: jiff::Timestamp::now(),
            note: layer.entry(path).ok().and_then(|_| layer.note(path).ok()?),
            form: layer.entry(path).ok().map(|it| layer.form(path, &it)),
        };
        files::create_dir_all(&saved_entry.dir).map_err(errno)?;
        Ok(saved_entry)
    }

    fn describe(&self) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(|_| Errno::EINVAL)?;
        let (draft, about) = (self.dir.join("about.new"), self.dir.join(ABOUT));
        (files::write(&draft, json).and_then(|()| files::rename(&draft, about))).map_err(errno)
    }
}

impl HeldLayer {
    /// The copies that had to make way, oldest first.
    pub fn superseded(&self) -> Vec<SavedEntry> {
        let mut all = SavedEntry::all_in(&self.dir().join(SUPERSEDED));
        all.retain(|saved_entry| fs::stat(&saved_entry.entry()).is_ok());
        all
    }

    /// `None` if the layer has no entry at `path`.
    pub fn about(&self, path: &Path) -> Option<About> {
        Some(About {
            form: self.form(path, &self.entry(path).ok()?),
            note: self.note(path).ok().flatten(),
            is_outside_tree: false,
        })
    }

    /// Makes an entry of this form that is a copy of `version`, without a directory's entries.
    pub fn prepare(&self, form: Form, version: &Version) -> Result<NewEntry> {
        let (stamp, draft) = (&version.stamp, self.draft());
        match (&version.body, stamp.kind) {
            (_, Kind::Directory) => return Ok(NewEntry::Directory(form, stamp.mode)),
            _ if form == Form::Deletion => return self.whiteout().map(NewEntry::Leaf),
            (Body::Target(target), _) => {
                std::os::unix::fs::symlink(target, &*draft).map_err(errno)?
            }
            (_, Kind::File) => {
                let file = version.open().map_err(errno)?;
                let like = Stat {
                    mode: stamp.mode,
                    mtime: Time {
                        seconds: stamp.mtime.div_euclid(1_000_000_000),
                        nanos: stamp.mtime.rem_euclid(1_000_000_000) as u32,
                    },
                    ..fs::fstat(&file)?
                };
                install(&draft, Contents::File(&file), &like, false)?;
            }
            (_, kind) => {
                let like = Stat {
                    kind,
                    mode: stamp.mode,
                    ..fs::stat(self.dir())?
                };
                duplicate(self.dir(), &like, &draft)?;
            }
        }
        Ok(NewEntry::Leaf(draft))
    }

    pub fn is_cache(&self, path: &Path, note: Option<&Note>) -> bool {
        match note {
            Some(note) => note.holding == Holding::Cache,
            None => self.cache_roots().iter().any(|root| path.starts_with(root)),
        }
    }
}

impl Editor<'_> {
    /// Takes the entry at `path` out of the tree, with a database's side files. Work that is
    /// nowhere else stays in the layer as superseded.
    pub fn set_aside(&self, path: &Path) -> Result<()> {
        if self.entry(path).is_err() {
            return Ok(());
        }
        let mut members = match self.database_of(path) {
            Some(_) => vec![path.to_owned()],
            None => self.database_files(path),
        };
        members.retain(|member| self.entry(member).is_ok());
        let holds_work = members.iter().any(|member| self.holds_work(member));
        // The side files go first: alone, they would be laid over the real database.
        for member in members.iter().rev() {
            if holds_work
                && self
                    .entry(member)
                    .is_ok_and(|it| self.form(member, &it) != Form::Deletion)
            {
                self.save_as_superseded(member)?;
            }
            self.erase(member)?;
        }
        Ok(())
    }

    /// Whether something at or beneath `path` is neither a cache nor a copy of what was there.
    pub fn holds_work(&self, path: &Path) -> bool {
        let real = Real::new(None);
        self.any_beneath(path, |path, stat| {
            let note = self.note(path).ok().flatten();
            let base = note.as_ref().and_then(|note| note.base.as_ref());
            // What cannot be looked into may hold anything.
            let may_be_work = !stat.is_dir() || !is_listable(stat);
            may_be_work
                && self.form(path, stat) == Form::Copy
                && !self.is_cache(path, note.as_ref())
                && !base.is_some_and(|base| base.has_contents_of(&real, &self.stored(path), stat))
        })
    }

    fn save_as_superseded(&self, path: &Path) -> Result<()> {
        let saved_entry = SavedEntry::begin(&self.dir().join(SUPERSEDED), self, path)?;
        saved_entry.describe()?;
        let mut noted = Vec::new();
        self.visit_all(path, |path, entry| {
            noted.push(path.to_owned());
            // Its directories are made readable, since the person may look for files in it.
            match entry.is_dir() {
                true => set_mode(&self.stored(path), entry.mode & 0o777 | 0o700),
                false => Ok(()),
            }
        })?;
        let (stored, entry) = (self.stored(path), saved_entry.entry());
        let (parent, name) = fs::open_parent(&stored)?;
        in_open_directory(&parent, || {
            fs::rename(
                (&parent, name),
                fs::open_parent(&entry)?,
                RenameMode::NoReplace,
            )
        })?;
        noted.iter().try_for_each(|path| self.forget_about(path))
    }

    /// Moves the entry at `path` out of the tree in one step. It is removed when the draft is dropped.
    pub fn take_out(&self, path: &Path) -> Result<Option<EntryDraft>> {
        let (Ok(entry), stored, draft) = (self.entry(path), self.stored(path), self.draft()) else {
            return Ok(None);
        };
        if entry.is_dir() {
            set_mode(&stored, 0o700)?;
        }
        let (parent, name) = fs::open_parent(&stored)?;
        in_open_directory(&parent, || {
            fs::rename(
                (&parent, name),
                fs::open_parent(&draft)?,
                RenameMode::NoReplace,
            )
        })?;
        Ok(Some(draft))
    }

    /// Keeps `entry` as a superseded copy of `path`, and leaves the tree as it is.
    pub fn add_superseded(&self, path: &Path, note: Option<Note>, entry: &NewEntry) -> Result<()> {
        let NewEntry::Leaf(draft) = entry else {
            return Err(Errno::EISDIR);
        };
        let saved_entry = SavedEntry {
            note,
            form: Some(Form::Copy),
            ..SavedEntry::begin(&self.dir().join(SUPERSEDED), self, path)?
        };
        saved_entry.describe()?;
        files::rename(&**draft, saved_entry.entry()).map_err(errno)
    }

    /// A cache's deleted directory hides all that is in it without a look. This ends that if `path`
    /// is one, so that it comes back with an entry.
    pub fn look_into_if_deleted(&self, path: &Path) -> Result<()> {
        match self.about(path) {
            Some(About {
                form: Form::DeletedDirectory,
                note: Some(note),
                ..
            }) if note.holding == Holding::Cache => {
                self.set_note(path, Some(&Note { base: None, ..note }))
            }
            _ => Ok(()),
        }
    }

    /// Makes the layer have `entry` at `path`, or nothing. A directory's entries have states of
    /// their own, so they stay, and the directory lets its owner in for them.
    pub fn restore(&self, path: &Path, note: Option<&Note>, entry: Option<NewEntry>) -> Result<()> {
        let has_directory = self.entry(path).is_ok_and(|now| now.is_dir());
        match entry {
            None if has_directory => self.turn_into_scaffold(path),
            None => self.erase(path),
            Some(NewEntry::Directory(form, mode)) => {
                if !has_directory {
                    self.erase(path)?;
                    self.scaffold(path)?;
                }
                self.set_note(path, note)?;
                match form {
                    Form::Copy => self.own_directory(path, mode | 0o500),
                    marker => self.mark_directory(path, marker),
                }
            }
            Some(NewEntry::Leaf(draft)) => {
                if has_directory {
                    self.set_aside(path)?;
                }
                self.put(path, note, &draft)
            }
        }
    }
}

/// Starts a stage's layer with what the repo's holds beneath the stage's `roots`.
pub fn seed(staged: &HeldLayer, shared: &HeldLayer, roots: &[PathBuf]) -> std::io::Result<()> {
    for path in shared.listed() {
        if roots.iter().any(|root| path.starts_with(root))
            && let Some(HeldState { about, version }) = HeldState::of(shared, &path)
        {
            let entry = staged.prepare(about.form, &version)?;
            (staged.edit()?).restore(&path, about.note.as_ref(), Some(entry))?;
        }
    }
    Ok(())
}
