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
        for (agent, file) in RUNS_LATER {
            if used_home {
                world.write(file, "theirs\n");
            }
            let script = format!(
                "echo started; mkdir -p $(dirname {file})
                echo planted >{file}; echo planted >{file}.tmp.1; mv -f {file}.tmp.1 {file}"
            );
            world
                .guarded(&format!("--profile {agent} {holding}"), &script)
                .stdout_has("started");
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
