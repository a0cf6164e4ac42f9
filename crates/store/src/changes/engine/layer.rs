//! The steps of a plan that change the held layer.

use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Failure;
use crate::changes::delta::{HeldAction, HeldStep};
use crate::changes::{Delta, Places, Plan};
use crate::disk::layer::{About, Base, Form, HeldLayer, HeldState, Note};
use crate::disk::sqlite::side_files;
use crate::disk::{Disk, Real};
use writeward_gate::journal::{HeldChange, Journal};
use writeward_policy::policy::{Holding, UndoScope};
use writeward_sys::fs;

/// Saves what the layer has at each step's path.
pub(super) fn save(plan: &Plan, layer: &HeldLayer, journal: &Journal) -> Result<()> {
    for HeldStep { path, action } in &plan.held {
        let stored = layer.stored(path);
        let (file, about) = match action {
            HeldAction::Release { about, shown, .. } => (shown, Some(about.clone())),
            // Adding a superseded copy replaces nothing.
            HeldAction::Put {
                wanted: Some(wanted),
                ..
            } if wanted.about.is_outside_tree => continue,
            HeldAction::Put { wanted, .. } => {
                if wanted
                    .as_ref()
                    .map_or_else(|| is_real_leaf(path), |it| !it.version.is_dir())
                {
                    // If it is a directory, its entries go with it.
                    save_entries(path, layer, journal)?;
                }
                (&stored, layer.about(path))
            }
        };
        save_one(path, (file, about), *file != stored, journal)?;
    }
    Ok(())
}

fn is_real_leaf(path: &Path) -> bool {
    fs::stat(path).is_ok_and(|real| !real.is_dir())
}

fn save_entries(directory: &Path, layer: &HeldLayer, journal: &Journal) -> Result<()> {
    let mut pending = layer.children(directory);
    while let Some(path) = pending.pop() {
        save_one(
            &path,
            (&layer.stored(&path), layer.about(&path)),
            false,
            journal,
        )?;
        pending.extend(layer.children(&path));
    }
    Ok(())
}

fn save_one(
    path: &Path,
    (file, about): (&Path, Option<About>),
    is_last_use: bool,
    journal: &Journal,
) -> Result<()> {
    let change = HeldChange {
        path,
        stored: Some(file),
        scope: UndoScope::All,
        program: None,
        is_last_use,
        is_foreign: false,
    };
    journal.before_held(&change, || serde_json::json!(about))
}

/// Opens each held directory of the plan that the session closed to its owner, since the plan could
/// not look into it. Tells whether there was one.
pub fn unlock_held(plan: &Plan, journal: &Journal, places: &Places) -> Result<bool> {
    let Some(layer) = places.layer_if(!plan.held.is_empty())? else {
        return Ok(false);
    };
    let is_locked = |it: &HeldState| it.version.is_dir() && it.version.stamp.mode & 0o500 != 0o500;
    let mut has_unlocked = false;
    for HeldStep { path, action } in &plan.held {
        if matches!(action, HeldAction::Put { wanted, .. } if !wanted.as_ref().is_some_and(is_locked))
            && let Some(now) = HeldState::of(&layer, path).filter(is_locked)
        {
            save_one(path, (&layer.stored(path), Some(now.about)), false, journal)?;
            (layer.edit()?).own_directory(path, now.version.stamp.mode | 0o700)?;
            has_unlocked = true;
        }
    }
    Ok(has_unlocked)
}

/// Carries out the steps, but for those at whose path the real disk could not be changed.
pub(super) fn change(plan: &Plan, layer: &HeldLayer, failed: &FxHashSet<&Path>) -> Vec<Failure> {
    let mut editor = LayerEditor {
        looked_into: FxHashSet::default(),
        layer,
        real: Real::new(None),
        landed: plan.steps.iter().map(|it| (&*it.path, it)).collect(),
    };
    let steps = || plan.held.iter().filter(|it| !failed.contains(&*it.path));
    let mut failures = Vec::new();
    let failure = |path: &Path, done: io::Result<()>| {
        let error = done.context("cannot change the held layer").err()?;
        let path = path.to_owned();
        Some(Failure { path, error })
    };
    for HeldStep { path, action } in steps() {
        if let HeldAction::Put { wanted, displaces } = action {
            failures.extend(failure(path, editor.put(path, wanted.as_ref(), *displaces)));
        }
    }
    let unplaced = FxHashSet::from_iter(failures.iter().map(|it| it.path.clone()));
    // Entries go first: a directory may become read-only, and a database needs its side files.
    for HeldStep { path, action } in steps().rev().filter(|it| !unplaced.contains(&it.path)) {
        let done = match action {
            HeldAction::Release {
                saved_entry: Some(saved_entry),
                ..
            } => saved_entry.discard(),
            HeldAction::Release { about, .. } => editor.release(path, about.note.as_ref()),
            // What is left in a directory that a real file has replaced would be out of view.
            HeldAction::Put { wanted: None, .. } if is_real_leaf(path) => editor.set_aside(path),
            HeldAction::Put { wanted, .. } => editor.set_directory_mode(path, wanted.as_ref()),
        };
        failures.extend(failure(path, done));
    }
    layer.quota.settle();
    failures
}

