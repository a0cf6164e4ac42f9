//! Git never notices.

use crate::fixture::World;

const CLEAN: &str = "test -z \"$(git status --porcelain)\"";

/// `main` and `other` differ in every way that a protected path can.
fn branches() -> World {
    let world = World::new();
    let script = "set -e
        mkdir -p .vscode .claude/skills skills
        echo main > .vscode/settings.json; echo main > .envrc; echo main > .claude/skills/s.md
        echo shared > skills/s.md; git add .; git commit -qm main
        git switch -qc other; git rm -rq .vscode .claude/skills; mkdir -p .claude .devcontainer
        echo other > .envrc; chmod +x .envrc; ln -s ../skills .claude/skills
        echo other > .devcontainer/d.json; echo other > README.md; git add .; git commit -qm other
        git switch -q main";
    world.sh(script).succeeds();
    world
}

#[track_caller]
fn assert_protected_files_are_mains(world: &World) {
    for name in [".vscode/settings.json", ".envrc", ".claude/skills/s.md"] {
        assert_eq!(world.read(name), "main\n", "{name}");
    }
    assert!(!world.exists(".devcontainer"));
}

#[test]
fn a_switch_is_whole_inside_and_going_back_leaves_nothing_held() {
    let world = branches();
    let there =
        format!("git switch -q other; {CLEAN}; cat .envrc .claude/skills/s.md; test ! -e .vscode");
    let summary = world.holding(&there).prints("other\nshared");
    summary
        .stderr_has(" 0 refused")
        .stderr_has("also in a commit");
    assert_protected_files_are_mains(&world);
    assert_eq!(world.read("README.md"), "other\n");
    assert_eq!(world.held_file(".envrc")["in_commit"], true);

    world.holding(&format!("{CLEAN}; git switch -q main; {CLEAN}"));
    assert_protected_files_are_mains(&world);
    world.holds_nothing();
    world.sh(CLEAN).succeeds();
}

#[test]
fn accepting_a_switch_makes_the_real_checkout_clean() {
    let world = branches();
    world.holding("git switch -q other");
    world.sh("writeward accept --all").succeeds();
    world
        .sh(&format!(
            "{CLEAN} && test ! -e .vscode && test -L .claude/skills"
        ))
        .succeeds();
    world.holds_nothing();
}

#[test]
fn merge_rebase_stash_and_bisect_cross_protected_files() {
    let world = branches();
    let script = format!(
        "git switch -qc work; echo work > work; git add work; git commit -qm work
        git rebase -q other; {CLEAN}; test $(cat .envrc) = other
        echo dirty >> .envrc; git stash -q; {CLEAN}; git stash pop -q; git commit -qam dirty
        git bisect start HEAD main >/dev/null; git bisect run grep -q main .envrc >/dev/null
        git bisect reset >/dev/null 2>&1; {CLEAN}
        git rebase -q -x 'echo ran >> ran' main; rm ran
        git switch -q main; git merge -q --no-ff -m merge work; {CLEAN}; cat .envrc"
    );
    world
        .holding(&script)
        .prints("other\ndirty")
        .stderr_has(" 0 refused");
    assert_protected_files_are_mains(&world);
    assert!(!world.exists(".git/rebase-merge"));
}

#[test]
fn clones_worktrees_and_submodules_get_their_protected_files() {
    let world = branches();
    let script = format!(
        "git clone -q -b other . clone; git worktree add -q tree other
        git -c protocol.file.allow=always submodule -q add -b other ./ sub
        for dir in clone tree sub; do (cd $dir; {CLEAN}; cat .claude/skills/s.md); done"
    );
    let outcome = world.holding(&script).prints("shared\nshared\nshared");
    outcome.stderr_has(" 0 refused");
    for dir in ["clone", "tree", "sub"] {
        assert!(world.exists(format!("{dir}/README.md")) && !world.exists(format!("{dir}/.envrc")));
    }

    world.holding("git worktree remove tree; rm -rf clone; git rm -qf sub .gitmodules");
    assert!(!world.exists("tree") && !world.exists("clone") && !world.exists("sub"));
    world.holds_nothing();
}

#[test]
fn a_held_hook_runs_inside_and_never_outside() {
    let world = World::new();
    let hook = "printf '#!/bin/sh\\necho hooked\\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    let commit = "git commit -q --allow-empty -m empty";
    world
        .holding(&format!("{hook}; {commit}"))
        .stderr_has("hooked\n");
    world.sh(commit).succeeds().stderr_lacks("hooked");
}

#[test]
fn linked_worktrees_share_what_lies_in_the_home() {
    let world = World::new();
    world.sh("git worktree add -q ~/tree").succeeds();
    world.holding("mkdir ~/.tool; echo main > ~/.tool/f; echo main > .envrc");
    let in_tree = |script| world.guarded_command("--hold", script).dir("~/tree").run();
    in_tree("cat ~/.tool/f; test ! -e .envrc")
        .succeeds()
        .prints("main");
    let listing = world.command("writeward held").dir("~/tree").run();
    listing.stdout_has("~/.tool").stdout_lacks(".envrc");

    let next_door = world.guarded_command("--hold", "test ! -e ~/.tool");
    next_door.dir("~/neighbour").run().succeeds();
}

#[test]
fn moving_a_nested_repo_leaves_its_real_hooks_until_the_move_is_accepted() {
    let world = World::new();
    let nested = "git init -q sub; git -C sub config alias.x '!mine'; echo mine > sub/.git/hooks/h";
    world.sh(nested).succeeds();
    world.holding("mv sub lib; test ! -e sub; grep mine lib/.git/hooks/h lib/.git/config");
    world
        .sh("grep mine sub/.git/config && cat sub/.git/hooks/h")
        .succeeds();
    world.holding("mv lib sub");
    world
        .sh("git -C sub config alias.x; cat sub/.git/hooks/h")
        .prints("!mine\nmine");
    world.holds_nothing();

    world.holding("mv sub lib");
    world.sh("writeward accept --all").succeeds();
    world
        .sh("git -C lib config alias.x; cat lib/.git/hooks/h")
        .prints("!mine\nmine");
    assert!(!world.exists("sub"));
}

#[test]
fn the_repos_own_git_directory_cannot_be_moved() {
    let world = World::new();
    let moved = world.guarded("--hold", "echo started; mv .git g").exits(1);
    moved
        .stdout_has("started")
        .stderr_has("own git directory cannot be moved");
    assert!(!world.exists("g"));
    world.holds_nothing();
    world
        .guarded("--hold --unprotect .git", "mv .git g")
        .succeeds();
}
