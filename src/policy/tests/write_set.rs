use super::*;
use crate::policy::saved_through;

#[test]
fn the_repo_is_writable_and_nothing_else() {
    let site = Site::new();
    let loaded = site.load("");
    loaded
        .allows("src/a.rs new/x .git/index")
        .refuses("~/.bashrc ~/repo2/x ~/x.tmp /etc/hosts");
    assert_eq!(loaded.rule("~/.bashrc"), "outside the write set");
}

#[test]
fn a_grant_narrows_inside_the_repo_and_adds_outside() {
    let site = Site::new();
    site.load("--write src")
        .allows("src/x")
        .refuses("x a/src/x .git/index");
    site.load("--write *.md").allows("a.md").refuses("d/a.md");
    site.load("--write ~/out")
        .allows("x ~/out/x")
        .refuses("~/outer");
    site.load("--write src --write ~")
        .allows("src/x ~/x")
        .refuses("x");
    site.load("--write *").allows("x").refuses(".git/index");
    site.load("--write src --write .git")
        .allows(".git/index")
        .refuses(".git/hooks/x");
    site.load("--write .").allows("x .git/index");
}

#[test]
fn missing_parents_of_a_grant_may_be_made_but_not_replaced() {
    let site = Site::new();
    let loaded = site.load("--write a/b/c --write docs/**/*.md --write ~/d/e");
    loaded.gives(
        Outcome::Allow,
        Act::PlaceDirectory,
        "a a/b docs docs/x/y ~/d",
    );
    loaded
        .gives(Outcome::Deny, Act::PlaceDirectory, "a/x b")
        .gives(Outcome::Deny, REMOVE_DIR, "a ~/d")
        .refuses("a/b");
    loaded
        .gives(Outcome::Deny, Act::PlaceSpecial, "~/d ~/d/e")
        .gives(Outcome::Allow, Act::PlaceSpecial, "~/d/e/link");
}

#[test]
fn each_rule_outranks_the_next() {
    let site = Site::new();
    let rule = |line: &str| site.load(line).rule(".envrc").to_owned();
    assert_eq!(
        rule("--deny .envrc --read-only --hide .envrc"),
        "--hide .envrc (flag)"
    );
    assert_eq!(rule("--deny .envrc --read-only"), "--read-only (flag)");
    assert_eq!(
        rule("--unprotect .envrc --deny .envrc"),
        "--deny .envrc (flag)"
    );
    assert_eq!(rule("--write .envrc"), "built-in protection: .envrc");
    assert_eq!(
        rule("--write src --unprotect .envrc"),
        "outside the write set"
    );
    let own = site.load("--hide .writeward.toml --unprotect . --unprotect ~ --write ~");
    assert!(
        own.rule(".writeward.toml")
            .starts_with("writeward's own files")
    );
    own.refuses("~/state/x ~/.config/writeward/policy.toml")
        .hides(true, "~/state/x");
}

#[test]
fn read_only_covers_added_directories_but_not_other_grants() {
    let site = Site::new();
    site.write("~/lib/.git/HEAD", "");
    site.load("--add-dir ../lib --deny *.pem")
        .allows("~/lib/x")
        .refuses("~/lib/a/k.pem ~/lib/.envrc ~/lib/.git/hooks/x");
    site.load("--add-dir ../lib --write ~/out --write src --read-only")
        .refuses("src/x ~/lib/x")
        .allows("~/out/x");
    site.fails("--add-dir ../none", "no such directory");
}

#[test]
fn restrictions_cover_a_symlink_and_its_target() {
    let site = Site::new();
    site.write("real/key", "");
    site.link("alias", "real");
    site.link("k.pem", "key.txt");
    site.link("vault/inner", "elsewhere");
    let loaded = site.load("--deny alias/key --hide *.pem --deny ./vault");
    loaded
        .refuses("real/key key.txt k.pem elsewhere")
        .allows("real/other")
        .hides(true, "key.txt");
    loaded
        .gives(Outcome::Deny, REMOVE_FILE, "alias")
        .gives(Outcome::Deny, Act::PlaceFile, "alias");
}

