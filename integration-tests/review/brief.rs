//! The brief says what the policy enforces.

use crate::fixture::*;

#[test]
fn it_lists_the_allowed_effects_and_then_forbids_the_rest() {
    let world = World::new();
    let brief = world
        .sh("writeward brief --write REVIEW.md --net docs.test:443")
        .succeeds()
        .text();
    let place = |text| {
        brief
            .find(text)
            .unwrap_or_else(|| panic!("no {text:?} in\n{brief}"))
    };
    assert!(place("REVIEW.md").max(place("docs.test:443")) < place("device"));
}

#[test]
fn the_session_gets_its_own_brief_as_a_file_that_it_cannot_change() {
    let world = World::new();
    let options = "--write src --net docs.test";
    let brief = world
        .sh(&format!("writeward brief {options}"))
        .succeeds()
        .text();
    world
        .guarded(options, "cat $WRITEWARD_BRIEF")
        .prints(&brief);
    world.guarded(options, "writeward brief").prints(&brief);
    world.guarded(options, "echo x >>$WRITEWARD_BRIEF").fails();
    world
        .review("--write REVIEW.md --profile claude", "cat $WRITEWARD_BRIEF")
        .stdout_has("REVIEW.md")
        .stdout_has("api.anthropic.com");
}
