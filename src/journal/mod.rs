//! Saves what a change replaces, before the change is made.
//!
//! The journal knows paths, not operations: a rename is a change to every path at both ends. Undo
//! therefore has nothing to replay, and only makes each path equal its pre-image.

pub mod git_index;
mod images;
mod lease;
pub mod lines;
pub mod name;
mod quota;
mod record;
mod stamp;
mod tracker;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};

pub use images::{Image, image_path};
pub use lease::{LEASE, alive_until, now};
pub use quota::{parse_size, quota, size_text};
pub use record::{Before, Entry, read, records_path};
pub use stamp::{KindName, Stamp, open_regular};
pub use tracker::Ticket;

use crate::sys::{self, fs::Kind};
use crate::text::printable;
use images::{Images, Keep};
use lease::Lease;
use tracker::Tracker;

/// How much one change copies of files that live on under another name. The rest is kept by hard
/// link, which is free but does not survive an edit in place from outside the session.
const COPY_BUDGET: u64 = 16 << 20;

const MAX_CHECKPOINT_NAME: usize = 100;

/// A change that is about to be made.
#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub effect: Effect<'a>,
    pub path: &'a Path,
    /// A file that loses its name is open in the session, so it may yet be written to.
    pub in_use: bool,
    pub program: Option<&'a Path>,
}

/// What a change does to its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect<'a> {
    Create,
    /// Changes the contents in place.
    Write,
    Metadata,
    /// Deletes the entry, or replaces it with a fresh one.
    Remove,
    Move {
        to: &'a Path,
        exchange: bool,
    },
    Link {
        to: &'a Path,
    },
}

pub struct Journal {
    tracker: Tracker,
    covers: Box<dyn Fn(&Path) -> bool + Send + Sync>,
    /// Stands in for the program, when the changes are writeward's own.
    actor: Option<&'static str>,
    lease: Option<Lease>,
    epoch: AtomicU64,
}

impl Journal {
    /// Starts the journal of a session, for the paths that `covers` picks.
    pub fn create(
        dir: &Path,
        covers: impl Fn(&Path) -> bool + Send + Sync + 'static,
    ) -> Result<Journal> {
        let mut journal = Journal::open(dir, quota()?)?;
        journal.covers = Box::new(covers);
        journal.lease = Some(Lease::create(dir).with_context(|| unusable(dir))?);
        Ok(journal)
    }

    /// Carries on a journal for undo or apply. No quota stands between the user and their files.
    pub fn append_to(dir: &Path, actor: &'static str) -> Result<Journal> {
        let mut journal = Journal::open(dir, u64::MAX)?;
        journal.actor = Some(actor);
        Ok(journal)
    }

    fn open(dir: &Path, quota: u64) -> Result<Journal> {
        let open = || -> io::Result<Tracker> {
            fs::create_dir_all(dir)?;
            Ok(Tracker::new(
                record::writer(dir)?,
                Images::open(dir, quota)?,
            ))
        };
        Ok(Journal {
            tracker: open().with_context(|| unusable(dir))?,
            covers: Box::new(|_| true),
            actor: None,
            lease: None,
            epoch: AtomicU64::new(0),
        })
    }

    /// Saves what `change` would replace. An error refuses the change.
    pub fn before(&self, change: &Change) -> Result<Ticket> {
        let ticket = Ticket::default();
        let mut saving = Saving {
            journal: self,
            change,
            ticket: &ticket,
            budget: COPY_BUDGET,
        };
        match saving.save_all() {
            Ok(()) => {
                self.renew_lease();
                Ok(ticket)
            }
            Err(error) => {
                self.after(ticket);
                Err(refusal(&error))
            }
        }
    }

    /// Notes how the change left its paths, whether it worked or not.
    pub fn after(&self, ticket: Ticket) {
        self.tracker.release(&ticket);
    }

    /// Rises at each checkpoint. Asked ahead of every write through an open descriptor.
    pub fn epoch(&self) -> u64 {
        self.renew_lease();
        self.epoch.load(Ordering::Acquire)
    }

