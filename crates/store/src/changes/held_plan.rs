//! The steps by which undo and apply change the held layer.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::delta::{HeldAction, HeldStep};
use super::held_history::HeldPathHistory;
use super::history::History;
use super::outcome::is_in_scope;
use super::path_history::{ACCEPT, UNDO, is_undo};
use super::plan::Order;
use super::{Clash, Delta, Places, Plan, Version};
use crate::disk::Real;
use crate::disk::layer::{Form, HeldLayer, HeldState, SavedEntry};
use crate::held::{HeldItem, Holdings};
use crate::paths::{Selection, Tops, with_ancestors};
use writeward_gate::journal::REMINDER;
use writeward_policy::policy::UndoScope;
use writeward_sys::fs::{Kind, Stat};

/// A layer, as the history of one session sees it.
struct Planner<'a> {
    layer: &'a HeldLayer,
    history: &'a History,
    /// The paths at which the same plan changes the real disk.
    landing: FxHashSet<&'a Path>,
}

impl Planner<'_> {
    /// Whether the layer is as wanted at `path`, or differs in nothing that a session would see.
    fn has(&self, path: &Path, wanted: Option<&HeldState>) -> bool {
        let (layer, lower) = (self.layer, &Real::new(None));
        let holdings = Holdings {
            layer,
            lower,
            checkout: None,
        };
        let Some(wanted) = wanted else {
            // An entry that makes no difference now may make one once the plan has landed.
            let may_show = |it: HeldState| match it.version.is_dir() {
                true => it.about.form != Form::Scaffold,
                false => self.landing.contains(path) && it.is_superseded_at(path),
            };
            return holdings.item(path, &[]).is_none()
                && !HeldState::of(layer, path).is_some_and(may_show);
        };
        let is_wanted = |now: HeldState| now.looks_like(wanted);
        let is_as_wanted = |now: HeldState| {
            now.looks_like(wanted)
                && self.history.would_show(path, &now) == self.history.would_show(path, wanted)
        };
        if wanted.about.is_outside_tree {
            let saved_entries = layer.superseded();
            let here = saved_entries
                .iter()
                .filter(|saved_entry| saved_entry.path() == path);
            return here.filter_map(SavedEntry::state).any(is_wanted);
        }
        // Its note must describe the real file that is coming.
        !self.landing.contains(path)
            && HeldState::of(layer, path).map_or_else(
                || {
                    let (held, real) = (seen(path, Some(wanted)), seen(path, None));
                    wanted.held_mode().is_none() && Version::same(held.as_ref(), real.as_ref())
                },
                is_as_wanted,
            )
    }

    /// Whether the layer will have a file or a deletion in the place of a directory above `path`,
    /// once the `earlier` steps are done.
    fn is_beneath_leaf(&self, path: &Path, earlier: &[HeldStep]) -> bool {
        let is_leaf = |above: &Path| match earlier.binary_search_by(|it| (*it.path).cmp(above)) {
            Ok(index) => match &earlier[index].action {
                HeldAction::Put { wanted, .. } => Some(!wanted.as_ref()?.version.is_dir()),
                HeldAction::Release { .. } => None,
            },
            Err(_) => Some(!self.layer.entry(above).ok()?.is_dir()),
        };
        path.ancestors().skip(1).find_map(is_leaf) == Some(true)
    }

    /// Whether another session wrote what the layer has now.
    fn is_foreign(
        &self,
        path: &Path,
        now: &HeldState,
        path_history: Option<&HeldPathHistory>,
    ) -> bool {
        let held = &self.history.held;
        let is_newer = |path_history: &HeldPathHistory| match (
            path_history.program.as_deref(),
            &path_history.origin,
        ) {
            (Some(program), Some(shown)) if program == Path::new(ACCEPT) => !now.looks_like(shown),
            _ => {
                now.version.stamp.mtime > path_history.time.max(self.history.alive_until) + REMINDER
            }
        };
        let is_leaf = !now.version.is_dir();
        match now.author() {
            Some(author) if author.session == held.session => false,
            Some(author) if !held.authors.get(path).is_some_and(|it| it.contains(author)) => true,
            Some(_) => is_leaf && path_history.is_some_and(is_newer),
            None => {
                is_leaf
                    && path_history.is_some_and(|it| is_newer(it) || self.is_shared(path, now, it))
            }
        }
    }

    /// Whether another session may have made the file what it is, since this one saved it. A
    /// program's state has no author to tell by.
    fn is_shared(&self, path: &Path, now: &HeldState, own: &HeldPathHistory) -> bool {
        let has_changed = |other: &History| {
            let Some(theirs) = other.held.path_histories.get(path) else {
                // A cache is not saved, but a file that came into it from elsewhere is on record.
                return !other.origins.at(path).is_empty()
                    && other.origins.since.max(other.alive_until) > own.saved_at;
            };
            let came_later_and_left = theirs.saved_at > own.saved_at
                && theirs.origin.as_ref().is_some_and(|it| it.looks_like(now));
            theirs.time.max(other.alive_until) > own.saved_at && !came_later_and_left
        };
        now.file().is_some() && self.history.others.read().iter().any(has_changed)
    }

    /// Whether the layer has a file beneath `directory` that only other sessions have changed.
    fn has_foreign_work(&self, directory: &Path) -> bool {
        self.layer.any_beneath(directory, |path, entry| {
            let has_changed = |it: &History| {
                it.held.path_histories.contains_key(path) || !it.origins.at(path).is_empty()
            };
            !entry.is_dir()
                && self.layer.form(path, entry) == Form::Copy
                && !has_changed(self.history)
                && self.history.others.read().iter().any(has_changed)
        })
    }

    fn is_open_database(&self, path: &Path) -> bool {
        let head = self.layer.database_of(path);
        let head = head.as_deref().unwrap_or(path);
        (self.layer.entry(head)).is_ok_and(|stat| self.layer.is_open_database(head, &stat))
    }
}

