//! What is said on stderr when a session ends.

mod hints;

use std::io::{self, Write};
use std::path::PathBuf;

use super::output::{Cell, Palette, Tone, plural, table};
use crate::audit::{Places, Record, Tally, sentence};
use crate::policy::Policy;

const MAX_ROWS: usize = 15;
const MAX_LEFTOVERS: usize = 5;

/// Prints the totals, each refusal with its remedy, and the scratch files in `leftovers`.
pub fn print(tally: &Tally, policy: &Policy, leftovers: &[PathBuf]) {
    let palette = Palette::of(&io::stderr());
    let places = Places {
        repo: policy.repo(),
        home: policy.home(),
    };
    let mut details = refusals(tally, places, palette);
    details.extend(hints::all(tally, policy, places));
    details.extend(scratch_files(leftovers, places));
    if let Some((count, cause)) = &tally.unwritten {
        let records = plural(*count, "record");
        details.push(format!(
            "{records} could not be logged, so each was refused: {cause}"
        ));
    }
    let mut summary = format!("writeward: {}\n", totals(tally, palette));
    summary.extend(details.iter().map(|line| format!("  {line}\n")));
    // The terminal may be gone, and the command's exit status must still be passed on.
    let _ = io::stderr().write_all(summary.as_bytes());
}

fn totals(tally: &Tally, palette: Palette) -> String {
    let mut allowed = plural(tally.allowed, "change");
    if tally.connections > 0 {
        allowed += &format!(" and {}", plural(tally.connections, "connection"));
    }
    let tone = if tally.refused > 0 {
        Tone::Bad
    } else {
        Tone::Plain
    };
    let refused = palette.paint(tone, &format!("{} refused", tally.refused));
    format!("{allowed} allowed, {refused}")
}

fn refusals(tally: &Tally, places: Places, palette: Palette) -> Vec<String> {
    let mut shown: Vec<&Record> = tally.refusals.iter().collect();
    // A search that ran into many hidden files must not crowd out the writes.
    shown.sort_by_key(|refusal| refusal.op == crate::audit::Op::Read);
    shown.truncate(MAX_ROWS);
    let rows: Vec<_> = shown.iter().map(|refusal| row(refusal, places)).collect();
    let mut lines = table(palette, &rows);
    let rest = tally.refused - shown.iter().map(|refusal| refusal.count).sum::<u64>();
    if rest > 0 {
        lines.push(format!(
            "and {rest} more: see `writeward log --denied` and `writeward suggest`"
        ));
    }
    lines
}

fn row(refusal: &Record, places: Places) -> [Cell; 5] {
    let op = match refusal.count {
        1 => refusal.op.name().to_owned(),
        count => format!("{} ({count} times)", refusal.op.name()),
    };
    [
        (Tone::Strong, places.target(refusal)),
        (Tone::Plain, op),
        (Tone::Plain, refusal.caller.lineage(2)),
        (Tone::Plain, sentence(&refusal.rule)),
        (
            Tone::Warning,
            sentence(refusal.remedy.as_deref().unwrap_or_default()),
        ),
    ]
}

fn scratch_files(leftovers: &[PathBuf], places: Places) -> Vec<String> {
    let mut lines: Vec<String> = leftovers
        .iter()
        .take(MAX_LEFTOVERS)
        .map(|path| {
            format!(
                "a scratch file was left over, and is kept at {}",
                places.short(path)
            )
        })
        .collect();
    if leftovers.len() > MAX_LEFTOVERS {
        lines.push(format!(
            "and {} more scratch files",
            leftovers.len() - MAX_LEFTOVERS
        ));
    }
    lines
}
