//! Applying a stage over a real disk that has moved on.

use super::*;
use writeward_store::changes::apply;

impl Case {
    /// Applies nothing if there is a conflict, and gives those.
    fn apply(&self, places: &Places, selection: &[PathBuf], force: bool) -> Vec<String> {
        apply::prepare(places, selection, &mut |_, _| {}).unwrap();
        let plan = apply::plan(places, selection, force).unwrap();
        if plan.left.is_empty() {
            assert!(
                apply::run(&plan, places, &mut |_, _| {})
                    .unwrap()
                    .is_empty()
            );
        }
        self.list(&plan.left)
    }
}

#[test]
fn an_outside_edit_is_a_conflict_only_where_the_stage_has_changed_the_file() {
    let case = Case::new();
    for name in ["edited", "opened", "same", ".git/objects/ab/cd"] {
        case.write(name, "old");
    }
    let mut agent = case.start_staged();
    agent
        .write("edited", "agent")
        .keep_open("opened", "")
        .write("same", "both");
    agent
        .write(".git/objects/ab/ef", "agent")
        .write("added", "agent");
    let places = agent.finish();
    case.sh("echo mine | tee edited opened added .git/objects/ab/ef; printf both > same");

    assert_eq!(
        case.apply(&places, &[], false),
        ["added: Changed", "edited: Changed"]
    );
    assert!(!apply::was_run(&places.record).unwrap() && apply::is_pending(&places.record));
    assert_none(case.apply(&places, &[], true));
    assert_eq!(
        [case.read("edited"), case.read("opened")],
        ["agent", "mine\n"]
    );
    assert!(apply::was_run(&places.record).unwrap() && !apply::is_pending(&places.record));

    // The person's version comes back, and is in the way again.
    assert_none(case.undo(&places, ALL));
    assert!(apply::is_pending(&places.record));
    assert_eq!(
        case.apply(&places, &[], false),
        ["added: Changed", "edited: Changed"]
    );
}

#[test]
fn a_stage_is_pending_until_all_of_it_is_applied_and_later_edits_stay() {
    let case = Case::new();
    assert!(!apply::is_pending(&case.start_staged().finish().record));
    let mut agent = case.start_staged();
    agent
        .write("a", "agent")
        .write("b", "agent")
        .write(".envrc", "agent");
    let places = agent.finish();
    for name in ["a", "b", ".envrc"] {
        assert!(apply::is_pending(&places.record));
        assert_eq!(case.seen(name), "missing");
        assert_none(case.apply(&places, &[case.path(name)], false));
        assert_eq!(case.seen(name), "agent");
        case.write("a", "the person's");
    }
    assert!(!apply::is_pending(&places.record));
    assert!(apply::deltas(&places).unwrap().is_empty());
    assert_eq!(
        [case.read("a"), case.read(".envrc")],
        ["the person's", "missing"]
    );
}

#[test]
fn what_is_applied_leaves_a_stage_that_is_carried_on() {
    let case = Case::new();
    let mut agent = case.start_staged();
    agent.write("a", "agent").write("b", "agent");
    let places = agent.finish();
    apply::reopen(&places).unwrap();
    assert_eq!(apply::last_reopening(&places).unwrap(), None);

    case.apply(&places, &[case.path("a")], false);
    apply::reopen(&places).unwrap();
    assert!(apply::last_reopening(&places).unwrap().is_some());
    case.write("a", "the person's");
    assert_eq!(case.list(&apply::deltas(&places).unwrap()), ["b"]);
}

#[test]
fn an_outside_edit_goes_along_with_a_staged_move() {
    let case = Case::new();
    case.write("dir/a", "old");
    let mut agent = case.start_staged();
    agent.rename("dir", "moved");
    let places = agent.finish();
    case.write("dir/a", "the person's");
    assert_none(case.apply(&places, &[], false));
    assert_eq!(
        [case.read("moved/a"), case.read("dir/a")],
        ["the person's", "missing"]
    );
}

#[test]
fn a_write_in_a_grant_does_not_reach_the_staged_repo_through_a_hard_link() {
    let case = Case::new();
    case.sh("mkdir -p work ../grant; printf old > work/a; ln work/a ../grant/a");
    let mut agent = case.start_as("--write . --write ~/grant", true);
    let action = Action::Write {
        path: agent.at("~/grant/a"),
        text: "new".to_owned(),
        appends: false,
        keeps_open: false,
    };
    agent
        .session
        .perform(&action, &agent.session.snapshot())
        .unwrap();
    assert_eq!(
        [case.read("~/grant/a"), case.read("work/a")],
        ["new", "old"]
    );
}

#[test]
fn a_staged_directory_counts_its_subdirectories_or_says_that_it_does_not() {
    let case = Case::new();
    case.sh("mkdir -p dir/a dir/b");
    for mut agent in [case.start_staged(), case.start("")] {
        agent.write("dir/.devcontainer/a", "").write("dir/c/a", "");
        let links = agent.session.view.stat(&case.path("dir")).unwrap().links;
        assert!(links == 1 || links == 6, "{links}");
    }
}

#[test]
fn a_file_moved_over_one_of_the_same_size_and_time_conflicts_with_an_outside_edit() {
    let case = Case::new();
    case.sh("printf one > a; printf two > b; touch -r a b");
    let mut agent = case.start_staged();
    agent.rename("a", "b");
    let places = agent.finish();
    case.write("b", "mine");

    assert_eq!(case.apply(&places, &[], false), ["b: Changed"]);
    assert_none(case.apply(&places, &[], true));
    assert_eq!([case.read("a"), case.read("b")], ["missing", "one"]);
}

#[test]
fn a_stage_that_is_never_applied_leaves_the_repos_layer_as_it_was() {
    let case = Case::new();
    case.write(".envrc", "real");
    case.session(|agent| _ = agent.remove(".envrc"));
    let mut agent = case.start_as("--unprotect .envrc", true);
    agent.remove(".envrc");
    agent.finish();

    assert_eq!(case.held(), [".envrc deleted"]);
    assert_eq!(
        [case.read(".envrc"), case.seen(".envrc")],
        ["real", "missing"]
    );
}
