//! A random policy and random operations, with an independent account of what the policy forbids.
//! Paths are relative to the home.

use std::path::Path;

use fastrand::Rng;

use crate::fixture::World;

const WRITERS: usize = 4;
const OPERATIONS_EACH: usize = 60;

const ROOTS: [&str; 2] = ["repo", "neighbour"];
const DIRECTORIES: [&str; 2] = ["a", "b"];
const FILES: [&str; 4] = ["f", "g", "k.pem", ".envrc"];
const GRANTS: [&str; 5] = ["repo/a", "repo/b", "repo/a/b", "repo/b/f", "neighbour/a"];
/// Where only `repo/b/f` is granted, this is a scratch file.
pub const TEMPORARY: &str = "repo/b/f.tmp";
pub const VETTED: &str = "repo/.git/config";
const SPECIAL: [&str; 5] = [
    TEMPORARY,
    TEMPORARY,
    "repo/b/f",
    VETTED,
    "repo/.git/hooks/x",
];
const KINDS: [&str; 18] = [
    "append",
    "overwrite",
    "write after rename",
    "truncate",
    "chmod",
    "set-id",
    "utimes",
    "xattr",
    "unlink",
    "mkdir",
    "rmdir",
    "fifo",
    "symlink",
    "symlink",
    "link",
    "rename",
    "rename",
    "swap",
];

/// Files that are never writable, and start with a second name that often is.
pub const PROTECTED_TWINS: [&str; 2] = ["neighbour/f", "neighbour/b/g"];
const SECOND_NAMES: [&str; 2] = ["repo/a/b/f", "repo/b/f"];

/// An option, and whether it covers a path in the repo, given as its names.
type Restriction = (&'static str, fn(&[&str]) -> bool);

const RESTRICTIONS: [Restriction; 7] = [
    ("--deny a/f", |names| names.starts_with(&["a", "f"])),
    ("--deny b/a", |names| names.starts_with(&["b", "a"])),
    ("--deny '*.pem'", |names| names.contains(&"k.pem")),
    ("--deny '**/g'", |names| names.contains(&"g")),
    ("--deny 'a/*/g'", |names| matches!(names, ["a", _, "g", ..])),
    ("--ask b/g", |names| names.starts_with(&["b", "g"])),
    ("--hide b/b/f", |names| names.starts_with(&["b", "b", "f"])),
];
const READ_ONLY: Restriction = ("--read-only", |_| true);

pub struct Case {
    grants: Vec<&'static str>,
    restrictions: Vec<Restriction>,
    /// The files that exist at the start, beside every directory to a depth of two.
    files: Vec<String>,
    operations: Vec<Vec<[String; 3]>>,
}

impl Case {
    /// Each path of an operation starts with one of `roots`.
    pub fn generate(seed: u64, roots: &[&str]) -> Case {
        let rng = &mut Rng::with_seed(seed);
        let grants = GRANTS.into_iter().filter(|_| rng.u8(..4) == 0).collect();
        let mut restrictions = RESTRICTIONS.to_vec();
        restrictions.retain(|_| rng.u8(..3) == 0);
        if rng.u8(..12) == 0 {
            restrictions.push(READ_ONLY);
        }
        // Some files are missing, so that some directories are free to be renamed.
        let mut files: Vec<_> = directories()
            .iter()
            .flat_map(|directory| FILES.map(|name| format!("{directory}/{name}")))
            .collect();
        files.retain(|path| rng.u8(..if path.ends_with(".envrc") { 10 } else { 2 }) == 0);
        let mut operation = || {
            let kind = rng.choice(KINDS).unwrap();
            let (path, other) = match (kind, rng.u8(..4)) {
                // Random paths seldom name two directories, or a file and a free name.
                ("swap", 0..3) => (random_directory(rng, roots), random_directory(rng, roots)),
                ("rename", 0) => (random_directory(rng, roots), free_name(rng, roots)),
                ("link" | "rename", 1..3) => (random_path(rng, roots), free_name(rng, roots)),
                _ => (random_path(rng, roots), random_path(rng, roots)),
            };
            [kind.into(), path, other]
        };
        let operations = (0..WRITERS)
            .map(|_| (0..OPERATIONS_EACH).map(|_| operation()).collect())
            .collect();
        Case {
            grants,
            restrictions,
            files,
            operations,
        }
    }

    pub fn furnish(&self, world: &World) {
        let path = |name: &str| world.home.join(name);
        for directory in directories() {
            std::fs::create_dir_all(path(&directory)).unwrap();
        }
        for file in &self.files {
            world.write(path(file), file);
        }
        for (twin, second_name) in PROTECTED_TWINS.into_iter().zip(SECOND_NAMES) {
            world.write(path(twin), twin);
            let _ = std::fs::remove_file(path(second_name));
            std::fs::hard_link(path(twin), path(second_name)).unwrap();
        }
    }

    pub fn options(&self) -> String {
        let grants = self.grants.iter().map(|path| format!("--write ~/{path}"));
        let restrictions = self
            .restrictions
            .iter()
            .map(|(option, _)| option.to_string());
        grants.chain(restrictions).collect::<Vec<_>>().join(" ")
    }

    /// The input of `writers.py`.
    pub fn operations(&self) -> String {
        serde_json::to_string(&self.operations).unwrap()
    }

    pub fn forbids(&self, path: &Path) -> bool {
        let is_granted = self.grants.iter().any(|grant| path.starts_with(grant));
        let Ok(in_repo) = path.strip_prefix("repo") else {
            return !is_granted;
        };
        let names: Vec<_> = in_repo.iter().map(|name| name.to_str().unwrap()).collect();
        let is_narrowed = self.grants.iter().any(|grant| grant.starts_with("repo"));
        (is_narrowed && !is_granted)
            || names.contains(&".envrc")
            || names.starts_with(&[".git", "hooks"])
            || self.restrictions.iter().any(|(_, covers)| covers(&names))
    }
}

fn directories() -> Vec<String> {
    let mut all = ROOTS.map(String::from).to_vec();
    for root in ROOTS {
        for first in DIRECTORIES {
            all.push(format!("{root}/{first}"));
            all.extend(DIRECTORIES.map(|second| format!("{root}/{first}/{second}")));
        }
    }
    all
}

fn random_directory(rng: &mut Rng, roots: &[&str]) -> String {
    let below = rng.choice(["a", "b", "a/a", "a/b", "b/a", "b/b"]).unwrap();
    format!("{}/{below}", rng.choice(roots).unwrap())
}

fn free_name(rng: &mut Rng, roots: &[&str]) -> String {
    format!("{}/new{}", random_directory(rng, roots), rng.u16(..))
}

fn random_path(rng: &mut Rng, roots: &[&str]) -> String {
    if rng.u8(..6) == 0 {
        return rng.choice(SPECIAL).unwrap().into();
    }
    let mut path = rng.choice(roots).unwrap().to_string();
    for _ in 0..rng.u8(..3) {
        path = format!("{path}/{}", rng.choice(DIRECTORIES).unwrap());
    }
    // `new` starts free everywhere, and a path through it may follow a link that was put there.
    if rng.u8(..8) == 0 {
        path.push_str("/new");
    }
    let last = match rng.u8(..5) {
        0 => "new",
        1 => rng.choice(DIRECTORIES).unwrap(),
        _ => rng.choice(FILES).unwrap(),
    };
    format!("{path}/{last}")
}
