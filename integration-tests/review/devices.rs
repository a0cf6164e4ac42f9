//! `--device`, tried on `/dev/fuse`: opening it does nothing, and no session has it otherwise.

use crate::fixture::*;

const OPEN: &str = "exec 3<>/dev/fuse && echo opened";

#[test]
fn a_named_device_can_be_opened_and_the_start_says_so() {
    let world = World::new();
    world.sh("ln -s /dev/fuse ~/link").succeeds();
    for mode in ["namespaces", "landlock"] {
        let run = |options: &str| {
            world.sh(&format!(
                "writeward run --confine {mode} {options} -- sh -c '{OPEN}'"
            ))
        };
        run("").fails();
        for name in ["/dev/fuse", "~/link"] {
            run(&format!("--device {name}"))
                .prints("opened")
                .stderr_has("can use the device /dev/fuse");
        }
    }
}

#[test]
fn the_users_policy_lends_a_device_and_the_repos_cannot() {
    let world = World::new();
    let policy = r#"devices = ["/dev/fuse", "/dev/unplugged"]"#;
    world.write(".writeward.toml", policy);
    world
        .guarded("", OPEN)
        .fails()
        .stderr_has("can only narrow");
    world.write("~/.config/writeward/policy.toml", policy);
    world
        .guarded("", OPEN)
        .prints("opened")
        .stderr_has("no such device");
    world
        .sh(&format!("writeward review -- sh -c '{OPEN}'"))
        .fails();
}

#[test]
fn what_is_not_a_harmless_kind_of_device_stops_the_start() {
    let world = World::new();
    let mut cases = vec![
        ("/dev/unplugged", "cannot find the device"),
        ("src", "it is a directory"),
        ("README.md", "it is not a device"),
        ("/dev/ptmx", "pseudo-terminals"),
    ];
    if is_root() {
        // A number that is set aside for local use, so that no driver is behind it.
        world.sh("mknod ~/disk b 60 0").succeeds();
        cases.push(("~/disk", "a block device"));
    }
    for (path, cause) in cases {
        world
            .guarded(&format!("--device {path}"), "echo started")
            .exits(125)
            .prints("")
            .stderr_has(cause);
    }
}
