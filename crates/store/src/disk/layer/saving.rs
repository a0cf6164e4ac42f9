//! Has the session's journal save what the layer had, before a held change replaces it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::Result;
use nix::errno::Errno;
use serde_json::json;

use super::change::Change;
use super::visibility::Visibility;
use super::{About, HeldLayer, HeldState};
use crate::disk::Disk;
use writeward_gate::audit::{Caller, Event};
use writeward_gate::gate::{Meter, Operation};
use writeward_gate::journal::{Crossing, HeldChange, Journal};
use writeward_policy::policy::{Act, UndoScope};
use writeward_sys::fs::{self, Identity, RenameMode, Stat};

impl Change<'_> {
    /// It may copy a file, so the layer must not be locked.
    pub fn save(&self, path: &Path) -> Result<()> {
        let Some((journal, scope)) = self.journal_for(path) else {
            return Ok(());
        };
        let (layer, hold) = (self.layer(path), self.permit.hold(path));
        let has_author = hold.is_none_or(|it| it.holding.is_listed());
        let author = has_author.then(|| layer.note(path).ok()??.author).flatten();
        let stored = self.stored_unless_staged(path);
        let change = HeldChange {
            path,
            stored: stored.as_deref(),
            scope,
            program: self.permit.program(),
            is_last_use: matches!(self.permit.operation(), Operation::Unlink),
            is_foreign: author.is_some_and(|it| it.session != self.overlay.viewer.session),
        };
        let saved = journal.before_held(&change, || json!(layer.about(path)));
        saved.map_err(|error| self.refuse(path, &format!("{error:#}")))
    }

    /// Saves the deletions inside a deleted `real` directory, which go if a file takes its place.
    pub fn save_deletions_in(&self, path: &Path, real: Option<Stat>) -> Result<()> {
        let mut saved = Ok(());
        if real.is_some_and(|real| real.is_dir()) && self.journal_for(path).is_some() {
            self.layer(path).any_beneath(path, |path, _| {
                saved = self.save(path);
                saved.is_err()
            });
        }
        saved
    }

    /// Whether undo may change either end of a move or a link.
    pub fn is_journaled(&self, ends: [&Path; 2]) -> bool {
        let gate = &self.overlay.viewer.gate;
        let policy = gate.policy();
        gate.journal().is_some() && ends.iter().any(|it| policy.journals_held(it).is_some())
    }

    /// Tells the journal that the file which is seen at `from` is about to be at `to` as well.
    pub fn record_transfer(&self, from: &Path, to: &Path) -> Result<()> {
        let Some(journal) = self.overlay.viewer.gate.journal() else {
            return Ok(());
        };
        let is_link = matches!(self.permit.operation(), Operation::Link { .. });
        let is_held = matches!(self.overlay.visibility(from)?, Visibility::Held(_));
        if is_held && !is_link {
            self.save(from)?;
        }
        // A stage's layer begins with copies, and it is the original that undo must bring back.
        let has_file = |layer: &&HeldLayer| {
            let state = HeldState::of(layer, from);
            state.is_some_and(|it| it.file().is_some() && !it.is_superseded_at(from))
        };
        let original = || self.overlay.layers().find(has_file);
        let stored = is_held.then(|| original().unwrap_or(self.layer(from)).stored(from));
        let crossing = Crossing {
            from,
            to,
            stored: stored.as_deref(),
            is_link,
            replaces: self.overlay.existing(to)?.is_some(),
            // Beneath a stage, no real file is the session's own.
            is_foreign: self.stored_unless_staged(from).is_none()
                || !self.overlay.viewer.would_land(from, Act::Modify),
        };
        // A stage may have moved the real file here along with its directory.
        let (policy, real) = (self.overlay.viewer.gate.policy(), self.lower().locate(from));
        let is_real = |it: &Path| policy.working_dirs().iter().any(|dir| it.starts_with(dir));
        let carried = (real.as_deref().ok()).filter(|it| !is_held && *it != from && is_real(it));
        let earlier = carried.map(|origin| Crossing {
            from: origin,
            to: from,
            replaces: true,
            ..crossing
        });
        let mut crossings = earlier.iter().chain([&crossing]);
        let recorded = crossings.try_for_each(|it| journal.transfer(it, self.permit.program()));
        recorded.map_err(|error| self.refuse(from, &format!("{error:#}")))
    }

    /// The gate has logged the change as held already, so this adds why it failed after all.
    fn refuse(&self, path: &Path, reason: &str) -> Errno {
        let program = self.permit.program().map(Into::into);
        let _ = self.overlay.viewer.gate.log().append(&Event {
            op: self.permit.operation().op(),
            path: Some(path),
            to: None,
            host: None,
            allowed: false,
            rule: reason,
            cause: None,
            caller: &Caller::new(None, None, program, Vec::new()),
            scratch: false,
            expected: false,
            remedy: None,
            obstacle: None,
        });
        Errno::EDQUOT
    }

    /// Adds to `meter` that `file`, which stays open, is saved again after each turn or checkpoint.
    pub fn saving_at_marks(
        &self,
        path: &Path,
        file: &File,
        meter: impl Meter + 'static,
    ) -> Result<Box<dyn Meter>> {
        let (Some((journal, scope)), Some(stored)) =
            (self.journal_for(path), self.stored_unless_staged(path))
        else {
            return Ok(Box::new(meter));
        };
        Ok(Box::new(OpenFile {
            meter,
            epoch: journal.epoch(),
            journal: journal.clone(),
            identity: fs::fstat(file)?.identity,
            about: self.layer(path).about(path),
            path: path.to_owned(),
            stored,
            scope,
        }))
    }

    fn journal_for(&self, path: &Path) -> Option<(&Arc<Journal>, UndoScope)> {
        let gate = &self.overlay.viewer.gate;
        let journal = gate.journal()?;
        let of_cache = || (self.saves_in_cache(path, journal)).then_some(UndoScope::Losses);
        Some((
            journal,
            gate.policy().journals_held(path).or_else(of_cache)?,
        ))
    }

    /// A cache is not saved. But undo takes away what is moved out of one, so an entry that was
    /// there before must be able to go back. And a file that was moved in may be the only copy.
    fn saves_in_cache(&self, path: &Path, journal: &Journal) -> bool {
        let is_saved = |path: &Path| self.overlay.saved_in_caches.read().contains(path);
        if is_saved(path) {
            return true;
        }
        let (layer, policy) = (self.layer(path), self.overlay.viewer.gate.policy());
        let leaves = |from: &Path, to: &Path| {
            path.starts_with(from)
                && (policy.journals_held(to).is_some() || is_saved(to))
                && (fs::birth_time(&layer.stored(path)).is_none_or(|it| it <= journal.last_mark())
                    || self.lower().existing(path) != Ok(None))
        };
        let was_moved_in = || (layer.note(path)).is_ok_and(|it| it.is_some_and(|it| it.moved_in));
        let saves = match (self.permit.operation(), self.permit.path()) {
            (Operation::Create { .. } | Operation::Mkdir { .. }, _) => false,
            (Operation::Rename { to, mode }, from) => {
                leaves(from, to)
                    || mode == RenameMode::Exchange && leaves(to, from)
                    || was_moved_in()
            }
            _ => was_moved_in(),
        };
        if saves {
            self.overlay.keep_saving(path);
        }
        saves
    }

    fn stored_unless_staged(&self, path: &Path) -> Option<PathBuf> {
        let layer = self.layer(path);
        let is_staged = (self.overlay.layers().skip(1)).any(|it| std::ptr::eq(it, layer));
        (!is_staged).then(|| layer.stored(path))
    }
}

struct OpenFile<M> {
    meter: M,
    journal: Arc<Journal>,
    epoch: u64,
    identity: Identity,
    about: Option<About>,
    path: PathBuf,
    stored: PathBuf,
    scope: UndoScope,
}

impl<M: Meter> Meter for OpenFile<M> {
    fn check(&mut self, bytes: u64) -> std::result::Result<(), String> {
        let epoch = self.journal.epoch();
        if epoch != self.epoch
            && fs::stat(&self.stored).is_ok_and(|it| it.identity == self.identity)
        {
            let change = HeldChange {
                path: &self.path,
                stored: Some(&self.stored),
                scope: self.scope,
                program: None,
                is_last_use: false,
                is_foreign: false,
            };
            let saved = self.journal.before_held(&change, || json!(self.about));
            saved.map_err(|error| format!("{error:#}"))?;
        }
        self.epoch = epoch;
        self.meter.check(bytes)
    }
}
