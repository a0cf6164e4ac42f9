//! What each name in a git directory is.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::policy::scratch::is_random;

/// Objects, refs, logs, the index and the records of operations in progress.
const STATE: &[&str] = &[
    "objects",
    "refs",
    "logs",
    "reftable",
    "index",
    "packed-refs",
    "packed-refs.new",
    "shallow",
    "description",
    "rebase-merge",
    "rebase-apply",
    "rebased-patches",
    "sequencer",
    "rr-cache",
    "lfs",
    "lost-found",
    "gc.pid",
    "gc.log",
    "gitdir",
    "locked",
    "auto_merge",
    "addp-hunk-edit.diff",
    "add_edit.patch",
    "edit_description",
    "gitk.cache",
    "opencode",
];
const STATE_PREFIXES: &[&str] = &[
    "merge_",
    "bisect_",
    "notes_",
    "index.",
    "next-index-",
    "sharedindex",
    "shallow_",
    "ref_migration.",
];
const STATE_SUFFIXES: &[&str] = &["_head", "_msg", "_editmsg", "_editmsg~", ".swp", ".swx"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A git directory itself.
    Root,
    /// A directory on the way to other entries, such as `info` or `modules`.
    Container,
    State,
    Config,
    Commondir,
    /// The steps or the merge strategy of an operation in progress, either of which may name a program.
    Todo,
    HooksDir,
    SampleHook,
    /// A hook or `info/attributes`.
    Code,
    /// The name on which `git init` tries out symlinks.
    Probe,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    Repo,
    Submodule,
    Worktree,
}

/// A path within a git directory, which may hold those of submodules and worktrees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub entry: Entry,
    /// Whose git directory is the innermost one.
    pub owner: Owner,
    /// How many names lead to that directory.
    pub depth: usize,
}

/// Places the path whose `names` follow `git_dir`. Case never matters.
pub fn locate(git_dir: &Path, names: &[&[u8]]) -> Place {
    let dir_at = |depth: usize| {
        let mut dir = git_dir.to_owned();
        dir.extend(names[..depth].iter().map(|name| OsStr::from_bytes(name)));
        dir
    };
    let has_head_at = |depth| has_head(&dir_at(depth));
    let (mut owner, mut depth) = (Owner::Repo, 0);
    loop {
        let entry = match &names[depth..] {
            [] => Entry::Root,
            [first, _, ..] if is(first, "modules") || is(first, "worktrees") => {
                owner = if is(first, "modules") {
                    Owner::Submodule
                } else {
                    Owner::Worktree
                };
                depth += 2;
                continue;
            }
            [first, rest @ ..] => match classify(first, rest) {
                // A submodule's name may have slashes in it, and end in a word of git's own.
                entry
                    if owner == Owner::Submodule
                        && (entry == Entry::Unknown
                            || !has_head_at(depth) && has_head_at(depth + 1)
                            // Unlike a `HEAD`, its config is not the session's to make or remove.
                            || entry == Entry::State && dir_at(depth + 1).join("config").is_file()) =>
                {
                    depth += 1;
                    continue;
                }
                entry => entry,
            },
        };
        return Place {
            entry,
            owner,
            depth,
        };
    }
}

pub fn has_head(dir: &Path) -> bool {
    std::fs::symlink_metadata(dir.join("HEAD")).is_ok_and(|head| !head.is_dir())
}

fn classify(first: &[u8], rest: &[&[u8]]) -> Entry {
    let any = |names: &[&str]| names.iter().any(|name| is(first, name));
    match rest {
        [] if any(&["config", "config.worktree"]) => Entry::Config,
        [] if any(&["config.lock", "config.worktree.lock"]) => Entry::State,
        [] if any(&["commondir"]) => Entry::Commondir,
        [] if any(&["hooks"]) => Entry::HooksDir,
        [] if any(&[
            "info",
            "modules",
            "worktrees",
            "branches",
            "remotes",
            "glab-cli",
        ]) =>
        {
            Entry::Container
        }
        [name] if any(&["hooks"]) && ends_with(name, ".sample") => Entry::SampleHook,
        [name, ..] if any(&["info"]) && !is(name, "attributes") => Entry::State,
        _ if any(&[
            "hooks",
            "info",
            "branches",
            "remotes",
            "config",
            "config.worktree",
            "commondir",
        ]) =>
        {
            Entry::Code
        }
        [name]
            if any(&["rebase-merge"]) && (is(name, "git-rebase-todo") || is(name, "strategy")) =>
        {
            Entry::Todo
        }
        [name] if any(&["sequencer"]) && is(name, "opts") => Entry::Todo,
        _ if is_state(first.strip_suffix(b".lock").unwrap_or(first)) => Entry::State,
        [] if first
            .strip_prefix(b"t")
            .is_some_and(|rest| is_random(rest, 6)) =>
        {
            Entry::Probe
        }
        [] if first.starts_with(b"_git2_") => Entry::Probe,
        _ => Entry::Unknown,
    }
}

fn is_state(name: &[u8]) -> bool {
    STATE.iter().any(|state| is(name, state))
        || is(name, "head")
        || STATE_PREFIXES.iter().any(|prefix| {
            name.get(..prefix.len())
                .is_some_and(|start| is(start, prefix))
        })
        || STATE_SUFFIXES.iter().any(|suffix| ends_with(name, suffix))
}

pub fn is(name: &[u8], known: &str) -> bool {
    name.eq_ignore_ascii_case(known.as_bytes())
}

fn ends_with(name: &[u8], suffix: &str) -> bool {
    name.len()
        .checked_sub(suffix.len())
        .is_some_and(|start| is(&name[start..], suffix))
}
