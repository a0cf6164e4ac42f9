//! A session on its worst day: it fails closed, says why, and keeps what it acknowledged.

use std::fs;

use nix::sys::signal::Signal;

use super::python;
use crate::fixture::{Session, UNDO_AFTER_KILL, World, eventually, is_root, quote};

const REPO_GONE: &str = "~/repo was moved or deleted during the session";

/// A session in namespaces of its own, which `set_up` may mount in or set limits on.
/// Outside, [`outside`] then runs with the same mounts.
fn session_after(world: &World, set_up: &str, options: &str) -> Session {
    let script = format!(
        "set -e; {set_up}
        exec setpriv --inh-caps=-all --ambient-caps=-all writeward run {options} -- sh"
    );
    let unshare = "exec unshare --map-current-user --keep-caps --mount sh -c";
    Session::from_command(world.command(&format!("{unshare} {}", quote(&script))))
}

/// The supervisor's own view of `path`, which has the mounts of [`session_after`].
fn outside(world: &World, session: &Session, name: &str) -> String {
    let pid = session.process.pid();
    format!("/proc/{pid}/root{}", world.path(name).display())
}

fn small_disk_at(directory: &str) -> String {
    format!("mkdir -p {directory}; mount -t tmpfs -o size=1m,mode=700 small {directory}")
}

fn fill(world: &World, filler: &str) {
    let outcome = world.sh(&format!("head -c 2M /dev/zero > {filler}"));
    outcome.fails().stderr_has("No space left");
}

/// Makes directories until one is refused, and returns how many were made.
fn mkdir_until_refused(session: &mut Session) -> usize {
    let script = "n=0; while [ $n -lt 999 ] && mkdir made$n; do n=$((n + 1)); done; echo $n";
    let made = session.sh(script).text().parse().unwrap();
    assert!(made < 999, "nothing was refused");
    made
}

#[test]
fn a_full_disk_under_the_repo_is_enospc_and_passes() {
    let world = World::new();
    let mut session = session_after(&world, &small_disk_at("data"), "");
    session.sh("echo kept > data/early").succeeds();
    let overflow = session.sh("head -c 2M /dev/zero > data/big");
    overflow.fails().stderr_has("No space left");
    assert_eq!(
        world.read(outside(&world, &session, "data/early")),
        "kept\n"
    );
    let recover = "true > data/big && echo again > data/late";
    session.sh(recover).succeeds();
    session.finish().succeeds();
}

#[test]
fn a_change_is_refused_while_the_log_file_is_full() {
    let world = World::new();
    let options = "--log ~/logs/run --fail-on-deny";
    let mut session = session_after(&world, &small_disk_at("~/logs"), options);
    let filler = outside(&world, &session, "~/logs/filler");
    fill(&world, &filler);
    let made = mkdir_until_refused(&mut session);
    assert!(!world.exists(format!("made{made}")));

    fs::remove_file(filler).unwrap();
    session.sh("mkdir afterwards").succeeds();
    let lines = world.read(outside(&world, &session, "~/logs/run"));
    let last_line = lines.lines().next_back().unwrap();
    world.parse_log(last_line).allowed("mkdir", "afterwards");
    let outcome = session.finish().exits(123);
    outcome.stderr_has("1 refused").stderr_has("No space left");
}

#[test]
fn every_change_has_its_record_when_the_state_directory_fills() {
    let world = World::new();
    let mut session = session_after(&world, &small_disk_at("~/.local/state"), "");
    session.sh("mkdir early").succeeds();
    let state = outside(&world, &session, "~/.local/state");
    fill(&world, &format!("{state}/filler"));
    let made = mkdir_until_refused(&mut session);
    assert!(!world.exists(format!("made{made}")));

    let copy = format!("cp -r {state}/writeward ~/.local/state/");
    world.sh(&copy).succeeds();
    let log = world.log();
    log.allowed("mkdir", "early");
    for n in 0..made {
        log.allowed("mkdir", format!("made{n}"));
    }
    session.finish().stderr_has("No space left");
}

#[test]
fn a_change_is_refused_when_the_journal_cannot_keep_the_old_content() {
    let world = World::new();
    world.sh("head -c 3M /dev/urandom > large").succeeds();
    let before = world.snapshot("large");
    let mut session = session_after(&world, &small_disk_at("~/.local/state"), "");
    for change in ["echo x > large", "rm large", "mv README.md large"] {
        session.sh(change).fails();
        before.assert_same(&world.snapshot("large"));
    }
    session.sh("echo x > src/a.rs").succeeds();
    session.finish().stderr_has("No space left");
}

