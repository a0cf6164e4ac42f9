//! Descriptors and memory follow what the kernel holds.

use std::fs;

use crate::fixture::{World, eventually};

#[test]
fn a_hundred_thousand_files_are_walked_with_256_descriptors() {
    let world = World::new();
    for directory in 0..1000 {
        let directory = world.path(format!("tree/{directory}"));
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join("0"), "").unwrap();
        (1..100).for_each(|name| {
            fs::hard_link(directory.join("0"), directory.join(name.to_string())).unwrap()
        });
    }
    world
        .sh("ulimit -n 256; writeward run -- find tree -type f | wc -l")
        .succeeds()
        .prints("100000\n");
}

#[test]
fn descriptors_and_watches_are_given_back() {
    let world = World::new();
    let mut session = world.session("");
    let supervisor = session.process.pid();
    // The caller cache keeps a bounded number of /proc descriptors.
    let held = || {
        let descriptors = fs::read_dir(format!("/proc/{supervisor}/fd"))
            .unwrap()
            .flatten();
        let in_repo = |path: &std::path::Path| {
            fs::read_link(path).is_ok_and(|file| file.starts_with(&world.repo))
        };
        let (mut files, mut watches) = (0, 0);
        for descriptor in descriptors {
            let info = fs::read_to_string(format!(
                "/proc/{supervisor}/fdinfo/{}",
                descriptor.file_name().display()
            ));
            watches += info.unwrap_or_default().matches("inotify wd").count();
            files += usize::from(in_repo(&descriptor.path()));
        }
        (files, watches)
    };
    world.write("looked/at", "");
    session.sh("test -e looked/at && ls").succeeds();
    eventually("only the repo itself is held", || held().0 == 1);
    let before = held();
    session
        .sh("for n in $(seq 100); do mkdir -p t/$n; echo x > t/$n/f; done; exec 3<t/1/f")
        .succeeds();
    let during = held();
    assert!(
        during.0 > before.0 && during.1 > before.1 + 100,
        "{before:?} became {during:?}"
    );
    session.sh("exec 3<&-; rm -r t").succeeds();
    eventually("everything is released", || held() == before);
    session.finish();
}
