//! Takes the working directories back to their pre-images.
//!
//! Undo writes to the session's own journal, behind a checkpoint. That is what lets it be rerun
//! and be undone in turn.

use std::cell::LazyCell;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::engine::{self, Failure};
use super::excuses::{excuse_overtaken, excuse_restored};
use super::groups::Groups;
use super::history::{History, checkpoints};
use super::last_copy::LastCopies;
use super::marks::is_before_undo;
use super::outcome::{Author, Difference, Outcome, PathState, Work, is_in_scope};
use super::path_history::{PathHistory, UNDO, UNDO_TO};
pub use super::plan::Order;
use super::protected::mark_protected;
use super::{Body, Clash, Delta, Places, Plan, Progress, Since, Version};
use super::{git, held_plan, moved, reftable};
use crate::held::KnownVersions;
use crate::paths::Selection;
use crate::sessions::Kind as SessionKind;
use writeward_gate::journal::{Crossing, Journal, Stamp};
use writeward_policy::policy::UndoScope;
use writeward_sys::fs::Kind;
use writeward_sys::text::printable;

/// The session's net change since a mark or its start, in the order of the paths.
pub fn deltas(places: &Places, since: Since) -> Result<Vec<Delta>> {
    some_deltas(places, since, &|_, _| true)
}

/// The files of the agent's state that the session deleted or overwrote.
pub fn lost_state(places: &Places) -> Result<Vec<PathBuf>> {
    let is_state = |_: &Path, path_history: &PathHistory| path_history.scope != UndoScope::All;
    let lost = some_deltas(places, Since::Start, &is_state)?.into_iter();
    let files = lost.filter(|delta| !delta.wants_dir());
    Ok(files.map(|delta| delta.path).collect())
}

type Wanted<'a> = &'a dyn Fn(&Path, &PathHistory) -> bool;

pub(super) fn some_deltas(places: &Places, since: Since, wanted: Wanted) -> Result<Vec<Delta>> {
    let history = History::read(&places.journals, since)?;
    deltas_to_undo(places, (&history, since), false, wanted)
}

fn deltas_to_undo(
    places: &Places,
    (history, since): (&History, Since),
    redo: bool,
    wanted: Wanted,
) -> Result<Vec<Delta>> {
    let (mut deltas, mut once_excused) = (Vec::new(), FxHashMap::default());
    let outdated = outdated_indexes(history);
    for (path, path_history) in &history.path_histories {
        if redo && !path_history.began_with_undo
            || !wanted(path, path_history)
            || engine::is_draft(path, path_history)
        {
            continue;
        }
        let (now, wanted) = (
            on_disk(path, path_history)?,
            history.version(path, &path_history.origin),
        );
        let (new, old) = (now.as_ref(), wanted.as_ref());
        let author = match history.accounts_for(path_history, new.map(|it| it.stamp)) {
            false if path_history.mixed => Author::Both,
            false => Author::Other,
            true if outdated.contains(path) => Author::Committer,
            true => Author::Session,
        };
        // An undo that stopped at a checkpoint may have left some of the work since the start.
        let is_all_undone = !redo
            && (path_history.was_last_changed_by(UNDO)
                || path_history.is_undone() && since != Since::Start);
        let work = match redo && path_history.has_overtaken_undo() {
            _ if author != Author::Session && path_history.is_void() || is_all_undone => Work::Gone,
            true => Work::Resumed,
            false => Work::Standing,
        };
        let interim =
            (path_history.interim.as_ref()).map(|it| history.version(path, it).map(Box::new));
        let has_lost = |edit: &Option<Box<Version>>| {
            matches!(author, Author::Session | Author::Committer)
                && !(is_all_undone || redo && path_history.is_undone())
                && git::directory_of(path, places).is_none()
                && !Version::same(new, edit.as_deref())
        };
        // Other sessions of the agent write to its state too, and what they change is not lost.
        let is_shared_state = path_history.scope != UndoScope::All
            && path_history.last.is_some()
            && (author != Author::Session || interim.is_some());
        let difference = if is_shared_state || !is_in_scope(path_history.scope, path, new, old) {
            Difference::OutOfScope
        } else if path_history.is_undone() && Version::same_index(new, old) {
            Difference::None
        } else if !Version::same(new, old) {
            Difference::Changed
        } else if interim.as_ref().is_some_and(has_lost) {
            Difference::LostEdit
        } else {
            Difference::None
        };
        // A later session that was undone leaves a copy in the inode's place.
        let source = new.and_then(|now| {
            let arrived = path_history.unfinished.map(|_| now.stamp);
            let mut files = arrived.into_iter().chain(path_history.last);
            files.find_map(|it| path_history.source_of(it.ino))
        });
        let state = PathState {
            work,
            difference,
            is_displaced: !new.is_some_and(Version::is_dir)
                && source.is_some_and(|it| it.is_displaced(history.path_histories.get(&it.path))),
            is_absent: new.is_none(),
            interim,
            path_history,
        };
        if author == Author::Other
            && let Outcome::Conflict(clash) = state.outcome(Author::Session)
        {
            once_excused.insert(path.as_path(), clash);
        }
        let clash = match state.outcome(author) {
            Outcome::Leave => continue,
            Outcome::Restore => None,
            Outcome::Conflict(clash) => Some(clash),
        };
        deltas.push(Delta {
            path: path.clone(),
            program: path_history.program.clone(),
            source: source.map(|source| source.path.clone()),
            clash,
            now,
            wanted,
        });
    }
    deltas.sort_unstable_by(|one, other| one.path.cmp(&other.path));
    excuse_overtaken(&mut deltas, places)?;
    excuse_restored(&mut deltas, history);
    // A path that turns out to be as the session left it may still have another conflict.
    for delta in deltas.iter_mut().filter(|it| it.clash.is_none()) {
        delta.clash = once_excused.remove(&*delta.path);
    }
    Ok(deltas)
}

