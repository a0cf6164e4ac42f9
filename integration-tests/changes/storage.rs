//! What the journal costs, its quota, and collection.

use crate::fixture::*;

const STATE_KIB: &str = "$(du -sk ~/.local/state | cut -f1)";

#[test]
fn new_files_and_new_modes_cost_no_copy() {
    let world = World::new();
    world.sh("head -c 4M /dev/zero >old").succeeds();
    world
        .guarded(
            "",
            "chmod +x old; cp old new; echo x >>new; mv new newer; rm newer",
        )
        .succeeds();
    world.sh(&format!("test {STATE_KIB} -lt 500")).succeeds();
}

#[test]
fn a_deleted_file_is_kept_without_a_copy() {
    let world = World::new();
    let inode = world.sh("stat -c %i README.md").text();
    world.guarded("", "rm README.md").succeeds();
    world
        .sh("stat -c %i ~/.local/state/writeward/sessions/*/journal/images/*")
        .prints(&inode);
}

#[test]
fn the_state_directory_may_be_on_another_file_system() {
    let mut world = World::new();
    let elsewhere = tempfile::tempdir_in("/dev/shm").unwrap();
    world.set_env("XDG_STATE_HOME", elsewhere.path().to_str().unwrap());
    let start = world.snapshot("");
    for (options, commands) in [
        ("", "writeward undo"),
        ("--stage", "writeward apply && writeward undo"),
    ] {
        world
            .guarded(options, "mv src lib; rm README.md; echo x >>lib/a.rs")
            .succeeds();
        world.sh(commands).succeeds().stdout_has("README.md");
        start.assert_same(&world.snapshot(""));
    }
}

#[test]
fn past_the_quota_a_change_is_refused_and_no_undo_is_the_way_on() {
    let mut world = World::new();
    world.set_env("WRITEWARD_QUOTA", "64K");
    world
        .sh("mkdir out; head -c 1M /dev/zero >out/big")
        .succeeds();
    world.write("~/policy.toml", "no_undo = [\"out\"]");
    let refusal = world.refuses("", "rm out/big", "unlink", "out/big");
    refusal
        .by_rule("WRITEWARD_QUOTA")
        .saying("no_undo")
        .but_allows_with("--policy ~/policy.toml");
    world
        .sh("writeward undo")
        .succeeds()
        .stdout_has("nothing to undo");
    world.set_env("WRITEWARD_QUOTA", "lots");
    world
        .guarded("", "true")
        .exits(125)
        .stderr_has("WRITEWARD_QUOTA");
}

#[test]
fn a_directory_that_is_moved_under_no_undo_and_removed_there_comes_back() {
    let world = World::new();
    world.write("~/policy.toml", "no_undo = [\"out\"]");
    let before = world.read("src/a.rs");
    let work = "mv src out; echo lost >out/a.rs; rm -r out";
    world.guarded("--policy ~/policy.toml", work).succeeds();
    world.sh("writeward undo").succeeds();
    assert_eq!(world.read("src/a.rs"), before);
}

#[test]
fn a_stage_that_cannot_be_read_is_named() {
    let world = World::new();
    let id = world.run_session("--stage", "touch new");
    let stage = format!("~/.local/state/writeward/sessions/{id}/stage");
    let damage = format!("for f in {stage}/*.jsonl; do echo '{{\"version\":99}}' >$f; done");
    world.sh(&damage).succeeds();
    let refused = world.sh("writeward apply").exits(125);
    refused
        .stderr_has("cannot read the stage")
        .stderr_has(&format!("{id}/stage"));
    assert!(!world.exists("new"));
}

#[test]
fn gc_goes_by_age_and_size_and_spares_live_sessions_and_stages() {
    let world = World::new();
    let stage = world.run_session("--stage", "echo x >new");
    world
        .sh("head -c 1M /dev/urandom | tee one >two")
        .succeeds();
    let (older, newer) = (
        world.run_session("", "rm one"),
        world.run_session("", "rm two"),
    );
    let live = world.session("");
    world.sh("writeward status").stdout_has("1.0 MiB");

    world
        .sh("writeward gc")
        .succeeds()
        .stdout_has("removed 0 sessions");
    world
        .sh("writeward gc --all --dry-run")
        .stdout_has("would remove 2 sessions");
    world
        .sh("writeward gc --max-size 1500K")
        .stdout_has(&older)
        .stdout_lacks(&newer);
    world
        .sh("writeward gc --older-than 0")
        .stdout_has(&newer)
        .stdout_has("unapplied stage");
    world
        .sh(&format!("writeward gc --session {stage}"))
        .exits(125)
        .stderr_has("unapplied");
    assert_eq!(world.session_ids().len(), 2);
    live.finish();
    world
        .sh(&format!(
            "writeward apply --session {stage} && writeward gc --all"
        ))
        .succeeds();
    assert!(world.session_ids().is_empty() && world.exists("new"));
    world.sh(&format!("test {STATE_KIB} -lt 100")).succeeds();
}

#[test]
fn a_starting_session_collects_what_has_expired() {
    let mut world = World::new();
    let (stage, old) = (
        world.run_session("--stage", "touch new"),
        world.run_session("", "true"),
    );
    world
        .sh("rm -f ~/.local/state/writeward/collected")
        .succeeds();
    world.set_env("WRITEWARD_KEEP_DAYS", "0");
    let session = world.session("");
    eventually("the old session is collected", || {
        !world.session_ids().contains(&old)
    });
    session.finish();
    assert!(world.session_ids().contains(&stage));
}
