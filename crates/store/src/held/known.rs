//! The versions of tracked, protected files that the person has had on the real disk.
//!
//! Git rewrites such files whenever it switches or merges. Holding a version that the person already
//! had would only leave git outside at odds with git inside, so a known one lands.

use std::cell::LazyCell;
use std::ffi::OsStr;
use std::fs as files;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{HeldItem, Holdings, Indexes};
use crate::disk::layer::{Base, Form, HeldLayer, Note};
use crate::paths;
use writeward_gate::gate::{Contents, Gate, NewMode, Operation};
use writeward_policy::git_index;
use writeward_policy::load::discover_git_dirs;
use writeward_policy::policy::{Act, Holding, Outcome, Policy};
use writeward_sys::fs::{self, Kind, Stat};

const DIRECTORY: &str = "known";
const MAX_BYTES: u64 = 1 << 20;
const OWN_POLICY: &str = ".writeward.toml";

/// A byte that tells a missing file, a plain one and a program apart, and then the contents.
#[derive(PartialEq, Eq)]
struct Snapshot(Vec<u8>);

impl Snapshot {
    fn missing() -> Snapshot {
        Snapshot(b"-".to_vec())
    }

    /// `None` for anything but a small regular file or a missing one.
    fn at(path: &Path) -> Option<Snapshot> {
        let stat = match fs::stat(path) {
            Err(nix::errno::Errno::ENOENT) => return Some(Snapshot::missing()),
            found => found.ok().filter(|it| it.kind == Kind::File)?,
        };
        let mut bytes = vec![if stat.mode & 0o100 == 0 { b'f' } else { b'x' }];
        let mut file = fs::open_regular(path).ok()?.take(MAX_BYTES + 1);
        let size = file.read_to_end(&mut bytes).ok()?;
        (size as u64 <= MAX_BYTES).then_some(Snapshot(bytes))
    }

    fn contents(&self) -> Option<&[u8]> {
        self.0.get(1..).filter(|_| *self != Snapshot::missing())
    }
}

/// The known versions of one repo, as seen from one of its checkouts.
pub struct KnownVersions {
    dir: PathBuf,
    checkout: PathBuf,
}

impl KnownVersions {
    /// `layer` is the directory of the repo's held layer.
    pub fn new(layer: &Path, checkout: &Path) -> KnownVersions {
        KnownVersions {
            dir: HeldLayer::shared_dir(layer).join(DIRECTORY),
            checkout: checkout.to_owned(),
        }
    }

    /// Remembers each tracked, protected file of the working directories as it is now.
    pub fn record_all(&self, gate: &Gate) {
        for dir in gate.policy().working_dirs() {
            let index = discover_git_dirs(dir).map(|dirs| dirs.private.join("index"));
            for path in index.iter().flat_map(|it| git_index::paths(it)) {
                let path = dir.join(path);
                if gate.outcome(Act::Modify, &path) == Outcome::Hold(Holding::Protected) {
                    self.record(&path, Snapshot::at(&path));
                }
            }
        }
    }

    /// Remembers what an accept has put at `path`, and that nothing was there if `was_missing`.
    pub fn record_accepted(&self, path: &Path, was_missing: bool, indexes: &mut Indexes) {
        if indexes.track(path) || self.place(path).exists() {
            self.record(path, Snapshot::at(path));
            self.record(path, was_missing.then(Snapshot::missing));
        }
    }

    /// Forgets what is at `path` now. Call it before an accept is undone.
    pub fn forget(&self, path: &Path) {
        if let Some(version) = Snapshot::at(path) {
            let _ = files::remove_file(self.file(path, &version));
        }
    }

    /// If this fails, the version is only held once more.
    fn record(&self, path: &Path, version: Option<Snapshot>) {
        if let Some(version) = version.filter(|it| !self.has(path, it)) {
            let _ = files::create_dir_all(self.place(path))
                .and_then(|()| files::write(self.file(path, &version), version.0));
        }
    }

