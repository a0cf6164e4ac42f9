//! `writeward checkpoint`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use jiff::tz::TimeZone;

use crate::changes;
use crate::session::control;
use crate::session::store::Selector;
use crate::text::printable;

/// Mark this moment in a running session, for `diff --since` and `undo --to`
///
/// It takes the same time however much has changed, prints the checkpoint's name, and works inside
/// the session too, as in an agent's hook. If a name is used again, the newest counts.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  writeward checkpoint tests-pass
  writeward diff --since tests-pass
  writeward undo --to tests-pass")]
pub struct CheckpointArgs {
    /// What to call it [default: the time]
    name: Option<String>,

    /// List the session's checkpoints instead
    #[arg(long, conflicts_with = "name")]
    list: bool,

    #[command(flatten)]
    selector: Selector,
}

pub fn checkpoint(args: CheckpointArgs) -> Result<ExitCode> {
    let mut out = io::stdout().lock();
    if args.list {
        let zone = TimeZone::system();
        for (name, time) in changes::checkpoints(&args.selector.for_reading()?.journal_dir())? {
            let time = zone.to_datetime(time);
            writeln!(out, "{}  {}", time.strftime("%F %T"), printable(name))?;
        }
        return Ok(ExitCode::SUCCESS);
    }
    let name = match control::inside() {
        Some(channel) => channel.checkpoint(args.name.as_deref())?,
        None => control::checkpoint(&args.selector.for_live()?, args.name.as_deref())?,
    };
    writeln!(out, "{name}")?;
    Ok(ExitCode::SUCCESS)
}
