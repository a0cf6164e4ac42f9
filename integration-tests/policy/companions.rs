//! Git LFS and cargo work in every mode, and a refused git says how to clean up.

use crate::fixture::*;

#[test]
fn lfs_shows_a_changed_file_where_gits_state_is_closed() {
    let world = World::new();
    world.given(
        "git lfs install; git lfs track '*.bin'; echo one > a.bin; git add .; git commit -qm lfs
        echo two > a.bin",
    );
    let before = world.snapshot(".git/lfs");
    for session in ["review", "run --write src", "run --read-only"] {
        world
            .sh(&format!(
                "writeward {session} --fail-on-deny -- sh -c 'git diff && git status -s'"
            ))
            .succeeds()
            .stdout_has("+oid sha256:");
        before.assert_same(&world.snapshot(".git/lfs"));
    }
}

#[test]
fn a_granted_directory_can_be_made_as_cargo_makes_it() {
    let world = World::new();
    world.given("mkdir targetOthers");
    let review = |script: &str| {
        world.sh(&format!(
            "writeward review --write target -- sh -c {}",
            quote(script)
        ))
    };
    for refused in [
        "mkdir other-Ab12Cd",
        "touch targetOthers/CACHEDIR.TAG",
        "rmdir targetOthers",
    ] {
        review(refused).fails().stderr_has("1 refused");
    }
    review("mkdir targetAb12Cd; touch targetAb12Cd/x || { rmdir targetAb12Cd; exit 3; }").exits(3);
    review("T=$(mktemp -d targetXXXXXX) && echo tag > $T/CACHEDIR.TAG && mv $T target && touch target/x")
        .succeeds();
    assert_eq!(world.read("target/CACHEDIR.TAG"), "tag\n");
}

#[test]
fn a_refused_git_command_says_how_to_clean_up() {
    let world = World::new();
    world.given("git commit -q --allow-empty -m second");
    let state = || {
        world
            .sh("git status; git branch; git rev-parse HEAD")
            .stdout
    };
    let before = state();
    for command in [
        "git worktree add ../x",
        "git worktree add -b a/b ../y",
        "git rebase -x true HEAD~1",
    ] {
        let refused = world
            .guarded("", command)
            .fails()
            .stderr_has("To clean up: ");
        assert_ne!(state(), before);
        let (_, rest) = refused.stderr.split_once("To clean up: ").unwrap();
        world.given(rest.lines().next().unwrap());
        assert_eq!(state(), before);
    }
}
