//! A session whose mirror is mounted beside the repo, with Landlock or Seatbelt round it.

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};

use super::command::GuardedCommand;
use super::enclosure::{Enclosed, Enclosure, SessionFiles};
use super::fence::{self, Fence};
use super::guard::{Draft, Guard, Shape};
use super::init::{self, Child};
use super::link::{Link, LinkMessage};
use super::mountpoint;
use super::stdio::Stdio;
use super::view::MountPlace;
use crate::confine::direct::OwnPlaces;
use crate::fuse;
use crate::policy::Policy;
use crate::sys::process::{adopt_orphans, fork};
use crate::text::printable;

/// The fields are dropped from the top.
struct Beside {
    link: Link,
    _init: Child,
    view: MountPlace,
    served: Option<fuse::Served>,
    shape: Shape,
    fence: Box<dyn Fence>,
}

/// Forks init, which waits. Nothing is mounted yet.
pub fn begin(
    draft: &mut Draft,
    command: &GuardedCommand,
    files: &SessionFiles,
) -> Result<Enclosed> {
    let view = MountPlace::claim(&draft.store, draft.policy.repo())?;
    let places = OwnPlaces {
        view: view.mountpoint.clone(),
        temp: view.temp.clone(),
        brief: files.brief.clone(),
        channel: files.channel.clone(),
        terminals: Stdio::terminals(),
    };
    let mut command = command.clone();
    let starts_in_repo = command.dir.starts_with(draft.policy.repo());
    if let Ok(below) = command.dir.strip_prefix(draft.policy.repo()) {
        command.dir = view.mountpoint.iter().chain(below).collect();
        command.set("PWD", command.dir.clone());
    }
    command.set_temp_dir(&view.temp);
    // Claude Code looks here, and then in /tmp.
    command.set("CLAUDE_CODE_TMPDIR", &view.temp);
    move_temporary_databases(&draft.policy, &mut command, &view.temp);
    files.tell(&mut command);
    let mut fence = fence::build(draft, &places, &mut command)?;

    if !starts_in_repo {
        draft.record.notes.push(format!(
            "the command starts outside the repo, which it can change only at {}",
            printable(&view.mountpoint)
        ));
    }

    let stdio = Stdio::plan(false)?;
    let (link, theirs) = Link::pair()?;
    let supervise = || -> Result<()> {
        let own = [theirs.as_fd().as_raw_fd(), view.lock()];
        stdio.install(&[&own[..], fence.descriptor().as_slice()].concat())?;
        init::leave_group()?;
        adopt_orphans()?;
        theirs.expect(&LinkMessage::Proceed)?;
        let kill_group = |group| _ = killpg(group, Signal::SIGKILL);
        init::run(&theirs, &command, || fence.restrict(), kill_group)?;
        Ok(theirs.send(&LinkMessage::Emptied)?)
    };
    // A supervisor that was killed cannot clear up after itself.
    let in_init = || theirs.report(supervise().inspect_err(|_| view.clear()));
    adopt_orphans()?;
    let init = Child(fork(in_init).context("cannot fork")?);

    fence.meet_init(init.0)?;
    draft.record.mountpoint = Some(view.mountpoint.clone());
    let beside = Beside {
        link,
        _init: init,
        view,
        served: None,
        shape: Shape::of_repo(&draft.policy),
        fence,
    };
    Ok((Box::new(beside), stdio))
}

/// Under review a profile points its agent's databases at `/tmp`, which is not the session's own here.
fn move_temporary_databases(policy: &Policy, command: &mut GuardedCommand, temp: &Path) {
    for (name, value) in policy.environment([]).vars {
        let place = Path::new(&value);
        let in_lane = policy
            .fast_dirs()
            .iter()
            .any(|lane| place.starts_with(lane));
        if let Some(below) = place.strip_prefix("/tmp").ok().filter(|_| !in_lane) {
            command.set(name, temp.join(below));
        }
    }
}

impl Enclosure for Beside {
    fn link(&self) -> &Link {
        &self.link
    }

    fn shape(&self) -> Shape {
        self.shape.clone()
    }

    fn serve(&mut self, guard: &Guard) -> Result<()> {
        let mirror = Arc::clone(&guard.mirror);
        self.served = Some(mountpoint::mount(mirror, &self.view.mountpoint)?);
        self.fence.serve(&guard.gate)
    }

    fn served(&self) -> Option<&fuse::Served> {
        self.served.as_ref()
    }

    fn empty(&mut self) {
        if !self.link.await_emptied() {
            // Init was killed, and what it looked after has come to this process.
            init::end_descendants();
        }
        self.fence.close();
    }
}
