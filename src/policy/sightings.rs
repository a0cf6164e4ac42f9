//! What a session has seen come and go, for the rules that a path alone does not settle.

use std::fs;
use std::path::{Path, PathBuf};

use lru::LruCache;
use parking_lot::Mutex;

use super::git::Claims;

/// Forgetting an entry only ever makes the policy stricter.
const CAPACITY: usize = 16_384;

pub struct Sightings {
    pub bare: Claims,
    checkouts: Mutex<LruCache<PathBuf, ()>>,
    new_dirs: Mutex<LruCache<PathBuf, ()>>,
    rewritten: Mutex<LruCache<PathBuf, ()>>,
}

impl Sightings {
    pub fn new() -> Sightings {
        let empty = || Mutex::new(LruCache::unbounded());
        Sightings {
            bare: Claims::default(),
            checkouts: empty(),
            new_dirs: empty(),
            rewritten: empty(),
        }
    }

    /// `rm -r` may take a checkout's `.git` before its other files, and a stage keeps it off the disk.
    pub fn note_checkout(&self, dir: &Path) {
        remember(&self.checkouts, dir);
    }

    pub fn is_checkout(&self, dir: &Path) -> bool {
        self.checkouts.lock().get(dir).is_some() || exists(&dir.join(".git"))
    }

    /// `git init` in an existing repo starts by writing its config again, unchanged.
    pub fn note_rewritten(&self, config: &Path) {
        remember(&self.rewritten, config);
    }

    pub fn was_rewritten(&self, config: &Path) -> bool {
        self.rewritten.lock().get(config).is_some()
    }

    /// Whether `path` was missing when the session first asked.
    pub fn is_new(&self, path: &Path) -> bool {
        if self.new_dirs.lock().get(path).is_some() {
            return true;
        }
        let missing = fs::symlink_metadata(path)
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
        if missing {
            remember(&self.new_dirs, path);
        }
        missing
    }
}

pub fn exists(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok()
}

fn remember(paths: &Mutex<LruCache<PathBuf, ()>>, path: &Path) {
    let mut paths = paths.lock();
    paths.put(path.to_owned(), ());
    if paths.len() > CAPACITY {
        paths.pop_lru();
    }
}
