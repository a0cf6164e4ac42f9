//! `writeward watch`.

use nix::sys::signal::Signal;

use super::screen::Screen;
use super::{HOSTILE, HOSTILE_SHOWN};
use crate::fixture::*;

#[test]
fn it_shows_the_feed_the_files_and_the_writers_and_gives_the_terminal_back() {
    let world = World::new();
    let mut session = world.session("--no-questions");
    let screen = Screen::open(&world);
    session
        .sh(&format!("mkdir made; touch ~/{HOSTILE}"))
        .fails();
    screen.shows(HOSTILE_SHOWN);
    for part in [
        "1 change allowed",
        "live",
        "Changed files (1)",
        "Refused (1)",
        "mkdir (pid ",
        "outside the write set",
    ] {
        screen.shows(part);
    }
    screen.press("d");
    screen.shows("refusals only)");
    screen.loses("allow mkdir");

    session.finish();
    screen.shows("ended");
    screen.press("C-c");
    screen.shows("it ended with 0");
    screen.shows(" icanon");
}

#[test]
fn a_key_allows_the_selected_path_and_no_other() {
    let world = World::new();
    let mut session = world.session("--deny secret --no-questions");
    session
        .sh("touch secret; touch ~/first; touch ~/'w*ld'")
        .fails();
    let screen = Screen::open(&world);
    screen.shows("Refused (3)");
    screen.press("a");
    screen.shows("would stay refused");
    screen.press("Down Down a");
    screen.shows("allowed ~/w");
    session.sh("touch ~/'w*ld'").succeeds();
    for script in ["touch secret", "touch ~/first", "touch ~/wild"] {
        session.sh(script).fails();
    }
    session.finish();
}

#[test]
fn it_keeps_up_with_a_flood_a_tiny_window_and_a_suspended_session() {
    let world = World::new();
    let mut session = world.session("--ask README.md");
    let screen = Screen::open(&world);
    // The question waits for only a minute, however slow the machine is.
    let count = if is_emulated() { 1_000 } else { 20_000 };
    world.flood_log(count);
    session.begin("echo x > README.md");
    screen.shows(" Question ");
    for (rows, columns) in [(1, 1), (3, 7), (36, 150)] {
        screen.resize(rows, columns);
        std::thread::sleep(std::time::Duration::from_millis(120));
    }
    screen.shows(&format!(" {count} refused"));
    screen.answer_with(" Question ", "y");
    session.end().succeeds();

    session.process.signal(Signal::SIGSTOP);
    screen.press("d");
    screen.shows("refusals only)");
    session.process.signal(Signal::SIGCONT);
    session.finish();
}

#[test]
fn without_a_terminal_it_points_to_the_log() {
    World::new()
        .sh("writeward watch")
        .exits(125)
        .stderr_has("log --follow");
}

#[test]
fn the_row_for_a_temporary_name_shows_the_file_that_a_key_would_allow() {
    let world = World::new();
    let mut session = world.session("");
    session.sh("touch ~/notes.tmp.1 ~/notes.tmp.2").fails();
    let screen = Screen::open(&world);
    screen.shows("2 refused");
    screen.shows("Refused (1)");
    screen.shows("│ ~/notes  ");
    session.finish();
}

#[test]
fn a_question_shows_a_hostile_program_and_path_as_text() {
    let world = World::new();
    world.sh(&format!("cp /bin/mkdir {HOSTILE}")).succeeds();
    let mut session = world.session("--ask src");
    let screen = Screen::open(&world);
    session.begin(&format!("./{HOSTILE} src/{HOSTILE}"));
    screen.shows(&format!("wants to change src/{HOSTILE_SHOWN}"));
    screen.shows(&format!("{HOSTILE_SHOWN} (pid "));
    screen.answer_with(" Question ", "y");
    screen.shows(&format!("src/{HOSTILE_SHOWN}: once"));
    session.end().succeeds();
    session.finish();
}

#[test]
fn without_colour_the_selection_still_shows() {
    let world = World::new();
    world.guarded("", "touch ~/first").fails();
    let screen = Screen::open_with(&world, "NO_COLOR=1");
    screen.shows("Refused (1)");
    let shown = screen.styled_text();
    assert!(shown.contains("\x1b[7m~/first"), "{shown:?}");
    assert!(
        !shown.contains("\x1b[31m") && !shown.contains("\x1b[38;"),
        "{shown:?}"
    );
}

#[test]
fn a_key_on_one_of_gits_files_allows_what_a_commit_needs() {
    let world = World::new();
    let mut session = world.session("--write src");
    let commit = "echo x >>src/a.rs && git commit -qam change";
    session.sh(commit).fails();
    let screen = Screen::open(&world);
    screen.shows("Refused (1)");
    screen.press("a");
    screen.shows("allowed .git");
    session.sh(commit).succeeds();
    session.finish();
}

#[test]
fn keys_accept_and_drop_held_files() {
    let world = World::new();
    let mut session = world.session("--hold");
    let script = "echo wanted > .envrc; echo unwanted > .mcp.json; mkdir ~/.npm";
    session.sh(script).succeeds();
    let screen = Screen::open(&world);
    screen.shows("2 held, 0 refused");
    screen.shows("Refused or held (2)");

    screen.press("a");
    screen.shows("+wanted");
    assert!(!world.exists(".envrc"));
    screen.press("y Enter");
    screen.shows("decided");
    assert_eq!(world.read(".envrc"), "wanted\n");

    screen.press("Down x");
    screen.shows("press x again");
    screen.press("x");
    screen.shows("dropped .mcp.json");
    session.sh("cat .mcp.json").fails();
    session.finish().succeeds();
}

#[test]
fn the_panel_shows_a_turns_diff_undoes_it_and_folds_the_agents_state() {
    let world = World::new();
    world.write(
        "agent",
        r#"for word in first second; do
            echo "{\"hook_event_name\":\"UserPromptSubmit\",\"prompt\":\"$word task\"}" | writeward hook claude
            echo $word >>README.md; mkdir -p ~/.claude/plans; echo x >~/.claude/plans/$word
        done >/dev/null; echo ready; read _; cat README.md"#,
    );
    let screen = Screen::running(&world, "PAGER= writeward run --profile claude -- sh agent");
    screen.shows("ready");
    screen.press("C-]");
    screen.shows("2 second task");
    assert!(!screen.shows("in state and caches").contains("plans"));
    screen.press("Tab Enter");
    screen.shows("+second");
    screen.shows("Press a key");
    screen.press("Space");
    screen.shows("2 second task");
    screen.press("u");
    screen.shows("press u again to undo turn 2");
    assert_eq!(world.read("README.md"), "readme\nfirst\nsecond\n");
    screen.press("u");
    screen.shows("Press a key");
    screen.press("Space");
    screen.shows("1 first task");
    screen.press("q");
    screen.shows("ready");
    screen.press("Enter");
    screen.shows("readme\nfirst\nwriteward: ");
}

#[test]
fn a_question_that_nobody_heard_can_be_answered_later() {
    let world = World::new();
    let mut session = world.session("");
    let edit = "echo x >~/neighbour/README.md";
    session.sh(edit).fails();
    let screen = Screen::open(&world);
    screen.shows("wants to write in the checkout ~/neighbour");
    screen.press("Tab Tab s");
    screen.loses("Left open");
    session.sh(edit).succeeds();
    session.finish();
}
