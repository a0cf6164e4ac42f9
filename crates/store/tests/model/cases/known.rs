//! Versions of tracked, protected files that the person has had before.

use super::*;
use writeward_store::held::{Indexes, KnownVersions};

impl Agent<'_> {
    fn known(&self) -> KnownVersions {
        KnownVersions::new(
            self.session.record.held_layer.as_ref().unwrap(),
            &self.session.record.repo,
        )
    }

    /// Gives the files that are still being written.
    fn land_known(&self) -> Vec<PathBuf> {
        let land = |it: &Holdings| self.known().land(&self.session.gate, it, it.layer.listed());
        self.case.with_holdings(land)
    }
}

fn case_that_has_had(text: &str) -> Case {
    let case = Case::with_git(
        "",
        &format!("mkdir .vscode; printf {text} | tee .envrc .vscode/tasks.json"),
    );
    case.session(|agent| agent.known().record_all(&agent.session.gate));
    case
}

#[test]
fn a_known_version_lands_once_it_is_closed_and_can_be_undone() {
    let case = case_that_has_had("known");
    case.sh("echo later > .envrc; rm -r .vscode");
    let mut agent = case.start("");
    agent.write(".envrc", "").keep_open(".envrc", "known");
    agent
        .write(".vscode/tasks.json", "known")
        .chmod(".vscode/tasks.json", 0o640);
    assert_eq!(agent.land_known(), [case.path(".envrc")]);
    assert_eq!(
        [case.read(".envrc"), case.read(".vscode/tasks.json")],
        ["later\n", "known"]
    );
    assert_eq!(case.mode(".vscode/tasks.json"), 0o640);

    assert!(agent.close_with("").land_known().is_empty());
    assert_eq!(case.read(".envrc"), "known");
    assert_none(case.held());
    assert_none(case.undo(&agent.finish(), ALL));
    assert_eq!(
        [case.read(".envrc"), case.read(".vscode/tasks.json")],
        ["later\n", "missing"]
    );
}

#[test]
fn a_directory_goes_too_if_it_is_removed_after_its_last_file_has_landed() {
    let case = case_that_has_had("known");
    case.sh("mkdir .devcontainer");
    let mut agent = case.start("");
    let file = case.path(".vscode/tasks.json");
    (agent.known()).record_accepted(&file, true, &mut Indexes::default());
    agent.remove(".vscode/tasks.json").land_known();
    assert!(!file.exists() && case.path(".vscode").exists());

    agent.remove(".vscode").remove(".devcontainer").land_known();
    assert!(!case.path(".vscode").exists());
    assert_eq!(case.held(), [".devcontainer deleted"]);
}

#[test]
fn other_bytes_another_name_and_a_new_right_to_run_stay_held() {
    let case = case_that_has_had("known");
    let mut agent = case.start("");
    agent
        .write(".envrc", "other")
        .write("src/.envrc", "known")
        .chmod(".vscode/tasks.json", 0o755);
    agent.land_known();
    assert_eq!(
        case.held(),
        [
            ".envrc modified",
            ".vscode/tasks.json modified",
            "src/.envrc added"
        ]
    );
}

#[test]
fn an_exact_copy_in_a_nested_checkout_lands() {
    let case = case_that_has_had("known");
    case.sh("git worktree add -q --no-checkout tree");
    let mut agent = case.start("");
    agent
        .write("tree/.envrc", "known")
        .write("tree/.vscode/tasks.json", "other")
        .land_known();
    assert_eq!(case.held(), ["tree/.vscode/tasks.json added"]);
    assert_eq!(case.read("tree/.envrc"), "known");
}

#[test]
fn an_accept_makes_a_version_and_its_absence_known_until_it_is_undone() {
    let case = Case::with_git("", "mkdir .vscode; touch .vscode/tasks.json");
    let name = ".vscode/tasks.json";
    case.sh("rm -r .vscode");
    case.session(|agent| _ = agent.write(name, "accepted"));
    let places = case.accept(name, false).0.unwrap();
    case.session(|agent| _ = agent.remove(name).remove(".vscode").land_known());
    assert!(!case.path(".vscode").exists());
    case.session(|agent| _ = agent.write(name, "accepted").land_known());
    assert_eq!(case.read(name), "accepted");

    case.undo(&places, FORCED);
    case.session(|agent| _ = agent.write(name, "accepted").land_known());
    assert_eq!(case.read(name), "missing");
}

#[test]
fn a_held_file_counts_as_recorded_if_the_index_has_these_bytes() {
    let case = Case::with_git(
        "",
        "mkdir a b c; echo new | tee a/.envrc b/.envrc c/.envrc; touch .envrc",
    );
    case.sh("echo old | tee a/.envrc b/.envrc; rm c/.envrc");
    case.session(|agent| {
        agent
            .write("a/.envrc", "new\n")
            .write("b/.envrc", "own\n")
            .write("c/.envrc", "own\n");
        agent.write("src/.envrc", "new\n").remove(".envrc");
    });
    let (mut indexes, mut items) = (Indexes::default(), case.with_holdings(|it| it.listed()));
    items.retain(|item| indexes.record(item));
    assert_eq!(
        Vec::from_iter(items.iter().map(|it| case.name(&it.path))),
        ["a/.envrc", "c/.envrc"]
    );
    assert!(indexes.track(&case.path("b/.envrc")) && !indexes.track(&case.path("src/.envrc")));
}
