//! Someone's file keeps a name, however the session, apply or undo moved or copied it.

use crate::fixture::*;

/// Plays `steps` in a repo where `f` holds "mine": those with a `*` outside, the others in a session.
fn play(options: &str, steps: &[&str]) -> World {
    let world = World::new();
    world.write("f", "mine\n");
    let mut session = world.session(options);
    for step in steps {
        match step.strip_prefix('*') {
            Some(outside) => world.sh(&format!("{outside}; sleep 0.1")).succeeds(),
            None => session.sh(step).succeeds(),
        };
    }
    session.finish();
    world
}

#[test]
fn a_link_stays_when_its_source_has_been_replaced_outside() {
    let world = play("", &["ln f g", "*echo new >t; mv t f"]);
    world.sh("writeward undo").exits(1);
    world.sh("cat f g").prints("new\nmine");
}

#[test]
fn a_moved_file_goes_when_its_source_has_the_same_contents_again() {
    let world = play("", &["mv f g", "*cp g f"]);
    world.sh("writeward undo").succeeds();
    assert!(world.read("f") == "mine\n" && !world.exists("g"));
}

#[test]
fn someones_file_is_followed_through_every_name_and_inode() {
    let swap = crate::gate::swap("f", "e");
    let stories: [&[&str]; 8] = [
        &[
            "mkdir d; exec 3>d/f",
            "*mv f d",
            "ln d/f g; mv d e",
            "*echo new >t; mv t e/f",
        ],
        &["*echo other >e", &swap, &swap, "mv f g", "*mkdir f"],
        &[
            "*mkdir d; mv f d",
            "mv d e; ln e/f g",
            "*echo new >t; mv t e/f",
        ],
        &["sed -i 1p f", "mv f g", "*mkdir f"],
        &[
            "*echo old >f",
            "mv f e",
            "*echo mine >>e",
            "mv e f; mv f g",
            "*mkdir e",
        ],
        &["ln f g", "*rm f", "mkdir f; rmdir f"],
        &["echo more >>f", "*writeward undo", "mv f g", "*mkdir f"],
        &["mkdir d; exec 3>d/f", "*mv d e", "mv e d", "*mv f d/f"],
    ];
    for steps in stories {
        let world = play("", steps);
        world
            .sh("writeward undo; grep -rq mine --exclude-dir=.git")
            .succeeds();
    }
}

#[test]
fn a_moved_file_keeps_a_name_through_apply_undo_and_redo() {
    let to_undo = "mkdir f; writeward undo; grep -q mine g";
    let to_redo = "writeward undo; mkdir g; writeward undo --redo; grep -q mine f";
    for (options, moves, first) in [
        ("", "mv f g", "writeward undo && writeward undo --redo"),
        ("--stage", "mv f g", "writeward apply"),
        ("--stage", "ln f g; rm f", "writeward apply"),
        ("--stage", "echo more >>f; mv f g", "writeward apply"),
    ] {
        for then in [to_undo, to_redo] {
            let world = play(options, &[moves]);
            world.sh(first).succeeds();
            world.sh(then).succeeds();
        }
    }
}

#[test]
fn a_file_that_undo_brings_back_to_a_checkpoint_still_counts_as_moved() {
    for later in ["echo more >>g", "rm g", "rm g; echo new >g", "mv g h; rm h"] {
        let world = play("", &["mv f g", "*writeward checkpoint moved", later]);
        world.sh("writeward undo --to moved").succeeds();
        world
            .sh("mkdir f; writeward undo >&2; cat g")
            .prints("mine\n");
        world
            .sh("rmdir f; writeward undo && test ! -e g")
            .succeeds();
        world.sh("cat f").prints("mine\n");
    }
}

#[test]
fn someones_version_comes_back_to_a_name_that_an_earlier_undo_cleared() {
    let steps = [
        "touch n",
        "*mv f n",
        "*writeward checkpoint one",
        "mv n g",
        "*writeward checkpoint two",
        "mkdir n",
    ];
    for second in ["writeward undo", "writeward undo --to one"] {
        let world = play("", &steps);
        world.sh("writeward undo --to two").succeeds();
        world.sh(second).succeeds();
        world.sh("test ! -e g && cat n").prints("mine\n");
    }
}

#[test]
fn someones_version_that_a_forced_undo_chose_is_not_replaced_by_their_later_one() {
    let steps = [
        "touch g",
        "*mv f g",
        "*writeward checkpoint one",
        "rm g",
        "*echo later >g",
        "rm g",
    ];
    let world = play("", &steps);
    world.sh("writeward undo --to one --force").succeeds();
    world.sh("writeward undo >&2; cat g").prints("mine\n");
}

#[test]
fn after_a_forced_undo_to_a_checkpoint_the_next_one_goes_on_back() {
    let steps = [
        "echo more >>f",
        "*writeward checkpoint one",
        "echo again >>f",
        "*echo later >f",
    ];
    let world = play("", &steps);
    world.sh("writeward undo --to one --force").succeeds();
    world.sh("writeward undo >&2 && cat f").prints("mine\n");
}

#[test]
fn an_edit_that_a_forced_undo_left_in_place_is_still_someone_elses() {
    let steps = [
        "touch n",
        "*writeward checkpoint one",
        "chmod +x n",
        "*echo later >n",
    ];
    let world = play("", &steps);
    world.sh("writeward undo --to one --force").succeeds();
    world.sh("writeward undo >&2; cat n").prints("later\n");
}

#[test]
fn a_moved_file_stays_if_a_forced_undo_gave_its_name_to_an_older_one() {
    let steps = ["*echo old >n", "rm n", "*mv f n", "mv n g"];
    let world = play("", &steps);
    world.sh("writeward undo --force n").succeeds();
    world.sh("writeward undo >&2; cat g").prints("mine\n");
}

#[test]
fn what_someone_appended_to_a_deleted_file_stays_once_undo_has_brought_it_back() {
    let world = World::new();
    world
        .sh(
            "(until [ -e g ]; do sleep 0.05; done; exec 3>>g; touch opened
              while [ -e g ]; do sleep 0.05; done; echo mine >&3) &
             writeward run -q -- sh -c 'echo new >t; mv t g
                 until [ -e opened ]; do sleep 0.05; done; writeward checkpoint made; rm g'
             wait",
        )
        .succeeds();
    world.sh("writeward undo --to made").succeeds();
    world.sh("writeward undo").exits(1);
    world.sh("cat g").prints("new\nmine\n");
}

#[test]
fn an_edited_file_in_a_moved_directory_keeps_a_name_through_redo() {
    let steps = ["*mkdir d x; mv f d", "echo more >>d/f; mv d x/e"];
    let world = play("", &steps);
    world.sh("writeward undo && rmdir x").succeeds();
    world.sh("writeward undo --redo; cat d/f").prints("mine\n");
}

#[test]
fn a_directory_that_took_the_name_of_an_open_file_is_not_taken_for_lost() {
    let exchange = crate::gate::swap("c/d", "c/c");
    let steps = [
        "*mkdir -p c/d",
        "exec 3>c/c",
        &exchange,
        "rmdir c/c; mv c b",
    ];
    let world = play("", &steps);
    world.sh("writeward undo && test -d c/d").succeeds();
}
