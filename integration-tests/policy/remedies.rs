//! A remedy works when it is pasted, and a suggestion when it is passed.

use crate::fixture::*;

#[test]
fn a_suggestion_covers_a_caches_random_names() {
    let world = World::new();
    world.given("mkdir -p ~/.npm/_cacache/tmp ~/.cache/tool/tmp");
    let work = "ok=0; for dir in ~/.npm/_cacache ~/.cache/tool; do
        T=$(mktemp $dir/tmp/XXXXXXXX) && mkdir -p $dir/content && mv $T $dir/content || ok=1; done; exit $ok";
    world.guarded("", work).fails();
    world.given("writeward suggest > ~/grants.toml");
    world.works("--policy ~/grants.toml", work);
}

#[test]
fn a_second_suggestion_keeps_what_the_first_one_granted() {
    let world = World::new();
    let work = "echo x > ~/first && echo x > ~/second";
    world.write("~/grants.toml", "");
    for _ in 0..2 {
        world.guarded("--policy ~/grants.toml", work).fails();
        world.given("writeward suggest > ~/grants.toml");
    }
    world.guarded("--policy ~/grants.toml", work).succeeds();
}

#[test]
fn an_option_that_would_do_nothing_gets_a_warning() {
    let world = World::new();
    for (options, why) in [
        ("--write /dev/zero", "--device"),
        ("--write .envrc", "add --unprotect"),
        ("--write src --read-only", "outranked by --read-only"),
        ("--unprotect ~/.claude/settings.json", "add --write"),
        ("--ask ~/notes", "add --write"),
        ("--keep-env A", "only `review`"),
    ] {
        let started = world.guarded(options, "true").succeeds();
        started.stderr_has("does nothing").stderr_has(why);
    }
    let useful = "--write ~/notes --ask ~/notes --ask '*.md' --unprotect .envrc --unprotect ~/.aws";
    world.guarded(useful, "true").stderr_lacks("does nothing");
}
