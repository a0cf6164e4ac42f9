//! `writeward suggest`.

mod caution;
mod plan;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output::plural;
use crate::audit::Reader;
use crate::policy::Pattern;
use crate::session::store::{Kind, Record, Selector};
use crate::text::{shell_word, steers_terminal};
use plan::{Need, Plan};

/// Print a policy file with the grants that a session's refused writes needed
#[derive(clap::Args)]
#[command(after_help = "Example:
  writeward suggest > ~/grants.toml     # then read it
  writeward run --policy ~/grants.toml -- claude")]
pub struct SuggestArgs {
    #[command(flatten)]
    selector: Selector,
}

pub fn suggest(args: SuggestArgs) -> Result<ExitCode> {
    let session = args.selector.for_reading()?;
    let mut reader = Reader::open(&session.log_path())?;
    let mut plan = Plan::new(&session);
    while let Some(record) = reader.next_record()? {
        plan.add(&record);
    }
    print(&plan, &session, &mut io::stdout().lock())?;
    Ok(ExitCode::SUCCESS)
}

fn print(plan: &Plan, session: &Record, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "# Grants for the writes that were refused in session {}.",
        session.id
    )?;
    if plan.grants.is_empty() {
        writeln!(out, "# There are none to suggest.")?;
    } else {
        writeln!(
            out,
            "# The guarded command chose these paths: read them before you pass this file to --policy."
        )?;
    }
    let (inside, outside): (Vec<_>, Vec<_>) = plan
        .grants
        .iter()
        .partition(|(path, _)| path.starts_with(&session.repo));
    print_grants("Outside the repo.", "write", &outside, session, out)?;
    print_grants(
        "Inside the repo, where `allow` adds to the write set and `write` would replace it.",
        "allow",
        &inside,
        session,
        out,
    )?;

    if session.kind == Kind::Review && !plan.grants.is_empty() {
        writeln!(
            out,
            "\n# `review` takes no grant from a file. Give it these options:"
        )?;
        for path in plan.grants.keys() {
            let pattern = Pattern::literal(path).spelled(&session.repo, &session.home);
            writeln!(out, "#   --write {}", shell_word(pattern))?;
        }
    }
    if !plan.withheld.is_empty() {
        writeln!(out, "\n# Not suggested:")?;
    }
    for (subject, (why, need)) in &plan.withheld {
        writeln!(out, "#   {subject} ({})\n#     {why}", describe(need))?;
    }
    if plan.unlisted > 0 {
        writeln!(
            out,
            "\n# {} not listed, because there were too many.",
            plural(plan.unlisted, "refusal")
        )?;
    }
    Ok(())
}

fn print_grants(
    heading: &str,
    key: &str,
    grants: &[(&PathBuf, &Need)],
    session: &Record,
    out: &mut impl Write,
) -> io::Result<()> {
    if grants.is_empty() {
        return Ok(());
    }
    writeln!(out, "\n# {heading}\n{key} = [")?;
    for (path, need) in grants {
        let pattern = Pattern::literal(path).spelled(&session.repo, &session.home);
        writeln!(
            out,
            "    {}, # {}",
            toml_string(&pattern.to_string_lossy()),
            describe(need)
        )?;
    }
    writeln!(out, "]")
}

/// `cargo, rustc: create, mkdir; 14 refusals`.
fn describe(need: &Need) -> String {
    let programs: Vec<&str> = need.programs.iter().map(String::as_str).collect();
    let ops: Vec<&str> = need.ops.iter().map(|op| op.name()).collect();
    format!(
        "{}: {}; {}",
        programs.join(", "),
        ops.join(", "),
        plural(need.count, "refusal")
    )
}

/// The toml crate would keep a newline or a change of text direction as it is, and a grant that a
/// person is to review must show all of itself on one line.
fn toml_string(text: &str) -> String {
    let escape = |character| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if steers_terminal(character) => format!("\\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
