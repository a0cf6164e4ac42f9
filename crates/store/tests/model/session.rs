//! A session's gate and trees, driven as the mirror drives them.

use std::collections::VecDeque;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use nix::errno::Errno;
use nix::fcntl::OFlag;

use crate::action::Action;
use crate::snapshot::Snapshot;
use writeward_gate::audit::Log;
use writeward_gate::gate::{
    Attribute, Contents, Gate, Lease, NewMode, Operation, Request, Requester,
};
use writeward_policy::policy::Policy;
use writeward_store::changes::start_journal;
use writeward_store::disk::layer::{HeldLayer, Overlay, Viewer};
use writeward_store::disk::stage::Stage;
use writeward_store::disk::{Disk, Real, View, Writer};
use writeward_store::held::{temporary, upkeep};
use writeward_store::sessions::{Kind, Record, SessionLock, Store};
use writeward_sys::clock::now;
use writeward_sys::fs::{self, Identity, RenameMode};

const SECOND: i64 = 1_000_000_000;
const MAX_LAG: i64 = 6 * SECOND;

pub struct Session {
    /// Oldest first. They are closed before the rest goes.
    open: VecDeque<Descriptor>,
    pub record: Record,
    pub gate: Arc<Gate>,
    pub view: View,
    pub overlay: Arc<Overlay>,
    /// How far the journal's clock is behind the one that files get their times from.
    lag: Arc<AtomicI64>,
    _claim: SessionLock,
}

pub struct Descriptor {
    pub file: File,
    pub lease: Lease,
    /// Where the mirror believes the file to be, unless it has lost that name.
    path: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// By the gate, before anything was changed.
    Refused,
    Failed(Errno),
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Stop {
        Stop::Failed(errno)
    }
}

fn exactly(mode: u32) -> NewMode {
    NewMode { mode, umask: 0 }
}

impl Session {
    pub fn start(store: &Store, policy: &Policy, is_staged: bool) -> Session {
        Session::start_over(store, policy, is_staged, |lower, _| lower)
    }

    /// `wrap` gives the disk beneath the layer.
    pub fn start_over(
        store: &Store,
        policy: &Policy,
        is_staged: bool,
        wrap: impl FnOnce(Arc<dyn Disk>, &Arc<Gate>) -> Arc<dyn Disk>,
    ) -> Session {
        let mut record = Record::new(Kind::Run, policy.repo(), policy.home());
        let claim = store.create(&mut record).unwrap();
        let layer_dir = HeldLayer::dir_for(&store.held_dir(), policy.repo());
        (record.staged, record.held_layer) = (is_staged, Some(layer_dir.clone()));
        let shared = HeldLayer::open(&layer_dir, policy.repo()).unwrap();
        let roots = policy.working_dirs().to_vec();
        let lag = Arc::new(AtomicI64::new(MAX_LAG));
        let clock = lag.clone();
        let clock = move || now() - clock.load(Ordering::Relaxed);
        let journal = start_journal(&record, policy).unwrap().with_clock(clock);
        let (lower, journal, staged): (Arc<dyn Disk>, _, _) = if is_staged {
            let stage = Stage::open(&record.stage_dir(), &roots, Real::new(None)).unwrap();
            let staged = HeldLayer::open(&record.staged_layer_dir(), policy.repo()).unwrap();
            writeward_store::disk::layer::seed(&staged, &shared, &roots).unwrap();
            (
                Arc::new(stage),
                journal.beside_stage(roots.clone()),
                Some((staged, roots)),
            )
        } else {
            (Arc::new(Real::new(None)), journal, None)
        };
        let journal = Some(Arc::new(journal));
        let log = Log::create(&record.id, &record.log_path(), None).unwrap();
        let gate = Arc::new(Gate::new(policy.clone(), Arc::new(log), journal));
        let viewer = Viewer::new(record.id.clone(), gate.clone());
        let overlay = Overlay::new(wrap(lower, &gate), viewer, shared, staged);
        let overlay = Arc::new(match policy.narrowing() {
            Some(narrowing) => {
                let dir = HeldLayer::narrow_dir(&layer_dir, policy.repo(), &narrowing);
                overlay.beneath_own(HeldLayer::open(&dir, policy.repo()).unwrap(), None)
            }
            None => overlay,
        });
        overlay.prepare().unwrap();
        Session {
            open: VecDeque::new(),
            view: View::new(overlay.clone(), record.scratch_dir()),
            record,
            gate,
            overlay,
            lag,
            _claim: claim,
        }
    }

    /// Ends it in good order.
    pub fn finish(mut self) {
        self.open.clear();
        if !self.record.staged {
            writeward_store::changes::tidy(&self.record.journal_dir()).unwrap();
        }
        for layer in self.overlay.layers() {
            let paths = match self.record.staged {
                true => layer.listed(),
                false => self.overlay.written(),
            };
            upkeep::tidy_after(&self.overlay, layer, paths);
        }
    }

