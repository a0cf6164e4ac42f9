//! Turns, as an agent's hook begins them: diff, undo and the log of one.

use crate::fixture::*;

/// What the hook tells the model.
fn prompt(session: &mut Session, words: &str) -> String {
    let call = serde_json::json!({"hook_event_name": "UserPromptSubmit", "prompt": words});
    let hook = format!(
        "printf %s {} | writeward hook claude",
        quote(&call.to_string())
    );
    session.sh(&hook).succeeds().stdout
}

fn with_turns(options: &str, turns: &[(&str, &str)]) -> (World, Session) {
    let world = World::new();
    let mut session = world.session(options);
    for (words, work) in turns {
        prompt(&mut session, words);
        session.sh(work).succeeds();
    }
    (world, session)
}

const THREE: &[(&str, &str)] = &[
    (
        "add a\n line\x1b[31m",
        "echo one >>README.md; echo one >first",
    ),
    (
        "and another",
        "sed -i s/one/two/ README.md; mv src lib; git add -A; git commit -qm two",
    ),
    ("what did you do?", "git status; touch temp; rm temp"),
];

#[test]
fn one_turn_is_shown_by_itself_and_listed_with_its_words_and_size() {
    let (world, session) = with_turns("", THREE);
    session.finish();
    world
        .sh("writeward diff --turn 1")
        .stdout_has(" readme\n+one\n")
        .stdout_lacks("lib");
    world
        .sh("writeward diff --turn")
        .stdout_has("-one\n+two\n")
        .stdout_has("rename to lib/a.rs")
        .stdout_lacks("first");
    world.sh("writeward diff --turn 3").succeeds().prints("");
    world
        .sh("writeward checkpoint --list | cut -c22-")
        .prints("turn 1     2 paths  add a line\\x1b[31m\nturn 2     7 paths  and another\nturn 3     0 paths  what did you do?");
    world
        .sh("writeward diff --turn 4")
        .exits(125)
        .stderr_has("its last is turn 3");
}

#[test]
fn each_undo_of_a_turn_goes_one_further_back_and_the_session_sees_it_at_once() {
    let (world, mut session) = with_turns("", THREE);
    let look = "git status --short; git log -1 --format=%s; cat README.md";
    world
        .sh("writeward undo --turn")
        .succeeds()
        .stdout_has("before turn 2");
    session
        .sh(look)
        .prints(" M README.md\n?? first\nfirst\nreadme\none\n");
    let told = prompt(&mut session, "go on");
    assert!(
        told.contains("before turn 2") && told.contains("README.md"),
        "{told}"
    );
    assert!(!prompt(&mut session, "well?").contains("undo"));

    world
        .sh("writeward undo --turn")
        .succeeds()
        .stdout_has("before turn 1");
    session.sh(look).prints("first\nreadme\n");
    world
        .sh("writeward undo --turn")
        .exits(125)
        .stderr_has("no turn has a change");
    world
        .sh("writeward undo --redo && writeward undo --turn")
        .succeeds()
        .stdout_has("before turn 1");
    session.finish();
}

#[test]
fn no_checkpoint_can_move_a_turn() {
    let work = "echo x >f; for name in 1 turn-1 'turn 1'; do writeward checkpoint \"$name\"; done";
    let (world, session) = with_turns("", &[("go", work)]);
    session.finish();
    world.sh("writeward undo --turn 1").succeeds();
    assert!(!world.exists("f"));
}

#[test]
fn a_turn_that_only_held_something_has_changed_something() {
    let turns = [
        ("one", "echo x >f; echo one >.envrc"),
        ("two", "echo two >.envrc"),
    ];
    let (world, mut session) = with_turns("--hold", &turns);
    world
        .sh("writeward diff --turn --stat")
        .stdout_has("held: .envrc");
    world
        .sh("writeward undo --turn")
        .succeeds()
        .stdout_has("before turn 2");
    session.sh("cat f .envrc").prints("x\none\n");
    world.sh("writeward undo --turn").succeeds();
    session.sh("ls -A").prints(".git\nREADME.md\nsrc\n");
    world.sh("writeward undo --turn").exits(125);
    session.finish();
}

#[test]
fn a_stage_has_turns_in_its_log_and_counts_on_when_it_is_carried_on() {
    let (world, session) = with_turns("--stage", &[("one", "echo x >f")]);
    session.finish();
    let mut session = world.session(&format!("--stage --session {}", world.session_ids()[0]));
    prompt(&mut session, "two");
    session.sh("echo x >g").succeeds();
    session.finish();
    assert_eq!(world.log().allowed("create", "f").json["turn"], 1);
    assert_eq!(world.log().allowed("create", "g").json["turn"], 2);
    world
        .sh("writeward undo --turn")
        .exits(125)
        .stderr_has("log --turn");
}

#[test]
fn the_log_is_filtered_by_path_turn_and_program() {
    let (world, session) = with_turns("", THREE);
    session.finish();
    let ops = |filter: &str| {
        let records = world
            .sh(&format!("writeward log --json {filter}"))
            .succeeds();
        let log = world.parse_log(&records.stdout);
        let op = |record: &Record| record.json["op"].as_str().unwrap().to_owned();
        log.records.iter().map(op).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ops("README.md"), "open rename");
    assert_eq!(ops("README.md --turn 1"), "open");
    assert_eq!(ops("--turn 1 --program sh"), "open create");
    assert_eq!(ops("lib/../temp --program rm"), "unlink");
    assert_eq!(ops("lib/a.rs"), "rename");
    assert_eq!(ops("--turn 3 --program mv"), "");
}

#[test]
fn on_a_terminal_the_log_counts_state_and_dependencies() {
    let world = World::new();
    let work = "mkdir -p node_modules/a ~/.claude/projects; echo x | tee node_modules/a/f f >~/.claude/projects/p
                mv node_modules/a/f taken; true >node_modules/secret";
    world.guarded("--profile claude --deny node_modules/secret", work);
    let shown = |command: &str| world.command(command).in_terminal().wait().succeeds();
    shown("writeward log")
        .stdout_has("and 3 changes in node_modules")
        .stdout_has("and 3 changes in ~/.claude")
        .stdout_has("-> taken")
        .stdout_has("node_modules/secret")
        .stdout_lacks("projects/p");
    shown("writeward log --all").stdout_has("projects/p");
    shown("writeward log ~/.claude").stdout_has("projects/p");
    world.sh("writeward log").stdout_has("projects/p");
}
