//! `access` says what a write or a read would meet.

use crate::fixture::World;

/// Which of `paths` pass `test FLAG` under `options`.
#[track_caller]
fn passing(world: &World, options: &str, flag: &str, paths: &str) -> String {
    let script = format!("for it in {paths}; do test {flag} $it && echo ${{it##*/}}; done | xargs");
    let passed = world.guarded(options, &script).succeeds().text();
    world.log().has_no_denials();
    passed
}

#[test]
fn a_refused_path_is_not_writable_and_a_hidden_one_not_readable() {
    let world = World::new();
    let paths = "README.md src src/a.rs .git/hooks ~ ~/.bashrc ~/neighbour ~/repo";
    let writable = |options| passing(&world, options, "-w", paths);
    assert_eq!(writable(""), "README.md src a.rs repo");
    assert_eq!(writable("--deny src"), "README.md repo");
    assert_eq!(writable("--write 'src/*.rs'"), "src a.rs");
    assert_eq!(writable("--write NEW.md"), "repo");
    assert_eq!(
        passing(&world, "--hide src/a.rs", "-r", "src/a.rs src/b.rs"),
        "b.rs"
    );
}

#[test]
fn the_real_disk_still_has_its_say() {
    let world = World::new();
    world.sh("chmod 444 README.md").succeeds();
    let expected = if crate::fixture::is_root() {
        "README.md a.rs"
    } else {
        "a.rs"
    };
    assert_eq!(passing(&world, "", "-w", "README.md src/a.rs"), expected);
}
