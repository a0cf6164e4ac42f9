//! The changes as a table, one path a line.

use std::io::{self, Write};

use anyhow::Result;

use super::{Listing, report};
use crate::changes::patch::Patch;
use crate::cli::output::{Columns, Palette, Tone, plural};

/// Rows that are measured together before they are printed.
const PAGE: usize = 1000;

/// Tells whether there was anything to print.
pub fn print(listing: &Listing, out: &mut dyn Write) -> Result<bool> {
    let mut columns = Columns::new(Palette::of(&io::stdout()));
    let (mut paths, mut all_added, mut all_removed) = (0, 0, 0);
    let mut rows = listing.told().map(|change| {
        let (status, name, counts) = match change.moved_from() {
            Some(from) => {
                let names = format!(
                    "{} -> {}",
                    report::name(from, listing.record),
                    listing.name(change)
                );
                ("moved", names, Ok(Some((0, 0))))
            }
            None => (
                change.status(),
                listing.name(change),
                Patch::new(change.old, change.new).map(|patch| patch.counts()),
            ),
        };
        let (added, removed) = counts.as_ref().ok().copied().flatten().unwrap_or_default();
        (paths, all_added, all_removed) = (paths + 1, all_added + added, all_removed + removed);
        let signed = |sign, count| {
            if count > 0 {
                format!("{sign}{count}")
            } else {
                String::new()
            }
        };
        [
            (Tone::Faint, status.to_owned()),
            (Tone::Plain, name),
            match counts {
                Ok(Some(_)) => (Tone::Good, signed('+', added)),
                Ok(None) => (Tone::Plain, "binary".to_owned()),
                Err(_) => (Tone::Warning, "unreadable".to_owned()),
            },
            (Tone::Bad, signed('-', removed)),
            (
                if change.changed_outside {
                    Tone::Warning
                } else {
                    Tone::Faint
                },
                change.author(false),
            ),
        ]
    });
    while let page = rows.by_ref().take(PAGE).collect::<Vec<_>>()
        && !page.is_empty()
    {
        page.iter().for_each(|row| columns.fit(row));
        for row in &page {
            writeln!(out, "  {}", columns.line(row))?;
        }
    }
    drop(rows);
    if paths > 0 {
        let state = if listing.staged { "staged" } else { "changed" };
        let (paths, added) = (plural(paths, "path"), plural(all_added, "line"));
        writeln!(
            out,
            "{paths} {state}, {added} added and {all_removed} removed"
        )?;
    }
    Ok(paths > 0)
}
