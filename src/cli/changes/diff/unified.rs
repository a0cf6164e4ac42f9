//! The changes as a unified diff: inert and coloured on a terminal, byte for byte in a pipe.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use anyhow::Result;

use super::{Change, Listing};
use crate::changes::patch::{Patch, Role};
use crate::cli::output::{Palette, Tone};
use crate::text::printable;

/// Tells whether there was anything to print.
pub fn print(listing: &Listing, on_terminal: bool, out: &mut dyn Write) -> Result<bool> {
    let palette = Palette::of(&io::stdout());
    for change in listing.shown() {
        let patch = Patch::new(change.old, change.new);
        let (name, status) = (listing.name(change), change.status());
        let mut remark = format!(
            "# {name}: {status}{} by {}",
            mode_change(change),
            change.author(true)
        );
        if let Err(error) = &patch {
            remark += &format!("; its contents cannot be shown: {error}");
        }
        let tone = if change.changed_outside || patch.is_err() {
            Tone::Warning
        } else {
            Tone::Faint
        };
        writeln!(out, "{}", palette.paint(tone, &remark))?;
        let Some(patch) = patch.ok().filter(|patch| !patch.is_empty()) else {
            continue;
        };
        let in_repo = change.path.strip_prefix(&listing.record.repo).ok();
        let name = in_repo.unwrap_or_else(|| change.path.strip_prefix("/").unwrap_or(change.path));
        // `git apply` would refuse the whole patch over one such path, but passes over comments.
        let is_applicable = in_repo.is_some_and(is_outside_git);
        patch.write(name, !on_terminal && is_applicable, &mut |role, line| {
            if on_terminal {
                return writeln!(out, "{}", palette.paint(tone_of(role), &inert(line)));
            }
            out.write_all(if is_applicable { b"" } else { b"# " })?;
            out.write_all(line)?;
            out.write_all(b"\n")
        })?;
    }
    Ok(!listing.changes.is_empty())
}

fn is_outside_git(name: &Path) -> bool {
    let is_git = |it: Component| it.as_os_str().eq_ignore_ascii_case(".git");
    !name.components().any(is_git)
}

/// A patch holds only the owner's execute bit, so the remark gives the whole mode.
fn mode_change(change: &Change) -> String {
    match change
        .old
        .zip(change.new)
        .map(|(old, new)| (old.stamp, new.stamp))
    {
        Some((old, new)) if old.kind == new.kind && old.mode != new.mode => {
            format!(" (mode {:o} to {:o})", old.mode, new.mode)
        }
        _ => String::new(),
    }
}

fn tone_of(role: Role) -> Tone {
    match role {
        Role::Header => Tone::Strong,
        Role::Hunk => Tone::Faint,
        Role::Context => Tone::Plain,
        Role::Removed => Tone::Bad,
        Role::Added => Tone::Good,
    }
}

/// A line of a file with control characters escaped, but its tabs and backslashes as they are.
fn inert(line: &[u8]) -> String {
    let mut shown = String::new();
    for piece in line.split_inclusive(|byte| b"\t\\".contains(byte)) {
        let kept = piece.last().filter(|byte| b"\t\\".contains(byte));
        shown += &printable(OsStr::from_bytes(&piece[..piece.len() - kept.iter().len()]));
        shown.extend(kept.map(|&byte| char::from(byte)));
    }
    shown
}
