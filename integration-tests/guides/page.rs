//! What a page tells its reader to do.

pub enum Step {
    /// A `toml` block whose first line is a comment with the file's name.
    Save {
        path: String,
        contents: String,
    },
    Run(Exchange),
}

/// A `$` line of a `console` block, and the lines after it.
pub struct Exchange {
    pub line: usize,
    pub command: String,
    pub output: String,
}

impl Exchange {
    /// What the person types to the agent.
    pub fn prompts(&self) -> impl Iterator<Item = &str> {
        self.output.lines().filter_map(|it| it.strip_prefix("> "))
    }

    /// The commands after it are typed in another terminal.
    pub fn keeps_running(&self) -> bool {
        self.command.ends_with("# keeps running")
    }
}

pub fn steps(page: &str) -> Vec<Step> {
    let (mut steps, mut language) = (Vec::new(), "");
    for (at, line) in page.lines().enumerate() {
        if let Some(fence) = line.strip_prefix("```") {
            language = fence;
            continue;
        }
        match (language, line.split_at_checked(2), steps.last_mut()) {
            ("console", Some(("$ ", command)), _) => steps.push(Step::Run(Exchange {
                line: at + 1,
                command: command.into(),
                output: String::new(),
            })),
            ("toml", Some(("# ", path)), _) => steps.push(Step::Save {
                path: path.into(),
                contents: String::new(),
            }),
            ("console", _, Some(Step::Run(Exchange { output: text, .. })))
            | ("toml", _, Some(Step::Save { contents: text, .. })) => *text += &format!("{line}\n"),
            ("console" | "toml", ..) => panic!("line {} belongs to no command or file", at + 1),
            _ => {}
        }
    }
    steps
}
