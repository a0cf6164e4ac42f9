//! `why`, `brief` and `init`.

use crate::fixture::*;

#[test]
fn why_gives_the_verdict_the_rule_and_the_way_on() {
    let world = World::new();
    world.write(".writeward.toml", "\ndeny = [\"*.pem\"]\n");
    world.given("ln -s ~/.bashrc link");
    let why = |arguments: &str| world.sh(&format!("writeward why {arguments}")).succeeds();
    why("src/a.rs")
        .stdout_has("allow: writable")
        .stdout_has("--deny src/a.rs");
    why("new/key.pem")
        .stdout_has("deny")
        .stdout_has("deny '*.pem' (.writeward.toml:2)");
    why("link")
        .stdout_has("outside the write set")
        .stdout_has("--write '~/.bashrc'");
    why("--write ~/.bashrc link").stdout_has("allow: writable");
    why("--review src/a.rs").stdout_has("outside the write set");
    why(".git/hooks/pre-commit").stdout_has("--unprotect .git/hooks/pre-commit");
    why("~/.aws/credentials").stdout_has("hidden");
    why("--fast target target/x").stdout_has("lane");
    why("/usr/bin/x").stdout_has("lane");
    why("\"$(printf 'a\\033[2Jb')\"").stdout_lacks("\x1b");
}

#[test]
fn inside_a_session_why_and_brief_answer_for_it() {
    let world = World::new();
    world
        .works("--deny src", "cd src; writeward why a.rs")
        .stdout_has("--deny src (flag)");
    let options = "--write src --hide '*.pem' --ask src/b.rs";
    let outside = world
        .sh(&format!("writeward brief {options}"))
        .succeeds()
        .text();
    assert_eq!(world.works(options, "writeward brief").text(), outside);
    assert_eq!(
        world.works(options, "cat \"$WRITEWARD_BRIEF\"").text(),
        outside
    );
}

#[test]
fn brief_lists_what_is_allowed_and_then_forbids_the_rest() {
    let world = World::new();
    let brief = world
        .sh("writeward brief --review --profile claude --write REVIEW.md")
        .succeeds()
        .text();
    let deliverable = format!("files in: {}\n", world.path("REVIEW.md").display());
    let positions = [
        &deliverable,
        "api.anthropic.com:443",
        "is read-only",
        "Everything else is forbidden",
    ]
    .map(|text| brief.find(text));
    assert!(positions[0].is_some() && positions.is_sorted(), "{brief}");
    world
        .sh("writeward brief --read-only --net off")
        .succeeds()
        .stdout_lacks("files in:")
        .stdout_lacks("Connect");
}

#[test]
fn init_writes_a_starter_whose_every_suggestion_loads() {
    let world = World::new();
    world.write("Cargo.toml", "");
    world.command("writeward init").dir("src").run().succeeds();
    assert!(
        world
            .read(".writeward.toml")
            .contains("# ask = [\"Cargo.toml\"]")
    );
    world
        .sh("writeward why README.md")
        .stdout_has("allow: writable");

    world.given("sed -Ei 's/^# ([a-z_]+ = )/\\1/' .writeward.toml");
    world
        .sh("writeward why README.md")
        .succeeds()
        .stdout_has("read_only")
        .stderr_lacks("warning");
    let edited = world.read(".writeward.toml");
    world
        .sh("writeward init")
        .exits(125)
        .stderr_has("exists already");
    assert_eq!(world.read(".writeward.toml"), edited);
}
