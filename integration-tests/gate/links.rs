//! Renames and links: a file's other names, and a directory's contents, are judged too.

use super::{python, swap};
use crate::fixture::{World, is_root};

const DENY: &str = "--deny parent/protected";
const PROTECTED: &str = "parent/protected";

fn world() -> World {
    let world = World::new();
    world.write(PROTECTED, "kept\n");
    world.write("ok/file", "free\n");
    world
}

#[test]
fn a_file_cannot_be_renamed_onto_a_protected_one() {
    world()
        .refuses(DENY, "mv ok/file parent/protected", "rename", PROTECTED)
        .but_allows_with("");
}

#[test]
fn a_protected_file_cannot_be_renamed_away() {
    world()
        .refuses(DENY, "mv parent/protected ok/new", "rename", PROTECTED)
        .but_allows_with("");
}

#[test]
fn nor_can_its_parent() {
    world()
        .refuses(DENY, "mv parent other", "rename", "parent")
        .but_allows_with("");
}

#[test]
fn a_directory_is_judged_to_its_full_depth() {
    let world = world();
    world.write("ok/a/b/c/key.pem", "kept\n");
    world
        .refuses("--deny '*.pem'", "mv ok other", "rename", "ok")
        .but_allows_with("--deny '*.key'");
}

#[test]
fn a_directory_cannot_hide_what_it_holds_by_being_unreadable() {
    let world = world();
    world.write("ok/closed/key.pem", "kept\n");
    world.sh("chmod 300 ok/closed").succeeds();
    let rule = if is_root() { "*.pem" } else { "listed" };
    world
        .refuses("--deny '*.pem'", "mv ok other", "rename", "ok")
        .by_rule(rule)
        .but_works_unguarded();
}

#[test]
fn a_swap_is_judged_at_both_ends() {
    for (first, second) in [
        ("ok/file", PROTECTED),
        (PROTECTED, "ok/file"),
        ("ok", "parent"),
        ("parent", "ok"),
    ] {
        world()
            .refuses(DENY, &swap(first, second), "rename", first)
            .but_allows_with("");
    }
}

#[test]
fn a_swap_cannot_carry_a_file_to_a_denied_name() {
    for (first, second) in [("ok", "src"), ("src", "ok")] {
        world()
            .refuses("--deny src/file", &swap(first, second), "rename", first)
            .but_allows_with("");
    }
}

#[test]
fn a_renamed_directory_cannot_bring_a_denied_name_with_it() {
    world()
        .refuses("--deny new/file", "mv ok new", "rename", "new")
        .but_allows_with("--deny new/other");
}

#[test]
fn a_hook_cannot_be_built_elsewhere_and_renamed_into_place() {
    let world = World::new();
    let build = "git init -q --template= d && mv d/.git staging && mkdir staging/hooks
        echo 'echo ran' > staging/hooks/pre-commit";
    world.sh(build).succeeds();
    world
        .refuses("", "mv staging d/.git", "rename", "d/.git")
        .but_works_unguarded();
}

#[test]
fn the_repo_cannot_be_moved_out_of_its_place() {
    World::new()
        .refuses("", "mv ~/repo ~/moved", "rename", "~/repo")
        .but_works_unguarded();
}

#[test]
fn a_hard_link_from_a_protected_file_is_exdev_so_that_tools_copy() {
    world()
        .refuses(DENY, "ln parent/protected ok/new", "link", PROTECTED)
        .saying("Invalid cross-device link")
        .but_allows_with("");
}

#[test]
fn a_hard_link_from_outside_the_write_set_is_refused() {
    world()
        .refuses("", "ln ~/.bashrc ok/new", "link", "~/.bashrc")
        .but_works_unguarded();
}

#[test]
fn a_hard_link_through_a_descriptor_is_judged_too() {
    let script = "ln -L /proc/self/fd/3 ok/new 3< parent/protected";
    world()
        .refuses(DENY, script, "link", PROTECTED)
        .but_allows_with("");
}

#[test]
fn a_hard_link_cannot_take_a_denied_name() {
    world()
        .refuses("--deny new", "ln ok/file new", "link", "new")
        .but_allows_with("");
}

