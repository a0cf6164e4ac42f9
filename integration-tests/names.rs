//! Names that someone else chose stay text in all that writeward prints.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::fixture::*;

/// Sets `$N` to [`NAME`].
const DEFINE: &str =
    r#"export N="$(printf 'odd\nFORGED\033c*\302\233\342\200\256\177\047"$(x) \377')""#;
/// A newline, an escape sequence in both spellings, a change of direction, DEL, a glob, quotes and invalid UTF-8.
const NAME: &[u8] = b"odd\nFORGED\x1bc*\xc2\x9b\xe2\x80\xae\x7f'\"$(x) \xff";

/// Runs a command, which must mention the name and must not let it act.
#[track_caller]
fn shows_as_text(world: &World, directory: &str, command: &str) -> Outcome {
    let outcome = world.sh(&format!("{DEFINE}; cd {directory}; {command} 2>&1"));
    let shown = &outcome.stdout;
    let acts = |it: char| (it.is_control() && !"\n\t".contains(it)) || it == '\u{202e}';
    let is_text = shown.contains("FORGED") && !shown.contains("\nFORGED") && !shown.contains(acts);
    // JSON marks invalid bytes with U+FFFD. Elsewhere the fixture put it there.
    let is_utf8 = command.contains("--json") || !shown.contains(char::REPLACEMENT_CHARACTER);
    outcome.check(is_text && is_utf8, "the name, as text")
}

#[test]
fn as_a_repo_a_file_a_program_and_a_pattern() {
    let world = World::new();
    let set_up = r#"mkdir ~/"$N" ~/"$N"/bin; cp /bin/mv ~/"$N/bin/$N"; touch ~/"$N/$N""#;
    world.sh(&format!("{DEFINE}; {set_up}")).succeeds();
    let work = r#"sh -c 'exec 2>&-; "bin/$N" "$N" "$N.new"; "bin/$N" "$N.new" ~/"$N.out"; true' "$(printf "FORGED\302\233")""#;
    let (direct, staged) = (format!("run -- {work}"), format!("run --stage -- {work}"));
    for command in [
        &direct,
        "log",
        "log --json",
        "suggest",
        "diff",
        "diff --stat",
        "diff --json",
        "status",
        "status --json",
        "undo",
        &staged,
        "diff --stat",
        "apply",
        "gc --all",
        "init",
        r#"why --deny "$N" "$N""#,
        r#"brief --write "$N" --hide ~/"$N.secret""#,
    ] {
        shows_as_text(&world, r#"~/"$N""#, &format!("writeward {command}")).succeeds();
    }
}

#[test]
fn in_an_error() {
    let world = World::new();
    world.guarded("", "true").succeeds();
    for (command, status) in [
        (r#"run --policy "$N" -- true"#, 125),
        (r#"run --deny "[$N" -- true"#, 125),
        (r#"run -- "$N""#, 127),
        (r#"undo ~/"$N""#, 125),
    ] {
        shows_as_text(&world, ".", &format!("writeward {command}")).exits(status);
    }
}

#[test]
fn in_a_live_grant() {
    let world = World::new();
    let session = world.session("");
    for command in [r#"allow ~/"$N""#, r#"revoke ~/"$N""#, "log"] {
        shows_as_text(&world, ".", &format!("writeward {command}")).succeeds();
    }
    session.finish();
}

#[test]
fn the_flag_that_the_summary_suggests_can_be_pasted() {
    let world = World::new();
    let work = r#"sh -c 'mkdir ~/"$N" 2>&-'"#;
    let refused = shows_as_text(&world, ".", &format!("writeward run -- {work}")).fails();
    let (_, flag) = refused.stdout.trim_end().split_once("to allow: ").unwrap();
    let again = quote(&format!("writeward run {flag} -- {work}"));
    world.sh(&format!("{DEFINE}; bash -c {again}")).succeeds();
    assert!(world.exists(world.home.join(OsStr::from_bytes(NAME))));
}

#[test]
fn both_ends_of_a_move_are_exact_in_json() {
    let world = World::new();
    world.sh(&format!(r#"{DEFINE}; touch "$N""#)).succeeds();
    let work = format!(r#"{DEFINE}; mv "$N" "src/$N""#);
    world.guarded("", &work).succeeds();
    let document = world.sh("writeward diff --json").json();
    for (field, directory) in [("moved_from_b64", ""), ("path_b64", "src")] {
        let encoded = document["changes"][1][field].as_str().unwrap();
        let path = world.path(directory).join(OsStr::from_bytes(NAME));
        assert_eq!(
            BASE64_STANDARD.decode(encoded).unwrap(),
            path.as_os_str().as_bytes()
        );
    }
}
