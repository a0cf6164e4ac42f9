//! Works out which grant a refused write needed. The remedy, `suggest` and `watch` all use this.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::glob;
use crate::load::{Flags, Launch, discover_git_dirs, load};
use crate::policy::scratch::{is_temp_shaped, looks_random, saved_through, stems};
use crate::policy::{KnownCache, Pattern, Policy, Segment};

/// What to say where [`Needs::grant_for`] has no answer.
pub const GRANT_THE_FILE_INSTEAD: &str = "a temporary name; grant the file that it was to replace";

pub struct Needs {
    dot_git: PathBuf,
    /// Where `.git` points, in a linked worktree or a submodule.
    shared_git_dir: Option<PathBuf>,
    working_dirs: Vec<PathBuf>,
    caches: Arc<[KnownCache]>,
}

impl Needs {
    /// For a session of which only the log is left.
    pub fn of_repo(repo: &Path) -> Self {
        let flags = Flags {
            repo: Some(repo.to_owned()),
            ..Flags::default()
        };
        let policy = load(&Launch {
            flags,
            ..Launch::default()
        });
        let shared = discover_git_dirs(repo).filter(|git| git.points_back && git.common != repo);
        Needs {
            dot_git: repo.join(".git"),
            shared_git_dir: shared.map(|git| git.common),
            working_dirs: vec![repo.to_owned()],
            caches: policy
                .map(|policy| policy.setup.caches.clone())
                .unwrap_or_default(),
        }
    }

    pub(super) fn of(policy: &Policy) -> Self {
        let shared = policy.setup.places.shared_git_dir(policy.repo());
        Needs {
            dot_git: policy.repo().join(".git"),
            shared_git_dir: shared.map(Path::to_owned),
            working_dirs: policy.working_dirs().into(),
            caches: policy.setup.caches.clone(),
        }
    }

    /// The path whose grant lets the writer of `refused` finish. A temporary name is different each
    /// time, so there is no answer if it does not show which file it was to replace.
    pub fn grant_for(&self, refused: &Path) -> Option<PathBuf> {
        // git's files only make sense together, and its hooks and config stay protected.
        let mut git_dirs = self.shared_git_dir.iter().chain([&self.dot_git]);
        if git_dirs.any(|dir| refused.starts_with(dir)) {
            return Some(self.dot_git.clone());
        }
        // A cache's files also belong together, and their names are often random.
        let stores = self.caches_with(refused).filter_map(|cache| {
            let below = refused.strip_prefix(&cache.pattern.root).ok()?;
            match cache.is_shared || !cache.pattern.is_literal() {
                true => below
                    .parent()?
                    .iter()
                    .next()
                    .map(|tool| cache.pattern.root.join(tool)),
                false => Some(cache.pattern.root.clone()),
            }
        });
        stores.max().or_else(|| file_behind(refused))
    }

    /// The tool's profile that grants `refused`, and the rest of what that tool writes.
    pub fn profile_for(&self, refused: &Path) -> Option<&'static str> {
        let covering = self.caches_with(refused).find_map(|cache| cache.profile);
        // A tool starts by making the directory above its cache, such as `~/.cargo`.
        covering.or_else(|| {
            let is_beneath = |cache: &&KnownCache| cache.pattern.root.starts_with(refused);
            let mut tools = self
                .caches
                .iter()
                .filter(is_beneath)
                .filter_map(|cache| cache.profile);
            let first = tools.next()?;
            let is_its_own = refused.file_name()?.as_bytes().ends_with(first.as_bytes());
            (is_its_own && tools.all(|tool| tool == first)).then_some(first)
        })
    }

    /// The cache that `refused` lies in, and the others of the same tool.
    pub(super) fn caches_of_tool(&self, refused: &Path) -> Option<Vec<PathBuf>> {
        let Some(tool) = self.profile_for(refused) else {
            return self
                .caches_with(refused)
                .next()
                .and(self.grant_for(refused))
                .map(|it| vec![it]);
        };
        let own = self
            .caches
            .iter()
            .filter(|it| it.profile == Some(tool) && it.pattern.is_literal());
        let mut paths = Vec::from_iter(own.map(|cache| cache.pattern.root.clone()));
        paths.sort_by_key(|path| (!refused.starts_with(path), path.clone()));
        paths.dedup();
        Some(paths)
    }

    fn caches_with(&self, path: &Path) -> impl Iterator<Item = &KnownCache> {
        let is_at_work = self.working_dirs.iter().any(|dir| path.starts_with(dir));
        (self.caches.iter()).filter(move |cache| {
            let holds_work = || {
                self.working_dirs
                    .iter()
                    .any(|dir| dir.starts_with(&cache.pattern.root))
            };
            !is_at_work && cache.pattern.covers(path) && !holds_work()
        })
    }
}

