//! `writeward diff`.

mod json;
mod listing;
mod programs;
mod stat;
mod unified;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::report::Sums;
use super::{pager, selection};
use crate::changes::{Clash, Delta, Ignored, Places, Since, Version, apply, undo};
use crate::session::storage;
use crate::session::store::{Record, Selector};
use listing::{Change, Listing};
use programs::name_programs;
pub use unified::write_patch_line;

/// Show what a session changed, and which program changed it
///
/// In a pipe, the output is a patch for `git apply`. It works while the session runs. For a staged
/// session it shows what `apply` would do.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  writeward diff
  writeward diff --stat --since tests-pass
  writeward diff --turn
  writeward diff src | git -C ../other-checkout apply")]
pub struct DiffArgs {
    /// Show only these files and directories, even if git ignores them
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,

    /// Show one line for each path
    #[arg(long, conflicts_with = "json")]
    stat: bool,

    /// Print one JSON document
    #[arg(long)]
    json: bool,

    /// Show only what changed after this checkpoint
    #[arg(long, value_name = "NAME")]
    since: Option<String>,

    /// Show only what one turn changed [default: the last that changed something]
    #[arg(long, value_name = "N", num_args = 0..=1, conflicts_with = "since")]
    turn: Option<Option<u32>>,

    /// List changes under .git and to ignored files too, instead of summing them up
    #[arg(long, short)]
    all: bool,

    /// Do not start $PAGER
    #[arg(long)]
    no_pager: bool,

    #[command(flatten)]
    selector: Selector,
}

pub fn diff(args: DiffArgs) -> Result<ExitCode> {
    let record = args.selector.for_reading()?;
    let places = storage::places(&record)?;
    let selection = selection::resolve(&args.paths, &record)?;
    let (deltas, staged) = match args.turn {
        Some(number) => (
            selection::turn(number, &record, &places)?.deltas(&places)?,
            false,
        ),
        None => deltas(&record, &places, args.since.as_deref())?,
    };

    let newest = if staged {
        newest_staged
    } else {
        newest_on_disk
    };
    let mut ignored = Ignored::new(&places, &deltas, newest);
    let mut listing = Listing {
        record: &record,
        staged,
        changes: Vec::new(),
        unlisted: Sums::default(),
    };
    for delta in &deltas {
        let mut named = selection
            .iter()
            .filter(|it| delta.path.starts_with(it))
            .peekable();
        if !selection.is_empty() && named.peek().is_none() {
            continue;
        }
        let is_dir = |it: &Path| it != delta.path || delta.is_dir_now() || delta.wants_dir();
        let is_asked_for = args.all || named.any(|it| ignored.why(it, is_dir(it)).is_some());
        if is_asked_for || !listing.unlisted.absorb(delta, &mut ignored) {
            listing.changes.push(Change::new(delta, staged));
        }
    }

    listing.pair_moves();

    let on_terminal = io::stdout().is_terminal();
    pager::page(!args.no_pager && !args.json, |out| {
        if args.json {
            return json::print(&listing, out);
        }
        let is_patch = !args.stat && !on_terminal;
        let has_content = match args.stat {
            true => stat::print(&listing, out)?,
            false => unified::print(&listing, on_terminal, out)?,
        };
        let closing = match listing.unlisted.text(&record) {
            Some(text) => format!(
                "{text} changed{}; --all lists them",
                if has_content { " too" } else { "" }
            ),
            None if !has_content && on_terminal => {
                let place = selection::suffix(&selection, &record);
                format!("session {} has changed nothing{place}", record.id)
            }
            None => return Ok(()),
        };
        // A patch with no change in it must be empty.
        Ok(match (is_patch, has_content) {
            (true, true) => writeln!(out, "# {closing}"),
            (true, false) => writeln!(io::stderr(), "writeward: {closing}"),
            (false, _) => writeln!(out, "{closing}"),
        }?)
    })?;
    Ok(ExitCode::SUCCESS)
}

fn newest_staged(delta: &Delta) -> Option<&Version> {
    delta.wanted.as_ref().or(delta.now.as_ref())
}

fn newest_on_disk(delta: &Delta) -> Option<&Version> {
    delta.now.as_ref().or(delta.wanted.as_ref())
}

/// What is still staged, if anything is, and else what is on the real disk.
fn deltas(record: &Record, places: &Places, since: Option<&str>) -> Result<(Vec<Delta>, bool)> {
    if record.staged && places.stage.exists() {
        ensure!(
            since.is_none(),
            "a staged session has no checkpoints, so --since does not apply"
        );
        let mut deltas = apply::deltas(places)?;
        if !deltas.is_empty() {
            name_programs(&mut deltas, &record.log_path())?;
            return Ok((deltas, true));
        }
    }
    let mut deltas = undo::deltas(places, since.map_or(Since::Start, Since::Checkpoint))?;
    for delta in &mut deltas {
        // All that the session did there was to take back someone's edit.
        if let Some(Clash::Interleaved(edited)) = &delta.clash
            && delta.is_void()
        {
            delta.wanted = edited.as_deref().cloned();
        }
    }
    Ok((deltas, false))
}
