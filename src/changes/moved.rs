//! What the session only moved is someone else's work, so one of its two names must survive.

use std::path::Path;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::History;
use super::version::Body;
use super::{Clash, Delta, Version};
use crate::journal::Journal;

/// Undo takes a moved file away. If no step restores its source, that must be intact by itself.
pub fn doubt_absent_sources(deltas: &mut [Delta], history: &History) {
    let planned: FxHashSet<_> = deltas.iter().map(|it| it.path.clone()).collect();
    let is_intact = |source: &Path| {
        let Ok(now) = Version::on_disk(source) else {
            return true;
        };
        let Some(trail) = history.trails.get(source) else {
            return now.is_some_and(|now| !now.is_dir());
        };
        let saved = history.version(source, trail.newest());
        let saved = saved.filter(|it| it.body != Body::Real(source.to_owned()));
        history.accounts_for(trail, now.as_ref().map(|it| it.stamp))
            || saved
                .zip(now)
                .is_some_and(|(saved, now)| saved.same_contents(&now))
    };
    for delta in deltas.iter_mut().filter(|it| is_going(it)) {
        if (delta.source.as_ref()).is_some_and(|it| !planned.contains(it) && !is_intact(it)) {
            delta.clash = Some(Clash::Displaced);
        }
    }
}

/// A file that undo brings back may be one that had been moved there.
pub fn record_restorations(steps: &[Delta], journal: &Journal) -> Result<()> {
    for step in steps {
        if let Some(wanted) = step.wanted.as_ref().filter(|it| !it.is_dir()) {
            journal.restore(&step.path, wanted.stamp.edition())?;
        }
    }
    Ok(())
}

/// Undo and apply move a file by copying it, so they tell the journal of the `moves` among `steps`.
pub fn record_handovers<'a>(
    moves: impl Iterator<Item = (&'a Path, &'a Path)>,
    steps: &[Delta],
    journal: &Journal,
) -> Result<()> {
    let steps: FxHashMap<&Path, &Delta> = steps.iter().map(|it| (&*it.path, it)).collect();
    let rank = |(from, to): (&'a Path, &'a Path)| {
        let placed = steps.get(to)?.wanted.as_ref().filter(|it| !it.is_dir())?;
        let leaving = steps.get(from).and_then(|step| step.now.as_ref());
        let is_very_file = leaving.is_some_and(|it| it.stamp.ino == placed.stamp.ino);
        (from != to).then_some((is_very_file, from, to))
    };
    // Where several files stand for one, the last record counts.
    let mut ranked: Vec<_> = moves.filter_map(rank).collect();
    ranked.sort_by_key(|(is_very_file, ..)| *is_very_file);
    (ranked.into_iter()).try_for_each(|(_, from, to)| journal.hand_over(from, to))
}

fn is_going(delta: &Delta) -> bool {
    let is_free = matches!(delta.clash, None | Some(Clash::Interleaved(_)));
    is_free && delta.now.is_some() && !delta.is_dir_now()
}
