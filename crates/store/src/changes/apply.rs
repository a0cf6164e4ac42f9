//! Puts a stage into effect.
//!
//! The stage stays as it is, and the session's journal records what was applied. So apply can be
//! rerun, and after an undo the stage is simply unapplied again.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::Body;
use super::engine::{self, Failure};
use super::excuses::excuse_restored;
use super::history::{self, History, checkpoints};
use super::path_history::{APPLY, PathHistory};
use super::places::Journals;
use super::protected::mark_protected;
use super::{Clash, Delta, Places, Plan, Progress, Since, Version, git, held_plan};
use crate::disk::stage::{Inventory, Staged};
use crate::paths::Selection;
use crate::sessions::Record;
use writeward_gate::journal::{Before, Entry, Held, Journal, Stamp};
use writeward_sys::fs::Kind;
use writeward_sys::text::printable;

/// What the journal says before this checkpoint is about an earlier state of the stage.
const REOPENED: &str = "stage-reopened";
const APPLIED_FILE: &str = "applied";

/// What applying the stage would change, in the order of the paths.
pub fn deltas(places: &Places) -> Result<Vec<Delta>> {
    deltas_of(&inventory(places)?, places)
}

/// Every path that the stage has taken over, even where the real disk now has the same.
pub(crate) fn contents(places: &Places) -> Result<Vec<Delta>> {
    let delta = |entry: Staged| -> Result<Delta> {
        Ok(Delta {
            now: Version::on_disk(&entry.path).ok().flatten(),
            wanted: staged_version(&entry, places)
                .with_context(|| format!("cannot read {}", printable(&entry.path)))?,
            clash: None,
            program: None,
            source: None,
            path: entry.path,
        })
    };
    inventory(places)?.entries.into_iter().map(delta).collect()
}

fn inventory(places: &Places) -> Result<Inventory> {
    Inventory::take(&places.stage).with_context(|| unusable(places, "read"))
}

/// An outside edit goes along with a staged move only if the move's destination is applied.
fn inventory_for(selection: &[PathBuf], places: &Places) -> Result<Inventory> {
    let mut inventory = inventory(places)?;
    let began = writeward_sys::fs::birth_time(&places.stage);
    let is_edited =
        |now: Stamp| now.kind != Kind::Directory && began.is_none_or(|began| now.ctime > began);
    let selection = Selection::of(selection);
    for Staged {
        path, carried_to, ..
    } in &mut inventory.entries
    {
        carried_to.take_if(|to| {
            !selection.has(to) && Stamp::of(path).is_ok_and(|it| it.is_some_and(is_edited))
        });
    }
    Ok(inventory)
}

fn deltas_of(inventory: &Inventory, places: &Places) -> Result<Vec<Delta>> {
    let (history, _) = History::read_from(&places.journals, Since::Checkpoint(REOPENED))?;
    let mut deltas = Vec::new();
    for entry in &inventory.entries {
        let delta = delta_of(entry, &history, places);
        deltas.extend(delta.with_context(|| format!("cannot read {}", printable(&entry.path)))?);
    }
    excuse_restored(&mut deltas, &history);
    git::spare_fetched(&mut deltas, places);
    Ok(deltas)
}