#[test]
fn nothing_loosens_through_a_symlink_in_a_working_directory() {
    let site = Site::new();
    site.write("~/real/x", "");
    site.link("out", "~/real");
    site.link("~/alias", "~/real");
    site.link("keys", "~/.ssh");
    for line in [
        "--write out",
        "--write out/x",
        "--add-dir out",
        "--fast out",
    ] {
        site.fails(line, "leads through the symlink out");
    }
    site.load("--write ~/alias").allows("~/real/x");
    site.load("--unprotect keys").hides(true, "~/.ssh/id_rsa");
}

#[test]
fn no_symlink_can_stand_in_for_an_ancestor() {
    let site = Site::new();
    let loaded = site.load("--deny a/b/c --deny *.pem --write ~");
    loaded.gives(
        Outcome::Deny,
        Act::PlaceSpecial,
        "a a/b .claude x/.claude .vscode x/.git ~/.config ~/.claude ~/.cargo",
    );
    loaded.gives(
        Outcome::Allow,
        Act::PlaceSpecial,
        "link a/x .claude/x node_modules/p/.claude",
    );
    loaded.gives(
        Outcome::Allow,
        Act::PlaceDirectory,
        "a a/b .claude x/.claude",
    );
}

#[test]
fn scratch_names_lie_beside_a_writable_file() {
    let site = Site::new();
    let loaded = site.load("--write src/a.rs --write lib --deny *.key.tmp");
    let temporary = "src/sedAb12Cd src/a.rs.tmp.12.0123456789ab src/a.rs.1b-2c.tmp \
        src/.tmpAb12Cd src/.a.rs.swp src/a.rs~ src/a.rs.4711";
    loaded
        .gives(Outcome::Scratch, Act::CreateFile, temporary)
        .gives(Outcome::Deny, Act::Modify, temporary);
    loaded.refuses("src/b.rs src/a.rs.lock src/a.tmp.lock src/b.rs~ src/x/sedAb12Cd src/a.key.tmp");
    site.load("--write src").refuses("sedAb12Cd x.tmp src.4711");
    site.load("--write src/a.rs --read-only")
        .refuses("src/sedAb12Cd");
}

#[test]
fn a_temporary_name_tells_its_target() {
    for (name, target) in [
        ("/a.rs.tmp.12.0123456789ab", Some("/a.rs")),
        ("/a.json.5905276a-a4fc.tmp", Some("/a.json")),
        ("/m.pyc.140", Some("/m.pyc")),
        ("/.a.rs.swp", Some("/a.rs")),
        ("/.gitconfig.lock", Some("/.gitconfig")),
        ("/Cargo.lock", None),
        ("/sedAb12Cd", None),
        ("/.tmp", None),
    ] {
        assert_eq!(saved_through(name.as_ref()), target.map(PathBuf::from));
    }
}

#[test]
fn ask_holds_only_what_would_be_allowed() {
    let site = Site::new();
    let loaded =
        site.load("--ask *.toml --deny b.toml --ask ~/x --write ~/.gitconfig --ask ~/.gitconfig");
    loaded
        .gives(Outcome::Ask, Act::PlaceFile, "a.toml ~/.gitconfig")
        .refuses("b.toml ~/x");
    loaded
        .allows("~/.gitconfig.lock")
        .gives(Outcome::Allow, REMOVE_FILE, "~/.gitconfig.lock");
    site.load("--write ~")
        .refuses("~/.gitconfig ~/.config/git/config");
}