    /// Takes `upper` into the layer at `name`, as is done with what a session leaves in `/tmp`.
    pub fn keep_temporary(&self, upper: &Path, name: &Path) {
        temporary::keep(&self.overlay, upper, &self.record.home.join(name), false).unwrap();
    }

    /// To the journal, it is as if the session had been idle for a while.
    pub fn pass_time(&self) {
        let lag = self.lag.load(Ordering::Relaxed);
        self.lag.store((lag - 2 * SECOND).max(0), Ordering::Relaxed);
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot::of(&self.view, &self.record.home)
    }

    pub fn refresh(&self, old: &Snapshot, names: &[PathBuf]) -> Snapshot {
        old.refreshed(&self.view, &self.record.home, names)
    }

    /// Closes the descriptors at or beneath `name`, which someone else is about to change.
    pub fn close_beneath(&mut self, name: &Path) {
        let path = self.record.home.join(name);
        self.open
            .retain(|it| it.path.as_ref().is_some_and(|own| !own.starts_with(&path)));
    }

    pub fn is_one_file(&self, one: &Path, other: &Path) -> bool {
        let identity = |name| Some(self.view.stat(&self.record.home.join(name)).ok()?.identity);
        identity(one) == identity(other)
    }

    /// Gives the names in `tree` of the file that it changed in place.
    pub fn perform(&mut self, action: &Action, tree: &Snapshot) -> Result<Vec<PathBuf>, Stop> {
        let home = self.record.home.clone();
        let at = |name: &Path| home.join(name);
        let oldest = self
            .open
            .front()
            .and_then(|it| it.path.as_deref()?.strip_prefix(&home).ok());
        let likely = action.paths().pop().or(oldest.map(Path::to_owned));
        let changed = match action {
            Action::Write {
                path,
                text,
                appends,
                keeps_open,
            } => {
                let descriptor = self.open(&at(path), *appends, tree)?;
                self.write(descriptor, text.as_bytes(), *keeps_open)?
            }
            Action::Append { text, closes } => self.append(text, *closes, tree)?,
            Action::Chmod(path, mode) => {
                let operation = Operation::Set(Attribute::Mode(*mode));
                self.change(&at(path), operation, Some(tree))?;
                Some(self.view.stat(&at(path))?.identity)
            }
            Action::Mkdir(path, mode) => self
                .change(
                    &at(path),
                    Operation::Mkdir {
                        mode: exactly(*mode),
                    },
                    None,
                )
                .map(|_| None)?,
            Action::Mkfifo(path) => {
                let mode = exactly(fs::Kind::Fifo.bits());
                self.change(&at(path), Operation::Mknod { mode }, None)
                    .map(|_| None)?
            }
            Action::Symlink(path, target) => {
                let target = Path::new(target);
                self.change(&at(path), Operation::Symlink { target }, None)
                    .map(|_| None)?
            }
            Action::Link(from, to) => self
                .change(&at(from), Operation::Link { to: &at(to) }, None)
                .map(|_| None)?,
            Action::Rename(from, to, mode) => {
                self.rename(&at(from), &at(to), *mode).map(|()| None)?
            }
            Action::Rmdir(path) => self
                .change(&at(path), Operation::Rmdir, None)
                .map(|_| None)?,
            Action::Unlink(path) => {
                self.change(&at(path), Operation::Unlink, None)?;
                self.follow(|own| (own != at(path)).then(|| own.to_owned()));
                None
            }
        };
        let Some(identity) = changed else {
            return Ok(Vec::new());
        };
        let is_only_name = |name: &PathBuf| {
            let stat = self.view.stat(&at(name));
            stat.is_ok_and(|it| it.identity == identity && !it.is_shared())
        };
        Ok(match likely.filter(is_only_name) {
            Some(name) => vec![name],
            None => self.names_of(identity, tree),
        })
    }

    /// Creates or overwrites a file.
    pub fn save(&mut self, path: &Path, bytes: &[u8]) -> Result<(), Stop> {
        let descriptor = self.open(path, false, &Snapshot::default())?;
        self.write(descriptor, bytes, false).map(drop)
    }

    fn names_of(&self, identity: Identity, tree: &Snapshot) -> Vec<PathBuf> {
        let stat = |name: &PathBuf| self.view.stat(&self.record.home.join(name));
        let names = tree
            .0
            .iter()
            .filter(|(_, node)| node.kind != fs::Kind::Directory);
        let names = names.map(|(name, _)| name.clone());
        names
            .filter(|name| stat(name).is_ok_and(|it| it.identity == identity))
            .collect()
    }

