//! A session's turns: where each lies in the journal, and what it changed.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::history::{History, Mark, Since};
use super::trail::Trail;
use super::undo::{on_disk, sort};
use super::{Clash, Delta, Places, Version, git};

/// One mark in the journal.
pub struct Moment {
    pub mark: Mark,
    /// For a turn, how many paths it changed, git's own files aside.
    pub paths: usize,
    /// For a turn that changed anything, the mark that follows its last change, or `usize::MAX`. What
    /// an undo does between two prompts is no part of a turn.
    end: Option<usize>,
}

pub struct Timeline(pub Vec<Moment>);

impl Timeline {
    pub fn read(places: &Places) -> Result<Timeline> {
        let mut moments: Vec<Moment> = Vec::new();
        let close = |moments: &mut Vec<Moment>, history: &mut History, end: usize| {
            let is_turn = |it: &&mut Moment| matches!(it.mark, Mark::Turn(_));
            if std::mem::take(&mut history.session_changes) > 0
                && let Some(turn) = moments.iter_mut().rfind(is_turn)
            {
                let counts = |(path, trail): &(&std::path::PathBuf, &Trail)| {
                    !trail.is_void() && git::directory_of(path, places).is_none()
                };
                (turn.paths, turn.end) = (history.trails.iter().filter(counts).count(), Some(end));
            }
        };
        let mut history = History::fold(&places.journals, |history, index, mark| {
            moments.truncate(index);
            close(&mut moments, history, index);
            if let Mark::Turn(_) = mark {
                history.trails.clear();
            }
            moments.push(Moment {
                mark,
                paths: 0,
                end: None,
            });
        })?;
        close(&mut moments, &mut history, usize::MAX);
        Ok(Timeline(moments))
    }

    /// The turn with this number, or else the last one of which some change is still in place.
    pub fn find(&self, number: Option<u32>, places: &Places) -> Result<Span> {
        let span = |(start, moment): (usize, &Moment)| match &moment.mark {
            Mark::Turn(turn) => Some(Span {
                number: turn.number,
                start,
                end: moment.end,
            }),
            Mark::Checkpoint { .. } => None,
        };
        let spans: Vec<Span> = self.0.iter().enumerate().filter_map(span).collect();
        let last = spans.last().context(
            "the session has no turns; only an agent that writeward connects to has them",
        )?;
        if let Some(number) = number {
            let found = spans.iter().find(|span| span.number == number);
            return found.copied().with_context(|| {
                format!(
                    "the session has no turn {number}; its last is turn {}",
                    last.number
                )
            });
        }
        for span in spans.iter().rev() {
            if span.changes(places)?.iter().any(|(_, stands)| *stands) {
                return Ok(*span);
            }
        }
        bail!(
            "no turn has a change that is still in place; `writeward checkpoint --list` shows the turns"
        )
    }
}

/// Where one turn lies among the marks.
#[derive(Clone, Copy)]
pub struct Span {
    pub number: u32,
    start: usize,
    end: Option<usize>,
}

impl Span {
    pub fn since(&self) -> Since<'static> {
        Since::Mark(self.start)
    }

    /// What the turn changed, with `now` as it was at the turn's end, in the order of the paths.
    pub fn deltas(&self, places: &Places) -> Result<Vec<Delta>> {
        let mut deltas: Vec<Delta> = self.changes(places)?.into_iter().map(|it| it.0).collect();
        sort(&mut deltas);
        Ok(deltas)
    }

    /// Each change, and whether undo would still have anything to do about it.
    fn changes(&self, places: &Places) -> Result<Vec<(Delta, bool)>> {
        let Some(end) = self.end else {
            return Ok(Vec::new());
        };
        let mut own = None;
        let whole = History::fold(&places.journals, |history, index, _| {
            if index == self.start {
                history.trails.clear();
            } else if index == end {
                own = Some(history.trails.clone());
            }
        })?;
        let later = History::read_from(&places.journals, Since::Mark(end))?;
        let later = Some(later.0).filter(|_| later.1);
        let mut changes = Vec::new();
        for (path, trail) in own.as_ref().unwrap_or(&whole.trails) {
            // Saving the contents may have been put off until a later turn.
            let continued = whole.trails.get(path);
            let start = continued.filter(|it| it.origin.serial == trail.origin.serial);
            let wanted = whole.version(path, &start.unwrap_or(trail).origin);
            let on_disk = on_disk(path, trail)?;
            let next = later
                .as_ref()
                .and_then(|it| Some((it, it.trails.get(path)?)));
            let now = next.map_or_else(
                || on_disk.clone(),
                |(it, next)| it.version(path, &next.origin),
            );
            let is_ours = whole.accounts_for(trail, now.as_ref().map(|it| it.stamp));
            if trail.is_void() || is_alike(now.as_ref(), wanted.as_ref()) {
                continue;
            }
            let is_undone = next.is_some_and(|(_, next)| next.is_undone())
                && !is_alike(on_disk.as_ref(), now.as_ref());
            let delta = Delta {
                path: path.clone(),
                clash: (!is_ours).then_some(Clash::Changed { known: trail.last }),
                program: trail.program.clone(),
                source: None,
                now,
                wanted,
            };
            changes.push((
                delta,
                is_ours && !is_undone && !is_kept_anyway(path, places),
            ));
        }
        Ok(changes)
    }
}

fn is_alike(one: Option<&Version>, other: Option<&Version>) -> bool {
    Version::same_index(one, other) || Version::same(one, other)
}

fn is_kept_anyway(path: &Path, places: &Places) -> bool {
    git::directory_of(path, places).is_some_and(|dir| git::is_object(path, &dir))
}