/// What a session sees at `path` if the layer has `state` there.
pub(super) fn seen(path: &Path, state: Option<&HeldState>) -> Option<Version> {
    match state.map(|it| (it.about.form, &it.version)) {
        Some((Form::Copy, version)) => Some(version.clone()),
        Some((Form::Deletion | Form::DeletedDirectory, _)) => None,
        Some((Form::Scaffold, _)) | None => Version::on_disk(path).ok().flatten(),
    }
}

/// Adds the steps that take the layer back to the start of `history`, and their conflicts.
pub(super) fn plan_undo(
    plan: &mut Plan,
    history: &History,
    order: &Order,
    layer: &HeldLayer,
) -> Result<()> {
    let planner = Planner {
        layer,
        history,
        landing: plan.steps.iter().map(|it| &*it.path).collect(),
    };
    let is_left: FxHashSet<&Path> = plan.left.iter().map(|it| &*it.path).collect();
    let selection = Selection::of(order.selection);
    let (dropped, mut left) = (layer.drops()?, Vec::new());
    for (path, path_history) in &history.held.path_histories {
        if order.redo && !path_history.began_with_undo || !selection.has(path) {
            continue;
        }
        let author = (path_history.earlier.as_ref()).and_then(|_| layer.about(path)?.note?.author);
        let path_history = path_history.behind(author.as_ref(), &history.held.session);
        // What the person has dropped since stays dropped.
        let is_dropped = dropped
            .last_at(path)
            .is_some_and(|it| it > path_history.saved_at);
        let wanted = path_history.origin.clone().filter(|_| !is_dropped);
        if planner.has(path, wanted.as_ref()) || is_left.contains(&**path) {
            continue;
        }
        let is_outside_tree = wanted.as_ref().is_some_and(|it| it.about.is_outside_tree);
        let now = HeldState::of(layer, path).filter(|_| !is_outside_tree);
        // An earlier undo has brought the file back, though the real one may be a new copy by now.
        let is_back = |(now, wanted): (&HeldState, &HeldState)| {
            now.file().is_some() && now.looks_like(wanted) && history.would_show(path, now)
        };
        if !order.redo
            && path_history.program.as_deref() == Some(Path::new(UNDO))
            && now.as_ref().zip(wanted.as_ref()).is_some_and(is_back)
        {
            continue;
        }
        let [new, old] = [&now, &wanted]
            .map(|it| seen(path, it.as_ref().filter(|it| history.would_show(path, it))));
        let replaces_directory = new.as_ref().is_some_and(Version::is_dir)
            && old.as_ref().is_some_and(|it| !it.is_dir());
        let displaces = now.as_ref().is_some_and(|now| {
            planner.is_foreign(path, now, Some(path_history))
                || replaces_directory && planner.has_foreign_work(path)
        });
        let is_blocked =
            wanted.is_some() && !is_outside_tree && planner.is_beneath_leaf(path, &plan.held);
        // Other sessions write to state and caches too, and what they have put there stays.
        let is_shared_state = (path_history.scope != UndoScope::All
            || is_blocked && path_history.began_with_undo && !order.redo)
            && (displaces && new.is_some() || is_blocked);
        if is_shared_state || !is_in_scope(path_history.scope, path, new.as_ref(), old.as_ref()) {
            continue;
        }
        let saved = wanted.as_ref().map(|it| &it.version);
        let clash = match saved.and_then(|it| history.damaged_copy(it)) {
            Some(copy) => Some(Clash::Damaged(copy.to_owned())),
            _ if saved.is_some_and(|it| it.stamp.kind == Kind::File && it.open().is_err()) => {
                Some(Clash::Lost)
            }
            _ if planner.is_open_database(path) => Some(Clash::OpenDatabase),
            _ if order.force => None,
            _ if displaces || is_blocked => Some(Clash::HeldSince),
            _ if order.redo && !is_undo(path_history.program.as_deref()) => Some(Clash::Overtaken),
            _ => None,
        };
        let (path, action) = (path.clone(), HeldAction::Put { wanted, displaces });
        match clash {
            None => plan.held.push(HeldStep { path, action }),
            clash => left.push(Delta {
                clash,
                ..Delta::new(path, None, None)
            }),
        }
    }
    plan.left.extend(left);
    Ok(())
}