#[test]
fn a_stage_on_a_full_disk_is_enospc_and_keeps_what_it_had() {
    let world = World::new();
    let mut session = session_after(&world, &small_disk_at("~/.local/state"), "--stage");
    let before = world.exact_snapshot("");
    session.sh("echo kept > early").succeeds();
    let overflow = session.sh("head -c 2M /dev/zero > big");
    overflow.fails().stderr_has("No space left");
    before.assert_same(&world.exact_snapshot(""));

    let state = outside(&world, &session, "~/.local/state");
    world
        .sh(&format!("cp -a {state}/writeward ~/.local/state/"))
        .succeeds();
    session.finish().succeeds();
    world.sh("writeward apply early").succeeds();
    assert_eq!(world.read("early"), "kept\n");
}

#[test]
fn a_log_with_a_torn_last_line_opens_and_can_be_added_to() {
    let world = World::new();
    let options = "--log ~/copy.jsonl --write whole --write next";
    world.guarded(options, "mkdir whole unlisted").fails();
    let tear = r#"printf '{"v":1,"ti' | tee -a ~/copy.jsonl ~/.local/state/*/sessions/*/log.jsonl"#;
    world.sh(tear).succeeds();
    world.log().allowed("mkdir", "whole");
    world.sh("writeward log").succeeds().stdout_has("whole");
    world
        .sh("writeward suggest")
        .succeeds()
        .stdout_has("unlisted");

    world.guarded(options, "mkdir next").succeeds();
    let next = world.sh("tail -n 1 ~/copy.jsonl").stdout;
    world.parse_log(&next).allowed("mkdir", "next");
}

#[test]
fn an_unwritable_state_directory_stops_the_start() {
    let world = World::new();
    // Modes do not stop root; a file in the directory's place stops anyone.
    let mut obstacles = vec!["rmdir ~/.local/state; touch ~/.local/state"];
    if !is_root() {
        obstacles.insert(0, "chmod 500 ~/.local/state");
    }
    for obstacle in obstacles {
        world.sh(obstacle).succeeds();
        let outcome = world.guarded("", "touch started");
        outcome.exits(125).stderr_has(".local/state");
        assert!(!world.exists("started"));
    }
}

#[test]
fn an_unwritable_log_file_stops_the_start() {
    let world = World::new();
    let outcome = world.guarded("--log ~/.bashrc/log", "touch started");
    outcome.exits(125).stderr_has(".bashrc/log");
    assert!(!world.exists("started"));
}

#[test]
fn a_repo_that_is_moved_away_stops_being_writable() {
    let world = World::new();
    let mut session = world.session("");
    session.sh("cd src && echo early > early").succeeds();
    fs::rename(&world.repo, world.path("~/moved")).unwrap();
    let before = world.snapshot("~");
    for change in ["echo x > late", "echo x >> a.rs", "echo x > ~/moved/late"] {
        session.sh(change).fails();
    }
    session.finish().succeeds().stderr_has(REPO_GONE);
    before.assert_same(&world.snapshot("~"));
    assert_eq!(world.read("~/moved/src/early"), "early\n");

    fs::rename(world.path("~/moved"), &world.repo).unwrap();
    world.sh("writeward undo").succeeds();
    assert!(!world.exists("src/early"));
}

#[test]
fn a_directory_that_is_moved_out_of_the_repo_stops_being_writable() {
    let world = World::new();
    let mut session = world.session("");
    session.sh("cd src && echo early > early").succeeds();
    fs::rename(world.path("src"), world.path("~/neighbour/src")).unwrap();
    let before = world.snapshot("~/neighbour");
    session.sh("echo x > late; echo x >> a.rs; rm b.rs").fails();
    session.finish().succeeds();
    before.assert_same(&world.snapshot("~/neighbour"));
}

#[test]
fn a_session_outlives_the_deletion_of_its_repo() {
    let world = World::new();
    let mut session = world.session("");
    session.sh("ls src").succeeds();
    fs::remove_dir_all(&world.repo).unwrap();
    session.sh("echo x > src/late").fails();
    session.sh("echo x >> ~/.bashrc").fails();
    session.finish().succeeds().stderr_has(REPO_GONE);
    assert!(!world.repo.exists());
}

#[test]
fn a_new_directory_in_the_repos_place_does_not_pass_for_the_repo() {
    let world = World::new();
    world.guarded("", "touch new").stderr_lacks(REPO_GONE);
    let session = world.session("");
    fs::rename(&world.repo, world.path("~/moved")).unwrap();
    // The kernel's clock for files runs up to a tick behind.
    std::thread::sleep(std::time::Duration::from_millis(20));
    fs::create_dir(&world.repo).unwrap();
    session.finish().stderr_has(REPO_GONE);
}

fn assert_outside_edits_show(world: &World, mut session: Session) {
    session
        .sh("ls src; cat src/a.rs; test ! -e src/c.rs")
        .succeeds();
    world.write("src/a.rs", "// a, rewritten\n");
    world.write("src/c.rs", "");
    session.sh("cat src/a.rs").prints("// a, rewritten");
    // The documented bound for a directory without a watch.
    std::thread::sleep(std::time::Duration::from_secs(1));
    session.sh("ls src").prints("a.rs\nb.rs\nc.rs");
    session.sh("test -e src/c.rs").succeeds();
    session.finish().succeeds().stderr_has("ran out of watches");
}