/// The file that `path` was to become. `None` for a temporary name that does not show it.
pub(super) fn file_behind(path: &Path) -> Option<PathBuf> {
    let file = saved_through(path).or_else(|| stem_of_random_name(path));
    let file = file.unwrap_or_else(|| path.to_owned());
    let name = file.file_name().unwrap_or_default();
    // `ln -sf` goes through such a name.
    let is_links = (name.as_bytes().strip_prefix(b"Cu")).is_some_and(looks_random);
    (!is_temp_shaped(name) && !is_links).then_some(file)
}

/// The `F` of `F.Ab12Cd`, as `mkstemp` makes it, and of `F.1234` if that is a file.
fn stem_of_random_name(path: &Path) -> Option<PathBuf> {
    let suffix = path.extension()?.as_bytes();
    let files: Vec<PathBuf> = stems(path.file_name()?)
        .map(|stem| path.with_file_name(stem))
        .collect();
    let existing = (files.iter()).find(|file| file.symlink_metadata().is_ok_and(|it| !it.is_dir()));
    match suffix {
        _ if suffix.iter().all(u8::is_ascii_digit) => existing.cloned(),
        _ if looks_random(suffix) => existing.or(files.first()).cloned(),
        _ => None,
    }
}

/// The pattern that names `path` in the next session too.
///
/// A random part of its name becomes wildcards. For a symlink, which a pattern would follow, one
/// letter goes in brackets.
pub fn lasting_pattern(path: &Path, is_symlink: bool) -> Pattern {
    let (Some(dir), Some(name)) = (path.parent(), path.file_name()) else {
        return Pattern::literal(path);
    };
    let name = name.as_bytes();
    let is_hex = |part: &[u8]| {
        part.iter()
            .all(|&byte| byte.is_ascii_hexdigit() || byte == b'-')
    };
    let is_unique = |part: &[u8]| {
        let has = |class: fn(&u8) -> bool| part.iter().any(class);
        part.len() >= 8 && is_hex(part) && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
    };
    let spell = |part: &[u8]| match (0..part.len())
        .find(|&at| (at == 0 || b"-_".contains(&part[at - 1])) && is_unique(&part[at..]))
    {
        Some(at) => [glob::escape(&part[..at]), vec![b'?'; part.len() - at]].concat(),
        None => glob::escape(part),
    };
    let parts: Vec<_> = name.split(|&byte| byte == b'.').map(spell).collect();
    let text = match name.iter().rposition(u8::is_ascii_alphanumeric) {
        _ if parts.join(&b'.') != glob::escape(name) => parts.join(&b'.'),
        _ if !is_symlink => return Pattern::literal(path),
        Some(at) => [
            glob::escape(&name[..at]),
            vec![b'[', name[at], b']'],
            glob::escape(&name[at + 1..]),
        ]
        .concat(),
        None => [glob::escape(name), vec![b'*']].concat(),
    };
    Pattern::beneath(dir, &[Segment::Glob(text.into())])
}