fn delta_of(entry: &Staged, history: &History, places: &Places) -> io::Result<Option<Delta>> {
    let path_history = history.path_histories.get(&entry.path);
    let wanted = staged_version(entry, places)?;
    let now = match Version::on_disk(&entry.path) {
        // An earlier apply has removed the permissions of a directory above it. It does that last,
        // so this path is done.
        Err(error) if error.kind() == ErrorKind::PermissionDenied && path_history.is_some() => {
            return Ok(None);
        }
        found => found?,
    };
    if Version::same_index(now.as_ref(), wanted.as_ref())
        || Version::same(now.as_ref(), wanted.as_ref())
    {
        return Ok(None);
    }
    let stamp = now.as_ref().map(|now| now.stamp);
    // Undoing a forced apply brings back someone else's version, which is then a conflict again.
    let is_ours = |path_history: &PathHistory| match path_history.is_undone() {
        true => {
            Stamp::same(entry.base, path_history.origin.stamp)
                && history.is_back_at_origin(&entry.path, path_history, now.as_ref())
        }
        false => history.accounts_for(path_history, stamp),
    };
    let is_expected = entry.carried_to.is_some()
        || Stamp::same(entry.base, stamp)
        || path_history.is_some_and(is_ours);
    if !is_expected {
        let is_applied = |path_history: &PathHistory| {
            // An apply that failed may have moved the change time alone.
            let entry = |stamp: Option<Stamp>| stamp.map(|it| (it.ino, it.mode));
            path_history.was_last_changed_by(APPLY)
                && entry(path_history.origin.stamp) != entry(path_history.last)
        };
        let is_object = |dir: PathBuf| git::is_object(&entry.path, &dir);
        // An object's name fixes its contents, so whichever copy is there will do.
        if path_history.is_some_and(is_applied)
            || is_untouched(entry, wanted.as_ref())
            || (now.is_some() && git::directory_of(&entry.path, places).is_some_and(is_object))
        {
            return Ok(None);
        }
    }
    let applied = path_history.filter(|path_history| !path_history.is_undone());
    let known = applied.map_or(entry.base, |path_history| path_history.last);
    Ok(Some(Delta {
        path: entry.path.clone(),
        clash: (!is_expected).then_some(Clash::Changed { known }),
        program: None,
        source: None,
        now,
        wanted,
    }))
}

fn staged_version(entry: &Staged, places: &Places) -> io::Result<Option<Version>> {
    let Some(location) = &entry.location else {
        return Ok(None);
    };
    let is_stored = location.starts_with(&places.stage);
    let file = if is_stored { Body::Stored } else { Body::Real };
    let stamp = Stamp::of_copy(location, &entry.path)?;
    let stamp = stamp.filter(|stamp| stamp.kind != Kind::Socket);
    stamp.map(|it| Version::at(location, it, file)).transpose()
}

/// Whether the stage holds the entry just as it took it over.
fn is_untouched(entry: &Staged, staged: Option<&Version>) -> bool {
    // Another file may have the same size and time, as those of one archive do.
    if staged.is_some_and(|it| !it.is_dir()) && entry.origin.as_ref() != Some(&entry.path) {
        return false;
    }
    let (base, staged) = (entry.base, staged.map(|staged| staged.stamp));
    let as_copied = base.zip(staged).map(|(base, staged)| Stamp {
        ino: base.ino,
        ctime: base.ctime,
        ..staged
    });
    base.is_some() == staged.is_some() && Stamp::same(base, as_copied)
}

/// With `force`, what others changed is overwritten too.
pub fn plan(places: &Places, selection: &[PathBuf], force: bool) -> Result<Plan> {
    let mut deltas = deltas_of(&inventory_for(selection, places)?, places)?;
    if !force {
        mark_protected(&mut deltas, |_| true, places)?;
    }
    let mut plan = Plan::new(deltas, selection, force, places);
    let history = History::read(&places.journals, Since::Start)?;
    plan.held = held_plan::plan_apply(&history, (selection, &plan.steps), places)?;
    Ok(plan)
}

/// Only the part of the plan that changes the held layer.
pub fn held_plan(places: &Places, selection: &[PathBuf]) -> Result<Plan> {
    let history = History::read(&places.journals, Since::Start)?;
    Ok(Plan {
        held: held_plan::plan_apply(&history, (selection, &[]), places)?,
        ..Plan::default()
    })
}

