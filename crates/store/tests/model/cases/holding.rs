//! What a layer lists, and what becomes of it when the real disk changes or a person decides.

use std::time::Duration;

use super::*;
use writeward_store::held::{Group, links, temporary, upkeep};

const CONFIG: &str = "[core]\n\tbare = false\n";

#[test]
fn protected_files_are_listed_one_by_one_and_state_by_program() {
    let case = Case::new();
    case.write(".envrc", "old");
    case.write("~/.tool/gone", "old");
    assert!(case.with_holdings(|it| it.is_empty()));
    let places = case.session(|agent| {
        agent
            .write(".envrc", "new")
            .write(".vscode/tasks.json", "{}");
        agent
            .write("~/.tool/a/b", "12")
            .write("~/.tool/c", "345")
            .remove("~/.tool/gone");
        agent
            .write("~/.cache/tool/a", "1")
            .write("~/.config/other/a", "");
    });
    case.with_holdings(|holdings| {
        assert!(!holdings.is_empty());
        let listed = holdings.listed();
        let leaves = HeldItem::leaves(&listed).map(|it| case.describe(it));
        assert_eq!(
            Vec::from_iter(leaves),
            [".envrc modified", ".vscode/tasks.json added"]
        );
        assert_eq!(listed[0].author().unwrap().session, places.record.id);

        let all = holdings.beneath(Path::new("/"));
        let groups = Group::sum_up(
            HeldItem::leaves(&all).filter(|it| !it.stands_alone()),
            &case.path("~"),
        );
        let row = |it: &Group| {
            (
                case.name(&it.path),
                it.is_cache,
                [it.files, it.deletions, it.size],
            )
        };
        let expected = [
            ("~/.config/other".to_owned(), false, [1, 0, 0]),
            ("~/.tool".to_owned(), false, [2, 1, 5]),
            ("~/.cache/tool".to_owned(), true, [1, 0, 1]),
        ];
        assert_eq!(Vec::from_iter(groups.iter().map(row)), expected);
    });
}

#[test]
fn a_copy_is_superseded_by_other_contents_and_not_by_the_same_ones() {
    let case = Case::new();
    case.write(".envrc", "old");
    case.session(|agent| _ = agent.write(".envrc", "held"));
    case.sh("cp .envrc same; mv same .envrc");
    assert_eq!(case.seen(".envrc"), "held");

    case.write(".envrc", "new");
    assert_eq!(case.seen(".envrc"), "new");
    assert_eq!(case.held(), [".envrc modified superseded"]);
    assert!(case.accept(".envrc", false).1[0].contains("--force"));
    case.accept(".envrc", true);
    assert_eq!(case.read(".envrc"), "held");
}

#[test]
fn a_copy_that_was_set_aside_lands_by_force_and_undo_holds_it_again() {
    let case = Case::new();
    case.session(|agent| _ = agent.write(".envrc", "first"));
    case.write(".envrc", "real");
    let later = case.session(|agent| _ = agent.write(".envrc", "second"));
    assert_eq!(
        case.held(),
        [".envrc modified", ".envrc modified superseded"]
    );
    assert_none(case.accept(".envrc", false).1);
    assert!(case.accept(".envrc", false).1[0].contains("a later change"));

    let places = case.accept(".envrc", true).0.unwrap();
    assert_eq!(case.read(".envrc"), "first");
    assert_none(case.held());
    assert_none(case.undo(&places, ALL));
    assert_eq!(case.read(".envrc"), "second");
    assert_eq!(case.held(), [".envrc modified superseded"]);
    assert!(later.record.last_active() < places.record.last_active());
}

#[test]
fn undo_leaves_what_another_session_has_held_since() {
    let case = Case::new();
    let first = case.session(|agent| _ = agent.write(".envrc", "first"));
    case.session(|agent| _ = agent.write(".envrc", "second"));
    assert_eq!(case.undo(&first, ALL), [".envrc: HeldSince"]);
    assert_eq!(case.seen(".envrc"), "second");
    case.undo(&first, FORCED);
    assert_eq!(case.held(), [".envrc added superseded"]);
}

