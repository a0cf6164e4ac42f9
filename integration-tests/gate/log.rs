//! What the gate puts in the log, and what a session then says of it.

use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fixture::World;

#[test]
fn a_record_has_every_field_of_the_contract() {
    let world = World::new();
    let before = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    world.guarded("", "mv src/a.rs src/c.rs").succeeds();
    let record = world.log().allowed("rename", "src/a.rs");
    assert_eq!(record.path, Some(world.path("src/a.rs")));
    assert_eq!(record.to, Some(world.path("src/c.rs")));
    assert!(record.pid.is_some() && record.ns_pid.is_some() && !record.rule.is_empty());
    let json = record.json;
    assert_eq!(json["v"], 1);
    assert!(json["session"].is_string() && json["parents"].is_array());
    let time: jiff::Timestamp = json["time"].as_str().unwrap().parse().unwrap();
    assert!(before < time && time <= jiff::Timestamp::now());
}

#[test]
fn a_descriptor_is_judged_once_and_reading_is_not_logged() {
    let world = World::new();
    let script = "ls -lR; cat README.md; exec 3>> src/a.rs; echo 1 >&3; echo 2 >&3";
    world.guarded("", script).succeeds();
    let log = world.log();
    log.allowed("open", "src/a.rs");
    assert_eq!(log.records.len(), 1, "{log}");
}

#[test]
fn the_decision_is_the_verdict_and_not_the_success() {
    let world = World::new();
    let outcome = world.guarded("--fail-on-deny", "rmdir src").exits(1);
    outcome.stderr_has("not empty");
    world.log().allowed("rmdir", "src");
}

#[test]
fn a_rule_names_its_pattern_and_its_source() {
    let world = World::new();
    world
        .refuses("--deny '*.key'", "touch a.key", "create", "a.key")
        .by_rule("*.key")
        .by_rule("--deny")
        .but_allows_with("");
}

#[test]
fn a_name_that_is_not_utf8_is_kept_whole() {
    let world = World::new();
    world.guarded("", r"mkdir $(printf 'a\377b')").succeeds();
    let encoded = &world.log().records[0].json["path_b64"];
    let path = BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap();
    assert!(path.ends_with(b"/repo/a\xffb"));
}

#[test]
fn the_log_option_appends_across_sessions() {
    let world = World::new();
    world.guarded("--log ~/all.jsonl", "mkdir one").succeeds();
    world.guarded("--log ~/all.jsonl", "mkdir two").succeeds();
    let log = world.parse_log(&world.read("~/all.jsonl"));
    let (one, two) = (log.allowed("mkdir", "one"), log.allowed("mkdir", "two"));
    assert_ne!(one.json["session"], two.json["session"]);
}

#[test]
fn a_log_in_the_repo_is_written_but_out_of_the_commands_reach() {
    let world = World::new();
    world.sh("mkdir logs").succeeds();
    let script = "mkdir first
        true > logs/run.jsonl || rm -f logs/run.jsonl || mv logs other || echo all refused";
    let outcome = world.guarded("--log logs/run.jsonl --unprotect logs", script);
    outcome.succeeds().prints("all refused");
    let log = world.parse_log(&world.read("logs/run.jsonl"));
    log.allowed("mkdir", "first");
    log.denied("unlink", "logs/run.jsonl");
}

#[test]
fn sessions_live_in_a_private_state_directory() {
    let world = World::new();
    let elsewhere = world.path("~/state");
    let command = world.guarded_command("", "true");
    let command = command.env("XDG_STATE_HOME", elsewhere.to_str().unwrap());
    command.run().succeeds();
    let metadata = elsewhere.join("writeward").metadata().unwrap();
    assert_eq!(metadata.permissions().mode() & 0o777, 0o700);
    assert!(!world.state.exists());
}

#[test]
fn the_summary_names_the_path_the_caller_and_a_flag_that_works() {
    let world = World::new();
    let refusal = world
        .refuses("--write src", "mkdir out", "mkdir", "out")
        .saying("1 refused")
        .saying("mkdir (pid ");
    let (_, remedy) = refusal.outcome.stderr.split_once("to allow: ").unwrap();
    let options = format!("--write src {}", remedy.lines().next().unwrap());
    refusal.but_allows_with(&options);
}

#[test]
fn writeward_speaks_only_on_stderr_and_quiet_silences_the_summary() {
    let world = World::new();
    let script = "mkdir secret 2>/dev/null; echo own";
    let loud = world.guarded("--deny secret", script);
    loud.prints("own").stderr_has("secret");
    let quiet = world.guarded("--deny secret --quiet", script);
    quiet.prints("own").stderr_lacks("secret");
    world.log().denied("mkdir", "secret");
}

#[test]
fn fail_on_deny_changes_only_a_status_of_zero() {
    let world = World::new();
    let options = "--deny secret --fail-on-deny";
    world.guarded(options, "mkdir free").succeeds();
    world.guarded(options, "mkdir secret; true").exits(123);
    world.guarded(options, "mkdir secret; exit 7").exits(7);
}

#[test]
fn an_expected_refusal_is_logged_but_not_reported() {
    let world = World::new();
    let options = "--deny secret --expect secret --fail-on-deny";
    let outcome = world.guarded(options, "mkdir secret 2>/dev/null; true");
    outcome.succeeds().stderr_lacks("secret");
    assert!(!world.exists("secret"));
    world.log().denied("mkdir", "secret");
}

#[test]
fn a_log_copy_shares_a_file_with_stderr_and_loses_nothing() {
    let world = World::new();
    let run = "writeward run --log /dev/stderr -- sh -c 'touch one; echo said >&2; touch two'";
    world.sh(&format!("{run} 2>~/both")).succeeds();
    world
        .sh("grep '^{' ~/both | jq -r 'select(.op == \"create\") | .path' | xargs -n1 basename")
        .prints("one\ntwo");
    world.sh("grep -cx said ~/both").prints("1");
}
