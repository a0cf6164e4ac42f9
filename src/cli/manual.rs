//! The manual and the help agree with the command line, and the manual's links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, Parser};

use super::Cli;

fn pages() -> Vec<PathBuf> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let dirs = [
        "",
        "docs",
        "docs/guides",
        "docs/reference",
        "docs/development",
    ];
    let entries = dirs.map(|dir| fs::read_dir(top.join(dir)).unwrap());
    let paths = entries.into_iter().flatten().map(|it| it.unwrap().path());
    paths
        .filter(|it| it.extension() == Some("md".as_ref()))
        .collect()
}

/// The code blocks of a page, or the prose round them.
fn parts(page: &Path, code: bool) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let parts = text.split("```").skip(code.into()).step_by(2);
    parts.map(str::to_owned).collect()
}

/// The words of each call of writeward in a script.
fn calls(script: &str) -> Vec<Vec<String>> {
    let script = script.replace("\\\n", " ").replace("; ", " ; ");
    let lines = script.lines().filter(|line| line.contains("writeward "));
    let words =
        lines.map(|line| shlex::split(line).unwrap_or_else(|| panic!("bad quotes: {line}")));
    let ends_call = |word: &String| word.starts_with(['|', '&', ';', '<', '>']);
    let call_in = |words: &[String]| {
        let start = words.iter().position(|word| word == "writeward")?;
        // Elsewhere in a command it is a name, as of the crate or of a benchmark's row.
        if start > 0 && !["$", "IMAGE"].contains(&words[start - 1].as_str()) {
            return None;
        }
        Some(words[start..].to_vec()).filter(|call| call.len() > 1)
    };
    let calls = |words: Vec<String>| {
        words
            .split(ends_call)
            .filter_map(call_in)
            .collect::<Vec<_>>()
    };
    words.flat_map(calls).collect()
}

#[test]
fn every_command_in_the_manual_and_the_help_parses() {
    let mut scripts: Vec<String> = pages().iter().flat_map(|page| parts(page, true)).collect();
    scripts.retain(|block| {
        ["sh\n", "console\n", "yaml\n"]
            .iter()
            .any(|it| block.starts_with(it))
    });
    let definition = Cli::command();
    let examples = definition
        .get_subcommands()
        .filter_map(|it| it.get_after_help());
    scripts.extend(examples.map(ToString::to_string));
    let calls: Vec<_> = scripts.iter().flat_map(|script| calls(script)).collect();
    assert!(calls.len() > 80, "only {} commands were found", calls.len());
    for call in calls {
        if let Err(error) = Cli::try_parse_from(&call) {
            panic!("{}\n{error}", call.join(" "));
        }
    }
}

fn has_heading(page: &Path, anchor: &str) -> bool {
    let slug = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let kept = |it: char| it.is_alphanumeric() || "-_ ".contains(it);
        words.replace(|it| !kept(it), "").replace(' ', "-")
    };
    let prose = parts(page, false).concat();
    prose
        .lines()
        .any(|line| line.starts_with('#') && slug(line) == anchor)
}

#[test]
fn every_link_resolves_and_the_readme_has_one_to_each_page() {
    let top = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut unlisted = pages();
    unlisted.retain(|page| page.parent() != Some(top));
    assert!(!unlisted.is_empty());
    for page in pages() {
        let prose = parts(&page, false).concat();
        let links = prose
            .split("](")
            .skip(1)
            .filter_map(|it| it.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let resolves = target.exists() && (anchor.is_empty() || has_heading(&target, anchor));
            assert!(resolves, "{}: {link}", page.display());
            if page == top.join("README.md") {
                unlisted.retain(|it| *it != target);
            }
        }
    }
    assert!(unlisted.is_empty(), "the README lacks {unlisted:?}");
}
