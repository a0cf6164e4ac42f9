//! Turns held entries into a plan for the engine, and records it as a session that undo can take back.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use rustc_hash::{FxHashMap, FxHashSet};

use super::delta::{HeldAction, HeldStep};
use super::engine::{self, Failure};
use super::exclusion::{self, IfBusy};
use super::path_history::ACCEPT;
use super::{Body, Clash, Delta, Places, Plan, Version};
use crate::disk::layer::{About, EntryDraft, Form, SavedEntry};
use crate::disk::sqlite::{head_of, side_files};
use crate::disk::{Disk, duplicate, install};
use crate::held::{HeldItem, Holdings, Indexes, KnownVersions, upkeep};
use crate::paths::with_ancestors;
use crate::sessions::{self, Record, Store};
use writeward_gate::gate::Contents;
use writeward_gate::journal::{Journal, Stamp};
use writeward_policy::policy::Holding;
use writeward_sys::fs::{self, Kind};
use writeward_sys::text::printable;

/// The mode of a directory that is made only on the way to an accepted entry.
const PARENT_MODE: u32 = 0o755;

/// One entry as it was when the person looked. A session may go on writing the held one.
pub struct Landing {
    pub item: HeldItem,
    snapshot: Option<EntryDraft>,
    /// The change at its path, and the removal of all that is in a directory which it replaces.
    deltas: Vec<Delta>,
}

impl Landing {
    /// The real entry, and what would replace it.
    pub fn versions(&self) -> io::Result<(Option<Version>, Option<Version>)> {
        let Delta { now, wanted, .. } = &self.deltas[0];
        Ok((now.clone(), wanted.clone()))
    }
}

/// What one accept lands.
pub struct Acceptance {
    pub landings: Vec<Landing>,
    record: Record,
    force: bool,
}

/// Adds what the `items` cannot land without: their directories, and the rest of a database.
pub fn complete(holdings: &Holdings, items: &mut Vec<HeldItem>) {
    let in_tree = || items.iter().filter(|item| item.saved_entry.is_none());
    let above = with_ancestors(in_tree().filter_map(|item| item.path.parent()));
    let mut wanted: FxHashSet<PathBuf> = above.into_iter().map(Path::to_owned).collect();
    wanted.extend(in_tree().flat_map(|item| holdings.layer.database_files(&item.path)));
    items.iter().for_each(|item| _ = wanted.remove(&item.path));
    let saved_entries: Vec<&SavedEntry> = items
        .iter()
        .filter_map(|it| it.saved_entry.as_ref())
        .collect();
    if !saved_entries.is_empty() {
        // A database's files are set aside one after the other.
        let is_relative = |other: &HeldItem| {
            saved_entries.iter().any(|saved_entry| {
                let head =
                    head_of(saved_entry.path()).unwrap_or_else(|| saved_entry.path().to_owned());
                let gap =
                    (other.saved_entry.as_ref()).map(|it| it.time.duration_since(saved_entry.time));
                gap.is_some_and(|gap| gap.as_secs() == 0)
                    && (other.path == head || side_files(&head).any(|it| it == other.path))
                    && holdings.layer.database_files(&head).len() > 1
            })
        };
        let relatives: Vec<HeldItem> = holdings.set_aside().filter(is_relative).collect();
        items.extend(relatives);
    }
    let caches = holdings.layer.cache_roots();
    let needed = wanted
        .iter()
        .filter_map(|path| holdings.item(path, &caches));
    // A directory's new mode is a change of its own.
    let is_mode = |it: &HeldItem| it.copy.is_some() && it.real.is_some_and(|real| real.is_dir());
    items.extend(needed.filter(|item| !is_mode(item)));
    items.sort_by(|one, other| one.path.cmp(&other.path));
    items.dedup_by(|later, first| later.path == first.path);
}

/// Takes a snapshot of each item that can land, and says why the others cannot. `record` is new,
/// and of the kind `Accept`.
pub fn prepare(
    holdings: &Holdings,
    items: Vec<HeldItem>,
    (mut record, force): (Record, bool),
) -> (Acceptance, Vec<Failure>) {
    record.held_layer = Some(holdings.layer.dir().to_owned());
    let landing = |item: HeldItem| {
        let (snapshot, deltas) = deltas_for(holdings, &item).unwrap_or_else(|error| {
            let delta = Delta {
                clash: Some(Clash::Unusable(format!("{error:#}"))),
                ..Delta::new(item.path.clone(), None, None)
            };
            (None, vec![delta])
        });
        Landing {
            item,
            snapshot,
            deltas,
        }
    };
    let mut acceptance = Acceptance {
        landings: items.into_iter().map(landing).collect(),
        record,
        force,
    };
    let plan = acceptance.plan(holdings, &Places::of(&acceptance.record, &[]));
    let left: FxHashSet<&Path> = plan.left.iter().map(|it| &*it.path).collect();
    (acceptance.landings).retain(|it| !left.contains(&*it.item.path));
    (acceptance, failures_of(&plan))
}

