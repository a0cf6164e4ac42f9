//! Rules that meet a symlink.

use super::*;
use crate::load::{find_repo, real_path};
use crate::policy::{Effect, OwnMount};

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
    let mut loaded = site.load("--no-hide-home --hide .env --deny *.pem --deny **/conf/prod");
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

#[test]
fn a_deep_protected_symlink_protects_its_target_whatever_else_refuses_the_link() {
    let site = Site::new();
    site.link("p/q/.envrc", "~/out/rc");
    let through = |line: &str| {
        let mut loaded = site.load(&format!("--write ~/out {line}"));
        loaded.policy = loaded.policy.through_link(&site.path("p/q/.envrc"))?;
        Some(loaded)
    };
    for line in ["--read-only", "--deny ./p", "--write src"] {
        through(line).expect(line).refuses("~/out/rc");
    }
    assert!(through("--write src --unprotect p").is_none());
}

#[test]
fn symlinks_are_found_along_every_shape_of_pattern() {
    let site = Site::new();
    site.link("named", "one");
    site.link("d/key", "two");
    site.link("alias", "src");
    site.load("--deny named --deny */key --deny alias/a --deny alias/b")
        .refuses("one two src/a src/b");

    let through_alias = site.path("alias/missing/../x");
    assert_eq!(real_path(&through_alias).unwrap(), site.path("src/x"));
    assert_eq!(
        find_repo(Some(&site.path("alias"))).unwrap(),
        site.path("src")
    );
}

#[test]
fn a_symlink_may_not_lead_somewhere_else_for_each_reader() {
    let site = Site::new();
    let loaded = site.load("");
    let is_refused = |target: &str| {
        let link = site.path("out");
        protect::link_protection(&loaded.policy, &loaded, &link, target.as_ref()).is_some()
    };
    assert!(is_refused("/proc/0/cwd"));
    assert!(!is_refused("/dev/null") && !is_refused("src/root"));
}

#[test]
fn a_held_hook_of_a_nested_checkout_does_not_keep_the_checkout_from_being_removed() {
    let site = Site::new();
    site.write("vendor/.git/HEAD", "ref: refs/heads/main\n");
    site.write("vendor/check", "");
    site.write("check", "");
    let loaded = site.load("");
    let effects = |link: &str, target: &str| {
        let (link, target) = (site.path(link), site.path(target));
        let policy = loaded.policy.through_link_to(&link, Some(&target)).unwrap();
        let on_target = policy.clauses().iter();
        let on_target = on_target.filter(|it| it.pattern.root == target);
        Vec::from_iter(on_target.map(|it| it.effect))
    };
    let nested = effects("vendor/.git/hooks/pre-push", "vendor/check");
    assert_eq!(nested, [Effect::NestedHook]);
    assert_eq!(effects("p/.envrc", "check"), [Effect::Protect]);
}

#[test]
fn a_loop_of_symlinks_never_leads_into_the_sessions_own_mount() {
    let site = Site::new();
    site.link("a", "~/mount/a/b");
    let mut loaded = site.load("");
    let (point, shows) = (site.path("~/mount"), site.repo.clone());
    loaded.policy.own_mount = Some(OwnMount { point, shows }.into());
    // One of the two starts reaches the limit at the mount point, and the other at the link.
    let ends =
        ["a", "~/mount/a"].map(|start| loaded.policy.resolve(&site.path(start), &loaded).real);
    assert_eq!(ends, [site.path("a"), site.path("~/mount")]);
}

#[test]
fn a_bare_repo_is_recognised_without_entering_the_sessions_own_mount() {
    let site = Site::new();
    site.write("head", "");
    site.write("bare/objects/pack", "");
    site.link("bare/HEAD", "~/mount/head");
    let mut policy = site.load("").policy;
    assert!(policy.git_dirs_at(&site.path("bare")).is_none());
    let (point, shows) = (site.path("~/mount"), site.repo.clone());
    policy.own_mount = Some(OwnMount { point, shows }.into());
    assert!(policy.git_dirs_at(&site.path("bare")).is_some());
}
