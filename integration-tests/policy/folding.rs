//! Rules on a disk that ignores case, which rclone provides without privilege.

use crate::fixture::*;

#[test]
fn rules_fold_on_a_case_insensitive_volume() {
    let world = World::new();
    world.given("mkdir ~/backing ~/volume");
    let volume = world
        .command(
            "exec rclone mount -q --vfs-case-insensitive --vfs-cache-mode \
        writes ~/backing ~/volume",
        )
        .spawn();
    eventually("the volume is mounted", || !world.mounts().is_empty());
    world.given("cd ~/volume; echo x > a; test -e A");

    let options = "--deny .env --deny café";
    let guarded = |script: &str| world.guarded_command(options, script).dir("~/volume").run();
    for name in [".ENV", "CAFÉ", "cafe\u{301}", ".EnvRC"] {
        guarded(&format!("echo x > {name}"))
            .fails()
            .stderr_has("1 refused");
        world
            .guarded(options, &format!("echo x > {name}"))
            .succeeds();
    }
    guarded("echo y >> A && mv a B").succeeds();
    world
        .sh("ls -A ~/volume; cat ~/volume/b")
        .prints("B\nx\ny\n");

    world.given("fusermount3 -u ~/volume");
    volume.wait();
}