    /// The bytes are compared, since a session could make two files with one digest.
    fn has(&self, path: &Path, version: &Snapshot) -> bool {
        !path
            .file_name()
            .is_some_and(|it| it.eq_ignore_ascii_case(OWN_POLICY))
            && files::read(self.file(path, version)).is_ok_and(|it| it == version.0)
    }

    /// A repo's worktrees share their versions, so a path in one of them counts from its top.
    fn place(&self, path: &Path) -> PathBuf {
        let shared_git_dir = |dir: &Path| Some(discover_git_dirs(dir)?.common);
        let own = LazyCell::new(|| shared_git_dir(&self.checkout));
        let is_worktree = |dir: &&Path| {
            *dir == self.checkout || shared_git_dir(dir).is_some_and(|it| Some(it) == *own)
        };
        let top = path.ancestors().skip(1).find(is_worktree);
        let name = top
            .and_then(|it| path.strip_prefix(it).ok())
            .unwrap_or(path);
        self.dir.join(paths::key(name))
    }

    fn file(&self, path: &Path, version: &Snapshot) -> PathBuf {
        self.place(path)
            .join(paths::key(OsStr::from_bytes(&version.0)))
    }

    /// Whether the version is known for `path`, or for the file that `path` is a nested checkout's
    /// copy of.
    fn covers(&self, policy: &Policy, path: &Path, version: &Snapshot) -> bool {
        let dirs = policy.working_dirs();
        let checkout = (path.ancestors().skip(1))
            .take_while(|dir| !dirs.iter().any(|own| own == dir))
            .find(|dir| fs::stat(&dir.join(".git")).is_ok());
        let name = checkout.and_then(|dir| path.strip_prefix(dir).ok());
        let is_copy_of = |original: PathBuf| {
            // Through a link, the comparison could confirm guesses at a hidden file.
            let is_readable = original.canonicalize().is_ok_and(|it| it == original)
                && policy.hiding(&original).is_none();
            self.has(&original, version)
                || is_readable && Snapshot::at(&original).as_ref() == Some(version)
        };
        self.has(path, version)
            || name.is_some_and(|name| {
                !name.starts_with(".git") && dirs.iter().any(|dir| is_copy_of(dir.join(name)))
            })
    }

    /// Lands those of the held `paths` whose version is known, as the session's own changes.
    /// Gives the ones that are still being written.
    pub fn land(&self, gate: &Gate, holdings: &Holdings, mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
        let (policy, mut unfinished) = (gate.policy(), Vec::new());
        paths.retain(|path| {
            policy.is_in_own_checkout(path)
                && gate.outcome(Act::Modify, path) == Outcome::Hold(Holding::Protected)
                && policy.asks(path).is_none()
        });
        paths.sort();
        for path in paths.into_iter().rev() {
            let known = || {
                let item = holdings.item(&path, &[]).filter(may_land)?;
                let stored = item.copy.as_ref().map(|(stored, _)| stored);
                let version = stored.map_or(Some(Snapshot::missing()), |it| Snapshot::at(it))?;
                let is_open = stored.is_some_and(|it| has_writers(it));
                Some((item, version, is_open))
            };
            let landing = KnownLanding { gate, holdings };
            match known() {
                Some((_, _, true)) => unfinished.push(path),
                Some((item, version, _)) if self.covers(&policy, &path, &version) => {
                    // A file that cannot land stays held, and is named with the others.
                    let _ = landing.land(&item, &version);
                }
                None => _ = landing.land_late_removal(&path),
                _ => {}
            }
        }
        unfinished
    }
}

fn may_land(item: &HeldItem) -> bool {
    item.holding == Holding::Protected
        && !item.is_superseded
        && item.note.as_ref().is_some_and(|note| note.keys.is_none())
        && item.real.is_none_or(|real| real.kind == Kind::File)
}

fn has_writers(stored: &Path) -> bool {
    fs::open_regular(stored).is_ok_and(|file| fs::lock::has_writers(&file))
}

