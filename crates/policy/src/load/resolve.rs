//! Follows symlinks at start-up, so that rules hold for the paths that the gate will see.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::glob;
use crate::policy::Policy;
use crate::policy::pattern::{Pattern, Segment};
use crate::policy::symlinks::{self, Crossing, Resolved};

/// Bounds on the search for symlinks, which keep start-up independent of the size of any tree.
const MAX_LISTED: usize = 1024;
const MAX_VISITED: usize = 2 * MAX_LISTED;
const MAX_MATCHES: usize = 256;

#[derive(Default)]
pub struct Resolver {
    entries: FxHashMap<OsString, EntryKind>,
    listings: FxHashMap<OsString, Listing>,
}

#[derive(Default)]
struct Listing {
    /// Its symlinks and directories.
    entries: Vec<(OsString, fs::FileType)>,
    is_cut_short: bool,
}

#[derive(Clone)]
enum EntryKind {
    Directory,
    Link(PathBuf),
    Other,
    Missing,
}

impl Resolver {
    /// It takes the session's own mount for a link to what that shows. A worker that entered the
    /// mount could wait for itself.
    pub fn around(policy: &Policy) -> Resolver {
        let mut resolver = Resolver::default();
        if let Some(mount) = &policy.own_mount {
            resolver.assume_link(&mount.point, &mount.shows);
        }
        resolver
    }

    pub fn resolve(&mut self, path: &Path) -> Resolved {
        // Only paths without symlinks are remembered, so a known parent leaves one name to look up.
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && self
                .entries
                .get(parent.as_os_str())
                .is_some_and(|entry| !matches!(entry, EntryKind::Link(_)))
        {
            let real = parent.join(name);
            if !matches!(self.entry(&real), EntryKind::Link(_)) {
                let links = Vec::new();
                return Resolved { real, links };
            }
        }
        symlinks::follow(path, |link| match self.entry(link) {
            EntryKind::Link(target) => Some(target),
            _ => None,
        })
    }

    pub fn assume_link(&mut self, link: &Path, target: &Path) {
        self.entries
            .insert(link.into(), EntryKind::Link(target.into()));
    }

    pub fn is_dir(&mut self, real: &Path) -> bool {
        matches!(self.entry(real), EntryKind::Directory)
    }

    pub fn links_and_dirs(&mut self, dir: &Path) -> &[(OsString, fs::FileType)] {
        &self
            .listings
            .entry(dir.into())
            .or_insert_with(|| list(dir))
            .entries
    }

    /// `pattern` in each spelling that a symlink gives it, and those symlinks. It looks at the
    /// pattern's matches and at the entries of a directory that it matches; beneath a `**`, only
    /// at the top.
    pub fn spellings(&mut self, pattern: &Pattern) -> (Vec<Pattern>, Vec<PathBuf>) {
        let (mut spellings, mut links) = (Vec::new(), Vec::new());
        let mut unvisited = vec![pattern.clone()];
        for visited in 0..MAX_VISITED {
            let Some(Pattern { root, rest }) = unvisited.pop() else {
                break;
            };
            let resolved = self.resolve(&root);
            let real = Pattern {
                root: resolved.real,
                rest,
            };
            if spellings.contains(&real) {
                continue;
            }
            unvisited.extend(self.one_level_down(&real));
            let is_new = visited == 0 || !resolved.links.is_empty();
            // A history file is often a link to /dev/null.
            let is_device =
                !resolved.links.is_empty() && real.root.parent() == Some(Path::new("/dev"));
            for Crossing { link, through } in resolved.links {
                spellings.push(Pattern {
                    root: through,
                    rest: real.rest.clone(),
                });
                links.push(link);
            }
            if is_new && !is_device {
                spellings.push(real);
            }
        }
        (spellings, links)
    }

    /// The more specific forms of `pattern` that may lead through a symlink.
    fn one_level_down(&mut self, Pattern { root, rest }: &Pattern) -> Vec<Pattern> {
        if !self.is_dir(root) {
            return Vec::new();
        }
        let listing = self
            .listings
            .entry(root.into())
            .or_insert_with(|| list(root));
        let (wanted, tail): (&[u8], _) =
            match rest.strip_prefix(&[Segment::AnyDepth]).unwrap_or(rest) {
                [] => (b"*", &[][..]),
                [Segment::Glob(wanted), tail @ ..] => (wanted, tail),
                from_here @ [Segment::Name(name), ..] => {
                    let mut listed = listing.entries.iter().map(|(name, _)| name);
                    let may_be_there = listing.is_cut_short
                        || listed.any(|it| it.as_bytes().eq_ignore_ascii_case(name));
                    return may_be_there
                        .then(|| Pattern::beneath(root, from_here))
                        .into_iter()
                        .collect();
                }
                [Segment::AnyDepth, ..] => return Vec::new(),
            };
        (listing.entries.iter())
            .filter(|(_, kind)| kind.is_symlink() || !tail.is_empty())
            .map(|(name, _)| name)
            .filter(|name| glob::matches(wanted, name.as_bytes()))
            .map(|name| Pattern::beneath(&root.join(name), tail))
            .collect()
    }

    fn entry(&mut self, path: &Path) -> EntryKind {
        if let Some(known) = self.entries.get(path.as_os_str()) {
            return known.clone();
        }
        let parent = path
            .parent()
            .and_then(|parent| self.entries.get(parent.as_os_str()));
        let entry = match parent {
            Some(EntryKind::Missing | EntryKind::Other) => EntryKind::Missing,
            _ => match fs::symlink_metadata(path) {
                Ok(found) if found.is_dir() => EntryKind::Directory,
                Ok(found) if found.is_symlink() => {
                    fs::read_link(path).map_or(EntryKind::Missing, EntryKind::Link)
                }
                Ok(_) => EntryKind::Other,
                Err(_) => EntryKind::Missing,
            },
        };
        self.entries.insert(path.into(), entry.clone());
        entry
    }
}

fn list(dir: &Path) -> Listing {
    let mut listing = Listing::default();
    let mut entries = fs::read_dir(dir).into_iter().flatten().flatten();
    for entry in entries.by_ref().take(MAX_LISTED) {
        let kind = entry
            .file_type()
            .ok()
            .filter(|it| it.is_dir() || it.is_symlink());
        listing
            .entries
            .extend(kind.map(|kind| (entry.file_name(), kind)));
    }
    listing.is_cut_short = entries.next().is_some();
    listing
}

/// The paths that `pattern` matches on the disk. A name without wildcards need not exist.
pub fn matches_of(pattern: &Path) -> Vec<PathBuf> {
    let step = |dir: &PathBuf, name: &OsStr| -> Vec<PathBuf> {
        if !name.as_bytes().iter().any(|byte| b"*?[".contains(byte)) {
            return vec![dir.join(name)];
        }
        (fs::read_dir(dir).into_iter().flatten().flatten())
            .filter(|entry| glob::matches(name.as_bytes(), entry.file_name().as_bytes()))
            .map(|entry| entry.path())
            .collect()
    };
    pattern.iter().fold(vec![PathBuf::new()], |found, name| {
        found
            .iter()
            .flat_map(|dir| step(dir, name))
            .take(MAX_MATCHES)
            .collect()
    })
}
