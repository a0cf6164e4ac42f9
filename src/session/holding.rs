//! Finds a repo's held layer, lays it over a session's disk, and sums up what the session held.

mod running;
mod temporary;
mod tracked;

use std::cell::LazyCell;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};

pub use running::SessionLayer;
pub use temporary::TemporaryFiles;

use super::store::{Kind, Record, Store};
use writeward_gate::gate::{Gate, Holder};
use writeward_policy::policy::{Holding, Policy};
use writeward_store::disk::layer::{HeldLayer, Overlay, Viewer, seed};
use writeward_store::disk::{Disk, Real};
use writeward_store::held::links::{self, LinkIntoLayer};
use writeward_store::held::temporary::older_than;
use writeward_store::held::{HeldItem, Holdings, upkeep};
use writeward_sys::text::{home_path, printable};

/// What a session finds in the layer when it starts, or leaves there when it ends.
#[derive(Default)]
pub struct HeldSurvey {
    /// The protected files and settings that it sees.
    pub in_view: Vec<HeldItem>,
    /// The held files that it does not see, because it does not trust the session that held them.
    pub out_of_view: Vec<HeldItem>,
    pub superseded: Vec<HeldItem>,
    /// The directories in which it has held something, and whether each is a cache.
    pub touched: Vec<(PathBuf, bool)>,
    /// The links that it has landed, which work in sessions only.
    pub links: Vec<LinkIntoLayer>,
}

/// The checkout whose layer a repo uses: its own, or the main one of a linked worktree.
fn owner(policy: &Policy) -> &Path {
    let shared = policy.setup.places.shared_git_dir(policy.repo());
    shared.map_or(policy.repo(), |dir| match dir.ends_with(".git") {
        true => dir.parent().unwrap_or(dir),
        false => dir,
    })
}

/// Where the layer of the policy's checkout is or would be.
pub fn layer_dir(store: &Store, policy: &Policy) -> PathBuf {
    layer_dir_of(store, owner(policy))
}

pub fn layer_dir_of(store: &Store, owner: &Path) -> PathBuf {
    HeldLayer::dir_for(&store.held_dir(), owner)
}

/// Makes sure that the layer at `layer_dir` is this checkout's, before anything uses it.
pub fn bind_layer(store: &Store, policy: &Policy) -> Result<()> {
    let set_aside = HeldLayer::bind_to_checkout(&store.held_dir(), owner(policy))?;
    if set_aside > 0 {
        let _ = writeln!(
            std::io::stderr(),
            "writeward: what was held for an earlier checkout at {} is superseded and out of \
             view; `writeward held` lists it",
            home_path(owner(policy), policy.home())
        );
    }
    Ok(())
}

/// The repo's layer, if a session has ever held anything for it.
pub fn existing_layer(dir: &Path) -> Result<Option<HeldLayer>> {
    HeldLayer::open_existing(dir)
}

/// Every repo's layer. One that cannot be opened is left alone.
pub fn all_layers(store: &Store) -> impl Iterator<Item = HeldLayer> + use<> {
    let dirs = std::fs::read_dir(store.held_dir())
        .into_iter()
        .flatten()
        .flatten();
    let dirs =
        dirs.flat_map(|dir| [vec![dir.path()], HeldLayer::narrow_dirs(&dir.path())].concat());
    dirs.filter_map(|dir| existing_layer(&dir).ok()?)
}