fn deltas_for(holdings: &Holdings, item: &HeldItem) -> Result<(Option<EntryDraft>, Vec<Delta>)> {
    let (path, now) = (&item.path, Version::on_disk(&item.path)?);
    let clash = clash_of(holdings, item)?;
    let (snapshot, wanted) = match &item.copy {
        None => (None, None),
        Some((stored, stat)) if stat.is_dir() => {
            anyhow::ensure!(
                item.saved_entry.is_none(),
                "a superseded directory cannot be accepted; its files are in {}",
                printable(stored)
            );
            (
                None,
                Some(directory(Stamp::from(*stat), stat.mode & 0o1777)),
            )
        }
        Some((stored, stat)) => {
            let draft = holdings.layer.draft();
            let copied = match with_held_keys(holdings.lower, item).zip(item.real) {
                Some((bytes, real)) => install(&draft, Contents::Bytes(&bytes), &real, false),
                None => duplicate(stored, stat, &draft),
            };
            (copied.map_err(io::Error::from)).context("cannot read the held copy")?;
            let wanted = Version::stored_at(&draft)?;
            (Some(draft), wanted)
        }
    };
    let mut deltas = vec![Delta::new(path.clone(), now, wanted)];
    let replaces_directory = snapshot.is_some() && deltas[0].is_dir_now();
    let mut pending = Vec::from_iter(replaces_directory.then(|| path.clone()));
    while let Some(directory) = pending.pop() {
        for name in fs::read_dir(&directory).map_err(io::Error::from)? {
            let child = directory.join(name);
            let removal = Delta::new(child.clone(), Version::on_disk(&child)?, None);
            pending.extend(removal.is_dir_now().then_some(child));
            deltas.push(removal);
        }
    }
    deltas.iter_mut().for_each(|it| it.clash.clone_from(&clash));
    Ok((snapshot, deltas))
}

fn clash_of(
    Holdings { layer, lower, .. }: &Holdings,
    item: &HeldItem,
) -> io::Result<Option<Clash>> {
    let path = item.path.as_path();
    let head = layer.database_of(path).unwrap_or_else(|| path.to_owned());
    let is_open = (layer.entry(&head)).is_ok_and(|stat| layer.is_open_database(&head, &stat));
    let real = lower.existing(path)?;
    let base = item.note.as_ref().and_then(|note| note.base.as_ref());
    // Times can miss an edit within one tick of the clock, and the contents cannot.
    let is_newer = (base.zip(real)).is_some_and(|(base, real)| match base.has_digest() {
        true => !base.has_contents_of(*lower, path, &real),
        false => {
            let is_work = real.kind == Kind::File && item.holding != Holding::Cache;
            is_work && !Stamp::same(Some(base.stamp), Some(real.into()))
        }
    });
    let is_as_listed = Stamp::same(real.map(Stamp::from), item.real.map(Stamp::from));
    Ok(match () {
        _ if is_open => Some(Clash::OpenDatabase),
        _ if item.saved_entry.is_some() => Some(Clash::SetAside),
        _ if item.is_superseded || is_newer || !is_as_listed => Some(Clash::Superseded),
        _ => None,
    })
}

fn directory(like: Stamp, mode: u32) -> Version {
    let stamp = Stamp { mode, ..like };
    let body = Body::None;
    Version { stamp, body }
}

fn failures_of(plan: &Plan) -> Vec<Failure> {
    let failure = |delta: &Delta| {
        let error = anyhow!(delta.clash.as_ref()?.reason());
        let path = delta.path.clone();
        Some(Failure { path, error })
    };
    plan.left.iter().filter_map(failure).collect()
}

/// The real file with a superseded copy's keys. The copy itself would undo changes to the others.
fn with_held_keys(lower: &dyn Disk, item: &HeldItem) -> Option<Vec<u8>> {
    let keys = item.note.as_ref()?.keys.as_ref();
    let (keys, mut real) = (keys.filter(|_| item.is_superseded)?, Vec::new());
    lower.open(&item.path).ok()?.read_to_end(&mut real).ok()?;
    keys.force_over(&real)
}

