//! `writeward undo`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::progress::Meter;
use super::{report, selection};
use crate::changes::undo::{self, Marks, Undo};
use crate::changes::{self, Clash, Failure, Places};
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

    let since = if args.redo {
        Some(Marks::last(&places)?)
    } else {
        args.to.clone()
    };
    let deltas = undo::deltas(&places, since.as_deref())?;
    let undo = undo::plan(deltas, &selection, args.force, &places);
    let mut failures = Vec::new();
    let mut closing = format!("session {} has nothing to undo", record.id);
    let count = |failed: usize| plural(undo.plan.steps.len().saturating_sub(failed) as u64, "path");
    if undo.plan.steps.is_empty() {
        ensure!(
            !storage::holds_unapplied_stage(&record) || places.journal.exists(),
            "session {} is staged and has changed nothing yet; `writeward discard` drops its stage",
            record.id
        );
    } else if args.dry_run {
        closing = format!("would restore {} of session {}", count(0), record.id);
    } else {
        let marks = Marks::next(&places, !is_live && !args.redo)?;
        if is_live && !record.staged {
            // The supervisor must know of it, so that it saves afresh what the agent changes next.
            control::checkpoint(&record, Some(&marks.before))?;
        } else if !marks.resumed {
            undo::mark(&places, &marks.before)?;
        }
        let mut meter = Meter::new("Restoring");
        failures = undo::run(&undo.plan, &marks, &places, &mut |done, total| {
            meter.show(done, total)
        })?;
        closing = format!(
            "restored {} of session {id}\nto take this back: writeward undo --session {id} --to {}",
            count(failures.len()),
            marks.before,
            id = record.id,
        );
    }
    let limit = if args.dry_run {
        usize::MAX
    } else {
        report::LISTED
    };
    let is_whole = undo.plan.left.is_empty() && failures.is_empty();
    // A closed pipe must not turn an incomplete undo into a success.
    let _ = tell(&undo, limit, &closing, &failures, &record, &places);
    Ok(ExitCode::from(if is_whole {
        0
    } else {
        report::INCOMPLETE
    }))
}

fn tell(
    Undo { plan, partly }: &Undo,
    limit: usize,
    closing: &str,
    failures: &[Failure],
    record: &Record,
    places: &Places,
) -> io::Result<()> {
    if !plan.steps.is_empty() || plan.left.is_empty() {
        report::steps(plan, limit, record, places)?;
        writeln!(io::stdout(), "{closing}")?;
    }
    for path in partly {
        writeln!(
            io::stderr(),
            "writeward: {} goes back only to the version that someone else saved while the \
             session ran; --force goes back all the way",
            report::name(path, record)
        )?;
    }
    if !plan.left.is_empty() || !failures.is_empty() {
        let can_force = plan
            .left
            .iter()
            .filter_map(|it| it.clash.as_ref())
            .any(Clash::is_foreign);
        let hint = if can_force {
            " (--force overwrites what others changed)"
        } else {
            ""
        };
        report::left(
            &format!("these are left as they are{hint}"),
            plan,
            failures,
            record,
        )?;
    }
    Ok(())
}
