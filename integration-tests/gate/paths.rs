//! The write set, and the patterns that shape it.

use crate::fixture::{World, is_root};

fn only_the_repo_is_writable(world: &World) {
    world.guarded("", "echo new > src/new.rs").succeeds();
    assert_eq!(world.read("src/new.rs"), "new\n");
    world
        .refuses("", "echo x >> ~/.bashrc", "open", "~/.bashrc")
        .saying("Permission denied")
        .but_works_unguarded();
    world
        .refuses("", "echo x > ~/neighbour/new", "create", "~/neighbour/new")
        .but_allows_with("--add-dir ~/neighbour");
}

#[test]
fn the_repo_is_writable_and_the_home_is_not() {
    only_the_repo_is_writable(&World::new());
}

#[test]
fn the_same_holds_for_a_home_under_tmp() {
    only_the_repo_is_writable(&World::under_tmp());
}

#[test]
fn a_directory_outside_the_home_is_not_writable() {
    let world = World::new();
    world
        .refuses("", "mkdir ~/../other", "mkdir", world.root.join("other"))
        .but_works_unguarded();
}

#[test]
fn the_command_keeps_its_directory_and_user() {
    let world = World::new();
    let outside = world.command("pwd -P; id -u; id -g").dir("src").run();
    let inside = world.guarded_command("", "pwd -P; id -u; id -g");
    inside.dir("src").run().succeeds().prints(&outside.stdout);
}

fn assert_spellings_are_gated(spellings: &[&str]) {
    let world = World::new();
    world.write("secret", "kept\n");
    for spelling in spellings {
        let script = format!("exec 3<secret 4<src; echo x >> {spelling}");
        world
            .refuses("--deny secret", &script, "open", "secret")
            .but_allows_with("");
    }
}

#[test]
fn no_spelling_of_a_relative_path_gets_round_the_gate() {
    assert_spellings_are_gated(&[
        "src/../secret",
        ".//./secret",
        "../repo/secret",
        "/proc/self/cwd/secret",
        "/proc/self/fd/3",
        "/proc/self/fd/4/../secret",
        "/dev/fd/3",
    ]);
}

#[test]
fn no_spelling_of_the_real_path_gets_round_the_gate() {
    assert_spellings_are_gated(&[
        "$HOME/repo/secret",
        "/../..$HOME/repo/secret",
        "/usr/..$HOME/repo/secret",
        "/proc/self/root$HOME/repo/secret",
    ]);
}

#[test]
fn a_restriction_holds_from_a_subdirectory_for_a_path_that_does_not_exist() {
    for (pattern, path) in [
        ("./x", "src/x"),
        ("../x", "x"),
        ("x/", "src/x"),
        ("x", "a/b/x"),
        ("**/x", "a/b/x"),
        ("a/*/x", "a/b/x"),
        ("a/**", "a/b/x"),
        ("a/?/[w-y]", "a/b/x"),
        ("~/repo/a/b/x", "a/b/x"),
    ] {
        let world = World::new();
        world.sh("mkdir -p a/b").succeeds();
        let script = format!("mkdir ../free && mkdir ../{path}");
        let command = world.guarded_command(&format!("--deny '{pattern}'"), &script);
        command.dir("src").run().fails();
        assert!(world.exists("free") && !world.exists(path), "{pattern}");
        world.log().denied("mkdir", path);
    }
}

#[test]
fn a_restriction_with_a_slash_is_anchored_and_a_star_stays_in_one_name() {
    let world = World::new();
    let script = "mkdir -p b/a/b a/b/c && touch b/a/b/x a/b/c/x a/x";
    world.guarded("--deny 'a/*/x'", script).succeeds();
}

#[test]
fn a_restriction_without_a_slash_holds_in_every_working_directory() {
    let world = World::new();
    let script = "touch ~/neighbour/key.pem";
    let options = "--add-dir ~/neighbour --deny '*.pem'";
    world
        .refuses(options, script, "create", "~/neighbour/key.pem")
        .by_rule("*.pem")
        .but_allows_with("--add-dir ~/neighbour");
}

#[test]
fn a_denied_directory_covers_what_is_beneath_it() {
    let world = World::new();
    world.write("vendor/deep/lib.rs", "kept\n");
    let script = "echo x > vendor/deep/lib.rs";
    world
        .refuses("--deny vendor", script, "open", "vendor/deep/lib.rs")
        .but_allows_with("--deny vendo --deny vendors");
}

#[test]
fn a_grant_in_the_repo_narrows_the_write_set_and_is_anchored() {
    let world = World::new();
    world.write("lib/src/c.rs", "kept\n");
    world.guarded("--write src", "touch src/new").succeeds();
    for path in ["README.md", "lib/src/c.rs"] {
        world
            .refuses("--write src", &format!("echo x >> {path}"), "open", path)
            .by_rule("write set")
            .but_allows_with(&format!("--write src --write {path}"));
    }
}

