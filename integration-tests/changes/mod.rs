//! Diff, undo, checkpoints, stages and their storage.

mod diff;
mod git;
mod properties;
mod stage;
mod storage;
mod undo;

use crate::fixture::{World, eventually};

impl World {
    /// The ids of the sessions in the state directory, in no order.
    fn session_ids(&self) -> Vec<String> {
        let ids = self.sh("ls ~/.local/state/writeward/sessions").succeeds();
        ids.text().lines().map(str::to_owned).collect()
    }

    /// Runs a session that must succeed, and gives its id.
    fn run_session(&self, options: &str, script: &str) -> String {
        self.sh("mkdir -p ~/.local/state/writeward/sessions")
            .succeeds();
        let earlier = self.session_ids();
        self.guarded(options, script).succeeds();
        let mut ids = self.session_ids().into_iter();
        ids.find(|id| !earlier.contains(id)).unwrap()
    }

    /// After `kill -9`, the kernel needs a moment to end the session's processes.
    fn wait_until_idle(&self) {
        eventually("the killed session is gone", || self.processes().is_empty());
    }
}
