//! The part of the disk that a refused write's whole task needs. Questions and remedies name it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::Adviser;
use super::need::{Needs, lasting_pattern};
use crate::policy::scratch::before_random_end;
use crate::policy::{Act, Presence};
use crate::protect::start_up_names;
use writeward_sys::fs::stat;

/// Directories in the home that unrelated programs share.
pub const SHARED: &[&str] = &[
    ".cache",
    ".config",
    ".local",
    ".local/share",
    ".local/state",
    "Desktop",
    "Documents",
    "Downloads",
    "Library",
    "Library/Caches",
];

/// A directory with one of these was made by a tool, and is of use only as a whole.
const MARKERS: [&str; 3] = ["CACHEDIR.TAG", "pyvenv.cfg", "conda-meta"];
/// What cargo writes first in a directory for build output.
const CARGO_OUTPUT: [&str; 4] = [".rustc_info.json", "CACHEDIR.TAG", "debug", "release"];

impl Adviser<'_> {
    /// The paths that a task needs in order to go on after `act` on `refused` was refused, with the
    /// main one first. There are none for a temporary name in a place that is too wide to grant.
    pub fn units_for(&self, act: Act, refused: &Path) -> Vec<PathBuf> {
        let policy = self.policy;
        let needs = Needs::of(policy);
        let file = needs.grant_for(refused);
        let is_at_work = |path: &Path| policy.setup.places.in_working_dir(path);
        let is_start_up = || start_up_files(policy.home()).any(|it| it == refused);
        if is_at_work(refused) || file.as_deref().is_some_and(is_at_work) {
            return Vec::from_iter(file);
        }
        let parent = || refused.parent().filter(|dir| !self.is_too_wide(dir));
        let is_link = act == Act::PlaceSpecial || self.facts.presence(refused) == Presence::Symlink;
        let mut units = (needs.caches_of_tool(refused))
            .or_else(|| self.installation(refused))
            // A start-up file that lies in a checkout of dot files is asked about by its own name.
            .or_else(|| self.whole_tree(refused).filter(|_| !is_start_up()))
            .or_else(|| Some(vec![self.build_output(act, refused)?]))
            // A grant of a link's name would follow the link.
            .or_else(|| Some(vec![parent().filter(|_| is_link)?.to_owned()]))
            .or_else(|| Some(vec![file.or(parent().map(Path::to_owned))?]))
            .unwrap_or_default();
        let main = units.first().cloned();
        units.retain(|it| Some(it) == main.as_ref() || !policy.is_granted(it, Act::PlaceFile));
        units
    }

    /// The pattern that grants `unit`, which is one of those for `act` on `refused`.
    pub fn pattern_for_unit(&self, unit: &Path, act: Act, refused: &Path) -> OsString {
        let places = &self.policy.setup.places;
        let is_new_link =
            act == Act::PlaceSpecial && unit == refused && !places.in_working_dir(unit);
        let is_link = is_new_link || self.facts.presence(unit) == Presence::Symlink;
        lasting_pattern(unit, is_link).spelled(places.repo(), &places.home)
    }

    /// Whether a grant of `dir` would give away far more than any one task needs.
    pub fn is_too_wide(&self, dir: &Path) -> bool {
        let places = &self.policy.setup.places;
        let mut own = places.working_dirs.iter().chain([&places.home]);
        own.any(|it| it.starts_with(dir))
            || dir.parent().is_none_or(|parent| parent.parent().is_none())
            || SHARED.iter().any(|shared| places.home.join(shared) == dir)
    }

    /// All that a tool writes when it installs a program.
    fn installation(&self, refused: &Path) -> Option<Vec<PathBuf>> {
        let in_bin = refused.ancestors().take(2).find(|dir| dir.ends_with("bin"));
        let for_node = in_bin.or(Some(refused).filter(|it| it.ends_with("lib")));
        let modules = refused
            .ancestors()
            .filter(|it| it.ends_with("lib/node_modules"));
        let library = modules.last().and_then(Path::parent);
        let beside = library.or(for_node.filter(|_| self.program == "node"));
        if let Some(prefix) = beside.and_then(Path::parent) {
            let parts = ["lib/node_modules", "bin", "share/man"];
            return Some(parts.map(|part| prefix.join(part)).into());
        }
        let install = self.policy.setup.installs.iter().find(|install| {
            // Many tools share a directory of commands, and the directories above their own.
            let is_its_path =
                |path: &PathBuf| refused.starts_with(path) || path.starts_with(refused);
            refused.starts_with(&install.paths[0])
                || install.program == self.program && install.paths.iter().any(is_its_path)
        });
        Some(install?.paths.clone())
    }

    /// The innermost checkout, bare repo or tool's tree around `refused`.
    fn whole_tree(&self, refused: &Path) -> Option<Vec<PathBuf>> {
        let mut dirs = refused.ancestors().take_while(|dir| !self.is_too_wide(dir));
        dirs.find_map(|dir| {
            let is_marked = || MARKERS.iter().any(|name| stat(&dir.join(name)).is_ok());
            let is_git_dir = dir.iter().any(|name| name == ".git");
            match self.policy.git_dirs_at(dir).filter(|_| !is_git_dir) {
                // A linked worktree keeps its commits in another checkout.
                Some(git) if git.points_back && !git.common.starts_with(dir) => {
                    Some(vec![dir.to_owned(), git.common])
                }
                found => (found.is_some() || is_marked()).then(|| vec![dir.to_owned()]),
            }
        })
    }

    /// The directory for build output that cargo is about to make or to use for the first time.
    fn build_output(&self, act: Act, refused: &Path) -> Option<PathBuf> {
        let name = refused.file_name().filter(|_| self.program == "cargo")?;
        if CARGO_OUTPUT.iter().any(|it| name == *it) {
            return Some(
                refused
                    .parent()
                    .filter(|dir| !self.is_too_wide(dir))?
                    .to_owned(),
            );
        }
        // It makes the directory under a random name first, so as to tag it as a cache.
        let stem = before_random_end(name).filter(|_| act == Act::PlaceDirectory)?;
        let ending = name.as_encoded_bytes().last_chunk::<6>()?;
        let is_drawn = ending.iter().any(u8::is_ascii_uppercase) || stem == "target";
        is_drawn.then(|| refused.with_file_name(stem))
    }
}

/// The shells' start-up files, and where those that are symlinks lead.
pub fn start_up_files(home: &Path) -> impl Iterator<Item = PathBuf> {
    start_up_names(home).flat_map(|file| {
        let target = file.is_symlink().then(|| file.canonicalize().ok());
        target.flatten().into_iter().chain([file])
    })
}
