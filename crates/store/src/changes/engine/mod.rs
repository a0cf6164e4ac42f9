//! Lands a plan. Outside a session, nothing else changes the real disk.
//!
//! Undo, redo, apply and accept only say how each path should be. The engine then works in this
//! order, so that a kill or a power cut at any point loses nothing:
//!
//! 1. It writes each new file under a temporary name, as a *draft*, and syncs the drafts.
//! 2. It saves in the journal what is about to be replaced, and syncs the journal.
//! 3. It removes entries and renames the drafts into place, and syncs their directories.
//! 4. It changes the held layer, whose entries it saved with the rest.
//!
//! The steps of an atomic group are all drafted and saved before the first of them lands. So a full
//! disk leaves the whole group as it was.

pub(super) mod directories;
mod drafts;
mod layer;
mod sync;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::{getegid, geteuid};
use rustc_hash::{FxHashMap, FxHashSet};

use super::groups::{Group, Groups};
use super::{Delta, Places, Plan, Progress, git};
use crate::disk::{Disk, Real};
use drafts::Drafts;
pub(super) use drafts::is_draft;
pub use drafts::sweep;
pub(super) use layer::unlock_held;
use sync::Syncer;
use writeward_gate::gate::{Attribute, NewMode, Operation, Owner, Permit};
use writeward_gate::journal::{Journal, Stamp};
use writeward_policy::git_index::is_reftable;
use writeward_sys::fs::{self, Kind, RenameMode};

const OWNER_ONLY: u32 = 0o700;
/// How many actions share one sync of the journal.
const BATCH: usize = 1024;

pub struct Failure {
    pub path: PathBuf,
    pub error: anyhow::Error,
}

/// One change to one path. A step that changes a path's kind takes two.
#[derive(Clone, Copy)]
enum Action<'a> {
    Remove,
    MakeDirectory,
    /// The path has the right contents already.
    SetMode(u32),
    /// Renames this draft into place.
    Place {
        draft: &'a Path,
        mode: RenameMode,
    },
}

/// The real disk, with a journal that saves whatever is replaced on it.
struct SavingDisk {
    journal: Arc<Journal>,
    owner: Owner,
    real: Real,
}

struct Engine<'a> {
    places: &'a Places,
    groups: &'a Groups,
    disk: &'a SavingDisk,
    syncer: Syncer,
    /// Outside the working directories, only these directories may be unlocked.
    involved: FxHashSet<&'a Path>,
    /// Directories that are known to let their owner in.
    unlocked: FxHashSet<&'a Path>,
    /// The modes that directories get at the end, when nothing more has to be done in them.
    modes: BTreeMap<&'a Path, u32>,
    /// Groups and single paths at which nothing more is done.
    stopped: FxHashSet<PathBuf>,
    failures: Vec<Failure>,
}

/// Carries out the plan's steps. One that fails stops only those that depend on it.
pub(crate) fn land(
    plan: &Plan,
    journal: &Arc<Journal>,
    places: &Places,
    progress: Progress,
) -> Result<Vec<Failure>> {
    let Some(layer) = places.layer_if(!plan.held.is_empty())? else {
        return Ok(land_on_disk(plan, journal, places, progress));
    };
    layer::save(plan, &layer, journal)?;
    (Syncer::for_files(plan.held.len()).flush(journal)).context("cannot sync the journal")?;
    let mut failures = land_on_disk(plan, journal, places, progress);
    let group = |path: &Path| plan.groups.of(path, places);
    let groups: FxHashSet<Group> = failures.iter().filter_map(|it| group(&it.path)).collect();
    let held = plan.held.iter().map(|it| &*it.path);
    let failed = held.filter(|path| group(path).is_some_and(|it| groups.contains(&it)));
    let mut failed: FxHashSet<&Path> = failed.chain(failures.iter().map(|it| &*it.path)).collect();
    let unreturned = plan.returns.iter().filter(|it| failed.contains(&*it.to));
    failed.extend(Vec::from_iter(unreturned.map(|it| &*it.from)));
    let more = layer::change(plan, &layer, &failed);
    failures.extend(more);
    Ok(failures)
}