pub(super) fn on_disk(path: &Path, path_history: &PathHistory) -> Result<Option<Version>> {
    match Version::on_disk(path) {
        // The agent locked a directory above it. It is checked again once that is open.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            let body = Body::None;
            Ok(path_history.last.map(|stamp| Version { stamp, body }))
        }
        found => found.with_context(|| format!("cannot read {}", printable(path))),
    }
}

/// Each git index whose HEAD someone has moved since. Committing what the session staged leaves
/// the index as it is, but its pre-image belongs with the old HEAD.
fn outdated_indexes(history: &History) -> Vec<PathBuf> {
    let is_outdated = |(index, path_history): &(&PathBuf, &PathHistory)| {
        let Some(left) = path_history.last.filter(|stamp| stamp.staged.is_some()) else {
            return false;
        };
        // A reftable has no file for HEAD's log, but each commit leaves its message behind.
        let reflog = index.with_file_name(match index.with_file_name("reftable").is_dir() {
            true => "COMMIT_EDITMSG",
            false => "logs/HEAD",
        });
        !history.path_histories.contains_key(&reflog)
            && Stamp::of(&reflog).is_ok_and(|it| it.is_some_and(|it| it.mtime > left.ctime))
    };
    history
        .path_histories
        .iter()
        .filter(is_outdated)
        .map(|(index, _)| index.clone())
        .collect()
}

pub struct Undo {
    pub plan: Plan,
    /// Paths that go back only as far as the version that someone else saved during the session.
    pub partly: Vec<PathBuf>,
    /// Build output that cannot come back, since its saved copy was given up under the quota.
    pub evicted: Vec<PathBuf>,
}

pub fn plan(order: &Order, places: &Places) -> Result<Undo> {
    let Order {
        selection, force, ..
    } = *order;
    let history = History::read(&places.journals, order.since)?;
    let mut deltas = deltas_to_undo(places, (&history, order.since), order.redo, &|_, _| true)?;
    if !force {
        git::spare_fetched(&mut deltas, places);
    }
    spare_objects(&mut deltas, places);
    reftable::undo_by_ref(&mut deltas, &history, force, places)?;
    let mut partly = match force {
        true => Vec::new(),
        false => stop_at_interims(&mut deltas, places),
    };
    let mut evicted = remove_evicted(&mut deltas);
    mark_lost(&mut deltas, &history, force);
    if !force {
        let is_sessions = |it: &Version| it.stamp.ctime > places.journals.started;
        mark_protected(&mut deltas, is_sessions, places)?;
    }
    let selected = Selection::of(selection);
    for paths in [&mut partly, &mut evicted] {
        paths.retain(|path| selected.has(path));
    }
    let involves_layer = !history.held.path_histories.is_empty()
        || history.origins.any()
        || deltas.iter().any(Delta::is_dir_now);
    let layer = places.layer_if(involves_layer)?;
    let last_copies = LastCopies::new(&history, layer.as_ref(), &deltas, force);
    let selection = &last_copies.with_origins(order, &deltas);
    let mut plan = Plan::new(deltas, selection, force, places);
    if let Some(layer) = &layer {
        let order = Order {
            selection,
            ..*order
        };
        held_plan::plan_undo(&mut plan, &history, &order, layer)?;
    }
    last_copies.keep(&mut plan, places);
    Ok(Undo {
        plan,
        partly,
        evicted,
    })
}

