//! An idle session warms the kernel's caches, and nobody can tell but by the speed.

use std::fs;

use nix::sys::signal::Signal;

use crate::fixture::{Session, World, eventually};

fn await_warmth(session: &Session) {
    eventually("warming is over", || {
        let threads = fs::read_dir(format!("/proc/{}/task", session.process.pid())).unwrap();
        let mut names =
            (threads.flatten()).flat_map(|it| fs::read_to_string(it.path().join("comm")));
        names.all(|name| name != "warming\n")
    });
}

#[test]
fn tracked_files_need_no_request_and_still_follow_the_disk() {
    let world = World::new();
    (0..600).for_each(|number| world.write(format!("tree/{}/{number}", number % 7), "old"));
    world.write("tree/secret", "hidden");
    world.sh("git add . && git commit -qm tree").succeeds();
    let mut session = world.session("--hide secret");
    await_warmth(&session);

    // With the supervisor stopped, only what the kernel holds can be answered.
    session.process.signal(Signal::SIGSTOP);
    session
        .sh("set -- tree/*/*; test -s tree/3/3 && echo $#")
        .prints("600");
    session.process.signal(Signal::SIGCONT);

    world.write("tree/3/3", "new");
    session.sh("cat tree/3/3 tree/4/4").prints("newold");
    session.finish();
    world.log().has_no_denials();
}