fn land_on_disk(
    plan: &Plan,
    journal: &Arc<Journal>,
    places: &Places,
    progress: Progress,
) -> Vec<Failure> {
    let (steps, disk) = (&plan.steps, SavingDisk::new(journal));
    let with_parent = steps.iter().flat_map(|it| it.path.ancestors().take(2));
    let mut engine = Engine {
        places,
        groups: &plan.groups,
        disk: &disk,
        syncer: Syncer::for_files(steps.len()),
        involved: with_parent.collect(),
        unlocked: FxHashSet::default(),
        modes: BTreeMap::new(),
        stopped: FxHashSet::default(),
        failures: Vec::new(),
    };
    let mut drafts = Drafts::new(&disk, places, steps);
    for (done, step) in steps.iter().enumerate() {
        if !engine.is_stopped(step)
            && let Err(error) = engine.prepare(step, &mut drafts)
        {
            engine.stop(step, error);
        }
        progress(done + 1, 2 * steps.len());
    }
    engine.stop_dependants(plan);
    let actions = engine.in_order(steps, &drafts);
    engine.perform_all(plan, &actions, &mut |done, all| {
        progress(all + done, 2 * all)
    });
    drop(drafts);
    engine.finish(steps)
}

impl<'a> Engine<'a> {
    fn prepare(&mut self, step: &'a Delta, drafts: &mut Drafts<'a>) -> Result<()> {
        let directory = self.unlock_above(&step.path)?;
        check_unchanged(step)?;
        let is_removed = self.removes_first(step);
        drafts.write(step, directory, is_removed, &mut self.syncer)
    }

    /// Stops each step that cannot be done without one that was stopped. So a file that was only
    /// moved stays under its new name if it cannot get its old one back.
    fn stop_dependants(&mut self, plan: &'a Plan) {
        while !self.stopped.is_empty() {
            let is_stopped = |step: &&Delta| self.is_stopped(step);
            let (stopped, going): (Vec<_>, Vec<_>) = plan.steps.iter().partition(is_stopped);
            let staying = stopped.iter().filter(|it| it.now.is_some());
            let occupied = FxHashSet::from_iter(staying.filter_map(|it| it.path.parent()));
            let missing = stopped.iter().filter(|it| !it.is_dir_now());
            let missing = FxHashSet::from_iter(missing.map(|it| &*it.path));
            let is_unreturned = |origin: &PathBuf| self.stopped.contains(origin);
            let unreturned = plan.returns.iter().filter(|it| is_unreturned(&it.to));
            let unreturned = FxHashSet::from_iter(unreturned.map(|it| &*it.from));
            let reason = |step: &Delta| match step.is_dir_now() {
                _ if step.path.parent().is_some_and(|it| missing.contains(it)) => {
                    Some("its directory could not be made".to_owned())
                }
                true => (step.needs_removal() && occupied.contains(&*step.path))
                    .then(|| "an entry in it could not be removed".to_owned()),
                false => (unreturned.contains(&*step.path)
                    || step.source.as_ref().is_some_and(is_unreturned))
                .then(|| super::Clash::Stranded.reason()),
            };
            let dependants = going.into_iter().filter_map(|it| Some((it, reason(it)?)));
            let dependants = Vec::from_iter(dependants);
            if dependants.is_empty() {
                return;
            }
            (dependants.into_iter()).for_each(|(step, reason)| self.stop(step, anyhow!(reason)));
        }
    }

    /// A database's old side files go before the database changes, and its new ones come after.
    /// Whenever this is killed, no database is then read with another one's log.
    fn removes_first(&self, step: &Delta) -> bool {
        step.needs_removal() || step.now.is_some() && self.groups.is_side_file(&step.path)
    }

