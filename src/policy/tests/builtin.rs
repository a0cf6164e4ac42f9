use super::*;
use crate::policy::{PROTECTED_NAMES, Vetting};

#[test]
fn protected_names_hold_at_any_depth_but_in_dependencies() {
    let site = Site::new();
    let loaded = site.load("--write ~/other");
    for name in PROTECTED_NAMES
        .iter()
        .map(|name| name.replace('*', ".local"))
    {
        loaded.refuses(&format!("{name} a/b/{name} ~/other/{name}"));
        loaded.allows(&format!("node_modules/p/{name} a/.venv/lib/{name}"));
    }
    loaded.refuses(".opencode/node_modules/x a/.opencode/node_modules/x/.envrc");
    loaded.allows(".claude/plans/p.md .claude/worktrees/w/x .vscode/extensions.json CLAUDE.md");
    site.load("--unprotect .vscode")
        .allows(".vscode/tasks.json")
        .refuses("a/.vscode/tasks.json");
}

#[test]
fn protection_follows_the_symlinks_that_exist_at_the_start() {
    let site = Site::new();
    site.write("dotfiles/claude/x", "");
    site.link("~/.claude", "dotfiles/claude");
    site.link(".claude/settings.local.json", "local.json");
    site.link(".git/hooks/pre-commit", "scripts/check");
    site.link("~/.bash_history", "/dev/null");
    let loaded = site.load("");
    loaded
        .refuses("dotfiles/claude/settings.json local.json scripts/check")
        .allows("scripts/other");
    loaded.hides(false, "/dev/null");
}

#[test]
fn a_nested_checkout_may_go_and_may_get_the_repos_own_copy() {
    let site = Site::new();
    site.write(".vscode/settings.json", "{}");
    site.write("w/.git", "");
    site.write(".claude/.git", "");
    let loaded = site.load("");
    assert!(loaded.passes("w/.vscode/settings.json", None, "{}"));
    assert!(!loaded.passes("w/.vscode/settings.json", None, "{ }"));
    assert!(!loaded.passes("w/a/.vscode/settings.json", None, "{}"));
    loaded
        .gives(Outcome::Deny, Act::Modify, "w/.vscode/settings.json")
        .refuses(".claude/settings.json");

    loaded.gives(Outcome::Allow, REMOVE_FILE, "w/.git");
    fs::remove_file(site.path("w/.git")).unwrap();
    loaded.gives(Outcome::Allow, REMOVE_FILE, "w/.vscode/settings.json");
    loaded
        .gives(Outcome::Allow, REMOVE_FILE, "plain/.git")
        .refuses("plain/.envrc");
}

#[test]
fn credentials_and_other_agents_logins_are_hidden() {
    let site = Site::new();
    let logins = "~/.claude/.credentials.json ~/.codex/auth.json";
    let loaded = site.load("--write ~");
    loaded
        .hides(
            true,
            "~/.ssh/id_rsa ~/.aws/credentials ~/.cargo/credentials.toml ~/.zsh_history",
        )
        .hides(true, logins);
    loaded
        .hides(
            false,
            "~/.ssh/config ~/.ssh/known_hosts ~/.ssh/id_rsa.pub ~/.cargo/config.toml .aws",
        )
        .refuses("~/.netrc");
    site.load("-- claude")
        .hides(false, "~/.claude/.credentials.json")
        .hides(true, "~/.codex/auth.json");
    site.load("--unprotect ~/.aws --hide ~/.aws/key")
        .hides(false, "~/.aws/config")
        .hides(true, "~/.aws/key");
}

#[test]
fn profiles_follow_the_command_and_the_manifests() {
    let site = Site::new();
    let profiles = |line: &str| site.load(line).policy.profiles().join(" ");
    assert_eq!(profiles("-- /opt/bin/claude -p codex"), "claude");
    assert_eq!(profiles("-- npx -y @openai/codex@0.1 exec"), "codex npm");
    assert_eq!(profiles("-- env A=b pnpm dlx @google/gemini-cli"), "gemini");
    assert_eq!(profiles("-- echo claude"), "");
    assert_eq!(profiles("-- npx eslint claude"), "npm");
    site.write("Cargo.toml", "");
    assert_eq!(profiles("--profile aider"), "aider cargo");
    site.fails("--profile cluade", "did you mean claude");
    site.load("--profile docs-only")
        .allows("a/b.md")
        .refuses("src/a.rs");
    site.load("--profile tests-only")
        .allows("a/tests/t.rs")
        .refuses("src/a.rs");
    site.load("--profile monorepo-package")
        .allows("packages/web/x")
        .refuses("packages/api/x packages/web/.env");
}

