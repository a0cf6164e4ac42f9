//! Translates fuser's calls and replies, and nothing more.

mod convert;
mod notifier;
mod requests;

use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use anyhow::{Context, Result, anyhow};
use fuser::{Config, MountOption, Session, SessionUnmounter};
use parking_lot::Mutex;

use crate::mirror::Mirror;
use notifier::Notifier;
use requests::Requests;

/// A mirror that is answering the kernel.
pub struct Served {
    workers: JoinHandle<std::io::Result<()>>,
    unmounter: Unmounter,
}

#[derive(Clone)]
pub struct Unmounter(Arc<Mutex<SessionUnmounter>>);

/// Serves a FUSE `device` that someone else has mounted.
#[cfg(target_os = "linux")]
pub fn serve(mirror: Arc<Mirror>, device: std::os::fd::OwnedFd) -> Result<Served> {
    // The kernel admits only processes of the namespace that mounted it.
    let session = Session::from_fd(
        Requests::new(mirror.clone()),
        device,
        fuser::SessionACL::All,
        config(),
    );
    start(
        &mirror,
        session.context("the kernel did not accept the mirror")?,
    )
}

/// Mounts the mirror where every process of this user can see it.
pub fn mount(mirror: Arc<Mirror>, mountpoint: &Path) -> Result<Served> {
    let mut config = config();
    config.mount_options = vec![
        MountOption::FSName("writeward".into()),
        MountOption::NoSuid,
        MountOption::NoDev,
    ];
    start(
        &mirror,
        Session::new(Requests::new(mirror.clone()), mountpoint, &config)?,
    )
}

fn config() -> Config {
    let mut config = Config::default();
    // More workers than cores, since a worker may wait for the disk.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    config.n_threads = Some(cores.clamp(4, 16));
    config
}

fn start(mirror: &Arc<Mirror>, mut session: Session<Requests>) -> Result<Served> {
    let unmounter = Unmounter(Arc::new(Mutex::new(session.unmount_callable())));
    mirror
        .attach(Box::new(Notifier(session.notifier())))
        .context("cannot start a thread")?;
    let workers = std::thread::Builder::new()
        .name("fuse".into())
        .spawn(move || session.run());
    Ok(Served {
        workers: workers.context("cannot start a thread")?,
        unmounter,
    })
}

impl Served {
    /// Returns when the mount is gone.
    pub fn wait(self) -> Result<()> {
        let ended = self
            .workers
            .join()
            .map_err(|_| anyhow!("a worker of the mirror panicked"))?;
        ended.context("the mirror lost its connection to the kernel")
    }

    pub fn unmounter(&self) -> Unmounter {
        self.unmounter.clone()
    }
}

impl Unmounter {
    pub fn unmount(&self) -> std::io::Result<()> {
        self.0.lock().unmount()
    }
}
