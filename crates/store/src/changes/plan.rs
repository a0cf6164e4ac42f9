//! Decides which deltas can be carried out, before anything is touched.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::delta::{HeldStep, Return};
use super::groups::{Group, Groups};
use super::{Clash, Delta, Places, Since, git, reftable};
use crate::paths::{Selection, with_ancestors};
use writeward_sys::fs;

/// What the user asked to take back.
pub struct Order<'a> {
    pub since: Since<'a>,
    /// Only what the undo after `since` changed. The session's work since then is no part of it.
    pub redo: bool,
    /// Everything, if it is empty.
    pub selection: &'a [PathBuf],
    /// Also overwrite what others changed.
    pub force: bool,
}

#[derive(Default)]
pub struct Plan {
    /// Parents come before their entries.
    pub steps: Vec<Delta>,
    /// What cannot be done, each with its clash.
    pub left: Vec<Delta>,
    /// What changes in the held layer, in the order of the paths.
    pub(crate) held: Vec<HeldStep>,
    /// The moves into or out of the layer, or an exempt place, that the steps take back.
    pub(super) returns: Vec<Return>,
    pub(super) groups: Groups,
}

impl Plan {
    /// Plans the deltas at or beneath `selection`, or all of them if it is empty. With `force`,
    /// what others have changed is overwritten too.
    pub fn new(
        mut deltas: Vec<Delta>,
        selection: &[PathBuf],
        force: bool,
        places: &Places,
    ) -> Plan {
        let mut groups = Groups::among(&deltas, places);
        groups.add_foreign_logs(&mut deltas);
        if force {
            deltas.retain_mut(|delta| {
                let is_forced = delta.clash.take_if(|it| it.is_foreign()).is_some();
                !(is_forced && delta.is_void())
            });
        }
        if !selection.is_empty() {
            select(&mut deltas, selection, &groups, places);
        }
        groups.mark_open_databases(&mut deltas);
        reftable::mark_broken_lists(&mut deltas);
        let mut plan = Plan {
            groups,
            ..Plan::default()
        };
        plan.add(deltas, places);
        plan
    }

    /// Gives up the steps at these paths, and those that cannot be done without them.
    pub(super) fn give_up(&mut self, mut clashes: FxHashMap<PathBuf, Clash>, places: &Places) {
        let mut deltas = std::mem::take(&mut self.steps);
        (deltas.iter_mut()).for_each(|delta| delta.clash = clashes.remove(&delta.path));
        deltas.append(&mut self.left);
        deltas.sort_by(|one, other| one.path.cmp(&other.path));
        self.add(deltas, places);
    }

    /// The same where the layer changes too, since the real entry and the held one at a path change
    /// together or not at all.
    pub(super) fn give_up_with_held(
        &mut self,
        clashes: FxHashMap<PathBuf, Clash>,
        places: &Places,
    ) {
        self.give_up(clashes.clone(), places);
        let mut left = FxHashSet::from_iter(self.left.iter().map(|it| it.path.clone()));
        for (path, clash) in clashes.into_iter().filter(|it| left.insert(it.0.clone())) {
            let clash = Some(clash);
            self.left.push(Delta {
                clash,
                ..Delta::new(path, None, None)
            });
        }
        self.left.sort_by(|one, other| one.path.cmp(&other.path));
        self.held.retain(|step| !left.contains(&step.path));
    }

    fn add(&mut self, mut deltas: Vec<Delta>, places: &Places) {
        // Each clash can be the cause of others.
        let clashes = |deltas: &[Delta]| deltas.iter().filter(|it| it.clash.is_some()).count();
        loop {
            let known = clashes(&deltas);
            mark_occupied(&mut deltas);
            mark_orphans(&mut deltas);
            mark_groups(&mut deltas, &self.groups, places);
            if clashes(&deltas) == known {
                break;
            }
        }
        // A directory of refs stays if someone else has fetched a branch into it, and that is not
        // reported.
        deltas.retain(|it| {
            let is_fetched =
                git::directory_of(&it.path, places).is_some() && git::is_fetched(&it.path);
            !(matches!(it.clash, Some(Clash::Occupied)) && is_fetched)
        });
        (self.steps, self.left) = deltas.into_iter().partition(|it| it.clash.is_none());
    }

    /// Takes over the conflicts of a `later` plan for the same work, and the steps that it has freed.
    pub(super) fn take_conflicts_of(&mut self, later: Plan) {
        let paths =
            |deltas: &[Delta]| FxHashSet::from_iter(deltas.iter().map(|it| it.path.clone()));
        let (was_left, is_left) = (paths(&self.left), paths(&later.left));
        self.steps.retain(|step| !is_left.contains(&step.path));
        self.held.retain(|step| !is_left.contains(&step.path));
        (self.steps).extend(
            later
                .steps
                .into_iter()
                .filter(|it| was_left.contains(&it.path)),
        );
        self.steps.sort_by(|one, other| one.path.cmp(&other.path));
        self.left = later.left;
    }

    pub fn has_work(&self) -> bool {
        !self.steps.is_empty() || !self.held.is_empty()
    }

