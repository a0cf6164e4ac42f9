//! `review` changes nothing but what its own command line names.

use crate::fixture::*;

impl World {
    /// Runs `writeward review OPTIONS -- sh -c SCRIPT` in the repo.
    #[track_caller]
    pub fn review(&self, options: &str, script: &str) -> Outcome {
        self.sh(&format!(
            "writeward review {options} -- sh -c {}",
            quote(script)
        ))
    }

    /// Checks that a review refuses and logs an append to `name`, and changes nothing.
    #[track_caller]
    fn review_refuses_append(&self, options: &str, name: &str) {
        let before = self.snapshot(".");
        let content = std::fs::read(self.path(name)).ok();
        self.review(options, &format!("echo started; echo x >>{name}"))
            .fails()
            .prints("started");
        self.log().denied("open|create", name);
        assert_eq!(std::fs::read(self.path(name)).ok(), content);
        before.assert_same(&self.snapshot("."));
    }
}

#[test]
fn the_repo_and_its_git_directory_are_read_only() {
    let world = World::new();
    let scripts = [
        "echo x >>README.md",
        "touch new",
        "chmod +x src/a.rs",
        "sed -i s/a/b/ src/a.rs",
        "git commit --allow-empty -m x",
        "git branch other",
        "git tag v1",
        "git config user.name x",
        "mv src/a.rs src/c.rs",
        "rm src/b.rs",
    ];
    let before = world.exact_snapshot("~");
    for script in scripts {
        world
            .review("", &format!("echo started; {script}"))
            .stdout_has("started")
            .fails();
        assert!(!world.log().denials().is_empty(), "{script}");
    }
    before.assert_same(&world.exact_snapshot("~"));
    world.guarded("", &scripts.join(" && ")).succeeds();
}

#[test]
fn reading_history_is_quiet_even_when_the_index_is_stale() {
    let world = World::new();
    world
        .sh("touch -d 2001-01-01 README.md; echo more >>src/a.rs")
        .succeeds();
    let before = world.exact_snapshot(".");
    let script =
        "git status -s && git diff && git diff HEAD --stat && git log && git blame src/a.rs";
    world
        .review("--fail-on-deny", script)
        .succeeds()
        .stdout_has(" M src/a.rs")
        .stdout_has("+more")
        .stderr_lacks("index.lock");
    before.assert_same(&world.exact_snapshot("."));
}

#[test]
fn reading_history_is_quiet_in_a_linked_worktree() {
    let world = World::new();
    world
        .sh("git worktree add -q ../pr; touch -d 2001-01-01 ../pr/README.md")
        .succeeds();
    let before = world.exact_snapshot("~");
    let review = "cd ../pr; writeward review --fail-on-deny -- sh -c";
    world
        .sh(&format!("{review} 'git status && git diff'"))
        .succeeds();
    world
        .sh(&format!("{review} 'git commit --allow-empty -m x'"))
        .fails();
    before.assert_same(&world.exact_snapshot("~"));
}

#[test]
fn grants_from_files_do_not_apply_but_their_restrictions_do() {
    let world = World::new();
    world.write("~/notes/a", "");
    world.write("secret", "s");
    world.write(
        "~/.config/writeward/policy.toml",
        "write = ['src', '~/notes']\nadd_dirs = ['~/neighbour']\nhide = ['secret']\nnet = ['open']",
    );
    world.write(".writeward.toml", "write = ['src', '~/notes']");
    for name in ["src/a.rs", "~/notes/a", "~/neighbour/README.md"] {
        world.review_refuses_append("", name);
        world.guarded("", &format!("echo x >>{name}")).succeeds();
    }
    world.review("", "cat secret").fails();
    world
        .review("", "ip -o link show up | wc -l; echo ${http_proxy%:*}")
        .prints("1\nhttp://127.0.0.1\n");
}

#[test]
fn a_strangers_agent_settings_grant_nothing() {
    let world = World::new();
    let settings = r#"{"permissions": {"additionalDirectories": ["~/neighbour", "../neighbour"]},
                       "sandbox": {"filesystem": {"allowWrite": ["~/neighbour"]}}}"#;
    for file in [
        ".claude/settings.json",
        ".claude/settings.local.json",
        "~/.claude/settings.json",
    ] {
        world.write(file, settings);
    }
    world.review_refuses_append("--profile claude", "~/neighbour/README.md");
}

#[test]
fn an_agent_keeps_its_transcript_but_not_its_memory_or_instructions() {
    let world = World::new();
    world
        .sh("mkdir -p ~/.claude/projects/p/memory ~/.codex/memories ~/.gemini ~/.config/opencode")
        .succeeds();
    world
        .review(
            "--profile claude",
            "echo x >~/.claude/projects/p/0123abcd-0123-4567.jsonl",
        )
        .succeeds();
    for (agent, name) in [
        ("claude", "~/.claude/CLAUDE.md"),
        ("claude", "~/.claude/projects/p/memory/MEMORY.md"),
        ("claude", "CLAUDE.md"),
        ("codex", "~/.codex/AGENTS.md"),
        ("codex", "~/.codex/memories/note.md"),
        ("gemini", "~/.gemini/GEMINI.md"),
        ("opencode", "~/.config/opencode/AGENTS.md"),
    ] {
        world.review_refuses_append(&format!("--profile {agent}"), name);
    }
    world
        .guarded(
            "--profile claude",
            "echo x >~/.claude/projects/p/memory/MEMORY.md",
        )
        .succeeds();
}

#[test]
fn one_deliverable_may_be_written_and_nothing_beside_it() {
    let world = World::new();
    let before = world.snapshot(".");
    let script = "echo draft >REVIEW.md && sed -i s/draft/final/ REVIEW.md";
    world.review("--write REVIEW.md", script).succeeds();
    assert_eq!(world.read("REVIEW.md"), "final\n");
    before.assert_same(&world.snapshot(".").without("REVIEW.md"));
    for name in ["README.md", "src/REVIEW.md", ".git/HEAD"] {
        world.review_refuses_append("--write REVIEW.md", name);
    }
}

#[test]
fn a_deliverable_that_the_repo_made_a_symlink_is_not_followed() {
    let world = World::new();
    world.sh("ln -s ../.bashrc REVIEW.md").succeeds();
    world
        .review("--write REVIEW.md", "echo x >>REVIEW.md")
        .exits(125)
        .stderr_has("REVIEW.md");
    assert_eq!(world.read("~/.bashrc"), "# bashrc\n");
}

#[test]
fn a_build_directory_lets_the_tests_run() {
    let world = World::new();
    world.write("main.c", "int main(void) { return 7; }");
    let script = "mkdir -p target/debug && cc main.c -o target/debug/test && target/debug/test";
    world.review("", script).exits(1);
    world.review("--write target", script).exits(7);
    world.review_refuses_append("--write target", "main.c");
}