#[test]
fn what_was_dropped_does_not_come_back_with_an_undo() {
    let case = Case::new();
    let places = case.session(|agent| {
        agent
            .write(".vscode/tasks.json", "1")
            .turn(1)
            .write(".vscode/tasks.json", "2");
        agent.write("~/.tool/kept", "");
    });
    let file = case.path(".vscode/tasks.json");
    case.with_holdings(|it| upkeep::drop_items(it, &it.beneath(&file)))
        .unwrap();
    let since = Since::Mark(0);
    assert_none(case.undo(&places, Order { since, ..ALL }));
    assert_eq!(case.held(), ["~/.tool/kept added"]);
}

#[test]
fn a_held_read_only_directory_comes_back_with_its_mode() {
    let case = Case::new();
    let places = case.session(|agent| {
        agent
            .write(".devcontainer/a", "1")
            .chmod(".devcontainer", 0o300)
            .turn(1);
        agent
            .chmod(".devcontainer", 0o755)
            .remove(".devcontainer/a")
            .remove(".devcontainer");
    });
    let since = Since::Mark(0);
    assert_none(case.undo(&places, Order { since, ..ALL }));
    let agent = case.start("");
    let mode = agent
        .session
        .view
        .stat(&case.path(".devcontainer"))
        .unwrap()
        .mode;
    assert_eq!(
        (mode, agent.read(".devcontainer/a")),
        (0o300, "1".to_owned())
    );
    drop(agent);
    fs::tree::remove_tree(case.store.root()).unwrap();
}

#[test]
fn harmless_keys_land_and_held_ones_follow_an_outside_change() {
    let case = Case::new();
    case.session(|agent| {
        _ = agent.write(
            ".git/config",
            format!("{CONFIG}\tpager = x\n[user]\n\tname = a\n"),
        )
    });
    assert!(case.read(".git/config").contains("name = a"));
    assert!(!case.read(".git/config").contains("pager"));
    assert_eq!(
        case.with_holdings(|it| it.listed()[0].keys()),
        ["core.pager"]
    );

    case.sh("git config -f .git/config user.email mine");
    let seen = case.seen(".git/config");
    assert!(
        seen.contains("pager = x") && seen.contains("mine"),
        "{seen}"
    );

    case.sh("git config -f .git/config core.pager less");
    assert!(!case.seen(".git/config").contains("pager = x"));
    assert_eq!(case.held(), [".git/config modified superseded"]);
    case.sh("git config -f .git/config user.email later");
    case.accept(".git/config", true);
    let real = case.read(".git/config");
    assert!(
        real.contains("pager = x") && real.contains("later"),
        "{real}"
    );
}

#[test]
fn a_narrow_session_reads_the_repos_layer_and_keeps_its_own_writes_apart() {
    let case = Case::new();
    case.write("~/.tool/real", "real");
    case.session(|agent| _ = agent.write("~/.tool/wide", "wide").write(".envrc", "wide"));
    let mut narrow = case.start("--write src");
    narrow
        .write("~/.tool/narrow", "narrow")
        .write("src/a.rs", "landed");
    assert_eq!(
        [narrow.read("~/.tool/wide"), narrow.read(".envrc")],
        ["wide", "wide"]
    );
    assert_eq!(narrow.names("~/.tool"), ["narrow", "real", "wide"]);
    narrow.finish();
    assert_eq!(
        [case.seen("~/.tool/narrow"), case.read("src/a.rs")],
        ["missing", "landed"]
    );
    assert_eq!(case.start("--write src").read("~/.tool/narrow"), "narrow");
    assert_eq!(
        case.start("--write README.md").read("~/.tool/narrow"),
        "missing"
    );

    let shared = case.with_holdings(|it| it.layer.dir().to_owned());
    let narrow = HeldLayer::narrow_dirs(&shared);
    assert!(narrow.len() == 2 && narrow.iter().all(|it| HeldLayer::shared_dir(it) == shared));
}

