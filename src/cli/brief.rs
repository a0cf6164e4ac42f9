//! `writeward brief`, and the choice of policy that it shares with `why`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::policy::{self, Flags, Launch, Policy};
use crate::session::control::{self, Channel};
use crate::session::store::Store;

/// Print the policy in words, for an agent's prompt
///
/// It lists the effects that are allowed, then forbids the rest by class. Inside a session, and
/// without options, it describes that session.
#[derive(clap::Args)]
#[command(after_help = "Example:
  writeward review --write REVIEW.md -- claude -p 'Review the last commit' \\
    --append-system-prompt \"$(writeward brief --review --profile claude --write REVIEW.md)\"")]
pub struct BriefArgs {
    #[command(flatten)]
    policy: PolicyChoice,
}

pub fn brief(args: BriefArgs) -> Result<ExitCode> {
    let text = match args.policy.enclosing_session() {
        Some(session) => session.brief()?,
        None => args.policy.load()?.brief(),
    };
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

#[derive(clap::Args)]
pub struct PolicyChoice {
    /// Answer for `writeward review` instead of `writeward run`
    #[arg(long)]
    review: bool,

    #[command(flatten)]
    flags: Flags,
}

impl PolicyChoice {
    /// The session that this process runs in, unless options ask about another policy.
    pub fn enclosing_session(&self) -> Option<Channel> {
        control::inside().filter(|_| !self.review && self.flags == Flags::default())
    }

    /// The policy that a session would get with these options.
    pub fn load(self) -> Result<Policy> {
        let policy = policy::load(&Launch {
            flags: self.flags,
            review: self.review,
            command: Vec::new(),
            own_paths: vec![Store::location()?],
        })?;
        for warning in policy.warnings() {
            writeln!(io::stderr(), "writeward: warning: {warning}")?;
        }
        Ok(policy)
    }
}