#[test]
fn a_narrowed_write_set_has_git_only_if_it_names_it() {
    let world = World::new();
    let lock = ".git/refs/tags/v1.lock";
    world
        .refuses("--write src", "git tag v1", "create", lock)
        .but_allows_with("--write src --write .git");
}

#[test]
fn a_grant_outside_the_repo_adds_to_the_write_set() {
    let world = World::new();
    let options = "--write ~/out/deep/build";
    let script = "mkdir -p ~/out/deep/build && touch ~/out/deep/build/a README.md";
    world.guarded(options, script).succeeds();
    assert!(world.exists("~/out/deep/build/a"));
    world
        .refuses(options, "mkdir ~/out/beside", "mkdir", "~/out/beside")
        .but_allows_with("--write ~/out");
}

#[test]
fn a_missing_parent_of_a_grant_can_only_be_a_directory() {
    let world = World::new();
    world
        .refuses("--write ~/out/build", "touch ~/out", "create", "~/out")
        .but_works_unguarded();
    let script = "ln -s neighbour ~/cache";
    world
        .refuses("--write ~/cache/build", script, "symlink", "~/cache")
        .but_works_unguarded();
}

#[test]
fn a_grant_under_tmp_reaches_the_real_disk() {
    let (world, elsewhere) = (World::new(), World::under_tmp());
    let build = elsewhere.root.join("build");
    std::fs::create_dir(&build).unwrap();
    let options = format!("--write {}", build.display());
    let script = format!("echo built > {}/a", build.display());
    world.guarded(&options, &script).succeeds();
    assert_eq!(world.read(build.join("a")), "built\n");
}

#[test]
fn read_only_covers_the_repo_and_added_directories() {
    let world = World::new();
    for path in ["README.md", "~/neighbour/README.md"] {
        let script = format!("cat {path} && echo x >> {path}");
        world
            .refuses("--read-only --add-dir ~/neighbour", &script, "open", path)
            .but_allows_with("--add-dir ~/neighbour");
    }
}

#[test]
fn a_restriction_beats_a_grant_in_either_order() {
    let world = World::new();
    for options in [
        "--write src/a.rs --deny src",
        "--deny src --write src/a.rs",
        "--write src --read-only",
        "--unprotect src/a.rs --deny src/a.rs",
    ] {
        world
            .refuses(options, "echo x >> src/a.rs", "open", "src/a.rs")
            .but_allows_with("--write src/a.rs");
    }
}

#[test]
fn the_repo_is_the_top_level_unless_it_is_named() {
    let world = World::new();
    let touch = |options| {
        let command = world.guarded_command(options, "touch ../README.md");
        command.dir("src").run()
    };
    touch("").succeeds();
    touch("--repo .").fails();
}

#[test]
fn a_repo_that_holds_the_home_must_be_named() {
    let world = World::new();
    let touch = |options| world.guarded_command(options, "touch new").dir("~").run();
    touch("").exits(125).stderr_has("--repo");
    assert!(!world.exists("~/new"));
    touch("--repo .").succeeds();
}

#[test]
fn an_absolute_pattern_that_only_exists_in_the_repo_is_an_error() {
    let world = World::new();
    let outcome = world.guarded("--deny /README.md", "touch started");
    outcome.exits(125).stderr_has("README.md");
    assert!(!world.exists("started"));
}

#[test]
fn the_repos_own_path_is_never_a_pattern() {
    for name in ["app[1]", "a*b?", "{a,b}", "back\\slash", "two words"] {
        let world = World::new();
        let repo = world.home.join(name);
        std::fs::rename(&world.repo, &repo).unwrap();
        let command = world.guarded_command("--deny secret", "touch src/x && touch secret");
        command.dir(&repo).run().fails();
        assert!(repo.join("src/x").exists(), "{name}");
        assert!(!repo.join("secret").exists(), "{name}");
    }
}

#[test]
fn a_session_leaves_no_placeholder_files() {
    let world = World::new();
    let before = world.snapshot("~");
    let mut session = world.session("--deny absent --hide unseen --write '*'");
    before.assert_same(&world.snapshot("~"));
    session.sh("ls -A").prints(".git\nREADME.md\nsrc");
    session.finish().succeeds();
    before.assert_same(&world.snapshot("~"));
}

#[test]
fn a_nested_sandbox_is_still_gated() {
    let world = World::new();
    let script = "bwrap --dev-bind / / sh -c 'echo x >> README.md'";
    if is_root() {
        // Mapping uid 0 into a new user namespace takes CAP_SETFCAP, which the command lacks.
        world.guarded("", script).fails().stderr_has("bwrap:");
        assert_eq!(world.read("README.md"), "readme\n");
        return;
    }
    world
        .refuses("--deny README.md", script, "open", "README.md")
        .but_allows_with("");
}
