//! Finds the git directories of a working directory and what its configuration names, without running git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::file::read_small;
use crate::policy::GitDirs;
use crate::policy::pattern::expand;
use crate::protect::git::config::{Setting, parse};
use crate::protect::git::pointer_target;

/// As deep as git itself follows includes.
const MAX_INCLUDE_DEPTH: usize = 10;

/// The git directories of the checkout or bare repo at `dir`, if it is one.
pub fn discover(dir: &Path) -> Option<GitDirs> {
    let dot_git = dir.join(".git");
    let private = match fs::metadata(&dot_git) {
        Ok(entry) if entry.is_dir() => fs::canonicalize(&dot_git).ok()?,
        Ok(_) => follow(&dot_git, b"gitdir: ")?,
        Err(_) if dir.join("HEAD").is_file() && dir.join("objects").is_dir() => dir.to_owned(),
        Err(_) => return None,
    };
    let Some(common) = follow(&private.join("commondir"), b"") else {
        let points_back = private.starts_with(dir)
            || configured_worktree(&private).is_some_and(|tree| tree == dir);
        return Some(GitDirs {
            common: private.clone(),
            private,
            points_back,
        });
    };
    let points_back = private.parent() == Some(&common.join("worktrees"))
        && follow(&private.join("gitdir"), b"").is_some_and(|back| back == dot_git);
    Some(GitDirs {
        private,
        common,
        points_back,
    })
}

fn follow(pointer: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let contents = read_small(pointer).ok()??;
    fs::canonicalize(pointer.parent()?.join(pointer_target(&contents, prefix)?)).ok()
}

/// The hook directories and included files that the configuration `files` name for the checkout at
/// `worktree`, each with its key. Conditional includes count whether or not their condition holds.
pub fn configured_paths(
    files: &[PathBuf],
    worktree: &Path,
    home: &Path,
) -> Vec<(&'static str, PathBuf)> {
    let mut found: Vec<(&str, PathBuf)> = Vec::new();
    let mut unread: Vec<(PathBuf, usize)> = files.iter().map(|file| (file.clone(), 0)).collect();
    while let Some((file, depth)) = unread.pop() {
        for setting in read(&file) {
            let value = Path::new(OsStr::from_bytes(&setting.value));
            let from = |base| expand(value, base, home);
            match setting.key.as_str() {
                _ if setting.value.is_empty() => {}
                "core.hookspath" => found.push(("core.hooksPath", from(worktree))),
                "include.path" | "includeif.*.path" => {
                    let included = ("include.path", from(file.parent().unwrap_or(worktree)));
                    if depth < MAX_INCLUDE_DEPTH && !found.contains(&included) {
                        unread.push((included.1.clone(), depth + 1));
                        found.push(included);
                    }
                }
                _ => {}
            }
        }
    }
    found
}

/// The checkout that `core.worktree` names, as it does in a submodule's git directory.
fn configured_worktree(git_dir: &Path) -> Option<PathBuf> {
    let settings = ["config", "config.worktree"]
        .into_iter()
        .flat_map(|name| read(&git_dir.join(name)));
    let setting = settings
        .rev()
        .find(|setting| setting.key == "core.worktree")?;
    fs::canonicalize(git_dir.join(OsStr::from_bytes(&setting.value))).ok()
}

/// A file that cannot be read or parsed stops git too, so it names nothing.
fn read(file: &Path) -> Vec<Setting> {
    read_small(file)
        .ok()
        .flatten()
        .and_then(|text| parse(&text))
        .unwrap_or_default()
}
