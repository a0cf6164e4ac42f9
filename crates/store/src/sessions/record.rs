//! What is kept about one session, and where its parts are.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use writeward_gate::audit::Places;
use writeward_gate::journal::name::Name;
use writeward_gate::journal::records_path;
use writeward_sys::text::{printable, shell_word};

const VERSION: u32 = 1;
const RECORD_FILE: &str = "session.json";
const LOCK_FILE: &str = "live.lock";

/// The command that began a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Run,
    Review,
    Mount,
    /// Not a guarded command: one `writeward accept`, recorded so that undo can take it back.
    Accept,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::Run => "run",
            Kind::Review => "review",
            Kind::Mount => "mount",
            Kind::Accept => "accept",
        }
    }
}

/// One session's `session.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    v: u32,
    pub id: String,
    pub kind: Kind,
    /// When it began or, for a stage that was carried on, last began.
    pub started: Timestamp,
    /// The supervisor.
    pub pid: u32,
    #[serde(with = "one")]
    pub repo: PathBuf,
    #[serde(with = "one")]
    pub home: PathBuf,
    /// The repo and every added directory.
    #[serde(with = "many")]
    pub working_dirs: Vec<PathBuf>,
    #[serde(with = "many")]
    pub command: Vec<OsString>,
    /// Whether its changes go to a stage: its own, or that of the mount which it has joined.
    pub staged: bool,
    pub profiles: Vec<String>,
    /// The name of its `--confine` mode, or `none` for a bare mount.
    pub confinement: String,
    /// What this confinement leaves open.
    pub notes: Vec<String>,
    /// Where the host sees the repo's mirror, if it does.
    #[serde(with = "optional")]
    pub mountpoint: Option<PathBuf>,
    /// The directory that shows there, if it is more than the repo.
    #[serde(default, with = "optional", skip_serializing_if = "Option::is_none")]
    pub mirror_root: Option<PathBuf>,
    /// Where it keeps what it holds, if holding is on.
    #[serde(default, with = "optional", skip_serializing_if = "Option::is_none")]
    pub held_layer: Option<PathBuf>,
    /// Where the user's own rules may have lifted a built-in protection.
    #[serde(default, with = "many", skip_serializing_if = "Vec::is_empty")]
    pub lifted: Vec<PathBuf>,
    /// The mount that it was started in, whose log and journal it appends to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub joined: Option<String>,
    #[serde(skip)]
    dir: PathBuf,
}

/// Makes a session live. The kernel lets go of it however the holder ends.
#[derive(Debug)]
pub struct SessionLock {
    lock: File,
}

impl Drop for SessionLock {
    fn drop(&mut self) {
        // A child that another thread is starting has a copy of the descriptor until its `exec`.
        let _ = self.lock.unlock();
    }
}

impl Record {
    /// A session that starts now, in this process. `Store::create` gives it an id and a directory.
    pub fn new(kind: Kind, repo: &Path, home: &Path) -> Record {
        Record {
            v: VERSION,
            id: String::new(),
            kind,
            started: Timestamp::now(),
            pid: std::process::id(),
            repo: repo.to_owned(),
            home: home.to_owned(),
            working_dirs: vec![repo.to_owned()],
            command: Vec::new(),
            staged: false,
            profiles: Vec::new(),
            confinement: "none".to_owned(),
            notes: Vec::new(),
            mountpoint: None,
            mirror_root: None,
            held_layer: None,
            lifted: Vec::new(),
            joined: None,
            dir: PathBuf::new(),
        }
    }

    /// Makes an ended session this process's, to carry it on.
    pub fn restart(&mut self) {
        self.started = Timestamp::now();
        self.pid = std::process::id();
        self.notes.clear();
        self.mountpoint = None;
        self.mirror_root = None;
    }

    pub(super) fn place(&mut self, id: String, dir: PathBuf) {
        (self.id, self.dir) = (id, dir);
    }

    /// Says where the parts of the session in `dir` are, and nothing else.
    pub(super) fn blank_in(dir: &Path) -> Record {
        let dir = dir.to_owned();
        Record {
            dir,
            ..Record::new(Kind::Run, Path::new(""), Path::new(""))
        }
    }

    pub(super) fn read(dir: &Path) -> Result<Record> {
        let file = dir.join(RECORD_FILE);
        let parse = || -> Result<Record> {
            let record: Record = serde_json::from_slice(&fs::read(&file)?)?;
            ensure!(record.v == VERSION, "a newer writeward wrote it");
            Ok(record)
        };
        let mut record = parse().with_context(|| format!("cannot read {}", printable(&file)))?;
        record.dir = dir.to_owned();
        Ok(record)
    }

