//! What the session only moved is someone else's work, so one of its two names must survive.

use std::path::Path;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::History;
use super::version::Body;
use super::{Clash, Delta, Version};
use crate::journal::Stamp;

/// Undo takes a moved file away. If no step restores its source, that must be intact by itself.
pub fn doubt_absent_sources(deltas: &mut [Delta], history: &History) {
    let planned: FxHashSet<_> = deltas.iter().map(|it| it.path.clone()).collect();
    let is_intact = |source: &Path| {
        let (Some(trail), Ok(now)) = (history.trails.get(source), Version::on_disk(source)) else {
            return true;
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

/// Redo moves a file again, so the name that undo gave back may go only if the other one returns.
pub fn pair_for_redo(deltas: &mut [Delta], history: &History) {
    let planned: FxHashSet<_> = deltas.iter().map(|it| it.path.clone()).collect();
    let Some((marked, moves)) = &history.earlier_moves else {
        return;
    };
    let targets: FxHashMap<_, _> = moves.iter().map(|(from, to)| (from, to)).collect();
    let is_as_left = |now: Stamp| i128::from(now.ctime) <= marked.as_nanosecond();
    for delta in deltas.iter_mut().filter(|it| is_going(it)) {
        match targets.get(&delta.path) {
            Some(&to) if planned.contains(to) => delta.source = Some(to.clone()),
            Some(to) if !Stamp::of(to).is_ok_and(|it| it.is_some_and(is_as_left)) => {
                delta.clash = Some(Clash::Displaced);
            }
            _ => {}
        }
    }
}

fn is_going(delta: &Delta) -> bool {
    let is_free = matches!(delta.clash, None | Some(Clash::Interleaved(_)));
    is_free && delta.now.is_some() && !delta.is_dir_now()
}
