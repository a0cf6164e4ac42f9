//! A connected agent's hooks. The agent is a shell here; scripts/agents runs the real ones.

use serde_json::{Value, json};

use crate::fixture::*;

const CLAUDE: &str = r#"#!/bin/sh
export HOOK="$(printf %s "$2" | jq -r .hooks.PostToolUse[0].hooks[0].command)"
exec sh
"#;

struct Agent(Session);

impl Agent {
    fn start(world: &World, command: &str) -> Agent {
        world.write_program("~/bin/claude", CLAUDE);
        let command = format!("exec writeward {command} -- ~/bin/claude");
        Agent(Session::from_command(world.command(&command)))
    }

    /// What the model and the person are told.
    #[track_caller]
    fn hook(&mut self, call: Value) -> (String, String) {
        let script = format!("printf %s {} | sh -c \"$HOOK\"", quote(&call.to_string()));
        let answer: Value = serde_json::from_str(&self.0.sh(&script).succeeds().stdout).unwrap();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let to_model = text(&answer["hookSpecificOutput"]["additionalContext"]);
        (to_model, text(&answer["systemMessage"]))
    }

    #[track_caller]
    fn prompt(&mut self, prompt: &str) -> String {
        let call = json!({"hook_event_name": "UserPromptSubmit", "prompt": prompt});
        self.hook(call).0
    }

    #[track_caller]
    fn tool(&mut self, script: &str) -> (String, String) {
        self.0.sh(script);
        self.hook(json!({"hook_event_name": "PostToolUse"}))
    }
}

/// The first `writeward` command in `text`.
fn command_in(text: &str) -> &str {
    let mut quoted = text.split('`').skip(1).step_by(2);
    quoted.find(|it| it.starts_with("writeward ")).expect(text)
}

#[test]
fn the_model_hears_of_a_hidden_refusal_and_of_a_command_that_lifts_it() {
    let world = World::new();
    let mut agent = Agent::start(&world, "run");
    let (brief, _) = agent.hook(json!({"hook_event_name": "SessionStart"}));
    assert!(brief.contains("guarded by writeward"), "{brief}");
    assert_eq!(agent.tool("echo x >fine"), Default::default());

    let write = "{ echo x >~/'my notes'; } 2>/dev/null; true";
    let (to_model, to_person) = agent.tool(write);
    assert!(
        to_model.contains("\"~/my notes\". Rule: outside the write set"),
        "{to_model}"
    );
    assert!(to_person.contains("~/my notes") && !to_person.contains('\n'));
    assert_eq!(agent.tool("true"), Default::default());

    world.sh(command_in(&to_model)).succeeds();
    assert_eq!(agent.tool(write), Default::default());
    assert!(world.exists("~/my notes"));
    agent.0.finish().succeeds();
}

#[test]
fn the_model_hears_of_a_held_protected_file_but_not_of_held_state() {
    let world = World::new();
    let mut agent = Agent::start(&world, "run");
    let state = "mkdir -p ~/.cache/tool ~/.tool; touch ~/.cache/tool/x ~/.tool/x";
    assert_eq!(agent.tool(state), Default::default());

    let (to_model, to_person) = agent.tool("echo x >.envrc");
    assert!(
        to_model.contains("held the change to \".envrc\". Rule: built-in protection"),
        "{to_model}"
    );
    assert!(to_person.contains("held") && !world.exists(".envrc"));
    world
        .sh(&format!("cd src; {}", command_in(&to_model)))
        .succeeds();
    assert_eq!(world.read(".envrc"), "x\n");

    // The person changes the agent's settings between two turns.
    agent
        .0
        .sh("mkdir -p ~/.claude; echo {} >~/.claude/settings.json")
        .succeeds();
    assert_eq!(agent.prompt("go on"), "");
    agent.0.finish().succeeds();
}

#[test]
fn each_prompt_begins_a_turn_and_the_model_hears_of_an_undo() {
    let world = World::new();
    let mut agent = Agent::start(&world, "run");
    agent.prompt("first");
    agent.tool("touch one");
    agent.prompt(&"a long prompt ".repeat(5000));
    agent.tool("touch two");
    assert_eq!(world.log().allowed("create", "two").json["turn"], 2);
    world.sh("writeward undo --turn").succeeds();
    assert!(world.exists("one") && !world.exists("two"));
    let told = agent.prompt("what now");
    assert!(told.contains("undo") && told.contains("two"), "{told}");
    assert_eq!(agent.prompt("and now"), "");
    agent.0.finish().succeeds();
}

#[test]
fn a_refusal_that_follows_a_flood_is_still_told() {
    let world = World::new();
    let mut agent = Agent::start(&world, "review");
    let (told, _) = agent.tool("cd; touch $(seq 1500) 2>/dev/null");
    assert!(
        told.len() < 1500 && told.contains("There are more"),
        "{told}"
    );
    let (told, _) = agent.tool("touch ~/last");
    assert!(told.contains("~/last"), "{told}");
    agent.0.finish().succeeds();
}

#[test]
fn a_hook_that_cannot_work_says_nothing_and_succeeds() {
    let world = World::new();
    for script in ["echo {}", "echo not json", "true"] {
        let outcome = world.sh(&format!("{script} | writeward hook claude 2>&1"));
        outcome.succeeds().prints("");
    }
}

#[test]
fn no_connect_leaves_the_command_line_the_environment_and_the_home_alone() {
    let world = World::new();
    let show = "#!/bin/sh\necho \"$*\"; env | grep -v ^WRITEWARD | sort; ls ~/.gemini/extensions\n";
    for agent in ["claude", "codex", "gemini", "opencode"] {
        world.write_program(format!("~/bin/{agent}"), show);
        let seen = |command: &str| world.sh(&format!("writeward run {command}")).stdout;
        let plain = seen(&format!("--profile {agent} --hold -- sh ~/bin/{agent} go"));
        assert!(plain.starts_with("go\n"), "{plain}");
        assert_eq!(seen(&format!("--no-connect -- ~/bin/{agent} go")), plain);
        assert_ne!(seen(&format!("-- ~/bin/{agent} go")), plain);
    }
    assert!(!world.exists("~/.gemini/extensions/writeward"));
    world.sh("writeward held").stdout_lacks("writeward/");
}

#[test]
fn an_agent_that_cannot_be_connected_starts_with_a_warning() {
    let world = World::new();
    world.write_program(
        "~/bin/opencode",
        "#!/bin/sh\necho $OPENCODE_CONFIG_CONTENT\n",
    );
    world
        .sh("OPENCODE_CONFIG_CONTENT={x writeward run -- ~/bin/opencode")
        .succeeds()
        .prints("{x\n")
        .stderr_has("not connected");
}
