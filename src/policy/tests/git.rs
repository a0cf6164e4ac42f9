use std::process::Command;

use super::*;

#[test]
fn only_known_state_is_writable() {
    let site = Site::new();
    let loaded = site.load("");
    let state = "objects/ab/c refs/heads/hooks logs/HEAD index index.lock HEAD ORIG_HEAD \
        COMMIT_EDITMSG MERGE_MODE packed-refs.new config.lock info/exclude rebase-merge/done gc.pid.lock";
    let code = "hooks/pre-commit info/attributes remotes/origin";
    for git_dir in [
        ".git",
        "sub/.git",
        ".git/modules/a/b",
        ".git/worktrees/w",
        "node_modules/p/.git",
    ] {
        for name in state.split(' ') {
            loaded.allows(&format!("{git_dir}/{name}"));
        }
        for name in code
            .split(' ')
            .chain(["config", "config.worktree", "commondir", "unheard-of"])
        {
            loaded.gives(Outcome::Deny, Act::Modify, &format!("{git_dir}/{name}"));
        }
        for name in code.split(' ').chain(["objects/x", "hooks"]) {
            loaded.gives(
                Outcome::Deny,
                Act::PlaceSpecial,
                &format!("{git_dir}/{name}"),
            );
        }
    }
    loaded
        .refuses(".git/hooks/x .git/hooks/x.sample .git/commondir")
        .gives(Outcome::Deny, CHMOD, ".git/config");
    loaded
        .gives(Outcome::Deny, REMOVE_FILE, ".git/config")
        .gives(Outcome::Deny, REMOVE_DIR, ".git/hooks");
}

#[test]
fn a_new_git_directory_gets_samples_and_probes() {
    let site = Site::new();
    let loaded = site.load("");
    loaded.gives(Outcome::Allow, Act::PlaceDirectory, "sub/.git");
    site.write("sub/.git/config", "");
    loaded.allows("sub/.git/hooks/pre-commit.sample").gives(
        Outcome::Allow,
        CHMOD,
        "sub/.git/config",
    );
    loaded
        .gives(Outcome::Scratch, Act::PlaceSpecial, "sub/.git/tAb12Cd")
        .gives(Outcome::Deny, Act::CreateFile, "sub/.git/hooks/x");
    site.load("")
        .gives(Outcome::Deny, CHMOD, "sub/.git/config")
        .gives(Outcome::Allow, REMOVE_FILE, "sub/.git/config");
}

#[test]
fn a_config_may_differ_in_harmless_keys_only() {
    let site = Site::new();
    site.write("~/.npm/planted/HEAD", "");
    let loaded = site.load("--profile npm");
    let old = "[core]\n\teditor = vi\n[include]\n\tpath = a\n";
    let passes = |added: &str| loaded.passes(".git/config", Some(old), &format!("{old}{added}\n"));
    for harmless in [
        "[branch \"b\"]\nremote = origin\nmerge = refs/heads/main",
        "[remote \"o\"]\nurl = git@example.com:a/b.git\npushurl = ssh://[::1]/x",
        "[remote \"o\"]\nurl = ../neighbour",
        "[user]\nname = A B ; c",
        "[submodule \"s\"]\nupdate = rebase",
    ] {
        assert!(passes(harmless), "{harmless}");
    }
    for harmful in [
        "[core]\nfsmonitor = x",
        "[CORE] hooksPath = x",
        "[core]\nfsmonitor",
        "[core]\nworktree = ../..",
        "[core]\neditor = vi",
        "[alias]\nst = !x",
        "[includeIf \"gitdir:/\"]\npath = x",
        "[filter.x]\nclean = x",
        "[remote \"o\"]\nurl = ext::sh -c x",
        "[remote \"o\"]\nurl = ~/.npm/planted",
        "[remote \"o\"]\nuploadpack = x",
        "[submodule \"s\"]\nupdate = \"\"!x",
        "[user]\nname = a # \\\n[core]\npager = x",
        "[user]\nname = a\r[core]\rpager = x",
        "[user",
    ] {
        assert!(!passes(harmful), "{harmful}");
    }
    assert!(!loaded.passes(".git/config", Some(old), "[core]\n\teditor = vi\n"));
    assert!(!loaded.passes(
        ".git/config",
        Some(old),
        "[include]\n\tpath = a\n[core]\n\teditor = vi\n"
    ));
    let worktree = |value: &str| {
        loaded.passes(
            ".git/modules/m/config",
            None,
            &format!("[core]\nworktree = {value}\n"),
        )
    };
    assert_eq!(
        [
            "../../../m",
            "../../../..",
            "../../hooks",
            "../../../a/../m"
        ]
        .map(worktree),
        [true, false, false, false]
    );
}

/// Whatever vetting accepts, git itself must read as free of commands.
#[test]
fn git_reads_an_accepted_config_as_vetting_does() {
    let site = Site::new();
    let loaded = site.load("");
    let pieces = [
        "[user]",
        "[core]",
        "[user \"",
        "[color.",
        "]",
        "\"",
        "\\",
        "\n",
        "\n",
        "\n",
        "\r",
        " ",
        "#",
        ";",
        "=",
        "name = a",
        "pager = x",
        "pager",
        "\\\"",
        "[core]pager=x",
    ];
    let mut random = fastrand::Rng::with_seed(7);
    let mut compared = 0;
    while compared < 150 {
        let text: String = ["[user]\n"]
            .into_iter()
            .chain((0..random.usize(2..9)).map(|_| pieces[random.usize(..pieces.len())]))
            .collect();
        if text.contains("pager") && loaded.passes(".git/config", None, &text) {
            site.write("~/config", &text);
            let listed = Command::new("git")
                .args(["config", "--name-only", "--list", "--file"])
                .arg(site.path("~/config"))
                .current_dir("/")
                .output();
            assert!(
                !String::from_utf8_lossy(&listed.unwrap().stdout)
                    .lines()
                    .any(|key| key == "core.pager"),
                "{text:?}"
            );
            compared += 1;
        }
    }
}