/// Keeps each directory in which a held file stays, since that would else go out of view.
pub(super) fn keep_occupied_directories(plan: &mut Plan, layer: &HeldLayer, places: &Places) {
    keep_held_directories(plan, layer);
    keep_directories_of_conflicts(plan, layer, places);
    skip_beneath_conflicts(plan, layer);
    let replaced: FxHashMap<&Path, &HeldAction> =
        plan.held.iter().map(|it| (&*it.path, &it.action)).collect();
    let holdings = Holdings {
        layer,
        lower: &Real::new(None),
        checkout: None,
    };
    let stays = |path: &Path, _: &Stat| {
        let is_in_view = |it: HeldItem| it.copy.is_some() && it.real.is_none() && !it.is_superseded;
        !replaced.contains_key(path) && holdings.item(path, &[]).is_some_and(is_in_view)
    };
    let stays_in_view = |path: &Path| {
        let form = match replaced.get(path) {
            Some(HeldAction::Put { wanted, .. }) => wanted.as_ref().map(|it| it.about.form),
            _ => layer.about(path).map(|it| it.form),
        };
        // Outside the repo, a held file shows its directories whether or not they are real.
        form == Some(Form::Copy) || !path.starts_with(layer.repo())
    };
    let is_occupied = |step: &&Delta| {
        step.is_dir_now()
            && step.needs_removal()
            && !(step.wanted.is_none() && stays_in_view(&step.path))
            && (layer.children(&step.path).iter()).any(|child| layer.any_beneath(child, stays))
    };
    let occupied = plan.steps.iter().filter(is_occupied);
    let clashes = FxHashMap::from_iter(occupied.map(|it| (it.path.clone(), Clash::Occupied)));
    if !clashes.is_empty() {
        plan.give_up(clashes, places);
    }
}