    /// Each removal, entries first, and then each placement, parents first. The objects and tables
    /// of refs that a repository loses go last, once what replaces them is there.
    fn in_order<'d>(&self, steps: &'a [Delta], drafts: &'d Drafts) -> Vec<(&'a Delta, Action<'d>)> {
        let going_ahead = || steps.iter().filter(|step| !self.is_stopped(step));
        let removals = || going_ahead().rev().filter(|step| self.removes_first(step));
        let going: FxHashSet<&Path> = removals().map(|step| step.path.as_path()).collect();
        let is_lost_object = |step: &&Delta| {
            let is_object = |dir: PathBuf| {
                (git::is_object(&step.path, &dir) || is_reftable(&step.path))
                    && !going.contains(&*git::store_of(&step.path, dir))
            };
            step.wanted.is_none()
                && git::directory_of(&step.path, self.places).is_some_and(is_object)
        };
        let (late, early): (Vec<_>, Vec<_>) = removals().partition(is_lost_object);
        let placements = going_ahead().filter_map(|step| {
            let wanted = step.wanted.as_ref()?;
            let mode = match step.now.is_none() || self.removes_first(step) {
                true => RenameMode::NoReplace,
                false => RenameMode::Replace,
            };
            let action = match drafts.of(&step.path) {
                Some(draft) => Action::Place { draft, mode },
                None if mode == RenameMode::NoReplace => Action::MakeDirectory,
                None => Action::SetMode(wanted.stamp.mode),
            };
            Some((step, action))
        });
        let removal = |step| (step, Action::Remove);
        (early.into_iter().map(removal).chain(placements))
            .chain(late.into_iter().map(removal))
            .collect()
    }

    fn perform_all<'d>(
        &mut self,
        plan: &'a Plan,
        actions: &[(&'a Delta, Action<'d>)],
        progress: Progress,
    ) where
        'a: 'd,
    {
        let mut members: FxHashMap<PathBuf, Vec<usize>> = FxHashMap::default();
        for (index, (step, _)) in actions.iter().enumerate() {
            members.entry(self.unit_of(step)).or_default().push(index);
        }
        let mut permits: FxHashMap<usize, Permit> = FxHashMap::default();
        for start in (0..actions.len()).step_by(BATCH) {
            let batch = start..actions.len().min(start + BATCH);
            for (step, _) in &actions[batch.clone()] {
                for index in members.remove(&self.unit_of(step)).unwrap_or_default() {
                    let (step, action) = actions[index];
                    match self.save(step, action) {
                        Ok(permit) => permits.extend(permit.map(|it| (index, it))),
                        Err(error) => self.stop(step, error),
                    }
                }
            }
            if start == 0 {
                // Nothing has landed yet, so a file can still stay where it is.
                self.stop_dependants(plan);
            }
            let synced = self.syncer.flush(&self.disk.journal);
            for index in batch {
                let ((step, action), permit) = (actions[index], permits.remove(&index));
                if self.is_stopped(step) {
                    continue;
                }
                if let Err(error) = &synced {
                    self.stop(step, anyhow!("cannot sync the saved copy: {error}"));
                } else if let Err(error) = self.perform(step, action, permit) {
                    self.fail(step, error);
                }
                progress(index + 1, actions.len());
            }
        }
    }

    /// Saves what the action takes away, if anything. The permit is then the one for the action.
    fn save<'d>(&self, step: &'d Delta, action: Action<'d>) -> Result<Option<Permit<'d>>> {
        let (path, operation) = match action {
            _ if self.is_stopped(step) => return Ok(None),
            Action::Remove if step.is_dir_now() => (&*step.path, Operation::Rmdir),
            Action::Remove => (&*step.path, Operation::Unlink),
            Action::Place { draft, mode } if mode == RenameMode::Replace => {
                let to = &step.path;
                (draft, Operation::Rename { to, mode })
            }
            _ => return Ok(None),
        };
        check_unchanged(step)?;
        self.disk.owner.permit(path, operation).map(Some)
    }

    fn perform(&mut self, step: &'a Delta, action: Action, permit: Option<Permit>) -> Result<()> {
        let (path, disk) = (step.path.as_path(), self.disk);
        if let Some(permit) = permit {
            // Saving it may have taken a long time.
            check_unchanged(step)?;
            disk.real.apply(&permit).map_err(io::Error::from)?;
            self.modes.remove(path);
            return Ok(());
        }
        match (action, &step.wanted) {
            (Action::MakeDirectory, Some(wanted)) => {
                let mode = NewMode {
                    mode: wanted.stamp.mode | OWNER_ONLY,
                    umask: 0,
                };
                disk.perform(path, Operation::Mkdir { mode })?;
                disk.set_owner(path, &wanted.stamp);
                self.modes.insert(path, wanted.stamp.mode);
            }
            (Action::SetMode(mode), _) if step.is_dir_now() => _ = self.modes.insert(path, mode),
            (Action::SetMode(mode), _) => {
                check_unchanged(step)?;
                disk.set(path, Attribute::Mode(mode))?;
            }
            (Action::Place { draft, mode }, _) => {
                disk.perform(draft, Operation::Rename { to: path, mode })?;
            }
            (Action::Remove | Action::MakeDirectory, _) => {}
        }
        Ok(())
    }

    /// Lets the owner into the directories above `path` until the end, and gives the nearest one.
    fn unlock_above(&mut self, path: &'a Path) -> Result<&'a Path> {
        let above = path.ancestors().skip(1);
        let is_unknown = |it: &&Path| !self.unlocked.contains(*it);
        let unknown: Vec<&Path> = above.clone().take_while(is_unknown).collect();
        let mut nearest = above.clone().nth(unknown.len()).unwrap_or(Path::new("/"));
        for directory in unknown.into_iter().rev() {
            let Some(stamp) = Stamp::of(directory)?.filter(|it| it.kind == Kind::Directory) else {
                break;
            };
            let is_locked = stamp.mode & OWNER_ONLY != OWNER_ONLY && !geteuid().is_root();
            let may_unlock = stamp.uid == geteuid().as_raw()
                && (self.involved.contains(directory)
                    || self.places.working_dir_of(directory).is_some());
            if is_locked && may_unlock {
                (self.disk).set(directory, Attribute::Mode(stamp.mode | OWNER_ONLY))?;
                self.modes.insert(directory, stamp.mode);
            }
            self.unlocked.insert(directory);
            nearest = directory;
        }
        Ok(nearest)
    }

    fn finish(mut self, steps: &[Delta]) -> Vec<Failure> {
        // A directory cannot be opened for its sync once it is locked again.
        (steps.iter().filter_map(|it| it.path.parent())).for_each(|it| self.syncer.add(it));
        if let Err(error) = self.syncer.flush(&self.disk.journal) {
            let unsynced = steps
                .iter()
                .filter(|step| !self.stopped.contains(&step.path));
            self.failures.extend(unsynced.map(|step| Failure {
                path: step.path.clone(),
                error: anyhow!("cannot sync it to the disk: {error}"),
            }));
        }
        for (path, mode) in self.modes.into_iter().rev() {
            if fs::stat(path).is_ok_and(|stat| stat.is_dir() && stat.mode != mode)
                && let Err(error) = self.disk.set(path, Attribute::Mode(mode))
            {
                let path = path.to_owned();
                self.failures.push(Failure { path, error });
            }
        }
        self.failures
    }

    /// The path that names the step's group, or else its own.
    fn unit_of(&self, step: &Delta) -> PathBuf {
        let group = self.groups.of(&step.path, self.places);
        group.map_or_else(|| step.path.clone(), Group::into_path)
    }

    fn is_stopped(&self, step: &Delta) -> bool {
        !self.stopped.is_empty() && self.stopped.contains(&self.unit_of(step))
    }

    /// Gives up a step and its group, before any of them has landed.
    fn stop(&mut self, step: &Delta, error: anyhow::Error) {
        let error = match self.groups.of(&step.path, self.places) {
            Some(Group::Git(_)) => error.context("all of git's state is left as it is"),
            Some(Group::Database(_)) => error.context("the whole database is left as it is"),
            None => error,
        };
        self.stopped.insert(self.unit_of(step));
        self.fail(step, error);
    }

    /// The rest of git's state is better landed than left. The rest of a database is not.
    fn fail(&mut self, step: &Delta, error: anyhow::Error) {
        if let Some(Group::Database(database)) = self.groups.of(&step.path, self.places) {
            self.stopped.insert(database);
        }
        let path = step.path.clone();
        self.stopped.insert(path.clone());
        self.failures.push(Failure { path, error });
    }
}