#[test]
fn a_pointer_must_lead_to_a_guarded_git_directory() {
    let site = Site::new();
    let loaded = site.load("");
    let points = |target: &str| loaded.passes("a/.git", None, &format!("gitdir: {target}\n"));
    let absolute = site.path(".git/worktrees/w");
    assert!(
        [
            "../.git/modules/a",
            "../.git/modules/libs/toolbox",
            absolute.to_str().unwrap()
        ]
        .into_iter()
        .all(points)
    );
    for target in [
        "../planted",
        "../node_modules/p/.git",
        "../.git/objects/x",
        "../.git/modules/m/refs/x",
        "../.git/worktrees/w/logs",
        "../link/../.git/modules/a",
        "../link/.git/modules/a",
    ] {
        assert!(!points(target), "{target}");
    }
    assert!(loaded.passes(".git/worktrees/w/commondir", None, "../..\n"));
    assert!(!loaded.passes(".git/worktrees/w/commondir", None, "../../../planted\n"));
}

#[test]
fn no_directory_becomes_a_git_directory_with_code_in_it() {
    let site = Site::new();
    site.write("bare/HEAD", "");
    site.write("hooked/hooks/update", "");
    site.write("configured/config", "[core]\npager = x\n");
    site.write("web/hooks/useThing.ts", "");
    let loaded = site.load("");
    loaded.gives(
        Outcome::Deny,
        Act::CreateFile,
        "bare/hooks/update hooked/HEAD configured/HEAD",
    );
    loaded
        .gives(Outcome::Deny, Act::Modify, "bare/config")
        .allows("bare/refs/x web/hooks/x web/config web/hooks/x.ts/y");
    loaded.gives(Outcome::Deny, Act::CreateFile, "web/HEAD");

    // None of these is on the disk, as in a stage or halfway through judging a move.
    loaded.gives(Outcome::Allow, Act::PlaceFile, "a/HEAD b/hooks/update");
    assert!(!loaded.passes("a/config", None, "[core]\npager = x\n"));
    assert!(loaded.passes("c/config", None, "[core]\npager = x\n"));
    assert!(loaded.passes("d/config", None, "[core]\nbare = true\n"));
    loaded.gives(
        Outcome::Deny,
        Act::PlaceFile,
        "a/hooks/update a/commondir b/HEAD c/HEAD",
    );
    loaded.gives(Outcome::Allow, Act::PlaceFile, "d/HEAD");

    fs::create_dir(site.path("configured/HEAD")).unwrap();
    loaded.gives(Outcome::Deny, Act::PlaceFile, "configured/HEAD");
}

#[test]
fn a_rebase_gains_no_command() {
    let site = Site::new();
    let loaded = site.load("");
    let passes = |old, new| loaded.passes(".git/rebase-merge/git-rebase-todo", old, new);
    assert!(
        passes(None, "pick 1 exec\n# x, exec <command>\n")
            && passes(Some("pick 1\nexec a\n"), "exec a\n")
    );
    assert!(!passes(None, "pick 1\n  exec a\n") && !passes(Some("exec a\n"), "x\tb\n"));
    let strategy = |new| loaded.passes(".git/rebase-merge/strategy", None, new);
    assert!(strategy("ort\n") && !strategy("x/../evil\n"));
}

#[test]
fn what_the_config_names_is_protected() {
    let site = Site::new();
    site.write(".git/config", "[include]\npath = ../shared.cfg\n");
    site.write("shared.cfg", "[core]\nhooksPath = tools/hooks\n");
    site.write("~/.gitconfig", "[core]\nhooksPath = .husky/_\n");
    site.load("")
        .refuses("shared.cfg tools/hooks/x .husky/pre-commit")
        .allows("tools/x");
}

#[test]
fn a_linked_worktree_gets_git_state_once_the_back_pointer_agrees() {
    let mut site = Site::new();
    site.write("~/w/.git", "gitdir: ../repo/.git/worktrees/w\n");
    site.write(".git/worktrees/w/commondir", "../..\n");
    site.write(
        ".git/worktrees/w/gitdir",
        site.path("~/other/.git").to_str().unwrap(),
    );
    site.around.cwd = site.path("~/w");
    site.load("")
        .warns("does not name this checkout")
        .refuses(".git/objects/x");

    site.write(
        ".git/worktrees/w/gitdir",
        site.path("~/w/.git").to_str().unwrap(),
    );
    let state = ".git/objects/x .git/worktrees/w/index";
    let loaded = site.load("");
    loaded
        .allows(state)
        .refuses("src/a.rs .git/hooks/x ~/w/.git")
        .gives(Outcome::Deny, REMOVE_FILE, ".git/worktrees/w/commondir");
    assert_eq!(loaded.policy.outside_git_dirs(), [site.path(".git")]);
    site.load("--write src --write .git").allows(state);
    for line in ["--write src", "--read-only", "--review"] {
        site.load(line).refuses(state);
    }
}
