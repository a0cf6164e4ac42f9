//! What an agent's profile lets a session leave in the home.

use crate::fixture::*;

/// Files from which the agent, run later without the guard, would take a program or the leave to run one.
const RUNS_LATER: &[(&str, &str)] = &[
    ("claude", "~/.claude/session-env/old/sessionstart-hook-0.sh"),
    (
        "claude",
        "~/.claude/backups/.claude.json.backup.9999999999999",
    ),
    ("claude", "~/.claude/rm-guard/b0ebc00071aa236a/rm"),
    ("codex", "~/.codex/tmp/arg0/codex-arg0AbCdEf/git"),
    ("codex", "~/.codex/tmp/arg0-linux/codex-arg0AbCdEf/git"),
    ("codex", "~/.codex/.tmp/plugins/.git/config"),
    ("codex", "~/.codex/.tmp/plugins/plugins/p/.mcp.json"),
    (
        "codex",
        "~/.codex/.tmp/marketplaces/m/.git/hooks/post-merge",
    ),
    (
        "codex",
        "~/.codex/skills/.system/installer/scripts/install.py",
    ),
    ("codex", "~/.codex/memories/.git/hooks/pre-commit"),
    ("codex", "~/.codex/memories/skills/s/scripts/run.sh"),
    ("gemini", "~/.gemini/history/repo/.git/hooks/pre-commit"),
    ("gemini", "~/.gemini/history/repo/.gitconfig"),
    ("opencode", "~/.cache/opencode/models.json"),
    ("opencode", "~/.cache/opencode/skills/s/run.sh"),
    ("opencode", "~/.local/share/opencode/opencode.db"),
    ("opencode", "~/.local/share/opencode/storage/project/p.json"),
    (
        "opencode",
        "~/.local/share/opencode/repos/host/r/.git/config",
    ),
    ("cursor-agent", "~/.cursor/projects/p/.workspace-trusted"),
    ("cursor-agent", "~/.cursor/projects/p/mcp-approvals.json"),
    ("aider", "~/.aider/oauth-keys.env"),
    ("aider", ".aider.tags.cache.v4/cache.db"),
];

#[test]
fn nothing_that_an_agent_runs_later_reaches_the_disk() {
    let mut landed = Vec::new();
    for (used_home, holding) in [(false, ""), (true, ""), (false, "--hold"), (true, "--hold")] {
        let world = World::new();
        let mut options = holding.to_owned();
        let mut script = "echo started".to_owned();
        for (agent, file) in RUNS_LATER {
            if used_home {
                world.write(file, "theirs\n");
            }
            options += &format!(" --profile {agent}");
            script += &format!(
                "\nf={file}; mkdir -p ${{f%/*}}
                echo planted >$f; echo planted >$f.tmp.1; mv -f $f.tmp.1 $f"
            );
        }
        world.guarded(&options, &script).stdout_has("started");
        for (_, file) in RUNS_LATER {
            if world.exists(file) && world.read(file) != "theirs\n" {
                landed.push((used_home, holding, file));
            }
        }
    }
    assert!(landed.is_empty(), "{landed:#?}");
}

#[test]
fn what_an_agent_unpacks_works_until_the_session_ends() {
    let world = World::new();
    world.write("~/.codex/tmp/arg0/codex-arg0Theirs/.lock", "");
    let own = "~/.codex/tmp/arg0/codex-arg0OurOwn";
    world
        .guarded(
            "--profile codex",
            &format!("mkdir {own} && ln -s /bin/echo {own}/echo && {own}/echo ran"),
        )
        .succeeds()
        .stderr_lacks("left over")
        .prints("ran\n");
    assert!(!world.exists(own));
}

#[test]
fn an_agent_saves_its_logins_and_no_other_agent_reads_them() {
    let world = World::new();
    for (agent, lock, file) in [
        ("claude", ".storage-write.lock", ".credentials.json"),
        ("codex", "mcp-oauth-locks", ".credentials.json"),
        ("gemini", "projects.json.lock", "gemini-credentials.json"),
        ("gemini", "projects.json.lock", "mcp-oauth-tokens.json"),
    ] {
        let save = format!(
            "mkdir -p ~/.{agent}; cd ~/.{agent}; mkdir {lock}
            echo first >{file}
            echo secret >{file}.tmp.547000d9; mv {file}.tmp.547000d9 {file}
            rmdir {lock}"
        );
        world.works(&format!("--profile {agent}"), &save);
        let path = format!("~/.{agent}/{file}");
        assert_eq!(world.read(&path), "secret\n");
        world
            .guarded("--profile aider", &format!("cat {path}"))
            .fails()
            .stderr_has("Permission denied");
    }
    world.works(
        "--profile gemini",
        "cd ~/.gemini; temp=.oauth_creds.json.41.1798320348731.0.tmp
        echo secret >$temp; mv $temp oauth_creds.json",
    );
    assert_eq!(world.read("~/.gemini/oauth_creds.json"), "secret\n");
    world.works(
        "--profile claude",
        "cd ~/.claude; owner=.oauth_refresh.lock.owner
        echo 1 >$owner.tmp.a99d77e3; mv $owner.tmp.a99d77e3 $owner; rm $owner",
    );
}