struct LayerEditor<'a> {
    layer: &'a HeldLayer,
    real: Real,
    landed: FxHashMap<&'a Path, &'a Delta>,
    /// The directories above the entries that have been put back.
    looked_into: FxHashSet<&'a Path>,
}

impl<'a> LayerEditor<'a> {
    fn put(
        &mut self,
        path: &'a Path,
        wanted: Option<&HeldState>,
        displaces: bool,
    ) -> io::Result<()> {
        let note = wanted.and_then(|it| it.about.note.as_ref());
        let note = note.map(|note| self.over_restored_file(path, note));
        let now = HeldState::of(self.layer, path);
        // A directory's entries have steps of their own, unless a real file has superseded them.
        let is_replaced = |now: &HeldState| !now.version.is_dir() || now.is_superseded_at(path);
        let sets_aside = displaces && now.as_ref().is_some_and(is_replaced);
        if let Some((now, wanted)) = now.zip(wanted).filter(|_| !displaces)
            && !wanted.about.is_outside_tree
            && !now.version.is_dir()
            && now.looks_like(wanted)
        {
            // A session may have the entry open, so it keeps its inode.
            return Ok(self.layer.edit()?.set_note(path, note.as_ref())?);
        }
        let entry = wanted.map(|it| self.layer.prepare(it.about.form, &it.version));
        let (entry, editor) = (entry.transpose()?, self.layer.edit()?);
        if let Some(entry) =
            (entry.as_ref()).filter(|_| wanted.is_some_and(|it| it.about.is_outside_tree))
        {
            return Ok(editor.add_superseded(path, note, entry)?);
        }
        if wanted.is_none_or(|it| it.about.form == Form::Copy) {
            let is_new = |above: &&'a Path| self.looked_into.insert(*above);
            let mut above = path.ancestors().skip(1).take_while(is_new);
            above.try_for_each(|it| editor.look_into_if_deleted(it))?;
        }
        if sets_aside {
            editor.set_aside(path)?;
        }
        Ok(editor.restore(path, note.as_ref(), entry)?)
    }

    /// A real file that undo has put back is a copy, with a new inode. An entry that covered the
    /// original must cover the copy, or it would count as superseded.
    fn over_restored_file(&self, path: &Path, note: &Note) -> Note {
        let is_back = |path: &Path, base: Option<&Base>| {
            // A directory that was there all along is still the one that the note describes.
            let step = self
                .landed
                .get(path)
                .filter(|it| !(it.is_dir_now() && it.wants_dir()));
            let wanted = step.and_then(|it| it.wanted.as_ref());
            wanted.zip(base).is_some_and(|(it, Base { stamp, .. })| {
                (stamp.ino, stamp.mode) == (it.stamp.ino, it.stamp.mode)
                    && (it.is_dir() || stamp.is_unwritten_in(&it.stamp))
            })
        };
        let mut note = note.clone();
        if is_back(path, note.base.as_ref()) {
            let real = self.real.stat(path).ok();
            note.base = real.map(|real| Base::with_digest(&self.real, path, &real));
        }
        for (side, base) in side_files(path).zip(note.sides.iter_mut().flatten()) {
            if is_back(&side, base.as_ref()) {
                *base = self.real.stat(&side).ok().as_ref().map(Base::from_stat);
            }
        }
        note
    }

    fn set_aside(&self, path: &Path) -> io::Result<()> {
        Ok(self.layer.edit()?.set_aside(path)?)
    }

    fn set_directory_mode(&self, path: &Path, wanted: Option<&HeldState>) -> io::Result<()> {
        match wanted.filter(|it| it.about.form == Form::Copy && it.version.is_dir()) {
            Some(it) => Ok((self.layer.edit()?).own_directory(path, it.version.stamp.mode)?),
            None => Ok(()),
        }
    }

    /// Lays the entry over what has just landed. So it makes no difference any more, unless a
    /// session has written to it since it was shown, or still does.
    fn release(&self, path: &Path, shown: Option<&Note>) -> io::Result<()> {
        let real = self.real.existing(path)?;
        let form = self.layer.about(path).map(|about| about.form);
        if real.is_none() && form == Some(Form::DeletedDirectory) {
            // It would hide the next directory of that name.
            return Ok(self.layer.edit()?.restore(path, None, None)?);
        }
        let real = real.filter(|real| !real.is_dir());
        let base = real.map(|real| Base::with_digest(&self.real, path, &real));
        let holding = match self.layer.is_cache(path, shown) {
            true => Holding::Cache,
            false => shown.map_or(Holding::State, |note| note.holding),
        };
        let editor = self.layer.edit()?;
        let old = editor.note(path).ok().flatten();
        let old = old.unwrap_or_else(|| Note::new(holding));
        let note = Note {
            sides: (old.sides.as_ref()).map(|_| Base::of_sides(&self.real, path)),
            base,
            mode: None,
            keys: None,
            ..old
        };
        Ok(editor.set_note(path, Some(&note))?)
    }
}
