//! Random operations on a plain directory and on the mirror, some behind its back, must agree.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::fixture::{World, eventually};

const SEEDS: u64 = 6;
const STEPS: usize = 400;

#[derive(Debug)]
enum Step {
    Write(PathBuf, Vec<u8>),
    Append(PathBuf, Vec<u8>),
    Read(PathBuf),
    Truncate(PathBuf, u64),
    Chmod(PathBuf, u32),
    Touch(PathBuf, u64),
    Mkdir(PathBuf),
    Rmdir(PathBuf),
    Unlink(PathBuf),
    Rename(PathBuf, PathBuf),
    Link(PathBuf, PathBuf),
    Symlink(PathBuf, PathBuf),
    Hold(PathBuf),
    WriteHeld(u64, Vec<u8>),
}

impl Step {
    fn random(rng: &mut fastrand::Rng) -> Self {
        let mut path = || {
            (0..[1, 1, 2, 2, 3][rng.usize(..5)])
                .map(|_| ["a", "b", "c", "d"][rng.usize(..4)])
                .collect::<PathBuf>()
        };
        let (path, other) = (path(), path());
        let bytes = vec![rng.u8(..); [1, 100, 4096, 9000][rng.usize(..4)]];
        match rng.u8(..20) {
            0..3 => Self::Write(path, bytes),
            3 => Self::Append(path, bytes),
            4 | 5 => Self::Read(path),
            6 => Self::Truncate(path, rng.u64(..10_000)),
            7 => Self::Chmod(path, 0o700 | rng.u32(..0o100)),
            8 => Self::Touch(path, rng.u64(..1 << 60)),
            9..12 => Self::Mkdir(path),
            12 => Self::Rmdir(path),
            13 => Self::Unlink(path),
            14 | 15 => Self::Rename(path, other),
            16 => Self::Link(path, other),
            17 => Self::Symlink(path, other),
            18 => Self::Hold(path),
            _ => Self::WriteHeld(rng.u64(..10_000), bytes),
        }
    }

    /// What the step read, or its errno.
    fn apply(&self, top: &Path, held: &mut Option<File>) -> Result<Vec<u8>, Option<i32>> {
        let at = |path| top.join(path);
        let mut run = || -> io::Result<Vec<u8>> {
            match self {
                Self::Read(path) => return fs::read(at(path)),
                Self::Write(path, bytes) => fs::write(at(path), bytes)?,
                Self::Append(path, bytes) => File::options()
                    .append(true)
                    .open(at(path))?
                    .write_all(bytes)?,
                Self::Truncate(path, size) => nix::unistd::truncate(&at(path), *size as i64)?,
                Self::Chmod(path, mode) => {
                    fs::set_permissions(at(path), Permissions::from_mode(*mode))?
                }
                Self::Touch(path, nanos) => {
                    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(*nanos);
                    File::open(at(path))?.set_modified(time)?;
                    assert_eq!(fs::metadata(at(path))?.modified()?, time);
                }
                Self::Mkdir(path) => fs::create_dir(at(path))?,
                Self::Rmdir(path) => fs::remove_dir(at(path))?,
                Self::Unlink(path) => fs::remove_file(at(path))?,
                Self::Rename(from, to) => fs::rename(at(from), at(to))?,
                Self::Link(from, to) => fs::hard_link(at(from), at(to))?,
                Self::Symlink(path, target) => symlink(target, at(path))?,
                Self::Hold(path) => {
                    *held = Some(File::options().read(true).write(true).open(at(path))?)
                }
                Self::WriteHeld(offset, bytes) => {
                    if let Some(file) = held {
                        file.write_all_at(bytes, *offset)?;
                        let stat = file.metadata()?;
                        return Ok(format!("{} {}", stat.size(), stat.nlink()).into_bytes());
                    }
                }
            }
            Ok(Vec::new())
        };
        run().map_err(|error| error.raw_os_error())
    }
}

/// Each path's mode, link count, size and a digest of its contents or target.
fn tree(top: &Path) -> io::Result<BTreeMap<PathBuf, String>> {
    let (mut found, mut pending) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(directory) = pending.pop() {
        for entry in fs::read_dir(directory)? {
            let path = entry?.path();
            let stat = fs::symlink_metadata(&path)?;
            let contents = if stat.is_dir() {
                pending.push(path.clone());
                String::new()
            } else if stat.is_symlink() {
                format!("{:?}", fs::read_link(&path)?)
            } else {
                format!(
                    "{} {}",
                    stat.size(),
                    sha1_smol::Sha1::from(fs::read(&path)?).digest()
                )
            };
            let name = path.strip_prefix(top).unwrap().to_owned();
            found.insert(
                name,
                format!("{:o} {} {contents}", stat.mode(), stat.nlink()),
            );
        }
    }
    Ok(found)
}

#[test]
fn the_mirror_agrees_with_a_plain_directory() {
    let world = World::new();
    world
        .sh("mkdir ~/mount && writeward mount . ~/mount")
        .succeeds();
    for seed in 0..SEEDS {
        let [plain, real, mirror] =
            ["~/plain", ".", "~/mount"].map(|top| world.path(top).join(seed.to_string()));
        fs::create_dir_all(&plain).unwrap();
        fs::create_dir(&mirror).unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut held_plain, mut held_mirror) = (None, None);
        for number in 0..STEPS {
            let step = Step::random(&mut rng);
            let is_behind =
                rng.u8(..10) == 0 && !matches!(step, Step::Hold(_) | Step::WriteHeld(..));
            let context = format!(
                "seed {seed}, step {number}, behind: {is_behind}, {:.60}",
                format!("{step:?}")
            );
            let expected = step.apply(&plain, &mut held_plain);
            let got = step.apply(if is_behind { &real } else { &mirror }, &mut held_mirror);
            assert_eq!(got, expected, "{context}");

            let wanted = tree(&plain).unwrap();
            assert_eq!(
                tree(&real).unwrap(),
                wanted,
                "on the real disk after {context}"
            );
            if is_behind {
                eventually(&format!("the mirror shows {context}"), || {
                    tree(&mirror).is_ok_and(|seen| seen == wanted)
                });
            } else if rng.u8(..4) == 0 {
                assert_eq!(
                    tree(&mirror).unwrap(),
                    wanted,
                    "in the mirror after {context}"
                );
            }
        }
    }
    world.sh("writeward unmount ~/mount").succeeds();
}
