//! A session whose mirror is mounted beside the repo, with Landlock or Seatbelt round it.

use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};

use super::command::Command;
use super::guard::{Draft, Guard, Shape};
use super::init::{self, Child};
use super::link::{Link, Message};
use super::mountpoint;
use super::run::{Enclosure, SessionFiles};
use super::stdio::Stdio;
use super::view::View;
use crate::confine::direct::Places;
use crate::confine::{Mode, seatbelt};
use crate::sys::process::{adopt_orphans, fork};
use crate::{fuse, net};

/// The fields are dropped from the top.
struct Beside {
    link: Link,
    _init: Child,
    view: View,
    served: Option<fuse::Served>,
    shape: Shape,
    proxy: Option<net::Listeners>,
    reports: Option<seatbelt::Reports>,
}

/// What one of the two confinements adds to a session.
#[derive(Default)]
struct Fence {
    /// Runs in the command's process, just before it starts.
    restrict: Option<Box<dyn Fn() -> Result<()>>>,
    notes: Vec<String>,
    proxy: Option<net::Listeners>,
    reports: Option<seatbelt::Reports>,
}

/// Forks init, which waits. Nothing is mounted yet.
pub fn begin(
    draft: &mut Draft,
    command: &Command,
    files: &SessionFiles,
) -> Result<(Box<dyn Enclosure>, Stdio)> {
    let view = View::claim(&draft.store, draft.policy.repo())?;
    let places = Places {
        view: view.mountpoint.clone(),
        temp: view.temp.clone(),
        brief: files.brief.clone(),
        channel: files.channel.clone(),
        terminals: Stdio::terminals(),
    };
    let mut command = command.clone();
    if let Ok(below) = command.dir.strip_prefix(draft.policy.repo()) {
        command.dir = view.mountpoint.iter().chain(below).collect();
        command.set("PWD", command.dir.clone());
    }
    command.set_temp_dir(&view.temp);
    // Claude Code looks here, and then in /tmp.
    command.set("CLAUDE_CODE_TMPDIR", &view.temp);
    files.tell(&mut command);
    let (mode, fence) = match cfg!(target_os = "linux") {
        true => (Mode::Landlock, landlock(draft, &places)?),
        false => (Mode::Seatbelt, seatbelt(draft, &places, &mut command)?),
    };

    let stdio = Stdio::plan(false)?;
    let (link, theirs) = Link::pair()?;
    let supervise = || -> Result<()> {
        stdio.install(&[theirs.as_fd().as_raw_fd(), view.lock()])?;
        init::leave_group()?;
        adopt_orphans()?;
        theirs.expect(&Message::Proceed)?;
        let restrict = || {
            fence
                .restrict
                .as_ref()
                .map_or(Ok(()), |restrict| restrict())
        };
        let kill_group = |group| _ = killpg(group, Signal::SIGKILL);
        init::run(&theirs, &command, restrict, kill_group)?;
        Ok(theirs.send(&Message::Emptied)?)
    };
    // A supervisor that was killed cannot clear up after itself.
    let in_init = || theirs.report(supervise().inspect_err(|_| view.clear()));
    adopt_orphans()?;
    let init = Child(fork(in_init).context("cannot fork")?);

    draft.record.confinement = mode.name().to_owned();
    draft.record.notes = fence.notes;
    draft.record.mountpoint = Some(view.mountpoint.clone());
    let beside = Beside {
        link,
        _init: init,
        view,
        served: None,
        shape: Shape::of_repo(&draft.policy),
        proxy: fence.proxy,
        reports: fence.reports,
    };
    Ok((Box::new(beside), stdio))
}

#[cfg(target_os = "linux")]
fn landlock(draft: &Draft, places: &Places) -> Result<Fence> {
    let plan = crate::confine::landlock::Plan::new(&draft.policy, places, draft.record.staged)?;
    Ok(Fence {
        notes: plan.notes.clone(),
        restrict: Some(Box::new(move || plan.restrict())),
        ..Fence::default()
    })
}

#[cfg(not(target_os = "linux"))]
fn landlock(_: &Draft, _: &Places) -> Result<Fence> {
    anyhow::bail!("Landlock is for Linux")
}

fn seatbelt(draft: &Draft, places: &Places, command: &mut Command) -> Result<Fence> {
    seatbelt::check_system()?;
    let (mut network, mut proxy) = (seatbelt::Network::Open, None);
    if let Some(plan) = net::Plan::new(&draft.policy) {
        let listeners = proxy.insert(plan.listen_on_host()?);
        for (name, value) in listeners.variables() {
            command.set(name, value);
        }
        let forwards = plan.forwards().iter().map(|address| address.port());
        network = seatbelt::Network::Ports(forwards.chain([listeners.port()]).collect());
    }
    let tag = format!("writeward-{}", draft.record.id);
    let plan = seatbelt::Plan::new(&draft.policy, places, draft.record.staged, &network, &tag)?;
    command.wrap(plan.wrapper());
    Ok(Fence {
        restrict: None,
        notes: plan.notes,
        proxy,
        reports: Some(seatbelt::Reports::open(&tag)?),
    })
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
        if let Some(listeners) = self.proxy.take() {
            net::serve(listeners, Arc::clone(&guard.gate), None)?;
        }
        match &mut self.reports {
            Some(reports) => reports.forward(Arc::clone(&guard.gate)),
            None => Ok(()),
        }
    }

    fn empty(&mut self) {
        if !self.link.await_emptied() {
            // Init was killed, and what it looked after has come to this process.
            init::end_descendants();
        }
        self.reports = None;
    }
}
