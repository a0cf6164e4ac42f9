//! What a journal's records add up to for the held layer.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustc_hash::FxHashMap;

use super::marks::{Mark, is_before_undo};
use super::path_history::{UNDO, is_undo, is_writeward};
use super::{Body, Version};
use crate::disk::layer::{About, Author, Form, HeldState, SavedEntry};
use writeward_gate::journal::{Edition, Held};
use writeward_policy::policy::UndoScope;

/// What the journal's records add up to for one held path.
#[derive(Clone)]
pub struct HeldPathHistory {
    pub origin: Option<HeldState>,
    /// When the origin was saved, and how many marks came before that.
    pub saved_at: i64,
    pub marks_before: usize,
    pub scope: UndoScope,
    pub began_with_undo: bool,
    /// Of the last change.
    pub time: i64,
    pub program: Option<Arc<Path>>,
    /// If the origin is what another session left, the history up to that.
    pub earlier: Option<Box<HeldPathHistory>>,
}

impl HeldPathHistory {
    /// The history that counts while the layer has a version by `author`. One that `session` wrote
    /// before the origin is there again only because the other session has been undone.
    pub fn behind(&self, author: Option<&Author>, session: &str) -> &HeldPathHistory {
        let is_older = |it: &Author| {
            it.session == session && it.time.as_nanosecond() < i128::from(self.saved_at)
        };
        match &self.earlier {
            Some(earlier) if author.is_some_and(is_older) => earlier.behind(author, session),
            _ => self,
        }
    }
}

#[derive(Default)]
pub struct HeldHistory {
    pub path_histories: BTreeMap<PathBuf, HeldPathHistory>,
    /// The paths that changed in a stage's own layer.
    pub staged: BTreeSet<PathBuf>,
    /// Who wrote each of the versions that were saved. An undo may have put any of them back.
    pub authors: FxHashMap<PathBuf, Vec<Author>>,
    pub session: String,
    marks: usize,
    /// Release 0.2.0 kept these states in a directory beside the journal. They join it by their time.
    unread: VecDeque<SavedEntry>,
    is_within_undo: bool,
}

impl HeldHistory {
    pub fn beside(journal_dir: &Path) -> HeldHistory {
        let saved_in = |name: &str| SavedEntry::all_in(&journal_dir.with_file_name(name));
        let staged = saved_in("stage/held-history").into_iter();
        let session = journal_dir.parent().and_then(Path::file_name);
        HeldHistory {
            session: session.unwrap_or_default().to_string_lossy().into_owned(),
            staged: staged
                .map(|saved_entry| saved_entry.path().to_owned())
                .collect(),
            unread: saved_in("held-history").into(),
            ..HeldHistory::default()
        }
    }

    /// The file that the layer had at `path` before the first change there, unless the `real` file
    /// had superseded it.
    pub fn first_file(&self, path: &Path, real: Option<Edition>) -> Option<&Version> {
        let origin = self.path_histories.get(path)?.origin.as_ref()?;
        let base = origin.about.note.as_ref().and_then(|it| it.base.as_ref());
        let covered_it = base.map(|it| it.stamp.edition()) == real;
        (origin.file()).filter(|_| covered_it || !origin.is_superseded_at(path))
    }

    /// `body` is where the record's image is.
    pub fn add(&mut self, record: Held, body: Body) {
        let path = PathBuf::from(record.path);
        if record.staged {
            self.staged.insert(path);
            return;
        }
        let body = record.target.map_or(body, |it| Body::Target(it.into()));
        // A path can be read only from JSON's text. If this fails, the saved version counts as lost.
        let (about, body) = match serde_json::from_str(&record.about.to_string()) {
            Ok(about) => (about, body),
            Err(_) => (About::default(), Body::None),
        };
        let origin = record.stamp.map(|stamp| HeldState {
            about,
            version: Version { stamp, body },
        });
        let program = record.program.map(|it| Arc::from(&*it.0));
        self.note(path, origin, (record.time, program), record.scope);
    }

    /// Takes in the states from before `mark`, or all of them at the end of the journal. Gives
    /// the number of changes by the session among them.
    pub fn reach(&mut self, mark: Option<&Mark>) -> u64 {
        let mut changes = 0;
        let time = mark.map_or(Timestamp::MAX, Mark::time);
        while let Some(saved_entry) = self.unread.pop_front_if(|it| it.time < time) {
            changes += u64::from(!self.is_within_undo);
            let origin = saved_entry.state();
            let program = self.is_within_undo.then(|| Arc::from(Path::new(UNDO)));
            let change = (saved_entry.time.as_nanosecond() as i64, program);
            self.note(
                saved_entry.path().to_owned(),
                origin,
                change,
                UndoScope::All,
            );
        }
        self.marks += 1;
        self.is_within_undo =
            matches!(mark, Some(Mark::Checkpoint { name, .. }) if is_before_undo(name));
        changes
    }

    fn note(
        &mut self,
        path: PathBuf,
        origin: Option<HeldState>,
        (time, program): (i64, Option<Arc<Path>>),
        scope: UndoScope,
    ) {
        let author = origin.as_ref().and_then(HeldState::author);
        let known = self.authors.entry(path.clone()).or_default();
        let new_author = author.filter(|it| !known.contains(it)).cloned();
        // As on the real disk, undo goes back only to what another session left in between.
        let is_interim = !is_writeward(program.as_deref())
            && (new_author.as_ref()).is_some_and(|it| it.session != self.session);
        known.extend(new_author);
        let earlier = is_interim.then(|| self.path_histories.remove(&path));
        if let Some(own) = self
            .path_histories
            .get_mut(&path)
            .filter(|it| it.earlier.is_some())
        {
            *own = own.behind(author, &self.session).clone();
        }
        let first = HeldPathHistory {
            // A scaffold stands for nothing, unless its note gives the real directory a mode.
            origin: origin.filter(|it| it.about.form != Form::Scaffold || it.about.note.is_some()),
            saved_at: time,
            marks_before: self.marks,
            scope,
            began_with_undo: is_undo(program.as_deref()),
            time,
            program: program.clone(),
            earlier: earlier.flatten().map(Box::new),
        };
        let path_history = self.path_histories.entry(path).or_insert(first);
        (path_history.time, path_history.program) = (time, program);
        path_history.scope = path_history.scope.max(scope);
    }
}