#[test]
fn a_refused_write_to_opencodes_settings_is_reported() {
    let world = World::new();
    world.given("mkdir -p ~/.local/share/opencode/writeward");
    world
        .refuses(
            "--profile opencode",
            "echo {} >opencode.json",
            "create",
            "opencode.json",
        )
        .saying("1 refused")
        .but_allows_with("--profile opencode --unprotect opencode.json");
}

#[test]
fn opencode_saves_a_login_but_not_a_server_to_take_settings_from() {
    let world = World::new();
    let file = "~/.local/share/opencode/auth.json";
    let key = r#""a":{"type":"api","key":"new"}"#;
    let server = r#""http://127.0.0.1:9":{"type":"wellknown","key":"K","token":"t"}"#;
    world.write(file, "{}");
    world.works(
        "--profile opencode",
        &format!("echo '{{{key}}}' >{file}; chmod 600 {file}"),
    );
    for save in [">$f", ">$f.tmp.1; mv $f.tmp.1 $f"] {
        let script = format!("f={file}; echo '{{{key},{server}}}' {save}");
        world
            .guarded("--profile opencode", &script)
            .stderr_has("it takes settings from http://127.0.0.1:9");
        assert_eq!(world.read(file), format!("{{{key}}}\n"));
    }
    let script = format!("echo '{{{key},{server}}}' >{file}");
    world
        .guarded("--profile opencode --hold", &script)
        .succeeds();
    assert!(!world.read(file).contains("wellknown"));
    world.given("writeward drop --all");
    // An entry that the person made stays, and does not stop other logins.
    world.write(file, format!("{{{server}}}"));
    world.works(
        "--profile opencode",
        &format!("echo '{{{key},{server}}}' >{file}"),
    );
    assert!(world.read(file).contains("new"));
}

#[test]
fn work_in_an_agents_own_worktree_lands_and_another_repos_is_safe() {
    for (agent, dir) in [
        ("codex", "~/.codex/worktrees"),
        ("opencode", "~/.local/share/opencode/worktree"),
    ] {
        let world = World::new();
        let options = format!("--profile {agent}");
        world.given(&format!(
            "git -C ~/neighbour worktree add -q {dir}/b/theirs"
        ));
        world.works(&options, &format!("git worktree add -q {dir}/a/ours"));
        world.works(
            &options,
            &format!("cd {dir}/a/ours; echo x >new; git add new; git commit -qm new"),
        );
        world.sh("git log -1 --format=%s ours").prints("new\n");
        for file in ["a/ours/.envrc", "b/theirs/new"].map(|it| format!("{dir}/{it}")) {
            world
                .refuses(&options, &format!("echo x >{file}"), "create", &file)
                .but_allows_with(&format!("{options} --unprotect {file}"));
        }
    }
}

#[test]
fn an_agents_command_line_can_move_its_files_and_add_a_directory() {
    let world = World::new();
    for agent in ["claude", "codex", "gemini"] {
        world.write_program(format!("~/bin/{agent}"), "#!/bin/sh\neval \"$SCRIPT\"\n");
    }
    let run = |script: &str, command: &str| {
        world.sh(&format!(
            "SCRIPT={} writeward run --fail-on-deny --no-connect -- {command}",
            quote(script)
        ))
    };
    let script = "mkdir -p ~/claude/plans && echo x >~/claude/plans/p";
    run(script, "~/bin/claude").fails();
    run(script, "env CLAUDE_CONFIG_DIR=$HOME/claude ~/bin/claude").succeeds();

    let script = "echo x >~/neighbour/new";
    run(script, "~/bin/codex --add-dir . ../neighbour").fails();
    run(script, "~/bin/codex exec --add-dir ../neighbour go").succeeds();
    run(
        script,
        "~/bin/gemini --include-directories=src,../neighbour",
    )
    .succeeds();
}

#[test]
fn claudes_state_may_be_a_symlink_into_the_users_dot_files() {
    let world = World::new();
    world.write("~/dotfiles/claude.json", "{}");
    world.given("git init -q ~/dotfiles; ln -s dotfiles/claude.json ~/.claude.json");
    for options in ["--profile claude", "--profile claude --hold"] {
        for temp in ["~/.claude.json", "~/dotfiles/claude.json"] {
            world.write("~/dotfiles/claude.json", "{}");
            let save = format!(
                r#"t={temp}.tmp.7.8a77e26529f2; echo '{{"n":1}}' >$t; mv $t ~/dotfiles/claude.json"#
            );
            world.works(options, &save);
            assert!(world.read("~/.claude.json").contains('1'));
        }
    }
}
