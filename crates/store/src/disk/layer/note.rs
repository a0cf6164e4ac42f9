//! What is remembered about a held entry, beyond the entry itself.

use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::Result;
use serde::{Deserialize, Serialize};

use crate::disk::Disk;
use writeward_gate::journal::{KindName, Stamp};
use writeward_policy::policy::Holding;
use writeward_policy::protect::{HeldKeys, Reach};
use writeward_sys::fs::{self, Kind, Stat, errno};
use writeward_sys::text::Name;

const SECOND: i64 = 1_000_000_000;
/// A larger file is known by its times alone.
const MAX_DIGESTED: u64 = 4 << 20;
/// It begins the digest of a directory. Release 0.2.0 wrote none, and digested all of each entry's
/// times, which also change when an entry is linked or a subdirectory is used.
const TREE: &str = "tree:";

/// An entry has a note if it covers a real one, or is protected. The rest of a cache has none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub holding: Holding,
    /// The real entry that it covers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<Base>,
    /// For a protected file or a setting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    /// The held mode of a real directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<u32>,
    /// For a database: its real write-ahead log and rollback journal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sides: Option<[Option<Base>; 2]>,
    /// For a vetted file: all that the copy has over the real file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<HeldKeys>,
    /// The policy would let it land, but something held is in its way.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub implied: bool,
    /// It was moved here from a place that is never collected, and may be the only copy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved_in: bool,
}

/// Who last wrote a protected file or a setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Author {
    pub session: String,
    pub time: jiff::Timestamp,
    pub program: Option<Name<'static>>,
    /// Only in notes from 0.2.0, whose narrow sessions wrote to the repo's own layer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reach: Option<Reach>,
    /// The checkout that the path belongs to, unless all of the repo's worktrees share it.
    pub checkout: Option<Name<'static>>,
}

/// How a real entry looked when the layer covered it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredBase", into = "StoredBase")]
pub struct Base {
    pub stamp: Stamp,
    /// Of a file's contents, a link's target, or everything beneath a directory.
    digest: Option<String>,
}

/// A note has only a part of the stamp, with its times in seconds and nanoseconds.
#[derive(Serialize, Deserialize)]
struct StoredBase {
    #[serde(with = "KindName")]
    kind: Kind,
    mode: u32,
    ino: u64,
    size: u64,
    mtime: (i64, i64),
    ctime: (i64, i64),
    #[serde(default, skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
}

impl From<Base> for StoredBase {
    fn from(Base { stamp, digest }: Base) -> StoredBase {
        let split = |time: i64| (time.div_euclid(SECOND), time.rem_euclid(SECOND));
        StoredBase {
            kind: stamp.kind,
            mode: stamp.mode,
            ino: stamp.ino,
            size: stamp.size,
            mtime: split(stamp.mtime),
            ctime: split(stamp.ctime),
            digest,
        }
    }
}

impl From<StoredBase> for Base {
    fn from(stored: StoredBase) -> Base {
        let join = |time: (i64, i64)| time.0.saturating_mul(SECOND).saturating_add(time.1);
        let stamp = Stamp {
            kind: stored.kind,
            mode: stored.mode,
            uid: 0,
            gid: 0,
            nlink: 1,
            ino: stored.ino,
            size: stored.size,
            mtime: join(stored.mtime),
            ctime: join(stored.ctime),
            staged: None,
        };
        let digest = stored.digest;
        Base { stamp, digest }
    }
}

impl Note {
    pub fn new(holding: Holding) -> Note {
        Note {
            holding,
            base: None,
            author: None,
            mode: None,
            sides: None,
            keys: None,
            implied: false,
            moved_in: false,
        }
    }

    /// Whether a program may run or obey the entry at `path` without being told to.
    pub fn runs_by_itself(&self, path: &Path) -> bool {
        self.holding.is_listed()
            && !self.keys.as_ref().is_some_and(HeldKeys::are_only_trust)
            && !(self.holding == Holding::Settings && path.ends_with("trustedFolders.json"))
    }

    /// Whether it says no more than a missing note would.
    pub(super) fn is_blank(&self) -> bool {
        *self == Note::new(self.holding)
    }
}

impl Base {
    /// Known by its times alone, which is cheap.
    pub fn from_stat(real: &Stat) -> Base {
        Base {
            stamp: Stamp::from(*real),
            digest: None,
        }
    }

