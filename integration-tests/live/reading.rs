//! `writeward log`.

use super::{HOSTILE, HOSTILE_SHOWN};
use crate::fixture::*;

#[test]
fn the_table_has_a_row_for_each_verdict_and_colour_only_on_a_terminal() {
    let world = World::new();
    world
        .guarded("", &format!("mv README.md NOTES.md; touch ~/{HOSTILE}"))
        .fails();
    let table = world.sh("writeward log");
    table
        .succeeds()
        .stdout_has("TIME")
        .stdout_has("README.md -> NOTES.md")
        .stdout_lacks("\x1b");
    let denied = world.sh("writeward log --denied");
    denied
        .stdout_has(HOSTILE_SHOWN)
        .stdout_has("touch (pid ")
        .stdout_has("outside the write set")
        .stdout_lacks("NOTES.md");

    world
        .command("writeward log")
        .in_terminal()
        .wait()
        .stdout_has("\x1b[31mdeny");
    world
        .command("NO_COLOR=1 writeward log")
        .in_terminal()
        .wait()
        .stdout_has("deny")
        .stdout_lacks("\x1b");
}

#[test]
fn follow_prints_records_as_they_come_and_ends_with_the_session() {
    let world = World::new();
    let mut session = world.session("");
    session.sh("mkdir earlier").succeeds();
    let mut follower = world.command("writeward log --follow --json").spawn();
    follower.expect("/earlier");
    session.sh("mkdir later").succeeds();
    follower.expect("/later");
    session.finish();
    follower.wait().succeeds();
}

#[test]
fn a_long_log_streams_in_little_memory_and_into_a_closed_pipe() {
    let world = World::new();
    world.guarded("", "true").succeeds();
    world.flood_log(100_000);
    // The log is 20 MB, and several times that as records.
    world
        .sh("ulimit -d 16000; writeward log | wc -l")
        .prints("100001\n");
    world
        .sh("ulimit -d 16000; writeward suggest")
        .succeeds()
        .stdout_has("\"~/flood\"");
    let closed = world.sh("bash -o pipefail -c 'writeward log --json | head -1'");
    assert_eq!(closed.succeeds().stderr, "");
}