struct KnownLanding<'a> {
    gate: &'a Gate,
    holdings: &'a Holdings<'a>,
}

impl KnownLanding<'_> {
    /// What lands is `version` itself, which no descriptor of the session can change any more.
    fn land(&self, item: &HeldItem, version: &Snapshot) -> Result<()> {
        let (Holdings { layer, lower, .. }, path) = (*self.holdings, item.path.as_path());
        let _paused = self.gate.pause();
        let editor = layer.edit()?;
        let stamp = |it: Option<Stat>| it.map(|it| (it.identity, it.ctime));
        let is_as_read = layer.note(path)? == item.note
            && stamp(lower.existing(path)?) == stamp(item.real)
            && (item.copy.as_ref())
                .is_none_or(|it| stamp(layer.entry(path).ok()) == stamp(Some(it.1)));
        let Some(note) = item.note.clone().filter(|_| is_as_read) else {
            return Ok(());
        };
        match version.contents().zip(item.copy.as_ref()) {
            Some((bytes, (_, held))) => {
                self.make_parents(item)?;
                let operation = Operation::Install {
                    contents: Contents::Bytes(bytes),
                    // Nobody else may be able to change a file that may run.
                    like: &Stat {
                        mode: held.mode & 0o775,
                        ..*held
                    },
                    replace: item.real.is_some(),
                };
                self.perform(item, path, operation)?;
            }
            None => {
                self.perform(item, path, Operation::Unlink)?;
                self.remove_emptied(item, path.ancestors().skip(1))?;
            }
        }
        // The entry stays, since a session may have it open, but it makes no difference any more.
        let base = (lower.existing(path)?).map(|real| Base::with_digest(lower, path, &real));
        Ok(editor.set_note(path, Some(&Note { base, ..note }))?)
    }

    /// Git removes a directory after its last file, whose removal may have landed by then.
    fn land_late_removal(&self, path: &Path) -> Result<()> {
        let layer = self.holdings.layer;
        let is_late = self.is_emptied(path) && !layer.children(path).is_empty();
        let Some(item) = is_late.then(|| self.holdings.item(path, &[])).flatten() else {
            return Ok(());
        };
        let (_paused, _editor) = (self.gate.pause(), layer.edit()?);
        self.remove_emptied(&item, path.ancestors())
    }

    /// Removes `directories` for as long as they are empty and their removal is held.
    fn remove_emptied<'p>(
        &self,
        item: &HeldItem,
        directories: impl Iterator<Item = &'p Path>,
    ) -> Result<()> {
        let mut emptied = directories.take_while(|dir| self.is_emptied(dir));
        emptied.try_for_each(|dir| self.perform(item, dir, Operation::Rmdir))
    }

    fn is_emptied(&self, dir: &Path) -> bool {
        let Holdings { layer, lower, .. } = self.holdings;
        (layer.about(dir)).is_some_and(|it| it.form == Form::DeletedDirectory)
            && lower.names(dir).is_ok_and(|names| names.is_empty())
    }

    fn make_parents(&self, item: &HeldItem) -> Result<()> {
        let (layer, path) = (self.holdings.layer, &item.path);
        let is_missing = |dir: &&Path| self.holdings.lower.existing(dir) == Ok(None);
        let missing = Vec::from_iter(path.ancestors().skip(1).take_while(is_missing));
        for dir in missing.into_iter().rev() {
            let mode = NewMode {
                mode: layer.entry(dir)?.mode | 0o700,
                umask: 0o7002,
            };
            self.perform(item, dir, Operation::Mkdir { mode })?;
        }
        Ok(())
    }

    fn perform(&self, item: &HeldItem, path: &Path, operation: Operation) -> Result<()> {
        let program = item.author().and_then(|it| Some(&*it.program.as_ref()?.0));
        let permit = self.gate.admit_known_version(path, operation, program)?;
        (self.holdings.lower.apply(&permit)).map_err(io::Error::from)?;
        Ok(())
    }
}