impl SavingDisk {
    fn new(journal: &Arc<Journal>) -> SavingDisk {
        SavingDisk {
            journal: journal.clone(),
            owner: Owner::new(journal.clone()),
            real: Real::new(None),
        }
    }

    fn perform(&self, path: &Path, operation: Operation) -> Result<Option<File>> {
        let permit = self.owner.permit(path, operation)?;
        Ok(self.real.apply(&permit).map_err(io::Error::from)?)
    }

    fn set(&self, path: &Path, attribute: Attribute) -> Result<()> {
        self.perform(path, Operation::Set(attribute)).map(drop)
    }

    /// Only root may give a file away, and only a member may choose its group.
    fn set_owner(&self, path: &Path, stamp: &Stamp) {
        if (stamp.uid, stamp.gid) != (geteuid().as_raw(), getegid().as_raw()) {
            let (uid, gid) = (geteuid().is_root().then_some(stamp.uid), Some(stamp.gid));
            let _ = self.set(path, Attribute::Owner { uid, gid });
        }
    }
}

/// The plan is a moment old, and could not look into a locked directory.
fn check_unchanged(step: &Delta) -> Result<()> {
    let planned = step.now.as_ref().map(|now| now.stamp);
    let found = Stamp::of(&step.path).context("cannot look at it")?;
    let is_still_dir = step.is_dir_now() && found.is_some_and(|it| it.kind == Kind::Directory);
    ensure!(
        is_still_dir || Stamp::same(planned, found),
        "changed outside the session"
    );
    Ok(())
}
