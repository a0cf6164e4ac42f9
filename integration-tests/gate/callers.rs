//! Whoever writes is gated, and the log says who it was.

use std::path::{Path, PathBuf};

use super::python;
use crate::fixture::{Record, World, eventually};

const DENY: &str = "--deny secret";

fn executable(world: &World, program: &str) -> Option<PathBuf> {
    let script = format!("realpath \"$(which {program})\"");
    Some(world.sh(&script).succeeds().text().into())
}

fn parents(record: &Record) -> Vec<Option<PathBuf>> {
    let parents = record.json["parents"].as_array().unwrap().iter();
    parents
        .map(|parent| parent["exe"].as_str().map(PathBuf::from))
        .collect()
}

#[test]
fn pid_is_the_hosts_and_ns_pid_the_callers_own() {
    let world = World::new();
    let mut session = world.session(DENY);
    let own_pid = session.sh("echo x > secret; echo $$").text();
    let record = world.log().denied("create", "secret");
    assert_eq!(record.ns_pid.unwrap().to_string(), own_pid);
    assert_eq!(record.exe, executable(&world, "sh"));

    let host_pid = record.pid.unwrap();
    assert!(world.processes().contains(&host_pid));
    let status = world.read(format!("/proc/{host_pid}/status"));
    let pids = status.lines().find(|line| line.starts_with("NSpid:"));
    assert_eq!(pids.unwrap().split('\t').next_back().unwrap(), own_pid);
    session.finish();
}

#[test]
fn a_thread_is_logged_as_its_process() {
    let world = World::new();
    let script = python(
        "import threading
open('from-main', 'w')
print(os.getpid())
threading.Thread(target=lambda: (open('from-thread', 'w'), open('secret', 'w'))).start()",
    );
    let own_pid = world.guarded(DENY, &script).text();
    assert!(!world.exists("secret"));
    let log = world.log();
    let main = log.allowed("create", "from-main");
    for record in [
        log.allowed("create", "from-thread"),
        log.denied("create", "secret"),
    ] {
        assert_eq!(record.pid, main.pid);
        assert_eq!(record.ns_pid.unwrap().to_string(), own_pid);
        assert_eq!(record.exe, executable(&world, "python3"));
    }
}

#[test]
fn processes_that_exit_at_once_are_all_named() {
    let world = World::new();
    let script = "for n in $(seq 50); do mkdir made$n & echo $!; done; wait";
    let pids = world.guarded("", script).succeeds().stdout;
    let (log, mkdir) = (world.log(), executable(&world, "mkdir"));
    assert_eq!(pids.lines().count(), 50);
    for (n, pid) in (1..).zip(pids.lines()) {
        let record = log.allowed("mkdir", format!("made{n}"));
        assert_eq!(record.ns_pid.unwrap().to_string(), pid);
        assert_eq!(record.exe, mkdir);
    }
}

#[test]
fn the_executable_follows_an_exec() {
    let world = World::new();
    world.guarded("", ": > first; exec mkdir second").succeeds();
    let log = world.log();
    let (first, second) = (log.allowed("*", "first"), log.allowed("*", "second"));
    assert_eq!(first.pid, second.pid);
    assert_eq!(first.exe, executable(&world, "sh"));
    assert_eq!(second.exe, executable(&world, "mkdir"));
}

#[test]
fn a_program_in_the_repo_is_named_by_its_real_path_whatever_it_calls_itself() {
    let world = World::new();
    world.sh("cp \"$(which mkdir)\" tool").succeeds();
    let script = "bash -c 'exec -a innocent ./tool secret'";
    let refusal = world.refuses(DENY, script, "mkdir", "secret");
    assert_eq!(refusal.record.exe, Some(world.path("tool")));
    refusal.but_allows_with("");
}

#[test]
fn parents_run_from_the_nearest_up() {
    let world = World::new();
    let script = "bash -c 'timeout 50 mkdir secret; exit $?'; exit $?";
    let refusal = world.refuses(DENY, script, "mkdir", "secret");
    let expected = ["timeout", "bash", "sh"].map(|name| executable(&world, name));
    assert_eq!(parents(&refusal.record)[..3], expected);
    refusal.but_allows_with("");
}

#[test]
fn a_daemonised_grandchild_is_gated() {
    let world = World::new();
    let mut session = world.session(DENY);
    let daemon = "setsid --fork sh -c 'mkdir secret; mkdir finished' >/dev/null 2>&1";
    session.sh(daemon).succeeds();
    eventually("the daemon has finished", || world.exists("finished"));
    session.finish();
    assert!(!world.exists("secret"));
    let record = world.log().denied("mkdir", "secret");
    assert_eq!(record.exe, executable(&world, "mkdir"));
}

#[test]
fn a_git_hook_is_gated() {
    let world = World::new();
    world.write_program(".git/hooks/pre-commit", "#!/bin/sh\nmkdir secret\n");
    let commit = "git commit --allow-empty -m hooked";
    world.guarded(DENY, commit).fails();
    assert!(!world.exists("secret"));
    let record = world.log().denied("mkdir", "secret");
    let is_git = |exe: &Path| exe.ends_with("git");
    assert!(parents(&record).iter().flatten().any(|exe| is_git(exe)));
    world.guarded("", commit).succeeds();
}

#[test]
fn node_is_gated_in_its_thread_pool() {
    let world = World::new();
    let script = "node -e 'fs.promises.writeFile(`secret`, `x`)'";
    let refusal = world.refuses(DENY, script, "create", "secret");
    assert_eq!(refusal.record.exe, executable(&world, "node"));
    refusal.but_allows_with("");
}