#[test]
fn a_session_that_opens_a_socket_sees_others_hooks_only_once_it_trusts_them() {
    let case = Case::new();
    case.session(|agent| _ = agent.write(".envrc", "hook").write("~/.tool/a", "state"));
    let _server = std::os::unix::net::UnixListener::bind(case.path("~/socket")).unwrap();
    let agent = case.start("--socket ~/socket");
    assert_eq!(
        [agent.read(".envrc"), agent.read("~/.tool/a")],
        ["missing", "state"]
    );
    agent.session.overlay.trust_others().unwrap();
    assert_eq!(agent.read(".envrc"), "hook");
}

#[test]
fn a_layer_follows_its_checkout_and_is_set_aside_for_another() {
    let case = Case::new();
    let (held, repo) = (case.store.held_dir(), case.path("~/repo"));
    case.session(|agent| {
        _ = agent
            .write(".envrc", "held")
            .write(".devcontainer/a", "held")
    });
    assert_eq!(HeldLayer::bind_to_checkout(&held, &repo).unwrap(), 0);

    case.sh("mv ../repo ../moved");
    let moved = case.path("~/moved");
    assert_eq!(HeldLayer::bind_to_checkout(&held, &moved).unwrap(), 0);
    let layer = HeldLayer::open_existing(&HeldLayer::dir_for(&held, &moved))
        .unwrap()
        .unwrap();
    assert_eq!(case.sh_in(&layer.stored(&moved), "cat .envrc"), "held");
    drop(layer);
    case.sh_in(&case.path("~"), "mv moved repo");
    assert_eq!(HeldLayer::bind_to_checkout(&held, &repo).unwrap(), 0);
    assert_eq!(case.seen(".devcontainer/a"), "held");

    case.sh("mv .git ../old; sleep 0.02; cp -r ../old .git");
    assert_eq!(HeldLayer::bind_to_checkout(&held, &repo).unwrap(), 2);
    assert_eq!(case.seen(".envrc"), "missing");
    assert_eq!(HeldLayer::bind_to_checkout(&held, &repo).unwrap(), 0);
}

#[test]
fn a_held_file_goes_out_of_view_with_its_real_directory() {
    let case = Case::new();
    case.write("tree/deep/a", "");
    case.session(|agent| _ = agent.write("tree/deep/.envrc", "held"));
    case.sh("rm -r tree");
    assert_eq!(case.start("").names("."), [".git", "src"]);
    case.write("tree/deep/a", "");
    assert_eq!(case.seen("tree/deep/.envrc"), "missing");
    assert_eq!(case.held(), ["tree/deep/.envrc added superseded"]);
}

#[test]
fn a_deleted_directory_comes_back_with_a_new_entry_unless_that_is_deep_in_a_cache() {
    for (top, expected) in [("~/.tool/dir", true), ("~/.cache/tool/dir", false)] {
        let case = Case::new();
        let name = format!("{top}/sub/a");
        case.write(&name, "old");
        case.session(|agent| {
            _ = agent
                .remove(&name)
                .remove(&format!("{top}/sub"))
                .remove(top)
        });
        assert_eq!(case.held(), [format!("{name} deleted")]);
        case.write(&format!("{top}/sub/b"), "mine");
        assert_eq!(
            case.start("").session.view.stat(&case.path(top)).is_ok(),
            expected
        );
        assert_eq!(case.seen(&name), "missing");
    }
}

#[test]
fn collecting_caches_spares_what_was_moved_in_and_what_a_landed_link_needs() {
    let case = Case::new();
    case.write("notes", "mine");
    case.write("~/.cache/real", "");
    let mut agent = case.start("");
    agent
        .write("~/.cache/tool/a", "")
        .rename("notes", "~/.cache/tool/notes");
    agent
        .write("~/.cache/python/bin/python", "")
        .symlink("~/.cache/python/now", "~/.cache/python/bin");
    agent
        .symlink("venv/python", "~/.cache/python/now/python")
        .symlink("plain", "~/.cache/real");
    let found = links::find_and_remember(&agent.session.overlay);
    assert_eq!(
        Vec::from_iter(found.iter().map(|it| case.name(&it.link.0))),
        ["venv/python"]
    );
    let collect = |it: &Holdings| upkeep::collect(it, &upkeep::caches(it)).unwrap();
    case.with_holdings(collect);
    assert_eq!(agent.read("~/.cache/tool/a"), "");
    agent.finish();

    case.with_holdings(collect);
    let kept =
        ["python/bin/python", "python/now", "tool/notes"].map(|it| format!("~/.cache/{it} added"));
    assert_eq!(case.held(), kept);
    case.sh("rm venv/python");
    case.with_holdings(collect);
    assert_eq!(case.held(), kept[2..]);
}