/// Drops the held caches of each repo that no session has used for `age`, and those that do not
/// fit in `size`, newest first. What was left in `/tmp` goes at that age too.
///
/// Returns each repo and the bytes freed.
pub fn collect_caches(
    store: &Store,
    (age, size): (Duration, Option<u64>),
    dry_run: bool,
) -> Result<Vec<(PathBuf, u64)>> {
    let mut layers: Vec<HeldLayer> = all_layers(store).collect();
    layers.sort_by_cached_key(|layer| std::cmp::Reverse(layer.last_used()));
    let (real, mut kept, mut collected) = (Real::new(None), 0, Vec::new());
    for layer in layers {
        let is_old = layer.last_used().elapsed().unwrap_or_default() >= age;
        let holdings = Holdings {
            layer: &layer,
            lower: &real,
            checkout: None,
        };
        for path in older_than(&layer, age).iter().filter(|_| !dry_run) {
            let mut items = holdings.beneath(path);
            items.retain(|item| item.holding == Holding::State);
            layer
                .if_alone(|| ())
                .map_or(Ok(()), |()| upkeep::drop_items(&holdings, &items))?;
        }
        if !is_old && size.is_none() || layer.if_alone(|| ()).is_none() {
            continue;
        }
        let caches = upkeep::caches(&holdings);
        let copies = caches.iter().filter_map(|item| item.copy.as_ref());
        let bytes: u64 = copies.map(|(_, stat)| stat.room()).sum();
        if !is_old && size.is_some_and(|size| kept + bytes <= size) {
            kept += bytes;
        } else if !caches.is_empty() {
            if !dry_run {
                upkeep::collect(&holdings, &caches)?;
                upkeep::tidy_all(&holdings);
            }
            collected.push((layer.repo().to_owned(), bytes));
        }
    }
    Ok(collected)
}

/// Where a session with this policy keeps what it holds.
pub(super) fn place(store: &Store, record: &Record, policy: &Policy) -> Option<PathBuf> {
    policy.holds().then(|| match record.kind {
        Kind::Review => record.private_dir().join("held"),
        Kind::Run | Kind::Mount | Kind::Accept => {
            let shared = layer_dir(store, policy);
            let own = |it: String| HeldLayer::narrow_dir(&shared, owner(policy), &it);
            policy.narrowing().map(own).unwrap_or(shared)
        }
    })
}

/// `roots` are the directories that the session stages, if it does.
pub(super) fn open_layer(
    lower: Arc<dyn Disk>,
    (dir, record): (&Path, &Record),
    gate: &Arc<Gate>,
    roots: Option<Vec<PathBuf>>,
) -> Result<Arc<SessionLayer>> {
    let policy = gate.policy();
    if record.kind != Kind::Review {
        bind_layer(&Store::open()?, &policy)?;
    }
    let shared_dir = HeldLayer::shared_dir(dir);
    let inherited = (shared_dir != dir).then(|| HeldLayer::open(shared_dir, owner(&policy)));
    let (inherited, own) = (
        inherited.transpose()?,
        HeldLayer::open(dir, owner(&policy))?,
    );
    let stage = |roots: Vec<PathBuf>| -> Result<_> {
        let dir = record.staged_layer_dir();
        let is_new = !HeldLayer::exists(&dir);
        let staged = HeldLayer::open(&dir, policy.repo())?;
        if is_new {
            seed(&staged, &own, &roots)
                .with_context(|| format!("cannot fill {}", printable(&dir)))?;
        }
        Ok((staged, roots))
    };
    let staged = roots.map(stage).transpose()?;
    let viewer = Viewer::new(record.id.clone(), gate.clone());
    let overlay = match inherited {
        Some(shared) => Overlay::new(lower, viewer, shared, None).beneath_own(own, staged),
        None => Overlay::new(lower, viewer, own, staged),
    };
    let prepared = overlay.with_inherited().try_for_each(Overlay::prepare);
    (prepared.map_err(std::io::Error::from))
        .with_context(|| format!("cannot write to the held layer {}", printable(dir)))?;
    SessionLayer::new(overlay, dir, record).map(Arc::new)
}