    /// Marks this moment, and returns the mark's name.
    pub fn checkpoint(&self, name: Option<&str>) -> Result<String> {
        let time = jiff::Timestamp::now();
        let name = name.map_or_else(|| time.strftime("%H%M%S%.3f").to_string(), str::to_owned);
        ensure!(
            (1..=MAX_CHECKPOINT_NAME).contains(&name.len()) && printable(&name) == name,
            "a checkpoint's name is 1 to {MAX_CHECKPOINT_NAME} bytes of plain text"
        );
        // The mark goes first, so that every pre-image of the new epoch lies behind it.
        self.tracker
            .mark(&name, time)
            .context("cannot write the checkpoint to the journal")?;
        self.epoch.fetch_add(1, Ordering::AcqRel);
        Ok(name)
    }

    fn renew_lease(&self) {
        if let Some(lease) = &self.lease {
            lease.renew();
        }
    }
}

/// One change on its way into the journal.
struct Saving<'a> {
    journal: &'a Journal,
    change: &'a Change<'a>,
    ticket: &'a Ticket,
    budget: u64,
}

impl Saving<'_> {
    fn save_all(&mut self) -> io::Result<()> {
        let path = self.change.path;
        match self.change.effect {
            Effect::Create | Effect::Write => self.save(path, Keep::Copy),
            Effect::Metadata => self.save(path, Keep::Nothing),
            Effect::Remove => self.save(path, Keep::Removed),
            Effect::Link { to } => {
                self.save(path, Keep::Nothing)?;
                self.save_arrival(path, to, Keep::Removed)
            }
            Effect::Move { to, exchange } => {
                if exchange {
                    self.save_move(path, to, Keep::Moved)?;
                    self.save_move(to, path, Keep::Moved)
                } else {
                    self.save_move(path, to, Keep::Removed)
                }
            }
        }
    }

    /// Saves both ends for `from` and for every entry beneath it.
    fn save_move(&mut self, from: &Path, to: &Path, displaced: Keep) -> io::Result<()> {
        let covers = &self.journal.covers;
        let mut pending: Vec<(PathBuf, PathBuf)> = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            if !covers(&from) && !covers(&to) {
                continue;
            }
            self.save(&from, Keep::Moved)?;
            self.save_arrival(&from, &to, displaced)?;
            if Stamp::of(&from)?.is_some_and(|stamp| stamp.kind == Kind::Directory) {
                let names = sys::fs::read_dir(&from)?;
                pending.extend(names.iter().map(|name| (from.join(name), to.join(name))));
            }
        }
        Ok(())
    }

    fn save_arrival(&mut self, from: &Path, to: &Path, displaced: Keep) -> io::Result<()> {
        self.save(to, displaced)?;
        self.journal.tracker.follow(from, to);
        Ok(())
    }

    fn save(&mut self, path: &Path, keep: Keep) -> io::Result<()> {
        if !(self.journal.covers)(path) {
            return Ok(());
        }
        let keep = match keep {
            Keep::Removed | Keep::Moved if self.change.in_use => Keep::Copy,
            keep => keep,
        };
        let request = tracker::Request {
            path,
            keep,
            epoch: self.journal.epoch.load(Ordering::Acquire),
            program: self.journal.actor.map(Path::new).or(self.change.program),
        };
        let tracker = &self.journal.tracker;
        tracker.hold(self.ticket, &request, &mut self.budget)
    }
}

fn unusable(dir: &Path) -> String {
    format!("cannot write the journal {}", printable(dir))
}

fn refusal(error: &io::Error) -> anyhow::Error {
    let way_on = match error.kind() {
        io::ErrorKind::QuotaExceeded => "raise WRITEWARD_QUOTA",
        io::ErrorKind::StorageFull => "free space with `writeward gc`",
        io::ErrorKind::PermissionDenied => {
            "make the file readable and the state directory writable"
        }
        _ => "check the state directory",
    };
    anyhow!(
        "the journal cannot save the pre-image: {error}; {way_on}, or exempt the path with the \
         policy key no_undo"
    )
}
