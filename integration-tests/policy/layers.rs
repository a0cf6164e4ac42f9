//! Policy files and agents' settings, as a session meets them.

use crate::fixture::*;

const USER_POLICY: &str = "~/.config/writeward/policy.toml";

#[test]
fn a_repo_narrows_but_never_widens() {
    let world = World::new();
    world.write(
        ".writeward.toml",
        "\u{feff}write = [\"src/\", \"~/neighbour\"]\r\ndeny = [\"b.rs\"]\r\n",
    );
    world
        .works("", "echo x > src/a.rs")
        .stderr_has("can only narrow");
    world
        .refuses("--write .", "echo x > README.md", "open", "README.md")
        .by_rule(".writeward.toml:1")
        .but_works_unguarded();
    world
        .refuses("", "echo x > src/b.rs", "open", "src/b.rs")
        .by_rule("deny b.rs (.writeward.toml:2)")
        .but_works_unguarded();
    world
        .refuses("", "touch ~/neighbour/x", "create", "~/neighbour/x")
        .but_allows_with("--write ~/neighbour");
}

#[test]
fn no_layer_can_be_changed_or_created_from_inside() {
    let world = World::new();
    world.write("named.toml", "");
    world.given("mkdir -p ~/.config/writeward");
    let options = "--policy named.toml --write ~ --unprotect ~ --unprotect .";
    for name in ["named.toml", ".writeward.toml", USER_POLICY] {
        let script = format!("echo '# x' >> {name}");
        world
            .refuses(options, &script, "open|create", name)
            .by_rule("own files")
            .but_works_unguarded();
    }
    world
        .refuses(options, "mv ~/.config ~/moved", "rename", "~/.config")
        .but_works_unguarded();
}

#[test]
fn a_typo_stops_the_start() {
    let world = World::new();
    world.write(USER_POLICY, "# mine\nhyde = [\"x\"]\n");
    world
        .guarded("", "touch started")
        .exits(125)
        .stderr_has("policy.toml:2: unknown key `hyde`; did you mean `hide`?");
    assert!(!world.exists("started"));
}

#[test]
fn the_command_picks_its_profile_and_brings_its_settings() {
    let world = World::new();
    world.write_program(
        "~/bin/claude",
        "#!/bin/sh\nfor dir in neighbour shared added .claude/plans; do
        mkdir -p ~/$dir; touch ~/$dir/x; done; :\n",
    );
    world.write(
        "~/.claude/settings.json",
        r#"{"permissions": {"additionalDirectories": ["~/neighbour"]}}"#,
    );
    world.write(
        ".claude/settings.json",
        r#"{"permissions": {"additionalDirectories": ["../shared"]}}"#,
    );
    world.given("mkdir ~/shared ~/added");
    world
        .sh("writeward run -- ~/bin/claude --add-dir ../added")
        .succeeds()
        .stderr_has("claude")
        .stderr_has("ignoring ../shared");
    let written = [
        "~/neighbour/x",
        "~/added/x",
        "~/.claude/plans/x",
        "~/shared/x",
    ]
    .map(|name| world.exists(name));
    assert_eq!(written, [true, true, true, false]);
}

#[test]
fn git_push_opens_the_agent_and_no_key() {
    let world = World::new();
    world.given(
        "mkdir -m 700 ~/.ssh; ssh-keygen -q -t ed25519 -N '' -C throwaway -f ~/.ssh/id_ed25519",
    );
    let with_agent = |command: &str| {
        let script = format!(
            "ssh-add -q ~/.ssh/id_ed25519; writeward run {command}; status=$?; kill \
             $SSH_AGENT_PID; exit $status"
        );
        world.sh(&format!("ssh-agent -a ~/agent sh -c {}", quote(&script)))
    };
    with_agent("-- ssh-add -l").fails();
    with_agent("--profile git-push -- ssh-add -l")
        .succeeds()
        .stdout_has("throwaway");
    with_agent("--profile git-push -- cat ~/.ssh/id_ed25519")
        .fails()
        .stderr_has("Permission denied");
}