impl HeldSurvey {
    /// The survey at the start. It lists only the files that were superseded since the last session.
    pub(super) fn of(overlay: &Overlay) -> HeldSurvey {
        let mut survey = HeldSurvey::take(overlay, |layer| sample(overlay, layer));
        survey.superseded.retain(|item| {
            let last_used = overlay.layer_for(&item.path).last_used();
            let last_used = last_used.duration_since(UNIX_EPOCH).unwrap_or_default();
            (item.real).is_some_and(|real| real.ctime.seconds >= last_used.as_secs() as i64)
        });
        (overlay.with_inherited().flat_map(Overlay::layers)).for_each(HeldLayer::mark_used);
        survey
    }

    fn take(overlay: &Overlay, paths: impl Fn(&HeldLayer) -> Vec<PathBuf>) -> HeldSurvey {
        let (policy, mut survey) = (overlay.viewer().gate.policy(), HeldSurvey::default());
        let layers = overlay
            .with_inherited()
            .flat_map(|it| it.layers().map(move |layer| (it, layer)));
        for (overlay, layer) in layers {
            let holdings = Holdings {
                layer,
                lower: overlay.lower(),
                checkout: Some(policy.repo()),
            };
            for item in holdings.listed_among(&paths(layer)) {
                let may_see =
                    (item.note.as_ref()).is_none_or(|it| overlay.viewer().may_see(&item.path, it));
                let list = match item.is_superseded {
                    _ if !std::ptr::eq(overlay.layer_for(&item.path), layer) => continue,
                    true => &mut survey.superseded,
                    false if !may_see => &mut survey.out_of_view,
                    false if item.is_directory() || overlay.shows_layer_at(&item.path) => {
                        &mut survey.in_view
                    }
                    false => continue,
                };
                list.push(item);
            }
        }
        survey.touched = overlay.touched();
        let listed = LazyCell::new(|| Vec::from_iter(overlay.layers().flat_map(HeldLayer::listed)));
        survey.touched.retain(|(path, _)| {
            overlay.has_entries_under(path)
                && is_worth_naming(overlay.layer_for(path), &policy, &listed, path)
        });
        survey
    }

    /// Sums up, and puts the layer in order. Call it once nothing uses the mirror any more.
    pub(super) fn at_end(overlay: &Overlay) -> HeldSurvey {
        // A stage that is carried on has the work of its earlier runs too.
        let is_staged = overlay.layers().count() > 1;
        let own = |layer: &HeldLayer| {
            if is_staged {
                layer.listed()
            } else {
                overlay.written()
            }
        };
        for layer in overlay.layers() {
            upkeep::tidy_after(overlay, layer, own(layer));
            layer.quota.settle();
            layer.mark_used();
        }
        HeldSurvey {
            links: links::find_and_remember(overlay),
            ..HeldSurvey::take(overlay, own)
        }
    }
}

/// Whether the layer has anything at or beneath `path` but `listed` files, which are named one by
/// one, and what the agent's profile expects it to leave.
fn is_worth_naming(layer: &HeldLayer, policy: &Policy, listed: &[PathBuf], path: &Path) -> bool {
    if policy.expects(path) {
        return false;
    }
    let names = writeward_sys::fs::read_dir(&layer.stored(path)).unwrap_or_default();
    match names.is_empty() {
        true => !listed.iter().any(|it| it == path),
        false => {
            (names.iter()).any(|name| is_worth_naming(layer, policy, listed, &path.join(name)))
        }
    }
}

/// The layer's listed paths. Of a large directory it takes only enough for the start to name it.
fn sample(overlay: &Overlay, layer: &HeldLayer) -> Vec<PathBuf> {
    const ENOUGH: usize = 100;
    let (listed, mut sample) = (layer.listed(), Vec::new());
    for siblings in listed.chunk_by(|one, other| one.parent() == other.parent()) {
        let mut in_view = 0;
        sample.extend(siblings.iter().cloned().take_while(|path| {
            in_view += usize::from(siblings.len() > ENOUGH && overlay.shows_layer_at(path));
            in_view <= ENOUGH
        }));
    }
    sample
}
