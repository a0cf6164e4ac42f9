//! Serves a tree by node and handle, as the kernel asks for it. Every change goes through the gate.

mod asking;
mod attributes;
mod cache;
mod coherence;
mod entries;
mod handle;
mod held;
mod links;
mod listing;
mod lock_table;
mod locking;
mod looking;
mod nodes;
mod opening;
mod pages;
mod recent;
mod setting;
mod transfer;
mod watches;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context;
use parking_lot::{Mutex, RwLock};

use crate::disk::{Disk, View};
use crate::gate::Gate;
use crate::text::printable;
use attributes::Presenter;
use cache::Chores;
use locking::Locks;
use nodes::Nodes;
use pages::Turnstiles;
use recent::Recent;
use watches::Watches;

pub use attributes::{Attributes, Entry};
pub use cache::KernelCache;
pub use handle::HandleId;
pub use listing::Listed;
pub use locking::{Lock, LockRequest};
pub use looking::Found;
pub use nodes::NodeId;
pub use pages::{Loan, Opened};

pub struct Config {
    /// The real directory that the mount shows.
    pub root: PathBuf,
    pub gate: Arc<Gate>,
    pub disk: Arc<dyn Disk>,
    pub scratch_dir: PathBuf,
    /// Where lanes are mounted, and mounted from. These and their ancestors keep their nodes.
    pub pinned: Vec<PathBuf>,
    /// Otherwise everything shows as the user's own, since the namespace maps no one else.
    pub real_owners: bool,
}

pub struct Mirror {
    gate: Arc<Gate>,
    view: View,
    presenter: Presenter,
    pinned: HashSet<PathBuf>,
    /// Never held across a system call.
    nodes: Mutex<Nodes>,
    /// Shared while a path is in use. Moving a directory takes it whole, so that nothing appears
    /// beneath the directory between its verdict and the move.
    paths: RwLock<()>,
    watches: Watches,
    recent: Recent,
    chores: Chores,
    locks: Locks,
    turnstiles: Turnstiles,
    kernel: OnceLock<Box<dyn KernelCache>>,
}

impl Mirror {
    pub fn new(config: Config) -> anyhow::Result<Arc<Self>> {
        let root = config.root;
        let stat = config
            .disk
            .stat(&root)
            .with_context(|| format!("cannot read {}", printable(&root)))?;
        let home_device = config
            .disk
            .stat(config.gate.policy().repo())
            .unwrap_or(stat)
            .identity
            .device;
        let mirror = Arc::new(Self {
            gate: config.gate,
            view: View::new(config.disk, config.scratch_dir),
            presenter: Presenter::new(home_device, config.real_owners),
            pinned: config
                .pinned
                .iter()
                .flat_map(|path| path.ancestors())
                .map(Path::to_owned)
                .collect(),
            nodes: Mutex::new(Nodes::new(&root, &stat)),
            paths: RwLock::default(),
            watches: Watches::new(),
            recent: Recent::new(),
            chores: Chores::new().context("cannot make a pipe")?,
            locks: Locks::default(),
            turnstiles: Turnstiles::default(),
            kernel: OnceLock::new(),
        });
        mirror.watch(nodes::ROOT, &root);
        Ok(mirror)
    }

    /// Starts keeping the kernel's caches true.
    pub fn attach(self: &Arc<Self>, kernel: Box<dyn KernelCache>) -> std::io::Result<()> {
        let _ = self.kernel.set(kernel);
        let mirror = self.clone();
        std::thread::Builder::new()
            .name("coherence".into())
            .spawn(move || mirror.keep_coherent())
            .map(drop)
    }

    pub fn gate(&self) -> &Gate {
        &self.gate
    }

    /// Where the scratch files that were never removed are kept.
    pub fn leftovers(&self) -> Vec<PathBuf> {
        self.view.leftovers()
    }

    /// Closes what is still open. The kernel drops its last releases when a mount goes away.
    pub fn finish(&self) {
        let open = self.nodes.lock().handles().cloned().collect::<Vec<_>>();
        for handle in open {
            self.release(handle.id);
            // A worker may be releasing it too, and the journal must hear before the session ends.
            handle.backing.write().lease = None;
        }
    }
}