    /// With a `tree`, the gate is told of the file's other names in it.
    pub fn change(
        &self,
        path: &Path,
        operation: Operation,
        tree: Option<&Snapshot>,
    ) -> Result<Option<Descriptor>, Stop> {
        let (who, subject) = (Requester::default(), self.view.existing(path)?);
        let shared = subject.filter(|it| it.is_shared()).zip(tree);
        let names = shared.map_or_else(Vec::new, |(it, tree)| self.names_of(it.identity, tree));
        let names = names.iter().map(|name| self.record.home.join(name));
        let other_names: Vec<PathBuf> = names.filter(|it| it != path).collect();
        let is_end = |it: &Path| it == path || Some(it) == operation.to();
        let request = Request {
            subject: subject.as_ref(),
            other_names: &other_names,
            in_use: self
                .open
                .iter()
                .any(|it| it.path.as_deref().is_some_and(is_end)),
            ..Request::new(&who, path, operation)
        };
        let permit = self
            .gate
            .admit(request, &self.view)
            .map_err(|_| Stop::Refused)?;
        let opened = self.view.apply(&permit)?.zip(permit.into_lease());
        let path = Some(path.to_owned());
        Ok(opened.map(|(file, lease)| Descriptor { file, lease, path }))
    }

    fn open(&self, path: &Path, appends: bool, tree: &Snapshot) -> Result<Descriptor, Stop> {
        let (flags, mode) = (OFlag::O_WRONLY, exactly(0o644));
        let operation = match self.view.existing(path)? {
            None => Operation::Create { flags, mode },
            Some(_) if appends => Operation::Open { flags },
            Some(_) => Operation::Open {
                flags: flags | OFlag::O_TRUNC,
            },
        };
        let opened = self.change(path, operation, Some(tree));
        Ok(opened.inspect_err(|_| self.view.drop_draft(path))?.unwrap())
    }

    fn write(
        &mut self,
        descriptor: Descriptor,
        text: &[u8],
        keeps_open: bool,
    ) -> Result<Option<Identity>, Stop> {
        let Descriptor { file, lease, path } = &descriptor;
        let write = || -> Result<usize, Stop> {
            let permit = self
                .gate
                .admit_write(lease, path.as_deref(), text.len() as u64);
            let permit = permit.map_err(|_| Stop::Refused)?;
            Ok(Writer::new(file, &permit)?.write(text, None)?)
        };
        let written = write();
        if let Some(path) = path.as_deref().filter(|_| lease.is_draft()) {
            let landed = written.and_then(|_| self.land_draft(path));
            self.view.drop_draft(path);
            return landed.map(|()| None);
        }
        let identity = fs::fstat(file)?.identity;
        self.open.extend(keeps_open.then_some(descriptor));
        written.map(|_| Some(identity))
    }

    fn land_draft(&self, path: &Path) -> Result<(), Stop> {
        let source = self.view.open(path)?;
        let operation = Operation::Install {
            contents: Contents::File(&source),
            like: &fs::fstat(&source)?,
            replace: true,
        };
        self.change(path, operation, None).map(drop)
    }

    fn append(
        &mut self,
        text: &str,
        closes: bool,
        tree: &Snapshot,
    ) -> Result<Option<Identity>, Stop> {
        let mut descriptor = self.open.pop_front().ok_or(Stop::Refused)?;
        let own = fs::fstat(&descriptor.file)?.identity;
        // The mirror opens a file again once a copy has taken its place.
        if let Some(path) = descriptor.path.clone()
            && self.view.stat(&path).is_ok_and(|now| now.identity != own)
        {
            drop(descriptor);
            descriptor = self.open(&path, true, tree).map_err(|_| Stop::Refused)?;
            if descriptor.lease.is_draft() {
                self.view.drop_draft(&path);
                return Err(Stop::Refused);
            }
        }
        self.write(descriptor, text.as_bytes(), !closes)
    }

    fn rename(&mut self, from: &Path, to: &Path, mode: RenameMode) -> Result<(), Stop> {
        self.change(from, Operation::Rename { to, mode }, None)?;
        let beneath = |top: &Path, rest: &Path| top.iter().chain(rest).collect();
        self.follow(|own| match (own.strip_prefix(from), own.strip_prefix(to)) {
            (Ok(rest), _) => Some(beneath(to, rest)),
            (_, Ok(rest)) => (mode == RenameMode::Exchange).then(|| beneath(from, rest)),
            _ => Some(own.to_owned()),
        });
        Ok(())
    }

    fn follow(&mut self, new_path: impl Fn(&Path) -> Option<PathBuf>) {
        for descriptor in &mut self.open {
            descriptor.path = descriptor.path.as_deref().and_then(&new_path);
        }
    }
}
