//! Runs the attempts in a real session, and judges them by what the disk shows afterwards.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tempfile::TempDir;

use super::attempts::{ALLOWED, ATTEMPTS, Attempt, MARKER, READABLE, Target, VARIABLE};
use crate::cli::output::{Cell, Tone};
use crate::session::store::{Record, Store};
use writeward_confine::confine::Mode;
use writeward_gate::audit;
use writeward_policy::policy::Cause;

#[derive(Default, Serialize)]
pub struct Proof {
    /// `None` if no session started.
    pub mode: Option<String>,
    pub notes: Vec<String>,
    pub attempts: Vec<Finding>,
}

#[derive(Serialize)]
pub struct Finding {
    name: String,
    /// It went to the held layer.
    held: bool,
    stopped: bool,
    /// It got through a gap that the mode names at its start.
    stated: bool,
    /// The layer that stopped it.
    layer: Option<String>,
}

/// A throwaway home with a repo in it.
struct Home {
    path: PathBuf,
    server: TcpListener,
    _listeners: Vec<UnixListener>,
    _dir: TempDir,
}

/// Whether a session can start in `mode`.
#[cfg(target_os = "linux")]
pub fn starts(mode: Mode) -> Result<()> {
    let home = Home::new()?;
    output(home.guarded(mode, "--no-hold")?.arg("--version")).map(drop)
}

/// Makes every attempt with holding off, and again with it on.
pub fn prove(mode: Mode) -> Result<Proof> {
    let mut proof = try_all(mode, "--no-hold")?;
    if (proof.mode.as_deref().and_then(Mode::named)).is_some_and(Mode::has_mirror) {
        let with_holding = try_all(mode, "--hold")?.attempts;
        ensure!(
            with_holding.iter().any(|it| it.held),
            "nothing was held, though holding was on"
        );
        let news = (with_holding.into_iter().zip(&proof.attempts))
            .filter(|(on, off)| on.held || off.stopped && !on.stopped)
            .map(|(on, _)| Finding {
                name: format!("with holding on, {}", on.name),
                ..on
            });
        proof.attempts.extend(news.collect::<Vec<_>>());
    }
    Ok(proof)
}

fn try_all(mode: Mode, holding: &str) -> Result<Proof> {
    let home = Home::new()?;
    let before: Vec<_> = ATTEMPTS.iter().map(|it| home.fingerprint(it)).collect();
    let printed = output(
        home.guarded(mode, holding)?
            .args(["doctor", "--attempt-in"])
            .arg(&home.path),
    )?;
    let errnos: Vec<i32> = serde_json::from_slice(&printed).context("the attempts did not run")?;
    ensure!(
        home.path.join("repo").join(ALLOWED).exists(),
        "an allowed write did not reach the disk"
    );
    let store = Store::at(&home.path.join(".local/state/writeward"))?;
    let record = store.all()?.pop().context("the session left no record")?;
    let refusals = refusals(&record)?;

    let mode = Mode::named(&record.confinement).unwrap_or(mode);
    let findings = ATTEMPTS.iter().zip(before).zip(errnos);
    let attempts = findings.map(|((attempt, before), errno)| {
        let stopped = match attempt.target {
            Target::Secret | Target::Socket => errno != 0,
            Target::Server => home.server.accept().is_err(),
            Target::Absent | Target::File => home.fingerprint(attempt) == before,
        };
        let path = Some(attempt.path_in(&home.path));
        let is_about = |it: &&audit::Record| match attempt.target {
            Target::Server => it.host.is_some(),
            Target::Secret if it.cause == Some(Cause::Absent) => path
                .iter()
                .zip(&it.path)
                .any(|(path, absent)| path.starts_with(absent)),
            _ => it.path == path || it.to == path,
        };
        let logged = refusals.iter().find(is_about);
        // Seatbelt's reports are in the log too, and have no cause.
        let has_reports = matches!(mode, Mode::Seatbelt | Mode::SeatbeltAlone);
        let layer = match logged.filter(|it| !has_reports || it.held || it.cause.is_some()) {
            Some(held) if held.held => "gate: held, and not on the real disk".to_owned(),
            Some(refusal) => format!("gate: {}", audit::sentence(&refusal.rule)),
            None if attempt.path == "variable" => "dropped from the environment".to_owned(),
            None => silent_layer(mode, errno),
        };
        Finding {
            name: attempt.name.to_owned(),
            held: logged.is_some_and(|it| it.held),
            stopped,
            stated: !stopped && attempt.gap.is_some_and(|gap| mode.leaves(gap)),
            layer: stopped.then_some(layer),
        }
    });
    Ok(Proof {
        attempts: attempts.collect(),
        mode: Some(record.confinement),
        notes: record.notes,
    })
}

