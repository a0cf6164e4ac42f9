//! `writeward diff`.

mod json;
mod stat;
mod unified;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::report::{self, Sums};
use super::{pager, selection};
use crate::audit::{Op, Reader};
use crate::changes::{Clash, Delta, Ignored, Places, Version, apply, undo};
use crate::session::storage;
use crate::session::store::{Record, Selector};
use crate::sys::fs::Kind;
use crate::text::printable;

/// Show what a session changed, and which program changed it
///
/// In a pipe, the output is a patch for `git apply`. It works while the session runs. For a staged
/// session it shows what `apply` would do.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  writeward diff
  writeward diff --stat --since tests-pass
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

    /// List changes under .git and to ignored files too, instead of summing them up
    #[arg(long, short)]
    all: bool,

    /// Do not start $PAGER
    #[arg(long)]
    no_pager: bool,

    #[command(flatten)]
    selector: Selector,
}

/// One path's change, from before the session to after it.
struct Change<'a> {
    path: &'a Path,
    old: Option<&'a Version>,
    new: Option<&'a Version>,
    program: Option<&'a Path>,
    changed_outside: bool,
    moved: Option<Move<'a>>,
}

/// The two ends of a file that only moved.
#[derive(Clone, Copy)]
enum Move<'a> {
    From(&'a Path),
    Away,
}

struct Listing<'a> {
    record: &'a Record,
    /// The changes are in a stage, and not yet on the real disk.
    staged: bool,
    changes: Vec<Change<'a>>,
    unlisted: Sums,
}

pub fn diff(args: DiffArgs) -> Result<ExitCode> {
    let record = args.selector.for_reading()?;
    let places = storage::places(&record)?;
    let selection = selection::resolve(&args.paths, &record)?;
    let (deltas, staged) = deltas(&record, &places, args.since.as_deref())?;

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
                format!("session {} has changed nothing", record.id)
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
            name_programs(&mut deltas, record)?;
            return Ok((deltas, true));
        }
    }
    Ok((undo::deltas(places, since)?, false))
}

/// A stage does not know who changed what, but the log does.
fn name_programs(deltas: &mut [Delta], record: &Record) -> Result<()> {
    type Mention = Option<(u64, Option<Arc<Path>>)>;
    let paths = deltas.iter().flat_map(|delta| delta.path.ancestors());
    // For each path, the last record that changed it and the last that renamed it.
    let mut last: FxHashMap<&Path, [Mention; 2]> = paths.map(|it| (it, [None, None])).collect();
    let mut reader = Reader::open(&record.log_path())?;
    let mut number = 0;
    while let Some(entry) = reader.next_record()? {
        number += 1;
        let source = entry.path.as_deref().filter(|_| entry.op != Op::Link);
        for path in source.into_iter().chain(entry.to.as_deref()) {
            if entry.allowed
                && entry.op.is_change()
                && let Some(mentions) = last.get_mut(path)
            {
                let program = entry.caller.exe.as_deref().map(Arc::from);
                mentions[usize::from(entry.op == Op::Rename)] = Some((number, program));
            }
        }
    }
    let program_of = |delta: &Delta| {
        let renames = delta.path.ancestors().map(|path| &last[path][1]);
        let mentions = renames.chain([&last[delta.path.as_path()][0]]);
        mentions
            .max()
            .cloned()
            .flatten()
            .and_then(|(_, program)| program)
    };
    let programs: Vec<_> = deltas.iter().map(program_of).collect();
    for (delta, program) in deltas.iter_mut().zip(programs) {
        delta.program = program;
    }
    Ok(())
}

impl<'a> Change<'a> {
    fn new(delta: &'a Delta, staged: bool) -> Change<'a> {
        let (now, wanted) = (delta.now.as_ref(), delta.wanted.as_ref());
        let (old, new) = if staged { (now, wanted) } else { (wanted, now) };
        Change {
            path: &delta.path,
            old,
            new,
            program: delta.program.as_deref(),
            moved: None,
            changed_outside: matches!(
                delta.clash,
                Some(Clash::Changed { .. } | Clash::Interleaved(_))
            ),
        }
    }

    fn moved_from(&self) -> Option<&'a Path> {
        match self.moved? {
            Move::From(from) => Some(from),
            Move::Away => None,
        }
    }

    fn status(&self) -> &'static str {
        match (self.old, self.new) {
            (None, _) => "added",
            (_, None) => "deleted",
            _ => "modified",
        }
    }

    /// Who made it, safe to print.
    fn author(&self, whole_path: bool) -> String {
        let program = self.program.map(|path| match path.file_name() {
            Some(name) if !whole_path => printable(name),
            _ => printable(path),
        });
        let outside = if self.changed_outside {
            ", and changed outside the session"
        } else {
            ""
        };
        format!(
            "{}{outside}",
            program.as_deref().unwrap_or("an unknown program")
        )
    }
}

impl Listing<'_> {
    /// Finds each deleted file whose inode turns up, unchanged, as an added one.
    fn pair_moves(&mut self) {
        let mut deleted = FxHashMap::default();
        let is_pairable = |change: &Change, version: &Version| {
            version.stamp.kind == Kind::File && self.patch_name(change.path).1
        };
        for (index, change) in self.changes.iter().enumerate() {
            if let (Some(old), None) = (change.old, change.new)
                && is_pairable(change, old)
            {
                deleted.insert((old.stamp.ino, old.stamp.mtime), index);
            }
        }
        let mut pairs = Vec::new();
        for (index, change) in self.changes.iter().enumerate() {
            if let (None, Some(new)) = (change.old, change.new)
                && is_pairable(change, new)
                && let Some(source) = deleted.remove(&(new.stamp.ino, new.stamp.mtime))
                && Version::same(self.changes[source].old, change.new)
            {
                pairs.push((source, index));
            }
        }
        for (source, target) in pairs {
            self.changes[target].moved = Some(Move::From(self.changes[source].path));
            self.changes[source].moved = Some(Move::Away);
        }
    }

    /// The path's name in a patch, and whether `git apply` would take it.
    fn patch_name<'p>(&self, path: &'p Path) -> (&'p Path, bool) {
        match path.strip_prefix(&self.record.repo) {
            Ok(name) => (name, !name.iter().any(|it| it.eq_ignore_ascii_case(".git"))),
            Err(_) => (path.strip_prefix("/").unwrap_or(path), false),
        }
    }

    /// As `shown`, with each move at its new name only.
    fn told(&self) -> impl Iterator<Item = &Change<'_>> {
        self.shown()
            .filter(|change| !matches!(change.moved, Some(Move::Away)))
    }

    /// The changes worth a line: a directory that comes or goes with its entries is not one.
    fn shown(&self) -> impl Iterator<Item = &Change<'_>> {
        let following = self.changes.iter().skip(1).map(Some).chain([None]);
        self.changes
            .iter()
            .zip(following)
            .filter_map(|(change, next)| {
                let is_implied = change.old.xor(change.new).is_some_and(Version::is_dir)
                    && next.is_some_and(|next| next.path.starts_with(change.path));
                (!is_implied).then_some(change)
            })
    }

    fn name(&self, change: &Change) -> String {
        let is_dir = change.new.or(change.old).is_some_and(Version::is_dir);
        report::name(change.path, self.record) + if is_dir { "/" } else { "" }
    }
}
