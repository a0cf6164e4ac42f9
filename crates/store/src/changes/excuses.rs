//! Clears the conflict at a path that only seems to have changed outside the session.

use anyhow::Result;

use super::history::History;
use super::path_history::PathHistory;
use super::{Clash, Delta, Places, Since};
use writeward_gate::journal::Stamp;

/// Whether any path seems to have changed outside the session.
fn has_suspects(deltas: &[Delta]) -> bool {
    (deltas.iter()).any(|it| matches!(it.clash, Some(Clash::Changed { .. })))
}

/// Clears the clash of each file that a later session changed and an undo put back. Its inode
/// and times are new, but that session's pre-image shows that its contents are not.
pub fn excuse_restored(deltas: &mut [Delta], own: &History) {
    if !has_suspects(deltas) {
        return;
    }
    for history in own.others.read() {
        for delta in deltas.iter_mut() {
            if let Some(Clash::Changed { known }) = delta.clash
                && let Some(path_history) = history.path_histories.get(&delta.path)
                && Stamp::same(known, path_history.origin.stamp)
                && history.is_back_at_origin(&delta.path, path_history, delta.now.as_ref())
            {
                delta.clash = None;
            }
        }
    }
}

/// Clears the clash of each path that a running session changed after its journal was read.
pub fn excuse_overtaken(deltas: &mut [Delta], places: &Places) -> Result<()> {
    if !has_suspects(deltas) {
        return Ok(());
    }
    let history = History::read(&places.journals, Since::Start)?;
    for delta in deltas {
        let has_moved_on = |path_history: &PathHistory, known| {
            path_history.last != known
                || history.accounts_for(path_history, delta.now.as_ref().map(|it| it.stamp))
        };
        if let Some(Clash::Changed { known }) = delta.clash
            && history
                .path_histories
                .get(&delta.path)
                .is_some_and(|path_history| has_moved_on(path_history, known))
        {
            delta.clash = None;
        }
    }
    Ok(())
}
