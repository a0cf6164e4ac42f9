//! A tree in memory, and the pieces of text by which contents are followed from file to file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use writeward_store::disk::Disk;
use writeward_sys::fs::{self, Kind, Stat};

/// Changes to it land and are saved, but for protected names.
pub const WORK: &str = "repo/work";
/// Git directories come and go in it. Nothing moves across its edge, as that would change what is
/// protected.
pub const NESTED: &str = "repo/nested";
pub const REPO: &str = "repo";
pub const GRANT: &str = "grant";
pub const STATE: &str = ".tool";
pub const CACHE: &str = ".cache/t";
pub const ZONES: [&str; 5] = [WORK, NESTED, GRANT, STATE, CACHE];

/// Each write has a number of its own, between two of these.
const QUOTE: char = '%';

pub type Tokens = BTreeSet<u64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: Kind,
    pub mode: u32,
    /// A file's contents or a link's target.
    pub text: String,
}

/// The zones of one home, by paths relative to it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot(pub BTreeMap<PathBuf, Node>);

pub fn token(number: u64) -> String {
    format!("{QUOTE}{number}{QUOTE}")
}

pub fn tokens_in(text: &str) -> impl Iterator<Item = u64> {
    text.split(QUOTE).filter_map(|piece| piece.parse().ok())
}

/// All that is in the files and links at or beneath `top`.
pub fn tokens_beneath(top: &Path) -> Tokens {
    places_beneath(top).into_keys().collect()
}

/// The same, each with an entry that has it.
pub fn places_beneath(top: &Path) -> BTreeMap<u64, PathBuf> {
    let (mut places, mut bytes) = (BTreeMap::new(), Vec::new());
    let found = top.symlink_metadata();
    let mut pending = Vec::from_iter(found.map(|it| (top.to_owned(), it.file_type())));
    while let Some((path, kind)) = pending.pop() {
        bytes.clear();
        if kind.is_dir() {
            let entries = path.read_dir().into_iter().flatten().flatten();
            pending.extend(entries.map(|it| (it.path(), it.file_type().unwrap())));
        } else if kind.is_file() {
            let _ = File::open(&path).and_then(|it| it.take(u64::MAX).read_to_end(&mut bytes));
        } else if let Ok(target) = path.read_link() {
            bytes.extend(target.as_os_str().as_encoded_bytes());
        }
        places.extend(tokens_in(&String::from_utf8_lossy(&bytes)).map(|it| (it, path.clone())));
    }
    places
}

impl Snapshot {
    pub fn of(disk: &dyn Disk, home: &Path) -> Snapshot {
        Snapshot::default().refreshed(disk, home, &ZONES.map(PathBuf::from))
    }

    /// Like `of`, but it reads only what is at or beneath `names`, and the directories above them.
    pub fn refreshed(&self, disk: &dyn Disk, home: &Path, names: &[PathBuf]) -> Snapshot {
        let mut tree = self.clone();
        for name in names {
            let is_in_zone = |it: &&Path| ZONES.iter().any(|zone| it.starts_with(zone));
            for above in name.ancestors().take_while(is_in_zone) {
                let found = disk.existing(&home.join(above)).unwrap();
                match found.filter(|it| above != name && it.is_dir()) {
                    Some(Stat { kind, mode, .. }) => {
                        let text = String::new();
                        tree.0.insert(above.to_owned(), Node { kind, mode, text });
                    }
                    None => {
                        tree.0.retain(|it, _| !it.starts_with(above));
                        found.inspect(|stat| tree.read(disk, home, above.to_owned(), stat));
                    }
                }
            }
        }
        tree
    }

    fn read(&mut self, disk: &dyn Disk, home: &Path, name: PathBuf, stat: &Stat) {
        let (path, mut entries, mut bytes) = (home.join(&name), Vec::new(), Vec::new());
        let mut read = || -> nix::Result<()> {
            match stat.kind {
                Kind::File => {
                    bytes.resize(stat.size as usize + 1, 0);
                    let size = disk.open(&path)?.read(&mut bytes).unwrap();
                    assert_eq!(size as u64, stat.size, "the size of {name:?}");
                    bytes.pop();
                }
                Kind::Symlink => bytes = fs::read_link(&disk.locate(&path)?)?.into_encoded_bytes(),
                Kind::Directory => disk.list(&path, 0, &mut |entry| {
                    if entry.name != "." && entry.name != ".." {
                        entries.push((name.join(entry.name), (entry.stat)().unwrap()));
                    }
                    true
                })?,
                _ => {}
            }
            Ok(())
        };
        read().unwrap_or_else(|error| panic!("cannot read {name:?}: {error}"));
        let (kind, mode, text) = (stat.kind, stat.mode, String::from_utf8(bytes).unwrap());
        let earlier = self.0.insert(name.clone(), Node { kind, mode, text });
        assert!(earlier.is_none(), "{name:?} is listed twice");
        for (name, stat) in entries {
            self.read(disk, home, name, &stat);
        }
    }

    /// Makes the zones of `home`, which have `old`, equal to this.
    pub fn write_over(&self, old: &Snapshot, home: &Path) {
        for zone in ZONES {
            let new = self.within(zone);
            if new == old.within(zone) {
                continue;
            }
            fs::tree::remove_tree(&home.join(zone)).unwrap();
            for (name, node) in &new.0 {
                let path = home.join(name);
                match node.kind {
                    Kind::Directory => std::fs::create_dir_all(path).unwrap(),
                    Kind::File => std::fs::write(path, &node.text).unwrap(),
                    Kind::Symlink => std::os::unix::fs::symlink(&node.text, path).unwrap(),
                    _ => nix::unistd::mkfifo(&path, nix::sys::stat::Mode::empty()).unwrap(),
                }
            }
            for (name, node) in new.0.iter().filter(|(_, it)| it.kind != Kind::Symlink) {
                let mode = PermissionsExt::from_mode(node.mode);
                std::fs::set_permissions(home.join(name), mode).unwrap();
            }
        }
    }

    pub fn kind(&self, name: &Path) -> Option<Kind> {
        self.0.get(name).map(|node| node.kind)
    }

    pub fn only(&self, keeps: impl Fn(&Path, &Node) -> bool) -> Snapshot {
        let kept = self.0.iter().filter(|(name, node)| keeps(name, node));
        Snapshot(
            kept.map(|(name, node)| (name.clone(), node.clone()))
                .collect(),
        )
    }

    pub fn within(&self, top: impl AsRef<Path>) -> Snapshot {
        self.only(|name, _| name.starts_with(&top))
    }

    pub fn tokens(&self) -> Tokens {
        self.0
            .values()
            .flat_map(|node| tokens_in(&node.text))
            .collect()
    }

    pub fn differences<'a>(&'a self, other: &'a Snapshot) -> impl Iterator<Item = String> {
        let names: BTreeSet<&PathBuf> = self.0.keys().chain(other.0.keys()).collect();
        let describe = |node: Option<&Node>| match node {
            Some(it) => {
                let tokens = Vec::from_iter(tokens_in(&it.text));
                format!("{:?} {:o} {tokens:?}", it.kind, it.mode)
            }
            None => "missing".to_owned(),
        };
        names.into_iter().filter_map(move |name| {
            let (own, other) = (self.0.get(name), other.0.get(name));
            (own != other)
                .then(|| format!("{name:?} is {}, not {}", describe(own), describe(other)))
        })
    }

    #[track_caller]
    pub fn assert_is(&self, expected: &Snapshot, what: &str) {
        let differences = || Vec::from_iter(self.differences(expected)).join("\n  ");
        assert!(self == expected, "{what}:\n  {}", differences());
    }
}
