//! `mount`, `unmount`, and what `status` says of them.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::fixture::*;

fn kill_server(world: &World) {
    let pid = world.sh("writeward status --json | jq '.[-1].pid'").text();
    let pid = Pid::from_raw(pid.parse().unwrap());
    kill(pid, Signal::SIGKILL).unwrap();
    eventually("the server's end", || kill(pid, None).is_err());
    assert_eq!(world.mounts().len(), 1);
}

#[test]
fn a_mount_is_live_on_return_gated_and_logged() {
    let world = World::new();
    world
        .sh("writeward mount --deny secret . ~/view && echo x >~/view/new")
        .succeeds()
        .stderr_has("not covered");
    assert_eq!(world.read("new"), "x\n");
    world
        .sh("cd ~/view && git add new && git commit -qm new")
        .succeeds();
    world.sh("touch ~/view/secret").fails();
    world.sh("touch ~/view/.git/hooks/pre-commit").fails();
    world
        .sh("cd ~/view && writeward log --denied")
        .stdout_has("secret");
    world.sh("writeward status").stdout_has("mount at ~/view");
    world
        .sh("writeward mount . ~/view")
        .exits(125)
        .stderr_has("already");

    world.sh("writeward unmount ~/view").succeeds();
    assert!(world.mounts().is_empty() && !world.exists("secret"));
    assert!(world.log().denied("create", "secret").pid.is_some());
    world
        .sh("writeward unmount ~/view")
        .exits(125)
        .stderr_has("nothing mounted");
}

#[test]
fn a_mount_in_the_foreground_ends_with_a_summary() {
    let world = World::new();
    let mut server = world
        .command("exec writeward mount --foreground --fail-on-deny . ~/view")
        .spawn();
    server.expect_stderr("not covered");
    world.sh("touch ~/view/.envrc").fails();
    server.signal(Signal::SIGINT);
    server.wait().exits(123).stderr_has("1 refused");
    assert!(world.mounts().is_empty());
}

#[test]
fn a_busy_mount_goes_only_by_force() {
    let world = World::new();
    world.sh("writeward mount . ~/view").succeeds();
    let mut user = Session::from_command(world.command("cd ~/view; exec sh"));
    world
        .sh("writeward unmount ~/view")
        .exits(125)
        .stderr_has("--force");
    world.sh("writeward unmount --force ~/view").succeeds();
    user.sh("touch late").fails();
    user.finish();
    assert!(world.mounts().is_empty() && !world.exists("late"));
}

#[test]
fn each_command_clears_a_stale_mount() {
    let world = World::new();
    world.sh("writeward mount . ~/view").succeeds();
    kill_server(&world);
    world
        .sh("writeward mount . ~/view && cat ~/view/README.md")
        .prints("readme");
    kill_server(&world);
    world.sh("writeward unmount ~/view/").succeeds();
    assert!(world.mounts().is_empty());

    world.sh("writeward mount . ~/view").succeeds();
    kill_server(&world);
    world
        .sh("writeward status")
        .stderr_has("cleared the stale mount");
    assert!(world.mounts().is_empty());
}

#[test]
fn clearing_a_mount_repeats_what_its_server_said() {
    let world = World::new();
    for clear in ["writeward unmount ~/view", "writeward status"] {
        world.sh("writeward mount . ~/view").succeeds();
        world
            .sh("echo the cause >/proc/$(writeward status --json | jq '.[-1].pid')/fd/2")
            .succeeds();
        kill_server(&world);
        world.sh(clear).stderr_has("its server said:\n  the cause");
    }
    world
        .sh("writeward mount . ~/view && writeward unmount ~/view")
        .succeeds()
        .stderr_lacks("said");
}

#[test]
fn a_mount_point_may_lie_in_the_repo_and_have_any_name() {
    let world = World::new();
    let script = r#"place='mount points/a\b'; writeward mount . "$place" && find "$place" -name README.md | echo "found $(wc -l)."
                    writeward unmount "$place""#;
    world.sh(script).succeeds().stdout_has("found 1.");
    assert!(world.mounts().is_empty());
}

#[test]
fn what_a_mount_cannot_do_is_an_error() {
    let world = World::new();
    for (arguments, complaint) in [
        (". .", "not empty"),
        (". ~", "not empty"),
        ("missing ~/view", "missing"),
        ("--net off . ~/view", "network"),
        ("--add-dir ~/neighbour . ~/view", "--add-dir"),
        ("--fail-on-deny . ~/view", "--foreground"),
    ] {
        world
            .sh(&format!("writeward mount {arguments}"))
            .exits(125)
            .stderr_has(complaint);
    }
    world.sh("writeward status --json").prints("[]");
}

#[test]
fn under_nohup_a_mount_outlasts_a_hangup() {
    let world = World::new();
    let mut server = world
        .command("exec nohup writeward mount --foreground . ~/view")
        .spawn();
    server.expect_stderr("not covered");
    // A stopped server cannot take the signal, so one that it would act on stays pending.
    // It blocks every signal for a moment when it starts a thread, and may be stopped just then.
    let status = format!("/proc/{}/status", server.pid());
    eventually("a hangup is dropped", || {
        server.signal(Signal::SIGSTOP);
        eventually("it stops", || world.read(&status).contains("(stopped)"));
        server.signal(Signal::SIGHUP);
        let is_dropped = world.read(&status).contains("ShdPnd:\t0000000000000000");
        server.signal(Signal::SIGCONT);
        is_dropped
    });
    world.sh("cat ~/view/README.md").prints("readme");
    server.signal(Signal::SIGTERM);
    server.wait().succeeds();
}

#[test]
fn root_needs_no_helper_to_unmount() {
    let script = "own=$(command -v writeward); export PATH=/nowhere;
                  $own mount . ~/view && test -e ~/view/README.md && $own unmount ~/view &&
                  test ! -e ~/view/README.md";
    World::new()
        .sh(&format!("unshare -rm sh -c {}", quote(script)))
        .succeeds();
}

#[test]
fn policy_keys_that_a_mount_cannot_apply_are_named() {
    let world = World::new();
    world.write(
        "~/p.toml",
        "hide_env = ['HOME']\nadd_dirs = ['~/neighbour']",
    );
    world
        .sh("writeward mount --policy ~/p.toml . ~/view && writeward unmount ~/view")
        .succeeds()
        .stderr_has("cannot apply the policy's hide_env")
        .stderr_has("cannot apply the policy's add_dirs")
        .stderr_lacks("sockets");
}

#[test]
fn why_in_a_mount_says_that_it_does_not_know_the_mounts_options() {
    let world = World::new();
    world.sh("writeward mount --deny x . ~/view").succeeds();
    world
        .sh("cd ~/view && writeward why x")
        .stderr_has("not for the mount");
    world.sh("writeward why x").stderr_lacks("mount");
    world.sh("writeward unmount ~/view").succeeds();
}
