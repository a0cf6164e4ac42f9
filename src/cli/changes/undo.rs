//! `writeward undo`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::progress::Meter;
use super::{report, selection};
use crate::changes::undo::{self, Marks, Undo};
use crate::changes::{self, Places};
use crate::cli::output::plural;
use crate::session::store::{Record, Selector};
use crate::session::{control, storage};

/// Put the working directories back as they were before a session
///
/// What someone else has changed since is named and left, and the exit status is then 1. Git's
/// refs, HEAD and index go back together or not at all, and its objects stay. In a running
/// session, writes wait until undo is done.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  writeward undo --dry-run
  writeward undo src/parser.rs docs
  writeward undo --to tests-pass
  writeward undo --redo")]
pub struct UndoArgs {
    /// Undo only these files and directories
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Go back only as far as this checkpoint
    #[arg(long, value_name = "NAME")]
    to: Option<String>,

    /// Take back the last undo
    #[arg(long, conflicts_with = "to")]
    redo: bool,

    /// Say what would be done, and do nothing
    #[arg(long, short = 'n')]
    dry_run: bool,

    /// Also overwrite what others have changed (--redo brings that back too)
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    selector: Selector,
}

pub fn undo(args: UndoArgs) -> Result<ExitCode> {
    let record = args.selector.for_changing()?;
    let places = storage::places(&record)?;
    let selection = selection::resolve(&args.paths, &record)?;
    let is_live = record.is_live();
    let _hold = (is_live && !args.dry_run)
        .then(|| control::hold(&record))
        .transpose()?;
    let _claim = (!is_live && !args.dry_run)
        .then(|| record.claim())
        .transpose()?;
    if !args.dry_run {
        changes::sweep(&places)?;
    }

    let deltas = match args.redo {
        true => undo::redo_deltas(&places)?,
        false => undo::deltas(&places, args.to.as_deref())?,
    };
    let undo = undo::plan(deltas, &selection, args.force, &places);
    // Here and below, a closed pipe must not turn an incomplete undo into a success.
    let _ = warn(&undo, &record);

    let (plan, id) = (&undo.plan, &record.id);
    let count = |failed: usize| plural(plan.steps.len().saturating_sub(failed) as u64, "path");
    let mut failures = Vec::new();
    let closing = if plan.steps.is_empty() {
        ensure!(
            !storage::holds_unapplied_stage(&record) || places.journal.exists(),
            "session {id} is staged and has changed nothing yet; `writeward discard` drops its stage"
        );
        format!(
            "session {id} has nothing to undo{}",
            selection::suffix(&selection, &record)
        )
    } else if args.dry_run {
        format!("would restore {} of session {id}", count(0))
    } else {
        let marks = Marks::next(&places, !is_live && !args.redo)?;
        set_mark(&marks, is_live, &record, &places)?;
        let (to_the_start, mut meter) = (!args.redo && args.to.is_none(), Meter::new("Restoring"));
        failures = undo::run(plan, &marks, to_the_start, &places, &mut |done, total| {
            meter.show(done, total)
        })?;
        format!(
            "restored {} of session {id}\nto take this back: writeward undo --session {id} --redo",
            count(failures.len()),
        )
    };
    if !plan.steps.is_empty() || plan.left.is_empty() {
        let _ = report::steps(plan, args.dry_run, &closing, &record, &places);
    }
    if plan.left.is_empty() && failures.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    let heading = match plan.is_forceable() {
        true => "these are left as they are (--force overwrites what others changed)",
        false => "these are left as they are",
    };
    let _ = report::left(heading, plan, &failures, &record);
    Ok(report::INCOMPLETE.into())
}

fn set_mark(marks: &Marks, is_live: bool, record: &Record, places: &Places) -> Result<()> {
    if is_live && !record.staged {
        // The supervisor must know of it, so that it saves afresh what the agent changes next.
        control::checkpoint(record, Some(&marks.before))?;
    } else if !marks.resumed {
        undo::mark(places, &marks.before)?;
    }
    Ok(())
}

/// Says what the list of steps does not show.
fn warn(undo: &Undo, record: &Record) -> io::Result<()> {
    for path in &undo.partly {
        writeln!(
            io::stderr(),
            "writeward: {} goes back only to the version that someone else saved while the \
             session ran; --force goes back all the way",
            report::name(path, record)
        )?;
    }
    for checkout in undo.removed_repos() {
        writeln!(
            io::stderr(),
            "writeward: the git repository in {}/ goes, with its commits; --redo brings it back \
             for as long as the session is kept",
            report::name(checkout, record)
        )?;
    }
    Ok(())
}