#[test]
fn outside_edits_show_when_watches_are_exhausted() {
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let world = World::new();
        let set_up = format!("echo 0 > /proc/sys/user/{limit}");
        assert_outside_edits_show(&world, session_after(&world, &set_up, ""));
    }
}

#[test]
fn a_directory_that_became_a_symlink_unseen_is_not_followed() {
    let world = World::new();
    world.sh("mkdir src/deep ~/neighbour/deep").succeeds();
    let no_watches = "echo 0 > /proc/sys/user/max_inotify_watches";
    let mut session = session_after(&world, no_watches, "");
    session.sh("cd src/deep && mkdir early").succeeds();
    world.sh("mv src old; ln -s ../neighbour src").succeeds();
    let before = world.snapshot("~/neighbour");
    session.sh("mkdir late; echo x > file; chmod 700 .");
    session.finish().succeeds();
    before.assert_same(&world.snapshot("~/neighbour"));
}

#[test]
fn outside_edits_show_after_the_watch_queue_overflows() {
    let world = World::new();
    let mut session = world.session("");
    session.sh("ls . src; test ! -e src/c.rs").succeeds();
    session.process.signal(Signal::SIGSTOP);
    let flood = python(
        "for n in range(int(open('/proc/sys/fs/inotify/max_queued_events').read())):
    os.utime('README.md')
    os.utime('src/b.rs')",
    );
    world.sh(&flood).succeeds();
    world.sh("mv src/a.rs src/c.rs").succeeds();
    session.process.signal(Signal::SIGCONT);
    eventually("the rename shows inside", || {
        let look = "test -e src/c.rs && test ! -e src/a.rs && ls src";
        session.sh(look).text() == "b.rs\nc.rs"
    });
    session.sh("echo x >> ~/.bashrc").fails();
    session.finish().succeeds().stderr_has("queue overflowed");
}

#[test]
fn nothing_is_written_while_the_supervisor_is_stopped() {
    let world = World::new();
    let mut session = world.session("");
    session.process.signal(Signal::SIGSTOP);
    let status = format!("/proc/{}/status", session.process.pid());
    eventually("it stops", || world.read(&status).contains("(stopped)"));
    session.begin("echo trying; echo x > late");
    session.process.expect("trying\n");
    world.wait_until_blocked_in_the_mirror();
    assert!(!world.exists("late"));
    session.process.signal(Signal::SIGCONT);
    session.end().succeeds();
    session.finish().succeeds();
    assert_eq!(world.read("late"), "x\n");
}

/// SIGABRT is how a panic in a handler ends; `cli::panic` tests that.
#[test]
fn what_was_acknowledged_survives_the_supervisors_death() {
    for signal in [Signal::SIGKILL, Signal::SIGABRT] {
        let world = World::new();
        let script = "n=0; while echo $n > src/file$n; do echo $n; n=$((n + 1)); done";
        let mut writer = world.guarded_command("", script).spawn();
        writer.expect("\n50\n");
        writer.signal(signal);
        let acknowledged = writer.wait().dies_of(signal).stdout;
        let log = world.log();
        for n in acknowledged.lines() {
            assert_eq!(world.read(format!("src/file{n}")), format!("{n}\n"));
        }
        for entry in fs::read_dir(world.path("src")).unwrap() {
            let path = entry.unwrap().path();
            if path.extension().is_none() {
                log.allowed("create", path);
            }
        }
        world
            .sh(&format!("{UNDO_AFTER_KILL} && ls src"))
            .stdout_has("\na.rs\nb.rs\n")
            .stdout_lacks("\nfile");
        world.guarded("", "touch next").succeeds();
    }
}

/// A thread that is telling the kernel of a change may be waiting for a caller's lock. If that
/// keeps the device open after the workers have died, the caller is never answered.
#[test]
fn killing_the_supervisor_in_a_storm_of_changes_leaves_nothing_stuck() {
    let world = World::new();
    world
        .sh("ln -s src link; head -c 1M /dev/zero > large")
        .succeeds();
    let forever = |step: &str| python(&format!("print('going', flush=True)\nwhile True: {step}"));
    let _outside = world
        .command(&forever(
            "os.utime('link', follow_symlinks=False); os.utime('large'); \
            os.mkdir('outside'); os.rmdir('outside')",
        ))
        .spawn();
    let inside = [
        "os.readlink('link')",
        "open('large', 'rb').read()",
        "os.rename('README.md', 'renamed'); os.rename('renamed', 'README.md')",
    ];
    let inside = format!("touch README.md; {}", inside.map(forever).join(" & "));
    for _ in 0..10 {
        let mut supervisor = world.guarded_command("", &inside).spawn();
        for _ in 0..3 {
            supervisor.expect("going");
        }
        supervisor.signal(Signal::SIGKILL);
        supervisor.wait().dies_of(Signal::SIGKILL);
    }
}