    /// Each path that changes in the held layer, but for directories that only lead to others.
    pub fn held_paths(&self) -> impl Iterator<Item = &Path> {
        let all = self.held.iter().map(|step| step.path.as_path());
        let following = all.clone().skip(1).map(Some).chain([None]);
        let is_leaf =
            |(path, next): &(&Path, Option<&Path>)| !next.is_some_and(|it| it.starts_with(path));
        all.zip(following).filter(is_leaf).map(|(path, _)| path)
    }

    /// How many paths change, on the real disk or in the layer.
    pub fn size(&self) -> usize {
        let real = self.steps.iter().map(|step| step.path.as_path());
        FxHashSet::from_iter(real.chain(self.held_paths())).len()
    }

    /// Whether `--force` would get any further.
    pub fn is_forceable(&self) -> bool {
        (self.left.iter()).any(|delta| delta.clash.as_ref().is_some_and(Clash::is_foreign))
    }
}

/// Keeps the selected paths, the directories that these need, and all of a group or none.
fn select(deltas: &mut Vec<Delta>, selection: &[PathBuf], groups: &Groups, places: &Places) {
    let named = Selection::of(selection);
    let is_named = |delta: &Delta| named.has(&delta.path);
    let group = |path: &Path| groups.of(path, places);
    let named = deltas.iter().filter(|delta| is_named(delta));
    let mut chosen: FxHashSet<Group> = named.filter_map(|it| group(&it.path)).collect();
    // A database is chosen by its name, even if only its log has changed.
    chosen.extend(selection.iter().cloned().map(Group::Database));
    if Selection::of(selection).has(&places.repo.join(".git")) {
        chosen.insert(Group::Git(places.repo.join(".git")));
    }
    let is_selected = |delta: &Delta| {
        is_named(delta) || group(&delta.path).is_some_and(|it| chosen.contains(&it))
    };
    let placed = deltas
        .iter()
        .filter(|it| it.wanted.is_some() && is_selected(it));
    let needed = with_ancestors(placed.map(|it| it.path.as_path()));
    let keep = deltas.iter().map(|delta| {
        is_selected(delta) || (!delta.is_dir_now() && needed.contains(delta.path.as_path()))
    });
    let mut keep = keep.collect::<Vec<bool>>().into_iter();
    deltas.retain(|_| keep.next() == Some(true));
}

/// Marks each directory that cannot be removed, because an entry in it stays or is being restored.
fn mark_occupied(deltas: &mut [Delta]) {
    let (mut going, mut filled) = (FxHashSet::<&Path>::default(), FxHashSet::default());
    for delta in deltas.iter_mut().rev() {
        if delta.clash.is_none() && delta.wanted.is_some() {
            filled.extend(delta.path.parent().map(Path::to_owned));
        }
        if delta.clash.is_some() || !delta.needs_removal() {
            continue;
        }
        // If the directory cannot be listed yet, its removal will fail later if it is not empty.
        let names = delta.is_dir_now().then(|| fs::read_dir(&delta.path).ok());
        let mut names = names.flatten().into_iter().flatten();
        let is_refilled = delta.is_dir_now() && filled.contains(&delta.path);
        if !is_refilled && names.all(|name| going.contains(delta.path.join(name).as_path())) {
            going.insert(&delta.path);
        } else {
            delta.clash = Some(Clash::Occupied);
        }
    }
}

/// An entry can be made only in a directory that is there or will be.
fn mark_orphans(deltas: &mut [Delta]) {
    let mut is_dir: FxHashMap<PathBuf, bool> = FxHashMap::default();
    for delta in deltas {
        if let (None, None, Some(parent)) = (&delta.clash, &delta.now, delta.path.parent()) {
            let on_disk = || match fs::stat(parent) {
                Ok(stat) => stat.is_dir(),
                Err(error) => error == nix::errno::Errno::EACCES,
            };
            if !*is_dir.entry(parent.to_owned()).or_insert_with(on_disk) {
                delta.clash = Some(Clash::Orphaned);
            }
        }
        if delta.clash.is_none() && delta.wants_dir() {
            is_dir.insert(delta.path.clone(), true);
        }
    }
}

/// One clash in a group holds back all of it, but for the objects that a repository would gain.
fn mark_groups(deltas: &mut [Delta], groups: &Groups, places: &Places) {
    let group = |delta: &Delta| groups.of(&delta.path, places);
    let blocks = |delta: &Delta, group: &Group| match (&delta.clash, group) {
        // A directory of refs may well stay for someone else's branch.
        (Some(Clash::Occupied), Group::Git(dir)) => delta.wanted.is_some() || delta.path == *dir,
        _ => true,
    };
    let blocked: FxHashSet<Group> = deltas
        .iter()
        .filter(|delta| delta.clash.is_some())
        .filter_map(|delta| group(delta).filter(|group| blocks(delta, group)))
        .collect();
    for delta in deltas.iter_mut().filter(|delta| delta.clash.is_none()) {
        delta.clash = match group(delta).filter(|group| blocked.contains(group)) {
            Some(Group::Git(dir)) if delta.now.is_none() && git::is_object(&delta.path, &dir) => {
                None
            }
            Some(Group::Git(_)) => Some(Clash::GitState),
            Some(Group::Database(_)) => Some(Clash::DatabaseFiles),
            None => None,
        };
    }
}
