//! Finds the git directories of a working directory, without running git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::config::configured_worktree;
use crate::policy::load::read_small;

#[derive(Clone)]
pub struct GitDirs {
    /// Where this checkout's HEAD and index are.
    pub private: PathBuf,
    /// Where its objects, refs and config are. Differs from `private` in a linked worktree.
    pub common: PathBuf,
    /// Whether the git directory names this checkout as its own. Anyone can write a `.git` file
    /// that points at another repo, so without this it earns no grant.
    pub points_back: bool,
}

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

/// The path that a pointer file holds after `prefix`.
pub fn pointer_target<'a>(contents: &'a [u8], prefix: &[u8]) -> Option<&'a Path> {
    let mut target = contents.strip_prefix(prefix)?;
    while let [rest @ .., b'\n' | b'\r'] = target {
        target = rest;
    }
    Some(Path::new(OsStr::from_bytes(target)))
}

fn follow(pointer: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let contents = read_small(pointer).ok()??;
    fs::canonicalize(pointer.parent()?.join(pointer_target(&contents, prefix)?)).ok()
}
