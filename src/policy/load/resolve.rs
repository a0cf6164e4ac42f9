//! Follows symlinks at start-up, so that rules hold for the paths that the gate will see.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::policy::glob;
use crate::policy::pattern::{Pattern, Segment};

/// The kernel's own limit for one path.
const MAX_LINKS: usize = 40;
/// Bounds on the search for symlinks, which keep start-up independent of the size of any tree.
const MAX_LISTED: usize = 1024;
const MAX_VISITED: usize = 2 * MAX_LISTED;

#[derive(Default)]
pub struct Resolver {
    entries: FxHashMap<OsString, Entry>,
    listings: FxHashMap<OsString, Listing>,
}

#[derive(Default)]
struct Listing {
    links: Vec<OsString>,
    dirs: Vec<OsString>,
    is_cut_short: bool,
}

#[derive(Clone)]
enum Entry {
    Directory,
    Link(PathBuf),
    Other,
    Missing,
}

pub struct Resolved {
    /// Free of symlinks and `..`, whether or not it exists.
    pub real: PathBuf,
    pub links: Vec<Crossing>,
}

/// A symlink on the way to a path.
pub struct Crossing {
    pub link: PathBuf,
    /// The path as it is spelled through the link.
    pub through: PathBuf,
}

impl Resolver {
    pub fn resolve(&mut self, path: &Path) -> Resolved {
        let mut links = Vec::new();
        // Only real paths have entries, so most patterns need a single look.
        if let (Some(parent), Some(name)) = (path.parent(), path.file_name())
            && self
                .entries
                .get(parent.as_os_str())
                .is_some_and(|entry| !matches!(entry, Entry::Link(_)))
        {
            let real = parent.join(name);
            if !matches!(self.entry(&real), Entry::Link(_)) {
                return Resolved { real, links };
            }
        }
        let mut path = path.to_owned();
        'restart: loop {
            let mut real = PathBuf::from("/");
            let mut rest = path.components();
            while let Some(component) = rest.next() {
                match component {
                    Component::Normal(name) => real.push(name),
                    Component::ParentDir => drop(real.pop()),
                    _ => {}
                }
                if let Entry::Link(target) = self.entry(&real)
                    && links.len() < MAX_LINKS
                {
                    let next = real
                        .parent()
                        .unwrap_or(&real)
                        .join(target)
                        .join(rest.as_path());
                    links.push(Crossing {
                        through: real.components().chain(rest).collect(),
                        link: real,
                    });
                    path = next;
                    continue 'restart;
                }
            }
            return Resolved { real, links };
        }
    }

    pub fn is_dir(&mut self, real: &Path) -> bool {
        matches!(self.entry(real), Entry::Directory)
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
                    let mut listed = listing.links.iter().chain(&listing.dirs);
                    let may_be_there = listing.is_cut_short
                        || listed.any(|it| it.as_bytes().eq_ignore_ascii_case(name));
                    return may_be_there
                        .then(|| Pattern::beneath(root, from_here))
                        .into_iter()
                        .collect();
                }
                [Segment::AnyDepth, ..] => return Vec::new(),
            };
        let dirs = if tail.is_empty() {
            &[][..]
        } else {
            &listing.dirs
        };
        let names = dirs
            .iter()
            .chain(&listing.links)
            .filter(|name| glob::matches(wanted, name.as_bytes()));
        names
            .map(|name| Pattern::beneath(&root.join(name), tail))
            .collect()
    }

    fn entry(&mut self, path: &Path) -> Entry {
        if let Some(known) = self.entries.get(path.as_os_str()) {
            return known.clone();
        }
        let parent = path
            .parent()
            .and_then(|parent| self.entries.get(parent.as_os_str()));
        let entry = match parent {
            Some(Entry::Missing | Entry::Other) => Entry::Missing,
            _ => match fs::symlink_metadata(path) {
                Ok(found) if found.is_dir() => Entry::Directory,
                Ok(found) if found.is_symlink() => {
                    fs::read_link(path).map_or(Entry::Missing, Entry::Link)
                }
                Ok(_) => Entry::Other,
                Err(_) => Entry::Missing,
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
        match entry.file_type() {
            Ok(kind) if kind.is_dir() => listing.dirs.push(entry.file_name()),
            Ok(kind) if kind.is_symlink() => listing.links.push(entry.file_name()),
            _ => {}
        }
    }
    listing.is_cut_short = entries.next().is_some();
    listing
}
