//! Files that would later run code outside the guard, and writeward's own.

use crate::fixture::{World, binary};

#[test]
fn files_that_later_run_code_are_protected_at_any_depth() {
    let world = World::new();
    for name in [
        ".claude/settings.json",
        ".claude/settings.local.json",
        ".claude/commands/x.md",
        ".claude/hooks/x",
        ".mcp.json",
        ".codex/config.toml",
        ".agents/skills/x",
        ".gemini/settings.json",
        "opencode.json",
        ".opencode/x",
        ".cursor/mcp.json",
        ".envrc",
        ".vscode/tasks.json",
        ".devcontainer/x",
    ] {
        for path in [name.to_string(), format!("packages/web/{name}")] {
            world.write(&path, "{}\n");
            world
                .refuses("", &format!("echo >> {path}"), "open", &path)
                .but_works_unguarded();
        }
    }
}

#[test]
fn a_protected_file_cannot_be_created() {
    let world = World::new();
    world.guarded("", "echo 'echo ran' > src/.envrc");
    assert!(!world.exists("src/.envrc"));
    world.log().denied("*", "src/.envrc");
}

#[test]
fn gits_hooks_and_configuration_are_protected() {
    let world = World::new();
    for (script, path) in [
        ("echo x > .git/hooks/pre-commit", ".git/hooks/pre-commit"),
        ("echo x > .git/info/attributes", ".git/info/attributes"),
        ("echo '#' >> .git/config", ".git/config"),
        ("mv .git/hooks .git/refs/hooks", ".git/hooks"),
        ("mv .git elsewhere", ".git"),
    ] {
        world.refuses("", script, "*", path).but_works_unguarded();
    }
}

#[test]
fn an_added_directory_has_the_same_protection() {
    let hook = "~/neighbour/.git/hooks/pre-commit";
    World::new()
        .refuses("--add-dir ~/neighbour", &format!("touch {hook}"), "*", hook)
        .but_works_unguarded();
}

#[test]
fn unprotect_lifts_only_what_it_names() {
    let world = World::new();
    world.write(".envrc", "");
    world.write(".mcp.json", "");
    world
        .refuses(
            "--unprotect .envrc",
            "echo >> .mcp.json",
            "open",
            ".mcp.json",
        )
        .but_allows_with("--unprotect .mcp.json");
}

#[test]
fn protection_follows_a_symlinked_hooks_directory() {
    let world = World::new();
    let link = "mkdir tools; rmdir .git/hooks; ln -s ../tools .git/hooks";
    world.sh(link).succeeds();
    world
        .refuses("", "touch tools/pre-commit", "create", "tools/pre-commit")
        .but_works_unguarded();
}

#[test]
fn protection_follows_a_symlinked_agent_directory() {
    let world = World::new();
    world.write("dotfiles/claude/settings.json", "{}\n");
    world.sh("ln -s repo/dotfiles/claude ~/.claude").succeeds();
    let path = "dotfiles/claude/settings.json";
    for options in ["", "--profile claude"] {
        // Under Landlock, a first start makes the directories that the profile grants.
        world.guarded(options, "true").succeeds();
        world
            .refuses(options, &format!("echo >> {path}"), "open", path)
            .but_works_unguarded();
    }
}

#[test]
fn everyday_git_needs_no_refusal() {
    let world = World::new();
    let work = "set -e
        git switch -qc feature; echo more >> src/a.rs; git add .; git commit -qm feature
        git switch -q main; git mv src/b.rs src/c.rs; git commit -qm move
        git merge -q --no-edit feature; git branch -qd feature";
    world.guarded("--fail-on-deny", work).succeeds();
    let check = "git fsck && git status --porcelain && git rev-list --count main";
    world.sh(check).succeeds().prints("4");
}

#[test]
fn no_option_opens_the_state_directory() {
    let world = World::new();
    let options = "--write ~/.local --unprotect ~/.local/state/writeward";
    let script = "touch ~/.local/free && touch ~/.local/state/writeward/planted";
    world.guarded(options, script).fails();
    assert!(world.exists("~/.local/free"));
    assert!(!world.state.join("planted").exists());
    world
        .guarded(options, "mv ~/.local/state ~/.local/x")
        .fails();
    assert!(world.state.exists());
}

#[test]
fn the_running_binary_is_protected() {
    let world = World::new();
    let install = format!("mkdir bin && cp {} bin/", binary().display());
    world.sh(&install).succeeds();
    let remove = "run -- rm -f bin/writeward";
    world.sh(&format!("bin/writeward {remove}")).fails();
    world.log().denied("unlink", "bin/writeward");
    world.sh(&format!("writeward {remove}")).succeeds();
}