impl Acceptance {
    fn plan(&self, holdings: &Holdings, places: &Places) -> Plan {
        let deltas = self.landings.iter().flat_map(|it| &it.deltas);
        let mut deltas: FxHashMap<&Path, Delta> =
            deltas.map(|it| (&*it.path, it.clone())).collect();
        let placed = (self.landings.iter().map(|it| &it.deltas[0]))
            .filter(|it| it.wanted.is_some() && (self.force || it.clash.is_none()));
        let own = fs::stat(holdings.layer.dir()).map(Stamp::from);
        for parent in with_ancestors(placed.filter_map(|it| it.path.parent())) {
            if let (Ok(own), Err(nix::Error::ENOENT)) = (own, fs::stat(parent)) {
                let made = || Delta::new(parent.into(), None, Some(directory(own, PARENT_MODE)));
                deltas.entry(parent).or_insert_with(made);
            }
        }
        let mut deltas: Vec<Delta> = deltas.into_values().collect();
        deltas.sort_unstable_by(|one, other| one.path.cmp(&other.path));
        let mut plan = Plan::new(deltas, &[], self.force, places);
        // A deleted directory stays if some of its entries were not accepted, and that is not
        // reported.
        (plan.left).retain(|it| it.wanted.is_some() || !matches!(it.clash, Some(Clash::Occupied)));
        plan
    }

    /// Lands the snapshots, and gives the record by which undo takes that back.
    pub fn land(&self, store: &Store, holdings: &Holdings) -> Result<(Record, Vec<Failure>)> {
        let mut record = self.record.clone();
        let earlier = store.all()?;
        record.started = jiff::Timestamp::now();
        let _claim = store.create(&mut record)?;
        let places = Places::of(&record, &[]);
        let _exclusion = exclusion::take(&places, IfBusy::Wait)?;
        let is_accept = |it: &&Record| it.kind == sessions::Kind::Accept && it.repo == record.repo;
        for accept in earlier.iter().filter(is_accept) {
            // An error is ignored here, since undo reports a damaged record.
            let _ = engine::sweep(&accept.journal_dir());
        }
        let journal = Arc::new(Journal::append_to(&record.journal_dir(), ACCEPT)?);
        std::fs::write(record.log_path(), "")?;
        record.save()?;
        std::fs::File::open(record.file())?.sync_all()?;

        let mut plan = self.plan(holdings, &places);
        let is_left: FxHashSet<&Path> = plan.left.iter().map(|it| &*it.path).collect();
        let release = |Landing { item, snapshot, .. }: &Landing| {
            let about = About {
                form: match (&item.saved_entry, holdings.layer.about(&item.path)) {
                    (None, Some(about)) if snapshot.is_none() => about.form,
                    _ => Form::Copy,
                },
                note: item.note.clone(),
                is_outside_tree: item.saved_entry.is_some(),
            };
            let shown = snapshot.as_deref().map(Path::to_owned);
            HeldStep {
                path: item.path.clone(),
                action: HeldAction::Release {
                    about,
                    shown: shown.unwrap_or_else(|| holdings.layer.stored(&item.path)),
                    saved_entry: item.saved_entry.clone().map(Box::new),
                },
            }
        };
        let landing = (self.landings.iter()).filter(|it| !is_left.contains(&*it.item.path));
        plan.held = landing.map(release).collect();
        // A directory that showed only for its entries goes from the layer too, and undo needs it.
        let released = FxHashSet::from_iter(plan.held.iter().map(|it| it.path.clone()));
        let is_implied = |step: &&Delta| step.wants_dir() && !released.contains(&step.path);
        for Delta { path, .. } in plan.steps.iter().filter(is_implied) {
            let about = holdings.layer.about(path);
            let about = about.filter(|it| it.form == Form::DeletedDirectory);
            plan.held.extend(about.map(|about| HeldStep {
                path: path.clone(),
                action: HeldAction::Release {
                    about,
                    shown: holdings.layer.stored(path),
                    saved_entry: None,
                },
            }));
        }
        plan.held.sort_by(|one, other| one.path.cmp(&other.path));
        let mut failures = failures_of(&plan);
        failures.extend(engine::land(&plan, &journal, &places, &mut |_, _| {})?);
        let known = KnownVersions::new(holdings.layer.dir(), &record.repo);
        let (mut indexes, failed) = (Indexes::default(), failures.iter().map(|it| &*it.path));
        let failed: FxHashSet<&Path> = failed.collect();
        for step in plan.steps.iter().filter(|it| !failed.contains(&*it.path)) {
            if !step.is_dir_now() && !step.wants_dir() {
                known.record_accepted(&step.path, step.now.is_none(), &mut indexes);
            }
        }
        upkeep::tidy(holdings, plan.held.into_iter().map(|it| it.path).collect());
        Ok((record, failures))
    }
}