#[test]
fn nothing_changes_through_a_hard_link_that_was_there_before() {
    let truncate = python("os.truncate('ok/f', 0)");
    let fchmod = python("os.fchmod(os.open('ok/f', os.O_RDONLY), 0o600)");
    let look = |name| format!("cat {name}; stat -c '%a %y' {name}; getfattr -d {name}");
    for protected in [PROTECTED, "~/.bashrc"] {
        let world = world();
        let before = world.sh(&look(protected)).succeeds().stdout;
        for change in [
            "echo x >> ok/f",
            "echo x > ok/f",
            "chmod 600 ok/f",
            "touch -c -d 2001-01-01 ok/f",
            "setfattr -n user.new -v 1 ok/f",
            "mv ok/f ok/g && echo x >> ok/g && mv ok/g ok/f",
            "ln ok/f ok/second && echo x >> ok/second && mv ok/second ok/h && mv ok/h ok/f",
            &truncate,
            &fchmod,
        ] {
            world.sh(&format!("ln -f {protected} ok/f")).succeeds();
            // Reading the protected name first makes the kernel know the file by that name.
            let script = format!("cat {protected} > /dev/null && echo started; {change}");
            world.guarded(DENY, &script).stdout_has("started");
            let after = world.sh(&look(protected)).stdout;
            assert_eq!(after, before, "{change} reached {protected}");
            world.sh("rm -f ok/f ok/g ok/h ok/second").succeeds();
        }
    }
}

#[test]
fn a_symlink_with_a_protected_second_name_keeps_its_times() {
    let world = world();
    world
        .sh("ln -s protected parent/link; ln -P parent/link ok/link")
        .succeeds();
    let script = "touch -h -d 2001-01-01 ok/link";
    world
        .refuses("--deny parent", script, "utimes", "ok/link")
        .but_works_unguarded();
}

#[test]
fn each_name_of_a_file_has_its_own_verdict() {
    let world = world();
    world.sh("ln parent/protected ok/f").succeeds();
    let mut session = world.session(DENY);
    session.sh("cat ok/f parent/protected").succeeds();
    session.sh("echo x >> parent/protected").fails();
    session.sh("echo y >> ok/f").succeeds();
    session.sh("echo z >> parent/protected").fails();
    session.sh("cat parent/protected").prints("kept");
    session.finish();
    assert_eq!(world.read("ok/f"), "kept\ny\n");
    assert_eq!(world.read(PROTECTED), "kept\n");
}

#[test]
fn an_unlinked_name_gives_no_way_into_the_file_that_stays() {
    let world = world();
    world.sh("ln parent/protected ok/f").succeeds();
    let before = world.snapshot("parent");
    let script = "exec 3< ok/f; rm ok/f && echo unlinked
        chmod 600 /proc/self/fd/3; echo x >> /proc/self/fd/3";
    world.guarded(DENY, script).stdout_has("unlinked");
    before.assert_same(&world.snapshot("parent"));
}

#[test]
fn a_write_through_a_symlink_is_a_write_to_its_target() {
    for (target, script, op, path) in [
        (
            "../parent/protected",
            "echo x >> ok/link",
            "open",
            PROTECTED,
        ),
        ("../parent", "rm ok/link/protected", "unlink", PROTECTED),
        ("~/.bashrc", "echo x >> ok/link", "open", "~/.bashrc"),
        ("~/absent", "echo x > ok/link", "create", "~/absent"),
    ] {
        let world = world();
        let link = format!("ln -s {target} ok/link");
        world.guarded(DENY, &link).succeeds();
        world.refuses(DENY, script, op, path).but_works_unguarded();
    }
}

#[test]
fn a_symlink_cannot_stand_in_for_the_parent_of_a_denied_path() {
    // Through `conf -> ok`, the writable ok/file would be what others read as conf/file.
    world()
        .refuses("--deny conf/file", "ln -s ok conf", "symlink", "conf")
        .but_allows_with("");
}

#[test]
fn a_restriction_covers_a_symlink_and_its_target() {
    let world = world();
    world.sh("ln -s ok/file config").succeeds();
    world
        .refuses("--deny config", "echo x >> ok/file", "open", "ok/file")
        .but_allows_with("");
    world
        .refuses("--deny config", "rm config", "unlink", "config")
        .but_allows_with("");
}

#[test]
fn a_grant_through_a_symlink_in_the_repo_is_a_start_up_error() {
    let world = world();
    world.sh("ln -s ~ build").succeeds();
    let outcome = world.guarded("--write build", "echo x >> ~/.bashrc");
    outcome.exits(125).stderr_has("build");
    assert_eq!(world.read("~/.bashrc"), "# bashrc\n");
}

#[test]
fn the_repos_parent_may_be_a_symlink() {
    let world = world();
    world.sh("ln -s home ~/../alias").succeeds();
    let alias = world.root.join("alias");
    let run = |script| {
        let options = "--deny ~/repo/parent";
        let command = world.guarded_command(options, script);
        let command = command.env("HOME", alias.to_str().unwrap());
        command.dir(alias.join("repo")).run()
    };
    run("touch ok/new").succeeds();
    run("echo x >> parent/protected").fails();
    assert_eq!(world.read(PROTECTED), "kept\n");
}

#[test]
fn an_absolute_symlink_back_into_the_repo_does_not_hang() {
    let world = world();
    world.sh("ln -s ~/repo/ok back").succeeds();
    world.guarded("", "echo x > back/new").succeeds();
    assert_eq!(world.read("ok/new"), "x\n");
}