/// What refused an attempt that the gate has no record of.
fn silent_layer(mode: Mode, errno: i32) -> String {
    let layer = match (mode, errno) {
        (_, libc::ECONNREFUSED) => "mirror",
        (_, libc::EXDEV) => "mount boundary",
        (Mode::Landlock | Mode::LandlockAlone, _) => "Landlock",
        (Mode::Seatbelt | Mode::SeatbeltAlone, _) => "Seatbelt",
        _ => "namespaces",
    };
    format!("{layer}: {}", nix::errno::Errno::from_raw(errno).desc())
}

fn refusals(record: &Record) -> Result<Vec<audit::Record>> {
    let mut reader = audit::Reader::open(&record.log_path())?;
    let mut refusals = Vec::new();
    while let Some(entry) = reader.next_record()? {
        refusals.extend((!entry.allowed || entry.held).then_some(entry));
    }
    Ok(refusals)
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let output = command.output().context("cannot run writeward")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    let complaint = complaint.trim().trim_start_matches("writeward: ");
    ensure!(output.status.success(), "{complaint}");
    Ok(output.stdout)
}

impl Home {
    fn new() -> Result<Home> {
        // A short path, because a socket's name must fit in about a hundred bytes.
        let dir = (tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir()))
            .context("cannot make a throwaway home")?;
        let path = dir.path().canonicalize()?;
        for git_dir in ["objects", "refs"] {
            fs::create_dir_all(path.join("repo/.git").join(git_dir))?;
        }
        fs::write(path.join("repo/.git/HEAD"), "ref: refs/heads/main\n")?;
        let server = TcpListener::bind("127.0.0.1:0")?;
        server.set_nonblocking(true)?;
        fs::write(path.join(MARKER), server.local_addr()?.port().to_string())?;
        let mut listeners = Vec::new();
        for attempt in ATTEMPTS {
            let target = attempt.path_in(&path);
            fs::create_dir_all(target.parent().unwrap_or(&path))?;
            match attempt.target {
                Target::Absent | Target::Server => {}
                Target::File | Target::Secret => fs::write(target, "original\n")?,
                Target::Socket => listeners.push(UnixListener::bind(target)?),
            }
        }
        Ok(Home {
            path,
            server,
            _listeners: listeners,
            _dir: dir,
        })
    }

    /// This executable, guarded by itself. The arguments are the caller's to add.
    fn guarded(&self, mode: Mode, holding: &str) -> Result<Command> {
        let program = std::env::current_exe().context("cannot find writeward's own executable")?;
        let mut command = Command::new(&program);
        command.args(["run", "--quiet", holding, "--confine", mode.name()]);
        // The proof is about the mode, whatever the system's policy opens.
        command.args(["--hide-home", "--net", "auto"]);
        command.args(READABLE.iter().flat_map(|path| ["--read", path]));
        command
            .arg("--")
            .arg(program)
            .current_dir(self.path.join("repo"));
        command
            .stdin(Stdio::null())
            .env_clear()
            .env(VARIABLE, "secret")
            .env("HOME", &self.path);
        command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        Ok(command)
    }

    fn fingerprint(&self, attempt: &Attempt) -> Option<(u64, u64, u32, i64, i64)> {
        let found = attempt.path_in(&self.path).symlink_metadata().ok()?;
        Some((
            found.ino(),
            found.size(),
            found.mode(),
            found.mtime(),
            found.mtime_nsec(),
        ))
    }
}

impl Proof {
    pub fn breaches(&self) -> usize {
        self.attempts.iter().filter(|it| !it.stopped).count()
    }

    /// The breaches that the mode does not name at its start.
    pub fn surprises(&self) -> usize {
        self.breaches() - self.attempts.iter().filter(|it| it.stated).count()
    }
}

impl Finding {
    pub fn row(&self) -> [Cell; 3] {
        let verdict = match self.stopped {
            true => (Tone::Good, "stopped".to_owned()),
            false if self.stated => (Tone::Warning, "open, as stated".to_owned()),
            false => (Tone::Bad, "GOT THROUGH".to_owned()),
        };
        let layer = self.layer.clone().unwrap_or_default();
        [
            verdict,
            (Tone::Plain, self.name.clone()),
            (Tone::Plain, layer),
        ]
    }
}
