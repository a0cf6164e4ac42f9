//! The one rule that keeps undo from removing a file that the session only moved or linked.
//!
//! A step may take such a file away only if, once the whole plan has landed, the place that it
//! came from has it again. The rule looks at the finished plan, so it does not matter why a file is
//! not going back, nor whether either end is real, held or exempt from undo.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::delta::{HeldAction, Return};
use super::held_plan::{keep_occupied_directories, seen};
use super::history::History;
use super::origins::Origin;
use super::plan::Order;
use super::{Body, Clash, Delta, Places, Plan, Version};
use crate::disk::layer::{Form, HeldLayer, HeldState};
use crate::paths::Selection;
use writeward_gate::journal::Edition;
use writeward_policy::policy::UndoScope;

pub struct LastCopies<'a> {
    history: &'a History,
    layer: Option<&'a HeldLayer>,
    force: bool,
    /// The real paths that differ from their pre-images, selected or not.
    changed: FxHashSet<PathBuf>,
}

/// What a plan puts at each path that it changes.
struct Outlook<'p> {
    real: FxHashMap<&'p Path, Option<&'p Version>>,
    held: FxHashMap<&'p Path, Option<&'p HeldState>>,
    left: FxHashSet<&'p Path>,
}

impl<'a> LastCopies<'a> {
    pub fn new(
        history: &'a History,
        layer: Option<&'a HeldLayer>,
        deltas: &[Delta],
        force: bool,
    ) -> Self {
        LastCopies {
            history,
            layer,
            force,
            changed: deltas.iter().map(|it| it.path.clone()).collect(),
        }
    }

    /// The order's selection, and the free paths that the selected files came from.
    pub fn with_origins(&self, order: &Order, deltas: &[Delta]) -> Vec<PathBuf> {
        if order.selection.is_empty() {
            return Vec::new();
        }
        let selection = Selection::of(order.selection);
        let selected = deltas.iter().filter(|it| selection.has(&it.path));
        let sources = selected.filter_map(|it| it.source.as_deref());
        let has_file = |path: &Path| seen(path, self.held_at(path).as_ref()).is_some();
        let origins = self.history.origins.all();
        let origins = origins.filter(|(path, _)| selection.has(path) && has_file(path));
        let origins = origins.flat_map(|(_, all)| all).map(Origin::path);
        let free = sources.chain(origins).filter(|path| !has_file(path));
        (order
            .selection
            .iter()
            .cloned()
            .chain(free.map(Path::to_owned)))
        .collect()
    }

    /// Leaves out of the plan each step that would remove a last copy.
    pub fn keep(&self, plan: &mut Plan, places: &Places) {
        loop {
            if let Some(layer) = self.layer {
                keep_occupied_directories(plan, layer, places);
            }
            let outlook = Outlook::of(plan);
            let (mut real, mut held) = (FxHashMap::default(), FxHashMap::default());
            let mut returns = Vec::new();
            let mut check = |path: &Path, going: &Version, is_held| {
                self.history.origins.at(path).iter().find_map(|origin| {
                    let (from, to) = (path.to_owned(), origin.path().to_owned());
                    returns.push(Return { from, to, is_held });
                    self.clash_of(origin, going, &outlook)
                })
            };
            for step in &plan.steps {
                if let Some(going) = step.now.as_ref().filter(|it| !it.is_dir()) {
                    let source = step.source.as_ref();
                    let clash = source.and_then(|it| self.real_clash(it, None, going, &outlook));
                    let clash = clash.or_else(|| check(&step.path, going, false));
                    real.extend(clash.map(|it| (step.path.clone(), it)));
                }
            }
            for path in plan.held.iter().map(|it| &*it.path) {
                if !self.history.origins.at(path).is_empty()
                    && let Some(going) = self.held_at(path).as_ref().and_then(HeldState::file)
                {
                    held.extend(check(path, going, true).map(|it| (path.to_owned(), it)));
                }
            }
            if real.is_empty() && held.is_empty() {
                plan.returns = returns;
                return;
            }
            held.extend(real);
            plan.give_up_with_held(held, places);
        }
    }

    fn held_at(&self, path: &Path) -> Option<HeldState> {
        HeldState::of(self.layer?, path)
    }

