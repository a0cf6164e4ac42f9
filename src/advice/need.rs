//! Which grant a refused write was after. The remedy, `suggest` and `watch` all ask here.

use std::path::{Path, PathBuf};

use crate::load::discover_git_dirs;
use crate::policy::scratch::{is_temp_shaped, saved_through};

/// What to say where [`Needs::grant_for`] has no answer.
pub const GRANT_THE_FILE_INSTEAD: &str = "a temporary name; grant the file that it was to replace";

pub struct Needs {
    dot_git: PathBuf,
    /// Where `.git` points, in a linked worktree or a submodule.
    shared_git_dir: Option<PathBuf>,
}

impl Needs {
    pub fn of_repo(repo: &Path) -> Needs {
        let shared = discover_git_dirs(repo).filter(|git| git.points_back && git.common != repo);
        Needs::new(repo, shared.as_ref().map(|git| &*git.common))
    }

    pub(super) fn new(repo: &Path, shared_git_dir: Option<&Path>) -> Needs {
        Needs {
            dot_git: repo.join(".git"),
            shared_git_dir: shared_git_dir.map(Path::to_owned),
        }
    }

    /// The path whose grant lets the writer of `refused` finish. A temporary name never recurs, so
    /// one that does not tell its file has none.
    pub fn grant_for(&self, refused: &Path) -> Option<PathBuf> {
        // git's files only make sense together, and its hooks and config stay protected.
        let mut git_dirs = self.shared_git_dir.iter().chain([&self.dot_git]);
        if git_dirs.any(|dir| refused.starts_with(dir)) {
            return Some(self.dot_git.clone());
        }
        let file = saved_through(refused).unwrap_or_else(|| refused.to_owned());
        (!file.file_name().is_some_and(is_temp_shaped)).then_some(file)
    }
}