/// Only the part of a forced undo that changes the held layer. With `until`, the paths that first
/// changed after that mark are left out.
pub fn held_plan(
    places: &Places,
    (since, until): (Since, Option<usize>),
    selection: &[PathBuf],
) -> Result<Plan> {
    let (mut history, mut plan) = (History::read(&places.journals, since)?, Plan::default());
    let path_histories = &mut history.held.path_histories;
    path_histories
        .retain(|_, path_history| until.is_none_or(|until| path_history.marks_before <= until));
    let order = Order {
        since,
        redo: false,
        selection,
        force: true,
    };
    if let Some(layer) = places.layer_if(!history.held.path_histories.is_empty())? {
        held_plan::plan_undo(&mut plan, &history, &order, &layer)?;
    }
    Ok(plan)
}

/// Aims each path that someone saved between two of the session's changes at that version, and
/// gives those paths. The files of a group would then be of different times, so they stay.
fn stop_at_interims(deltas: &mut Vec<Delta>, places: &Places) -> Vec<PathBuf> {
    let groups = LazyCell::new(|| Groups::among(deltas, places));
    let is_alone = |path| git::directory_of(path, places).is_none() && !groups.has_companions(path);
    let partly: Vec<PathBuf> = (deltas.iter())
        .filter(|it| matches!(it.clash, Some(Clash::Interleaved(_))) && is_alone(&it.path))
        .map(|it| it.path.clone())
        .collect();
    deltas.retain_mut(|delta| {
        if partly.binary_search(&delta.path).is_ok()
            && let Some(Clash::Interleaved(interim)) = delta.clash.take()
        {
            delta.wanted = interim.map(|it| *it);
            return !delta.is_void();
        }
        true
    });
    partly
}

/// Build output that cannot come back is removed instead, since a build tool would take the newer
/// output for that of the restored sources. Gives those paths.
fn remove_evicted(deltas: &mut Vec<Delta>) -> Vec<PathBuf> {
    let mut evicted = Vec::new();
    deltas.retain_mut(|delta| {
        if delta
            .wanted
            .take_if(|it| it.body == Body::Evicted)
            .is_none()
        {
            return true;
        }
        evicted.push(delta.path.clone());
        delta.now.is_some()
    });
    evicted
}

/// Marks each path whose saved contents are missing or damaged, which `--force` cannot mend.
fn mark_lost(deltas: &mut [Delta], history: &History, force: bool) {
    for delta in deltas {
        let Some(wanted) = &delta.wanted else {
            continue;
        };
        if matches!(wanted.stamp.kind, Kind::File | Kind::Symlink) && wanted.body == Body::None {
            delta.clash = Some(Clash::Lost);
        } else if (force || delta.clash.is_none())
            && let Some(copy) = history.damaged_copy(wanted)
        {
            delta.clash = Some(Clash::Damaged(copy.to_owned()));
        }
    }
}

impl Undo {
    /// The checkouts whose git directory goes as a whole, commits included.
    pub fn removed_repos(&self) -> impl Iterator<Item = &Path> {
        let stores = git::new_directories(&self.plan.steps);
        stores
            .filter(|it| it.ends_with(".git"))
            .filter_map(Path::parent)
    }
}

/// Later commits may rest on an object, so none goes unless its whole repository is the session's.
fn spare_objects(deltas: &mut Vec<Delta>, places: &Places) {
    let new_repos: FxHashSet<PathBuf> = git::new_directories(deltas).map(Path::to_owned).collect();
    deltas.retain(|delta| {
        let is_spared = |dir: PathBuf| {
            let is_needed = (delta.wanted.is_none()
                || delta.clash.is_some() && delta.now.is_some())
                && git::is_object(&delta.path, &dir);
            let store = git::store_of(&delta.path, dir);
            (is_needed || git::is_further_workspaces(&delta.path, &store))
                && !new_repos.contains(&store)
        };
        !git::directory_of(&delta.path, places).is_some_and(is_spared)
    });
}

/// The two checkpoints around one undo.
pub struct Marks {
    /// `undo --to` this takes the undo back.
    pub before: String,
    after: String,
    /// An undo was cut short, and this one carries on behind its checkpoint.
    pub resumed: bool,
}

impl Marks {
    /// The checkpoint ahead of an undo: the one that is `named`, or else the last.
    pub fn to_redo(places: &Places, named: Option<&str>) -> Result<String> {
        let mut names = checkpoints(&places.journals.own)?
            .into_iter()
            .map(|(name, _)| name);
        let found = names.rfind(|it| is_before_undo(it) && named.is_none_or(|name| name == it));
        found.with_context(|| match named {
            Some(name) => format!(
                "no undo began at the checkpoint {}; `writeward checkpoint --list` shows each \
                 one's before-undo-N",
                printable(name)
            ),
            None => "the session has no undo to take back".to_owned(),
        })
    }