    /// Known by its contents too, so that a file which is saved again unchanged still matches.
    pub fn with_digest(disk: &dyn Disk, path: &Path, real: &Stat) -> Base {
        Base {
            digest: digest(disk, path, real, TREE).ok().flatten(),
            ..Base::from_stat(real)
        }
    }

    /// Whether `found`, which is at `path`, is still this entry.
    pub fn matches(&self, disk: &dyn Disk, path: &Path, found: &Stat) -> bool {
        let (then, now) = (self.stamp, Stamp::from(*found));
        match self.digest {
            // Package managers link to their caches' files, which moves the change time.
            None => (then.kind, then.mode) == (now.kind, now.mode) && then.is_unwritten_in(&now),
            Some(_) if !found.is_dir() && Stamp::same(Some(then), Some(now)) => true,
            Some(_) => self.has_contents_of(disk, path, found),
        }
    }

    /// Whether `found` is known to have this entry's mode and contents, wherever it is.
    pub fn has_contents_of(&self, disk: &dyn Disk, path: &Path, found: &Stat) -> bool {
        let Some(then) = &self.digest else {
            return false;
        };
        let prefix = if then.starts_with(TREE) { TREE } else { "" };
        (self.stamp.kind, self.stamp.mode) == (found.kind, found.mode)
            && (found.is_dir() || self.stamp.size == found.size)
            && digest(disk, path, found, prefix).is_ok_and(|now| now == self.digest)
    }

    pub fn has_digest(&self) -> bool {
        self.digest.is_some()
    }
}

fn digest(disk: &dyn Disk, path: &Path, found: &Stat, prefix: &str) -> Result<Option<String>> {
    let mut hash = sha1_smol::Sha1::new();
    match found.kind {
        Kind::File if found.size <= MAX_DIGESTED => {
            let mut bytes = Vec::new();
            (disk.open(path)?.take(MAX_DIGESTED + 1))
                .read_to_end(&mut bytes)
                .map_err(errno)?;
            hash.update(&bytes);
        }
        Kind::Symlink => hash.update(fs::read_link(&disk.locate(path)?)?.as_bytes()),
        Kind::Directory => {
            let mut pending = vec![path.to_owned()];
            while let Some(directory) = pending.pop() {
                let mut names = disk.names(&directory)?;
                names.sort_unstable();
                for child in names.iter().map(|name| directory.join(name)) {
                    let stat = disk.stat(&child)?;
                    let mut entry = Base::from_stat(&stat);
                    if prefix == TREE {
                        entry.stamp.ctime = 0;
                        if stat.is_dir() {
                            (entry.stamp.ino, entry.stamp.size, entry.stamp.mtime) = (0, 0, 0);
                        }
                    }
                    hash.update(child.as_os_str().as_bytes());
                    hash.update(&serde_json::to_vec(&entry).unwrap_or_default());
                    pending.extend(stat.is_dir().then_some(child));
                }
            }
            return Ok(Some(format!("{prefix}{}", hash.digest())));
        }
        _ => return Ok(None),
    }
    Ok(Some(hash.digest().to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::disk::Real;

    /// A base as release 0.2.0 wrote it, without the closing brace.
    fn released_form(path: &Path, kind: &str) -> String {
        let Stat {
            mode,
            size,
            identity,
            mtime,
            ctime,
            ..
        } = fs::stat(path).unwrap();
        format!(
            r#"{{"kind":"{kind}","mode":{mode},"ino":{},"size":{size},"mtime":[{},{}],"ctime":[{},{}]"#,
            identity.inode, mtime.seconds, mtime.nanos, ctime.seconds, ctime.nanos
        )
    }

    #[test]
    fn a_directorys_digest_from_0_2_0_matches_until_an_entry_changes() {
        let dir = tempfile::tempdir().unwrap();
        let top = &dir.path().canonicalize().unwrap();
        let file = top.join("a");
        std::fs::write(&file, "old").unwrap();
        let digested = format!("{}{}}}", file.display(), released_form(&file, "file"));
        let digest = sha1_smol::Sha1::from(digested).digest();
        let stored = format!(
            r#"{},"digest":"{digest}"}}"#,
            released_form(top, "directory")
        );
        let base: Base = serde_json::from_str(&stored).unwrap();

        let matches = || base.matches(&Real::new(None), top, &fs::stat(top).unwrap());
        assert!(matches());
        std::fs::write(&file, "newer").unwrap();
        assert!(!matches());
    }
}
