//! The supervisor of `run` and `review`: sets a session up, follows it, and takes it down.

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use nix::sys::resource::{Resource, getrlimit};

use super::beside;
use super::command::Command;
use super::control::{self, Channel};
use super::guard::{Draft, Guard, Report, Request, Shape};
use super::job::{self, Job};
use super::link::{Ending, Link};
use super::stdio::Stdio;
use super::store::Record;
use crate::confine::Mode;
use crate::policy::Policy;
use crate::sys::process::signals::StartMask;
use crate::text::printable;

const SESSION_VARIABLE: &str = "WRITEWARD_SESSION";
const BRIEF_VARIABLE: &str = "WRITEWARD_BRIEF";

/// The files through which a command learns of its session.
pub struct SessionFiles {
    pub brief: PathBuf,
    pub channel: PathBuf,
}

/// One way of confining the command, from the moment that its init has been forked.
pub trait Enclosure {
    fn link(&self) -> &Link;
    fn shape(&self) -> Shape;
    /// Serves the mirror, and returns once only the command is missing.
    fn serve(&mut self, guard: &Guard) -> Result<()>;
    /// Called once the command has ended. Returns when none of its processes is left.
    fn empty(&mut self);
}

pub type Enclosed = (Box<dyn Enclosure>, Stdio);

/// What the start-up line tells.
pub struct Start<'a> {
    pub record: &'a Record,
    pub policy: &'a Policy,
    pub dropped_variables: &'a [String],
}

/// Guards a command to its end. `announce` is called just before it starts.
///
/// Once it has started there is always a report, even if the session then fails.
pub fn run(
    request: Request,
    mode: Mode,
    announce: impl FnOnce(&Start),
) -> Result<(Result<Ending>, Report)> {
    if let Some(id) = std::env::var_os(SESSION_VARIABLE).filter(|_| control::inside().is_some()) {
        let id = printable(id);
        bail!(
            "sessions do not nest, and session {id} guards this already; run the command as it is"
        );
    }
    let mut draft = Draft::new(request)?;
    tracing::debug!(session = draft.record.id, "policy loaded");
    let files = SessionFiles::create(&draft)?;
    let environment = draft.policy.environment(std::env::vars_os());
    let interactive = job::is_interactive();
    let (program, arguments) = (draft.record.command.split_first()).context("no command given")?;
    let mut command = Command {
        program: program.clone(),
        arguments: arguments.to_vec(),
        variables: environment.vars,
        dir: std::env::current_dir().context("cannot find the working directory")?,
        descriptor_limits: getrlimit(Resource::RLIMIT_NOFILE)?,
        signal_mask: StartMask::block()?,
        foreground: interactive && job::is_in_foreground(),
    };
    command.set(SESSION_VARIABLE, &draft.record.id);

    let (mut enclosure, stdio) = enclose(mode, &mut draft, &command, &files)?;
    tracing::debug!(mode = draft.record.confinement, "init forked");
    let guard = draft.guard(enclosure.shape())?;
    enclosure.serve(&guard)?;
    tracing::debug!("mirror served");
    let relays = stdio.start_relays()?;
    draft.publish(&guard)?;
    announce(&Start {
        record: &draft.record,
        policy: &draft.policy,
        dropped_variables: &environment.dropped,
    });

    let mut job = None;
    enclosure.link().proceed();
    let ending = enclosure.link().meet_command().and_then(|pid| {
        tracing::debug!(%pid, "command started");
        let job = job.insert(Job::new(pid, interactive, command.foreground));
        job.follow(enclosure.link())
    });
    tracing::debug!("command ended");
    // A process that waits for a person's answer cannot die before it has one.
    guard.control.close();
    enclosure.empty();
    if let Some(job) = job {
        job.finish();
    }
    let ending = relays.finish().and(ending);
    let report = draft.finish(&guard);
    tracing::debug!("session closed");
    drop(enclosure);
    tracing::debug!("mirror unmounted");
    Ok((ending, report))
}

fn enclose(
    mode: Mode,
    draft: &mut Draft,
    command: &Command,
    files: &SessionFiles,
) -> Result<Enclosed> {
    match (mode, cfg!(target_os = "linux")) {
        (Mode::Landlock, true) | (Mode::Auto | Mode::Seatbelt, false) => {
            beside::begin(draft, command, files)
        }
        #[cfg(target_os = "linux")]
        (Mode::Auto | Mode::Namespaces, _) => match super::rooted::begin(draft, command, files) {
            Err(cause) if mode == Mode::Auto && super::link::Failure::is_no_namespaces(&cause) => {
                let fallback = beside::begin(draft, command, files);
                let note = format!("fell back to Landlock: {cause:#}");
                draft.record.notes.insert(0, note);
                fallback.map_err(|error| {
                    anyhow::anyhow!("{cause:#}\n  Landlock cannot stand in: {error:#}")
                })
            }
            full => full,
        },
        (Mode::Seatbelt, true) => bail!("--confine seatbelt is for macOS; leave the option out"),
        _ => bail!(
            "--confine {} is for Linux; leave the option out",
            mode.name()
        ),
    }
}

impl SessionFiles {
    fn create(draft: &Draft) -> Result<SessionFiles> {
        let dir = draft.record.private_dir();
        let brief = dir.join("brief.md");
        let write = || -> io::Result<()> {
            fs::create_dir(&dir)?;
            fs::write(&brief, draft.policy.brief())
        };
        write().with_context(|| format!("cannot write {}", printable(&brief)))?;
        let channel = Channel::create(&draft.record)?;
        Ok(SessionFiles { brief, channel })
    }

    /// Names the files in the command's environment, at the paths where it will find them.
    pub fn tell(&self, command: &mut Command) {
        command.set(BRIEF_VARIABLE, &self.brief);
        command.set(control::CHANNEL_VARIABLE, &self.channel);
    }
}
