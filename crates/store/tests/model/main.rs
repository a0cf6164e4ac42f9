//! Drives the gate and the trees with no mount, and compares them with a plain directory.
//!
//! Each seed is one home, in which several rounds are played. In a round, one session, two sessions
//! or a staged one do random things, while calls fail and someone writes from outside. Then undo,
//! redo, apply, accept and drop run in any order. `world` says what must hold after each step.
//! `cases` has chosen inputs for what random ones rarely reach.
//!
//! `WRITEWARD_TEST_OPERATIONS` sets how many operations are run, `WRITEWARD_TEST_SECONDS` ends the
//! run sooner, and `WRITEWARD_TEST_FIRST_SEED` sets where the seeds begin.
//! With `WRITEWARD_TEST_KEEP`, a failed seed prints each change and leaves its home in `TMPDIR`.
//! A `TMPDIR` in memory makes a long run much faster.

#![cfg(target_os = "linux")]

mod action;
mod cases;
mod clock;
mod commands;
mod faults;
mod session;
mod snapshot;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::time::Instant;

use nix::unistd::{Gid, Uid, geteuid, setgid, setuid};

use world::{Counts, World};

const NOBODY: u32 = 65534;
const MAX_FAILURES: usize = 100;
const OPERATIONS: u64 = 3_000;

/// Each of these once showed a fault of its own, which the default run is too short to reach.
const RARE_SEEDS: &[u64] = &[
    889, 1482, 1918, 2327, 2871, 3889, 5140, 5448, 5803, 5968, 7342, 7377, 7877, 8171, 8407, 9132,
    9152, 9500, 10042, 10383, 31131, 40634, 41593, 41677, 42066, 60083, 61226, 61951, 100263,
    100341, 103564, 103689, 121175, 122252, 122354, 123518, 160167, 160246, 160374, 160546, 200057,
    202102, 203760, 406991, 420965, 423596, 506499, 509005, 509398, 517890, 519832, 526464, 600088,
];

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

fn give_up_privileges() {
    static ONCE: Once = Once::new();
    // Modes mean nothing to root.
    ONCE.call_once(|| {
        if geteuid().is_root() {
            setgid(Gid::from_raw(NOBODY)).unwrap();
            setuid(Uid::from_raw(NOBODY)).unwrap();
        }
    });
    // A seccomp filter requires this of its thread.
    nix::sys::prctl::set_no_new_privs().unwrap();
}

#[test]
fn sessions_behave_like_a_plain_directory_and_nothing_is_lost() {
    give_up_privileges();
    let mut failed_seeds = Vec::new();
    let operations = setting("WRITEWARD_TEST_OPERATIONS", OPERATIONS);
    let (mut seed, mut counts) = (setting("WRITEWARD_TEST_FIRST_SEED", 1), Counts::default());
    let (started, seconds) = (Instant::now(), setting("WRITEWARD_TEST_SECONDS", u64::MAX));
    while counts.operations < operations
        && failed_seeds.len() < MAX_FAILURES
        && started.elapsed().as_secs() < seconds
    {
        let play = AssertUnwindSafe(|| World::new(seed, &mut counts).play());
        failed_seeds.extend(catch_unwind(play).is_err().then_some(seed));
        seed += 1;
    }
    println!("up to seed {seed}: {counts:#?}");
    assert!(
        failed_seeds.is_empty(),
        "these seeds failed: {failed_seeds:?}"
    );
    if operations >= OPERATIONS {
        assert!(counts.compared * 2 > counts.operations, "{counts:#?}");
        assert!(
            counts.failed_calls > 0 && counts.exact_undos > 0,
            "{counts:#?}"
        );
    }
}

#[test]
fn the_seeds_that_reach_rare_cases_pass() {
    give_up_privileges();
    std::thread::scope(|scope| {
        for seeds in RARE_SEEDS.chunks(RARE_SEEDS.len().div_ceil(4)) {
            let play = |&seed: &u64| World::new(seed, &mut Counts::default()).play();
            scope.spawn(move || seeds.iter().for_each(play));
        }
    });
}
