//! Tells git's own files from the rest, by path alone.

use std::path::{Path, PathBuf};

use super::Places;

/// The git directory whose state `path` is part of.
///
/// What a session changes outside its working directories is a linked worktree's share of its
/// main repo, which counts as the repo's own.
pub fn directory_of(path: &Path, places: &Places) -> Option<PathBuf> {
    let Some(top) = places.working_dir_of(path) else {
        return Some(places.repo.join(".git"));
    };
    let inside = path.ancestors().take_while(|ancestor| *ancestor != top);
    let outermost = inside.filter(|ancestor| ancestor.ends_with(".git")).last();
    outermost.map(Path::to_owned)
}

/// Whether `path`, which is in `git_dir`, is in an object store: git's, a submodule's or LFS's.
pub fn is_object(path: &Path, git_dir: &Path) -> bool {
    let (names, is_whole_path) = match path.strip_prefix(git_dir) {
        Ok(rest) => (rest, false),
        Err(_) => (path, true),
    };
    let mut last_landmark = None;
    for name in names.iter().filter_map(|name| name.to_str()) {
        match name {
            "objects" if !matches!(last_landmark, Some("refs" | "worktrees")) => return true,
            "refs" | "worktrees" => last_landmark = Some(name),
            "modules" if last_landmark != Some("refs") => last_landmark = None,
            _ if is_whole_path && name.ends_with(".git") => last_landmark = None,
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_named_objects_is_not_an_object() {
        let is = |path: &str| is_object(path.as_ref(), "/r/.git".as_ref());
        assert!(is("/r/.git/objects/ab/cd"));
        assert!(is("/r/.git/modules/lib/objects/pack/p.pack"));
        assert!(is("/r/.git/worktrees/w/modules/lib/objects/ab/cd"));
        assert!(is("/worktrees/main/.git/objects/ab/cd"));
        assert!(!is("/r/.git/refs/heads/objects/x"));
        assert!(!is("/r/.git/logs/refs/heads/modules/objects"));
        assert!(!is("/r/.git/worktrees/objects/HEAD"));
    }
}