#[test]
fn undo_covers_the_working_directories_but_for_exemptions() {
    let site = Site::new();
    site.write("~/p.toml", "no_undo = ['target']\nexpect = ['~/noise']");
    let policy = site.load("--policy ~/p.toml --write ~/out").policy;
    assert_eq!(
        ["src/a.rs", ".git/HEAD", "a/target/x", "~/out/x"]
            .map(|name| policy.journals(&site.path(name))),
        [true, true, false, false]
    );
    assert_eq!(
        ["~/noise/x", "~/x"].map(|name| policy.expects(&site.path(name))),
        [true, false]
    );
}

#[test]
fn a_lane_cannot_hold_what_a_rule_guards() {
    let site = Site::new();
    site.load("--fast target --fast ~/cache")
        .allows("~/cache/x");
    site.fails("--fast target --read-only", "not writable");
    site.fails("--fast target --write src", "not writable");
    site.fails("--fast target --deny target/x", "--deny target/x");
    site.fails("--fast .", "working directory");
    site.fails("--fast .git/objects", "git directory");
    site.fails("--fast .claude", "built-in protection");
    site.fails("--fast ~/.config", "it holds");
    let policy = site.load("--write ~/tools/cache").policy;
    let is_free = |name| policy.lane_obstacle(&site.path(name), false).is_none();
    assert_eq!(
        ["/usr", "~/.rustup", "~/tools", "~/.cargo", "src", "~/.ssh"].map(is_free),
        [true, true, false, false, false, false]
    );
}

#[test]
fn a_repo_that_holds_the_home_must_be_named() {
    let mut site = Site::new();
    site.around.cwd = site.path("~");
    site.fails("", "--repo");
    site.load("--repo .")
        .allows("~/x")
        .refuses("~/.claude/settings.json ~/.gitconfig ~/.ssh/x");
}

#[test]
fn a_remedy_names_flags_that_work() {
    let site = Site::new();
    for (line, name, flags) in [
        ("", "~/.bashrc", "--write '~/.bashrc'"),
        ("", ".envrc", "--unprotect .envrc"),
        (
            "",
            "~/.claude/settings.json",
            "--unprotect '~/.claude/settings.json' --write '~/.claude/settings.json'",
        ),
        (
            "",
            "~/.gitconfig.lock",
            "--write '~/.gitconfig' --ask '~/.gitconfig'",
        ),
        ("--write src", ".git/index.lock", "--write .git"),
        ("--write src", "a[1].rs", "--write 'a\\[1].rs'"),
    ] {
        let (policy, path) = (site.load(line).policy, site.path(name));
        let remedy = policy.remedy(&path, policy.judge(&path, Act::CreateFile).rule);
        assert!(remedy.ends_with(&format!("to allow: {flags}")), "{remedy}");
        site.load(&format!("{line} {}", flags.replace('\'', "")))
            .allows(name);
    }
}

#[test]
fn a_deep_symlink_passes_its_restriction_on_once_it_is_read() {
    let site = Site::new();
    let links = [
        ("p/q/.env", "~/secret"),
        ("p/q/k.pem", "key"),
        ("p/q/.envrc", "rc"),
        ("p/q/.claude", "shared"),
        ("p/q/.git/hooks/pre-push", "check"),
        ("p/q/conf", "settings"),
    ];
    links
        .iter()
        .for_each(|(link, target)| site.link(link, target));
    site.link("p/q/plain", "src");
    site.link("p/node_modules/x/.envrc", "src");
    let mut loaded = site.load("--hide .env --deny *.pem --deny **/conf/prod");
    let targets = "key rc shared/settings.json check settings/prod";
    loaded.allows(targets).hides(false, "~/secret");
    for (link, _) in links {
        loaded.policy = loaded.policy.through_link(&site.path(link)).expect(link);
        assert!(loaded.policy.through_link(&site.path(link)).is_none());
    }
    loaded
        .refuses(targets)
        .hides(true, "~/secret")
        .allows("shared/x settings/dev");
    for link in ["p/q/plain", "p/node_modules/x/.envrc", "/bin"] {
        assert!(loaded.policy.through_link(&site.path(link)).is_none());
    }
}