/// Copies what the stage has only moved, so that applying one path cannot spoil another.
/// Tells whether it did, in which case an earlier plan is out of date.
pub fn prepare(places: &Places, selection: &[PathBuf], progress: Progress) -> Result<bool> {
    let inventory = inventory_for(selection, places)?;
    if !inventory.has_moves() {
        return Ok(false);
    }
    let (mut done, total) = (0, inventory.entries.len());
    let step = || {
        done += 1;
        progress(done, total);
    };
    let rewritten = inventory.rewrite(|_| true, step);
    rewritten.with_context(|| unusable(places, "write"))?;
    Ok(true)
}

pub fn run(plan: &Plan, places: &Places, progress: Progress) -> Result<Vec<Failure>> {
    let journal = Arc::new(Journal::append_to(&places.journals.own, APPLY)?);
    let staged = inventory(places)?.entries;
    let moves = (staged.iter()).filter_map(|it| Some((it.origin.as_deref()?, &*it.path)));
    super::moved::record_handovers(moves, &plan.steps, &journal)?;
    let failures = engine::land(plan, &journal, places, progress)?;
    let is_all = deltas(places)?.is_empty() && !held_plan(places, &[])?.has_work();
    mark_applied(places, is_all)?;
    Ok(failures)
}

/// Readies the stage for another run. What is applied leaves it, so that later edits show through.
pub fn reopen(places: &Places) -> Result<()> {
    mark_applied(places, false)?;
    let (history, _) = History::read_from(&places.journals, Since::Checkpoint(REOPENED))?;
    if history.path_histories.is_empty() {
        return Ok(());
    }
    let mut inventory = inventory(places)?;
    let deltas = deltas_of(&inventory, places)?;
    let pending: FxHashMap<&Path, &Delta> = deltas.iter().map(|it| (&*it.path, it)).collect();
    for entry in &mut inventory.entries {
        let Some(path_history) = history.path_histories.get(&entry.path) else {
            continue;
        };
        match pending.get(&*entry.path) {
            Some(delta) if delta.clash.is_some() => {}
            Some(delta) => entry.base = delta.now.as_ref().map(|now| now.stamp),
            None => entry.base = path_history.last,
        }
    }
    let rewritten = inventory.rewrite(|path| pending.contains_key(path), || {});
    rewritten.with_context(|| unusable(places, "write"))?;
    Journal::append_to(&places.journals.own, APPLY)?.checkpoint(Some(REOPENED))?;
    Ok(())
}

/// The checkpoint between what earlier runs of the stage applied and what this one does.
pub fn last_reopening(places: &Places) -> Result<Option<&'static str>> {
    let marks = checkpoints(&places.journals.own)?;
    Ok(marks
        .iter()
        .any(|(name, _)| name == REOPENED)
        .then_some(REOPENED))
}

/// Whether any of the session's stage was ever applied.
pub fn was_run(record: &Record) -> Result<bool> {
    let mut was_run = false;
    history::read(&record.journal_dir(), |entry| {
        if let Entry::Before(Before { program, .. }) | Entry::Held(Held { program, .. }) = entry {
            was_run |= program.is_some_and(|it| *it.0 == *Path::new(APPLY));
        }
    })?;
    Ok(was_run)
}

/// Whether the session's stage may hold work that is nowhere else.
pub fn is_pending(record: &Record) -> bool {
    let dir = record.stage_dir();
    let has_held = || {
        let history = History::read(&Journals::alone(&record.journal_dir()), Since::Start);
        dir.exists() && history.map_or(true, |it| !it.held.staged.is_empty())
    };
    record.staged
        && !dir.join(APPLIED_FILE).exists()
        && (Inventory::holds_changes(&dir).unwrap_or(true) || has_held())
}

pub(crate) fn mark_applied(places: &Places, applied: bool) -> Result<()> {
    let mark = places.stage.join(APPLIED_FILE);
    match if applied {
        fs::write(mark, "")
    } else {
        fs::remove_file(mark)
    } {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        marked => marked.with_context(|| unusable(places, "write")),
    }
}

fn unusable(places: &Places, verb: &str) -> String {
    format!("cannot {verb} the stage {}", printable(&places.stage))
}