    /// Replaces the stored record in one step.
    pub fn save(&self) -> Result<()> {
        let (draft, file) = (self.dir.join("session.new"), self.dir.join(RECORD_FILE));
        fs::write(&draft, serde_json::to_vec(self)?)
            .and_then(|()| fs::rename(&draft, &file))
            .with_context(|| format!("cannot write {}", printable(&file)))
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn file(&self) -> PathBuf {
        self.dir.join(RECORD_FILE)
    }

    pub fn state_dir(&self) -> &Path {
        self.dir.ancestors().nth(2).unwrap_or(&self.dir)
    }

    /// Where its log and journal are.
    fn shared_dir(&self) -> PathBuf {
        let of_mount = self.joined.as_ref().map(|id| self.dir.with_file_name(id));
        of_mount.unwrap_or_else(|| self.dir.clone())
    }

    /// Whether the two are one session, or a mount and the sessions that joined it.
    pub fn shares_journal_with(&self, other: &Record) -> bool {
        self.joined.as_ref().unwrap_or(&self.id) == other.joined.as_ref().unwrap_or(&other.id)
    }

    pub fn log_path(&self) -> PathBuf {
        self.shared_dir().join("log.jsonl")
    }

    /// The standard error of a mount's server in the background.
    pub fn stderr_path(&self) -> PathBuf {
        self.dir.join("stderr")
    }

    pub fn journal_dir(&self) -> PathBuf {
        self.shared_dir().join("journal")
    }

    pub fn stage_dir(&self) -> PathBuf {
        self.dir.join("stage")
    }

    /// Where `discard` puts the stage, until `gc`.
    pub fn discarded_stage_dir(&self) -> PathBuf {
        self.dir.join("discarded-stage")
    }

    /// What a staged session holds in its working directories, until `apply`.
    pub fn staged_layer_dir(&self) -> PathBuf {
        self.shared_dir().join("stage/held")
    }

    pub fn scratch_dir(&self) -> PathBuf {
        self.dir.join("scratch")
    }

    /// What backs the private `/tmp` and its like. Discarded at the end.
    pub fn private_dir(&self) -> PathBuf {
        self.dir.join("private")
    }

    /// The directories that this session's paths are shown relative to.
    pub fn places(&self) -> Places<'_> {
        Places {
            repo: &self.repo,
            home: &self.home,
        }
    }

    /// The real path behind `path`, which differs if that lies in a mirror mounted beside the repo.
    pub fn unmirrored(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        let root = self.mirror_root.as_ref().unwrap_or(&self.repo);
        match self.mountpoint.as_ref().map(|it| path.strip_prefix(it)) {
            Some(Ok(within)) => root.iter().chain(within).collect(),
            _ => path.to_owned(),
        }
    }

    /// Where the real `path` shows in a mirror that is mounted beside the repo, if it does.
    pub fn in_mount(&self, path: &Path) -> Option<PathBuf> {
        let within = path.strip_prefix(self.mirror_root.as_ref().unwrap_or(&self.repo));
        Some(
            self.mountpoint
                .as_ref()?
                .iter()
                .chain(within.ok()?)
                .collect(),
        )
    }

    /// Whether `path` lies in this session's live mount.
    pub fn serves(&self, path: &Path) -> bool {
        let mountpoint = self.mountpoint.as_ref();
        mountpoint.is_some_and(|mountpoint| path.starts_with(mountpoint)) && self.is_live()
    }

    /// The command as one would type it. Safe to print.
    pub fn command_line(&self) -> String {
        let words: Vec<String> = self.command.iter().map(shell_word).collect();
        words.join(" ")
    }

    /// When it last ran, or was last undone or applied.
    pub fn last_active(&self) -> Timestamp {
        let modified = |file: PathBuf| file.metadata().ok()?.modified().ok()?.try_into().ok();
        let files = [self.log_path(), records_path(&self.journal_dir())];
        (files.into_iter().filter_map(modified)).fold(self.started, Timestamp::max)
    }

    /// Whether both ran one agent in one repo. An agent's profile comes first among the profiles.
    pub fn has_same_agent_as(&self, other: &Record) -> bool {
        self.repo == other.repo && self.profiles.first() == other.profiles.first()
    }

    /// Whether its supervisor is running.
    pub fn is_live(&self) -> bool {
        File::open(self.dir.join(LOCK_FILE))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Takes the session for this process alone. Fails if it is live.
    pub fn claim(&self) -> Result<SessionLock> {
        let path = self.dir.join(LOCK_FILE);
        let cannot_lock = || format!("cannot lock {}", printable(&path));
        let lock = File::create(&path).with_context(cannot_lock)?;
        // `is_live` elsewhere holds the lock for an instant.
        for _ in 0..20 {
            match lock.try_lock() {
                Ok(()) => return Ok(SessionLock { lock }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(5)),
                Err(TryLockError::Error(error)) => return Err(error).with_context(cannot_lock),
            }
        }
        bail!("session {} is still running; end it first", self.id)
    }
}

mod one {
    use super::*;

    pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
        Name::from(path).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
        Name::deserialize(from).map(PathBuf::from)
    }
}

mod optional {
    use super::*;

    pub fn serialize<S: Serializer>(path: &Option<PathBuf>, to: S) -> Result<S::Ok, S::Error> {
        path.as_deref().map(Name::from).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<PathBuf>, D::Error> {
        Ok(Option::<Name>::deserialize(from)?.map(PathBuf::from))
    }
}

mod many {
    use super::*;

    pub fn serialize<S, T>(names: &[T], to: S) -> Result<S::Ok, S::Error>
    where
        S: Serializer,
        T: AsRef<Path>,
    {
        to.collect_seq(names.iter().map(|name| Name::from(name.as_ref())))
    }

    pub fn deserialize<'de, D, T>(from: D) -> Result<Vec<T>, D::Error>
    where
        D: Deserializer<'de>,
        T: From<PathBuf>,
    {
        let names = Vec::<Name>::deserialize(from)?;
        Ok(names.into_iter().map(PathBuf::from).map(T::from).collect())
    }
}
