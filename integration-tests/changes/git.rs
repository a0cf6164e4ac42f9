//! Undo and git's own state.

use crate::fixture::*;

const STATE: &str = "git for-each-ref; git symbolic-ref HEAD; git ls-files -s; git status --short";
const COMMIT: &str = "git switch -qc work; echo agent >>README.md; git commit -qam agent";

#[test]
fn refs_head_and_index_go_back_and_objects_stay() {
    let world = World::new();
    let start = world
        .sh(&format!("echo x >staged; git add staged; {STATE}"))
        .text();
    let commit = world
        .guarded("", &format!("{COMMIT}; git rev-parse HEAD"))
        .succeeds()
        .text();
    // This rewrites the index, as an editor or a prompt would.
    world.sh("touch src/a.rs; git status").succeeds();
    world.sh("writeward undo").succeeds();
    world.sh(STATE).prints(&start);
    world
        .sh(&format!("git fsck --strict && git show {commit}"))
        .succeeds()
        .stdout_has("+agent");
}

#[test]
fn a_later_commit_keeps_all_of_gits_state() {
    let world = World::new();
    world
        .guarded("", &format!("{COMMIT}; git tag mark; echo x >junk"))
        .succeeds();
    world.sh("git commit -q --allow-empty -m human").succeeds();
    let git = world.exact_snapshot(".git");
    world
        .sh("writeward undo")
        .exits(1)
        .stderr_has(".git/refs/heads/work")
        .stderr_has("together");
    git.assert_same(&world.exact_snapshot(".git"));
    assert!(!world.exists("junk"));
    world.sh("git fsck --strict").succeeds();
}

#[test]
fn the_index_stays_once_someone_has_committed_what_the_agent_staged() {
    let world = World::new();
    world.guarded("", "echo agent >new; git add new").succeeds();
    world
        .sh("git commit -qm human; writeward undo")
        .exits(1)
        .stderr_has("HEAD has moved");
    world.sh("git status --short").prints(" D new\n");
}

#[test]
fn naming_one_ref_takes_the_rest_of_gits_state_along() {
    let world = World::new();
    world.guarded("", COMMIT).succeeds();
    world.sh("writeward undo .git/HEAD").succeeds();
    world
        .sh("git branch; git status --short")
        .prints("* main\n M README.md\n");
}

#[test]
fn pruned_and_deleted_objects_come_back() {
    let world = World::new();
    let start = world
        .sh(&format!("echo x >>README.md; git stash -q; {STATE}"))
        .text();
    let prune = "git stash drop -q; git reflog expire --expire=now --all; git gc -q --prune=now";
    for wreck in [prune, "rm -rf .git/objects/* .git/refs/heads .git/index"] {
        world.guarded("", wreck).succeeds();
        world.sh("writeward undo").succeeds();
        world.sh(STATE).prints(&start);
        world.sh("git fsck --strict && git stash show").succeeds();
    }
}

#[test]
fn a_repo_that_the_session_made_goes_with_a_warning_and_can_be_brought_back() {
    let world = World::new();
    let start = world.snapshot("");
    world
        .guarded("", &format!("git clone -q . sub; cd sub; {COMMIT}"))
        .succeeds();
    let worked = world.snapshot("");
    for undo in ["writeward undo --dry-run", "writeward undo"] {
        world
            .sh(undo)
            .succeeds()
            .stderr_has("the git repository in sub/ goes");
    }
    start.assert_same(&world.snapshot(""));
    world
        .sh("writeward undo --redo")
        .succeeds()
        .stderr_lacks("repository");
    worked.assert_same(&world.snapshot(""));
}

#[test]
fn a_repo_that_the_session_made_stays_once_someone_has_used_it() {
    let world = World::new();
    world.guarded("", "git clone -q . sub").succeeds();
    world
        .sh("git -C sub tag -a -m mine mine; writeward undo")
        .exits(1)
        .stderr_lacks("repository in");
    world
        .sh("cd sub; git fsck --strict && git show mine")
        .succeeds();
}

#[test]
fn a_linked_worktrees_commit_is_undone_or_staged_in_its_main_repo() {
    let world = World::new();
    world.sh("git worktree add -q ~/linked").succeeds();
    let there = |script: &str| world.command(script).dir("~/linked").run().succeeds();
    let start = there(STATE).text();
    world
        .guarded_command("", COMMIT)
        .dir("~/linked")
        .run()
        .succeeds();
    there("writeward undo; git fsck --strict");
    there(STATE).prints(&start);

    let main = world.exact_snapshot(".git");
    world
        .guarded_command("--stage", COMMIT)
        .dir("~/linked")
        .run()
        .succeeds();
    main.assert_same(&world.exact_snapshot(".git"));
    there("writeward apply && git fsck --strict && git log -1 --format=%s").stdout_has("\nagent\n");
}

/// The files that one operation of Jujutsu writes.
fn jj_operation(new: &str, old: &str) -> String {
    format!(
        "mkdir -p .jj/repo/op_store .jj/repo/op_heads/heads .jj/working_copy; cd .jj
        echo {old} > repo/op_store/{new}; echo {new} > working_copy/checkout
        rm -f repo/op_heads/heads/{old}; touch repo/op_heads/heads/{new}; cd .."
    )
}

#[test]
fn jujutsus_state_goes_back_whole_or_not_at_all_and_its_operations_stay() {
    let state = "ls .jj/repo/op_heads/heads; cat .jj/working_copy/checkout .jj/repo/op_store/b";
    for (is_built_on, status, expected) in [(false, 0, "a\na\na"), (true, 1, "c\nc\na")] {
        let world = World::new();
        world.sh(&jj_operation("a", "root")).succeeds();
        world.guarded("", &jj_operation("b", "a")).succeeds();
        if is_built_on {
            world.sh(&jj_operation("c", "b")).succeeds();
        }
        world.sh("writeward undo").exits(status);
        world.sh(state).prints(expected);
    }
}
