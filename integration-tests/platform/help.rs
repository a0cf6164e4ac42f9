//! Help, completions and man pages.

use crate::fixture::*;

#[test]
fn every_command_has_an_example_and_a_man_page() {
    let world = World::new();
    world.sh("writeward manpages ~/man").succeeds();
    let listing = world.sh("writeward --help | awk '/^Commands/ { on = 1 } /^$/ { on = 0 } on && /^  [a-z]/ { print $1 }'").text();
    let commands: Vec<&str> = listing.lines().filter(|name| *name != "help").collect();
    assert!(commands.len() >= 20, "{commands:?}");
    for command in commands {
        let help = world.sh(&format!("writeward {command} --help")).text();
        let examples = help
            .split_once("\nExample")
            .map_or("", |(_, examples)| examples);
        assert!(examples.contains(&format!("writeward {command}")), "{help}");
        assert!(world.exists(format!("~/man/writeward-{command}.1")));
    }
}

#[test]
fn completions_cover_the_options() {
    let world = World::new();
    for shell in ["bash", "zsh", "fish"] {
        world
            .sh(&format!("writeward completions {shell}"))
            .succeeds()
            .stdout_has("fail-on-deny");
    }
    world.sh("writeward completions bash | bash -n").succeeds();
}
