//! The mirror is invisible: allowed work behaves as on the real disk, whoever else is using it.

mod access;
mod coherence;
mod dead_ends;
mod leases;
mod locks;
mod model;
mod posix;
mod resources;
mod sqlite;
mod stalls;
mod warming;
mod watchers;

use crate::fixture::{Session, World, eventually, quote};

fn python(program: &str) -> String {
    format!("python3 -c {}", quote(program))
}

/// Requires that `script` prints `expected` both on the real disk and through the mirror.
fn same_on_both_sides(script: &str, expected: &str) {
    World::new().sh(script).succeeds().prints(expected);
    let world = World::new();
    world.guarded("", script).succeeds().prints(expected);
    world.log().has_no_denials();
}

fn soon_prints(session: &mut Session, script: &str, expected: &str) {
    eventually(&format!("`{script}` prints {expected:?}"), || {
        session.sh(script).text() == expected
    });
}