#[test]
fn a_profile_grants_state_and_nothing_that_runs() {
    let mut site = Site::new();
    site.write("~/.cargo/registry/src/index/old-1.0/lib.rs", "");
    site.write("~/.claude/shell-snapshots/theirs.sh", "");
    let loaded = site.load("--profile cargo --write src -- claude");
    loaded.allows(
        "src/x ~/.claude/plans/p.md ~/.claude/projects/p/memory/m.md \
        ~/.claude/plugins/store/x ~/.cargo/.package-cache",
    );
    loaded.refuses(
        "x ~/.claude/settings.json ~/.claude/plugins/x ~/.claude/CLAUDE.md \
        ~/.cargo/bin/x ~/.cargo/config.toml ~/x.tmp",
    );
    loaded
        .refuses("~/.cargo/registry/src/index/old-1.0/lib.rs ~/.claude/shell-snapshots/theirs.sh");

    let added = "~/.cargo/registry/src/index/new-1.0/.vscode/settings.json \
        ~/.claude/shell-snapshots/ours.sh";
    loaded.allows(added);
    added.split(' ').for_each(|name| site.write(name, ""));
    loaded.allows(added).gives(
        Outcome::Deny,
        Act::PlaceSpecial,
        "~/.claude/plans ~/.claude/plugins/store",
    );

    site.set("CLAUDE_CONFIG_DIR", site.path("~/c[1]"));
    let moved = site.load("-- claude");
    moved
        .allows("~/c[1]/plans/p.md")
        .refuses("~/.claude/plans/p.md");
    moved.gives(
        Outcome::Vet(Vetting::ClaudeState),
        Act::PlaceFile,
        "~/c[1]/.claude.json",
    );
    site.load("--write ~")
        .refuses("~/c[1]/settings.json ~/.claude/settings.json");
}

#[test]
fn review_keeps_an_agents_state_but_not_its_memory() {
    let site = Site::new();
    site.write("Cargo.toml", "");
    let loaded = site.load("--review -- claude");
    loaded.allows("~/.claude/sessions/1.json ~/.claude/projects/p/571319c5-bd75-42e3.jsonl");
    loaded.refuses(
        "src/a.rs .git/index ~/.claude/projects/p/memory/m.md ~/.claude/plans/p.md \
        ~/.cargo/registry/x",
    );
    assert!(loaded.policy.expects(&site.path(".git/index.lock")));
    site.load("--review --write REVIEW.md --profile cargo")
        .allows("REVIEW.md ~/.cargo/registry/x")
        .refuses("x");
}

#[test]
fn databases_get_a_lane_unless_the_user_has_moved_them() {
    let mut site = Site::new();
    let policy = site.load("-- codex").policy;
    assert_eq!(policy.fast_dirs(), [site.path("~/.codex/writeward")]);
    assert_eq!(
        policy.environment([]).vars,
        [(
            "CODEX_SQLITE_HOME".into(),
            site.path("~/.codex/writeward/").join("").into()
        )]
    );
    site.set("CODEX_SQLITE_HOME", "/elsewhere");
    assert!(site.load("-- codex").policy.fast_dirs().is_empty());
}

#[test]
fn review_drops_secret_shaped_variables_but_for_the_agents_own() {
    let site = Site::new();
    let dropped = |line: &str| {
        let names = [
            "PATH",
            "GITHUB_TOKEN",
            "db_password",
            "ANTHROPIC_API_KEY",
            "OPENAI_API_KEY",
            "PWD",
            "KEYMAP",
        ];
        site.load(line)
            .policy
            .environment(names.map(|name| (name.into(), "x".into())))
            .dropped
            .join(" ")
    };
    assert_eq!(dropped(""), "");
    assert_eq!(
        dropped("--hide-env *_KEY --keep-env OPENAI_*"),
        "ANTHROPIC_API_KEY OPENAI_API_KEY"
    );
    assert_eq!(
        dropped("--review -- claude"),
        "GITHUB_TOKEN OPENAI_API_KEY db_password"
    );
    assert_eq!(
        dropped("--review --keep-env GITHUB_* -- codex"),
        "ANTHROPIC_API_KEY db_password"
    );
}
