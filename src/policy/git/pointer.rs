//! Vets the files that tell git where a git directory is.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::discover::pointer_target;
use super::layout::{Entry, Owner, is, locate};
use crate::policy::Policy;
use crate::policy::pattern::components;
use crate::policy::verdict::Act;

impl Policy {
    /// Accepts a `.git` or `commondir` file that leads to a git directory under these same rules.
    pub(in crate::policy) fn vet_git_pointer(&self, path: &Path, new: &[u8]) -> Result<(), String> {
        let dir = path.parent().unwrap_or(path);
        let accepted = if path
            .file_name()
            .is_some_and(|name| is(name.as_bytes(), "commondir"))
        {
            pointer_target(new, b"") == Some(Path::new("../.."))
        } else {
            // An empty one stops git's search; uv puts one in its cache for that.
            let target =
                pointer_target(new, b"gitdir: ").and_then(|target| join_plainly(dir, target));
            new.is_empty() || target.is_some_and(|target| self.is_inner_git_dir(&target, dir))
        };
        accepted.then_some(()).ok_or_else(|| {
            "it does not point at a worktree or submodule of an enclosing repo".into()
        })
    }

    /// Whether `target` is a worktree's or submodule's place in the git directory of a working
    /// directory or of an ancestor of `checkout`. No symlink can be put on the way to either.
    fn is_inner_git_dir(&self, target: &Path, checkout: &Path) -> bool {
        let enclosing = checkout.ancestors().skip(1).map(|dir| dir.join(".git"));
        let outermost = (self.layout.git_dirs.iter().cloned().chain(enclosing))
            .filter(|git_dir| target.starts_with(git_dir))
            .min_by_key(|git_dir| git_dir.as_os_str().len());
        outermost.is_some_and(|git_dir| {
            let below = &target.as_os_str().as_bytes()[git_dir.as_os_str().len()..];
            let place = locate(
                &git_dir,
                &components(below)
                    .chain([&b"config"[..]])
                    .collect::<Vec<_>>(),
            );
            place.entry == Entry::Config
                && place.owner != Owner::Repo
                && self.refuses(&target.join("config"), Act::Modify)
        })
    }
}

/// `dir` joined with `path`, unless a `..` follows a name, which a symlink would give another meaning.
pub fn join_plainly(dir: &Path, path: &Path) -> Option<PathBuf> {
    let mut joined = dir.to_owned();
    let mut descended = false;
    for component in path.components() {
        match component {
            Component::ParentDir if descended => return None,
            Component::ParentDir => drop(joined.pop()),
            Component::CurDir => {}
            _ => {
                joined.push(component);
                descended = true;
            }
        }
    }
    let is_plain = !path.as_os_str().as_bytes().iter().any(u8::is_ascii_control);
    is_plain.then_some(joined)
}