    /// The layer's entry at `path` once the plan has landed, unless it will be superseded.
    fn held_after(&self, path: &Path, outlook: &Outlook) -> Option<HeldState> {
        let planned = outlook.held.get(path).map(|it| it.cloned());
        let state = planned.unwrap_or_else(|| self.held_at(path));
        state.filter(|it| self.history.would_show(path, it))
    }

    /// Whether a session will find no file in the place of a directory above `path`.
    fn has_directories_above(&self, path: &Path, outlook: &Outlook) -> bool {
        path.ancestors().skip(1).all(|above| {
            let real = match outlook.real.get(above) {
                Some(wanted) => wanted.cloned(),
                None => Version::on_disk(above).ok().flatten(),
            };
            match self.held_after(above, outlook) {
                Some(held) if held.about.form == Form::Copy || !held.version.is_dir() => {
                    held.version.is_dir()
                }
                _ => real.is_none_or(|real| real.is_dir()),
            }
        })
    }

    /// Why `going`, which came from `origin`, must stay. `None` if it may go.
    fn clash_of(&self, origin: &Origin, going: &Version, outlook: &Outlook) -> Option<Clash> {
        match origin {
            Origin::Saved(source)
                if !self.force
                    && source.is_displaced(self.history.path_histories.get(&source.path)) =>
            {
                Some(Clash::Displaced)
            }
            Origin::Saved(source) => self.real_clash(&source.path, None, going, outlook),
            Origin::Real(path, edition) => self.real_clash(path, Some(*edition), going, outlook),
            Origin::Held(path, edition, first) => {
                let after = seen(path, self.held_after(path, outlook).as_ref());
                let after = after.filter(|_| self.has_directories_above(path, outlook));
                // The session may have linked the file first, and edited it at its origin later.
                let saved = self.history.held.first_file(path, None);
                let saved = saved.filter(|it| it.stamp.edition() == *edition);
                let is_back = after.is_some_and(|after| {
                    after.stamp.edition() == *edition
                        || (first.as_deref().or(saved)).is_some_and(|it| it.is_kept_in(&after))
                        || going.is_kept_in(&after)
                });
                match () {
                    _ if is_back => None,
                    _ if outlook.left.contains(&**path) => Some(Clash::Stranded),
                    _ => (!self.force).then_some(Clash::LastCopy),
                }
            }
        }
    }

    fn real_clash(
        &self,
        origin: &Path,
        edition: Option<Edition>,
        going: &Version,
        outlook: &Outlook,
    ) -> Option<Clash> {
        match outlook.real.get(origin) {
            Some(Some(wanted)) if !wanted.is_dir() => None,
            None if self.changed.contains(origin) => Some(Clash::Stranded),
            None if self.is_intact(origin, edition, going) => None,
            _ => (!self.force).then_some(Clash::LastCopy),
        }
    }

    /// Whether a real path that undo does not change has the file that came from it.
    fn is_intact(&self, origin: &Path, edition: Option<Edition>, going: &Version) -> bool {
        let now = match Version::on_disk(origin) {
            Ok(Some(now)) => now,
            Ok(None) => return false,
            // Undo plans again once it has unlocked the directory above it.
            Err(_) => return true,
        };
        let history = self.history;
        let is_as_saved = history.path_histories.get(origin).is_some_and(|past| {
            let saved = history.version(origin, past.newest());
            let saved = saved.filter(|it| it.body != Body::Real(origin.to_owned()));
            // With no step, the path is as it was at first, unless undo leaves such changes there.
            // The file that moved may be a later one, whose contents decide once they are saved.
            let is_the_file = match &past.interim {
                None => past.scope == UndoScope::All || saved.is_none(),
                Some(later) => later.contents.is_none() && past.is_own(now.stamp),
            };
            is_the_file && history.accounts_for(past, Some(now.stamp))
                || saved.is_some_and(|saved| saved.is_kept_in(&now))
        });
        is_as_saved || edition == Some(now.stamp.edition()) || going.is_kept_in(&now)
    }
}

impl Outlook<'_> {
    fn of(plan: &Plan) -> Outlook<'_> {
        let held = plan.held.iter().filter_map(|step| match &step.action {
            HeldAction::Put { wanted, .. } => Some((&*step.path, wanted.as_ref())),
            HeldAction::Release { .. } => None,
        });
        Outlook {
            real: (plan.steps.iter().map(|it| (&*it.path, it.wanted.as_ref()))).collect(),
            held: held.collect(),
            left: plan.left.iter().map(|it| &*it.path).collect(),
        }
    }
}
