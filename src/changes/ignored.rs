//! Which changes are summed up and not listed: git's own files, and those that git ignores.

use std::io::Read;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Delta, Places, Version, git};
use crate::git_index;

const RULES_FILE: &str = ".gitignore";
const EXCLUDE_FILE: &str = "info/exclude";
const MAX_RULES_SIZE: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unlisted {
    Git,
    /// By a rule that matches this path or directory above it.
    Ignored(PathBuf),
}

pub struct Ignored<'a> {
    places: &'a Places,
    /// Rule files that the real disk does not have as the deltas see them.
    changed_rules: FxHashMap<&'a Path, &'a Version>,
    rules: FxHashMap<PathBuf, Gitignore>,
    /// For each directory, the outermost ignored one at or above it.
    directories: FxHashMap<PathBuf, Option<PathBuf>>,
    /// For each working directory, its `info/exclude` and the paths in its index.
    repos: FxHashMap<&'a Path, (Gitignore, FxHashSet<PathBuf>)>,
    global: Gitignore,
}

impl<'a> Ignored<'a> {
    /// `rules` picks the version of a changed rule file that counts.
    pub fn new(
        places: &'a Places,
        deltas: &'a [Delta],
        rules: impl Fn(&'a Delta) -> Option<&'a Version>,
    ) -> Ignored<'a> {
        let changed = deltas
            .iter()
            .filter(|delta| delta.path.ends_with(RULES_FILE));
        let changed = changed.filter_map(|delta| Some((delta.path.as_path(), rules(delta)?)));
        Ignored {
            places,
            changed_rules: changed.collect(),
            rules: FxHashMap::default(),
            directories: FxHashMap::default(),
            repos: FxHashMap::default(),
            global: Gitignore::global().0,
        }
    }

    pub fn why(&mut self, path: &Path, is_dir: bool) -> Option<Unlisted> {
        // A change to the rules always shows, or it could hide itself along with the rest.
        if let Some(git_dir) = git::directory_of(path, self.places) {
            let is_own = |top: &PathBuf| git_dir.parent() == Some(top);
            let has_rules =
                path.ends_with(EXCLUDE_FILE) && self.places.working_dirs.iter().any(is_own);
            return (!has_rules).then_some(Unlisted::Git);
        }
        let top = self
            .places
            .working_dir_of(path)
            .filter(|top| *top != path)?;
        let above = self.ignored_directory(path.parent()?, top);
        let matches =
            !path.ends_with(RULES_FILE) && above.is_none() && self.matches(path, is_dir, top);
        let by = above.or_else(|| matches.then(|| path.to_owned()))?;
        let is_tracked = self.repo(top).1.contains(path.strip_prefix(top).ok()?);
        (!is_tracked).then_some(Unlisted::Ignored(by))
    }

    fn ignored_directory(&mut self, directory: &Path, top: &'a Path) -> Option<PathBuf> {
        let is_unknown = |it: &&Path| *it != top && !self.directories.contains_key(*it);
        let unknown: Vec<&Path> = directory.ancestors().take_while(is_unknown).collect();
        for step in unknown.into_iter().rev() {
            let above = self.directories.get(step.parent()?).cloned().flatten();
            let by = above.or_else(|| self.matches(step, true, top).then(|| step.to_owned()));
            self.directories.insert(step.to_owned(), by);
        }
        self.directories.get(directory)?.clone()
    }

    /// The nearest rule file with an opinion decides.
    fn matches(&mut self, path: &Path, is_dir: bool, top: &'a Path) -> bool {
        let opinion = |rules: &Gitignore, from: &Path| {
            let found = rules.matched(path.strip_prefix(from).ok()?, is_dir);
            (!found.is_none()).then(|| found.is_ignore())
        };
        for directory in path
            .ancestors()
            .skip(1)
            .take_while(|it| it.starts_with(top))
        {
            if let Some(ignored) = opinion(self.rules_in(directory), directory) {
                return ignored;
            }
        }
        let excluded = opinion(&self.repo(top).0, top);
        excluded.or_else(|| opinion(&self.global, top)) == Some(true)
    }

    fn rules_in(&mut self, directory: &Path) -> &Gitignore {
        self.rules.entry(directory.to_owned()).or_insert_with(|| {
            let path = directory.join(RULES_FILE);
            match self.changed_rules.get(path.as_path()) {
                Some(changed) => parse(&text_of(changed)),
                None => parse(&text_at(&path)),
            }
        })
    }

    fn repo(&mut self, top: &'a Path) -> &(Gitignore, FxHashSet<PathBuf>) {
        self.repos.entry(top).or_insert_with(|| {
            let (git_dir, common) = git_dirs(top);
            let tracked = git_index::paths(&git_dir.join("index"));
            (
                parse(&text_at(&common.join(EXCLUDE_FILE))),
                tracked.into_iter().collect(),
            )
        })
    }
}

/// A checkout's own git directory, and the one that it has in common with other worktrees.
pub(super) fn git_dirs(top: &Path) -> (PathBuf, PathBuf) {
    let pointer = text_at(&top.join(".git"));
    let linked = pointer.strip_prefix("gitdir: ").map(str::trim_end);
    let own = top.join(linked.unwrap_or(".git"));
    let common = own.join(text_at(&own.join("commondir")).trim_end());
    (own, common)
}

/// Git does not follow a rule file that is a symlink either.
fn text_at(path: &Path) -> String {
    let version = Version::on_disk(path).ok().flatten();
    version.as_ref().map(text_of).unwrap_or_default()
}

fn text_of(version: &Version) -> String {
    let mut bytes = Vec::new();
    let _ = version
        .open()
        .and_then(|file| file.take(MAX_RULES_SIZE).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into_owned()
}

fn parse(text: &str) -> Gitignore {
    let mut rules = GitignoreBuilder::new(".");
    for line in text.lines() {
        // Git skips a pattern that it cannot use.
        let _ = rules.add_line(None, line);
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}