    /// When the session was last undone or redone.
    pub fn last_undo(places: &Places) -> Result<Option<jiff::Timestamp>> {
        let marks = checkpoints(&places.journals.own)?;
        let last = marks.iter().rfind(|(name, _)| is_before_undo(name));
        Ok(last.map(|(_, time)| *time))
    }

    pub fn next(places: &Places, may_resume: bool) -> Result<Marks> {
        let names = checkpoints(&places.journals.own)?;
        let names: FxHashSet<String> = names.into_iter().map(|(name, _)| name).collect();
        let name = |side: &str, number: usize| format!("{side}-undo-{number}");
        let done = (1..)
            .take_while(|&it| names.contains(&name("before", it)))
            .count();
        // Taking this undo back must not also take back what the session did since that checkpoint.
        let only_undo_followed = || -> Result<bool> {
            let since = History::read(&places.journals, Since::Checkpoint(&name("before", done)))?;
            Ok(since.path_histories.values().all(PathHistory::is_undone))
        };
        let is_cut_short = done > 0 && !names.contains(&name("after", done));
        let resumed = may_resume && is_cut_short && only_undo_followed()?;
        let number = done + usize::from(!resumed);
        let (before, after) = (name("before", number), name("after", number));
        Ok(Marks {
            before,
            after,
            resumed,
        })
    }
}

/// Carries out the plan. The caller has set the checkpoint `marks.before`.
///
/// A plan cannot see into locked directories, so its conflicts are final only after this.
pub fn run(
    plan: &mut Plan,
    marks: &Marks,
    order: &Order,
    places: &Places,
    progress: Progress,
) -> Result<Vec<Failure>> {
    let to_the_start = order.since == Since::Start;
    let actor = if to_the_start { UNDO } else { UNDO_TO };
    let journal = Arc::new(Journal::append_to(&places.journals.own, actor)?);
    super::apply::mark_applied(places, false)?;
    if let (SessionKind::Accept, Some(layer)) = (places.record.kind, &places.record.held_layer)
        && !order.redo
    {
        // What the person has taken back must not land by itself the next time.
        let known = KnownVersions::new(layer, &places.repo);
        plan.steps.iter().for_each(|step| known.forget(&step.path));
    }
    let mut revised: Option<Plan> = None;
    while let newest = revised.as_ref().unwrap_or(plan)
        && (engine::unlock_held(newest, &journal, places)?
            || engine::directories::restore(newest, order.selection, &journal))
    {
        revised = Some(self::plan(order, places)?.plan);
    }
    let newest = revised.as_ref().unwrap_or(plan);
    let steps = &newest.steps;
    let returns = steps.iter().filter(|step| !step.is_dir_now());
    let returns = returns.filter_map(|step| Some((&*step.path, step.source.as_deref()?)));
    moved::record_handovers(returns, steps, &journal)?;
    moved::record_restorations(steps, &journal)?;
    record_returns(newest, &journal, places)?;
    let failures = engine::land(newest, &journal, places, progress)?;
    if let Some(revised) = revised {
        plan.take_conflicts_of(revised);
    }
    if !to_the_start {
        note_wholly_undone(plan, places)?;
    }
    journal.checkpoint(Some(&marks.after))?;
    Ok(failures)
}

/// Lets a redo know which files it would only move.
fn record_returns(plan: &Plan, journal: &Journal, places: &Places) -> Result<()> {
    let layer = places.layer_if(plan.returns.iter().any(|it| it.is_held))?;
    for it in plan.returns.iter().filter(|it| it.from != it.to) {
        let stored = layer.as_ref().map(|layer| layer.stored(&it.from));
        let crossing = Crossing {
            from: &it.from,
            to: &it.to,
            stored: stored.as_deref().filter(|_| it.is_held),
            is_link: false,
            replaces: true,
            is_foreign: false,
        };
        journal.transfer(&crossing, None)?;
    }
    Ok(())
}

/// Records which of the plan's paths hold none of the session's work any more. Once someone has
/// edited one, nothing else could tell.
fn note_wholly_undone(plan: &Plan, places: &Places) -> Result<()> {
    let history = History::read(&places.journals, Since::Start)?;
    let journal = Journal::append_to(&places.journals.own, UNDO)?;
    for Delta { path, .. } in &plan.steps {
        if let (Some(path_history), Ok(now)) =
            (history.path_histories.get(path), Version::on_disk(path))
            && history.is_back_at_origin(path, path_history, now.as_ref())
        {
            journal.touch(path, None)?;
        }
    }
    Ok(())
}

/// Sets a checkpoint in the journal of a session that has ended.
pub fn mark(places: &Places, name: &str) -> Result<String> {
    Journal::append_to(&places.journals.own, UNDO)?.checkpoint(Some(name))
}