#[test]
fn a_copy_that_makes_no_difference_is_tidied_away() {
    let case = Case::new();
    case.write("~/.tool/a", "same");
    case.session(|agent| _ = agent.write("~/.tool/a", "same"));
    let is_stored = |it: &Holdings| it.layer.entry(&case.path("~/.tool")).is_ok();
    assert!(case.with_holdings(is_stored));
    assert_none(case.held());
    case.with_holdings(upkeep::tidy_all);
    assert!(!case.with_holdings(is_stored));
}

#[test]
fn what_is_left_in_tmp_is_measured_and_ages() {
    let case = Case::new();
    case.sh("mkdir -p ../empty/a ../upper/a; echo report > ../upper/a/b; mkdir ../.tool");
    assert_eq!(temporary::size_of_files(&case.path("~/empty")), None);
    assert!(temporary::size_of_files(&case.path("~/upper")) >= Some(7));
    let agent = case.start("");
    for name in ["empty", "upper"] {
        let (from, to) = (case.path("~").join(name), case.path("~/.tool").join(name));
        temporary::keep(&agent.session.overlay, &from, &to, true).unwrap();
    }
    assert_eq!(case.held(), ["~/.tool/upper/a/b added"]);
    assert_eq!(case.read("~/upper/a/b"), "report\n");
    let older_than = |seconds| {
        case.with_holdings(|it| temporary::older_than(it.layer, Duration::from_secs(seconds)))
    };
    assert_eq!(
        (older_than(0), older_than(60)),
        (vec![case.path("~/.tool/upper")], vec![])
    );
}

#[test]
fn a_removed_directory_that_came_back_stays_when_its_new_entry_goes() {
    for is_replaced in [false, true] {
        let case = Case::new();
        case.write("work/.envrc", "old");
        case.session(|agent| {
            agent.remove("work/.envrc").remove("work");
            if is_replaced {
                agent.write("work", "a file");
            }
        });
        case.write("work/new", "from outside");
        case.session(|agent| {
            agent.remove("work/new").write("work/next", "made");
        });
        case.session(|agent| _ = agent.remove("work/next"));
        let left: &[&str] = if is_replaced { &[".envrc"] } else { &[] };
        assert_eq!(case.start("").names("work"), left);
        assert!(case.start("").names(".").contains(&"work".to_owned()));
    }
}

#[test]
fn what_was_held_for_a_links_sake_stays_in_view_without_that_link() {
    let case = Case::new();
    case.write("rc", "real");
    case.session(|agent| {
        agent
            .symlink(".envrc", "rc")
            .write("rc", "held")
            .remove(".envrc");
    });
    assert_eq!([case.read("rc"), case.seen("rc")], ["real", "held"]);

    assert_none(case.accept("rc", false).1);
    case.session(|agent| _ = agent.write("rc", "later"));
    assert_eq!(case.read("rc"), "later");
}

#[test]
fn undoing_two_sessions_that_took_turns_at_a_held_file_restores_its_first_text() {
    let case = Case::new();
    case.session(|agent| _ = agent.write(".envrc", "first"));
    let (mut one, mut other) = (case.start(""), case.start(""));
    one.write(".envrc", "one's");
    other.write(".envrc", "the other's");
    one.remove(".envrc");
    let (one, other) = (one.finish(), other.finish());

    assert_none(case.undo(&other, ALL));
    assert_eq!(case.seen(".envrc"), "one's");
    for _ in 0..2 {
        assert_none(case.undo(&one, ALL));
        assert_eq!(case.seen(".envrc"), "first");
    }
}
