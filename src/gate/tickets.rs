//! Tells the journal what a permitted operation is about to change, and when it is over.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Attribute, Operation, Permit, Route};
use crate::journal::{Change, Effect, Journal, Ticket};
use crate::sys::fs::RenameMode;

/// Open entries of the journal, closed on drop.
#[derive(Default)]
pub(super) struct Tickets {
    journal: Option<Arc<Journal>>,
    open: Vec<Ticket>,
}

impl Tickets {
    pub fn paths(&self) -> Vec<Arc<Path>> {
        self.open.iter().flat_map(Ticket::paths).collect()
    }

    pub fn open<'a>(
        journal: Option<&Arc<Journal>>,
        changes: impl Iterator<Item = (Effect<'a>, &'a Path)>,
        in_use: bool,
        program: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let mut tickets = Self {
            journal: journal.cloned(),
            open: Vec::new(),
        };
        if let Some(journal) = journal {
            for (effect, path) in changes {
                tickets.open.push(journal.before(&Change {
                    effect,
                    path,
                    in_use,
                    program,
                })?);
            }
        }
        Ok(tickets)
    }
}

impl Drop for Tickets {
    fn drop(&mut self) {
        if let Some(journal) = &self.journal {
            self.open.drain(..).for_each(|ticket| journal.after(ticket));
        }
    }
}

/// The real paths that `permit` changes, and how.
pub(super) fn changes<'a>(
    permit: &Permit<'a>,
    other_names: &'a [PathBuf],
    from_scratch: bool,
) -> impl Iterator<Item = (Effect<'a>, &'a Path)> + use<'a> {
    let (path, operation) = (permit.path, permit.operation);
    let effect = match operation {
        Operation::Open { .. } | Operation::Set(Attribute::Size(_)) => Effect::Write,
        Operation::Set(_) => Effect::Metadata,
        Operation::Create { .. }
        | Operation::Mkdir { .. }
        | Operation::Mknod { .. }
        | Operation::Symlink { .. } => Effect::Create,
        Operation::Link { to } => Effect::Link { to },
        Operation::Rename { to, mode } => Effect::Move {
            to,
            exchange: mode == RenameMode::Exchange,
        },
        Operation::Install { .. } | Operation::Unlink | Operation::Rmdir => Effect::Remove,
    };
    let own = match permit.route {
        Route::Scratch | Route::Held => [None, None],
        Route::Direct | Route::MoveAndRenew(_) => [Some((effect, path)), None],
        Route::Unshare => [Some((Effect::Write, path)), None],
        Route::Copy(_) => {
            let source_goes = matches!(operation, Operation::Rename { .. }) && !from_scratch;
            [
                Some((Effect::Remove, operation.to().unwrap_or(path))),
                source_goes.then_some((Effect::Remove, path)),
            ]
        }
    };
    own.into_iter()
        .flatten()
        .chain(other_names.iter().map(move |name| (effect, name.as_path())))
}