/// Gives up each step that would put a file in the place of a directory with a held file that is left.
fn keep_directories_of_conflicts(plan: &mut Plan, layer: &HeldLayer, places: &Places) {
    let is_in_view = |path: &&Path| {
        HeldState::of(layer, path)
            .is_some_and(|it| it.file().is_some() && !it.is_superseded_at(path))
    };
    let left = plan.left.iter().map(|it| &*it.path).filter(is_in_view);
    let needed = with_ancestors(left.filter_map(Path::parent));
    let is_file = |version: Option<&Version>| version.is_some_and(|it| !it.is_dir());
    let real =
        (plan.steps.iter()).filter(|it| needed.contains(&*it.path) && is_file(it.wanted.as_ref()));
    let leaves_file = |step: &HeldStep| match &step.action {
        HeldAction::Put {
            wanted: Some(wanted),
            ..
        } => !wanted.version.is_dir(),
        _ => is_file(seen(&step.path, None).as_ref()),
    };
    let held = (plan.held.iter()).filter(|it| needed.contains(&*it.path) && leaves_file(it));
    let occupied = real.map(|it| &it.path).chain(held.map(|it| &it.path));
    let clashes = FxHashMap::from_iter(occupied.map(|it| (it.clone(), Clash::Occupied)));
    if !clashes.is_empty() {
        plan.give_up_with_held(clashes, places);
    }
}

/// Puts nothing beneath a file that is left in a directory's place. It would replace a held file, and
/// be out of view beneath a real one.
fn skip_beneath_conflicts(plan: &mut Plan, layer: &HeldLayer) {
    let is_file = |it: &&Delta| {
        it.wants_dir() && it.needs_removal() || layer.entry(&it.path).is_ok_and(|it| !it.is_dir())
    };
    let files = FxHashSet::from_iter(plan.left.iter().filter(is_file).map(|it| &*it.path));
    plan.held.retain(|HeldStep { path, action }| {
        matches!(action, HeldAction::Put { wanted: None, .. })
            || !path.ancestors().any(|above| files.contains(above))
    });
}

fn keep_held_directories(plan: &mut Plan, layer: &HeldLayer) {
    let is_copy = |path: &Path| layer.about(path).is_some_and(|it| it.form == Form::Copy);
    let mut going = FxHashSet::default();
    plan.held.reverse();
    plan.held.retain(|HeldStep { path, action }| {
        let HeldAction::Put { wanted: None, .. } = action else {
            return true;
        };
        let stays = |child: &PathBuf| !going.contains(child) && is_copy(child);
        let is_occupied = layer.children(path).iter().any(stays)
            && is_copy(path)
            && Version::on_disk(path).is_ok_and(|real| real.is_none());
        !is_occupied && going.insert(path.clone())
    });
    plan.held.reverse();
}

/// The steps that give the repo's layer what a staged session changed in its own.
pub(super) fn plan_apply(
    history: &History,
    (selection, landing): (&[PathBuf], &[Delta]),
    places: &Places,
) -> Result<Vec<HeldStep>> {
    let layer = places.layer_if(!history.held.staged.is_empty())?;
    let staged = HeldLayer::open_existing(&places.record.staged_layer_dir())?;
    let Some((layer, staged)) = layer.zip(staged) else {
        return Ok(Vec::new());
    };
    let planner = Planner {
        layer: &layer,
        history,
        landing: landing.iter().map(|it| &*it.path).collect(),
    };
    let selection = Selection::of(selection);
    let (mut steps, mut emptied) = (Vec::new(), Tops::default());
    for path in history.held.staged.iter().filter(|it| selection.has(it)) {
        let wanted = HeldState::of(&staged, path).filter(|it| it.about.note.is_some());
        if !emptied.cover(path) && planner.has(path, wanted.as_ref()) {
            continue;
        }
        let now = HeldState::of(&layer, path);
        // The entries of a superseded directory must not come into view with a new one.
        let empties = (now.as_ref().zip(wanted.as_ref())).is_some_and(|(now, wanted)| {
            now.version.is_dir() && now.is_superseded_at(path) && !wanted.is_superseded_at(path)
        });
        if empties {
            emptied.add(path);
        }
        let displaces = empties || now.is_some_and(|now| planner.is_foreign(path, &now, None));
        let (path, action) = (path.clone(), HeldAction::Put { wanted, displaces });
        steps.push(HeldStep { path, action });
    }
    Ok(steps)
}
