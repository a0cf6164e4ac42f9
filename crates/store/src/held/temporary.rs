//! Keeps what a session leaves in `/tmp` as held state.
//!
//! While it runs, its writes there go to the upper directory of an overlayfs, at the speed of the
//! disk. They are moved into the layer afterwards.

use std::fs as files;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::Result;
use nix::errno::Errno;

use crate::disk::duplicate;
use crate::disk::layer::{Base, HeldLayer, Note, Overlay};
use crate::paths;
use writeward_gate::journal::HeldChange;
use writeward_policy::policy::{Holding, UndoScope};
use writeward_sys::fs::{self, Kind, Stat};

/// A link to each kept entry of `/tmp`, as old as the last session that wrote it.
const INDEX: &str = "temporary";
const OPAQUE: &str = "user.overlay.opaque";

/// What `from` has of files: their bytes on disk. `None` if it has no file or link at all.
pub fn size_of_files(from: &Path) -> Option<u64> {
    let stat = fs::stat(from).ok()?;
    match stat.kind {
        Kind::File | Kind::Symlink => Some(stat.room()),
        Kind::Directory => (entries(from, &stat).ok()?.iter())
            .filter_map(|name| size_of_files(&from.join(name)))
            .reduce(u64::saturating_add),
        _ => None,
    }
}

/// Takes the upper entry `from` into the layer as `path`, or only a copy of it if it is still `in_use`.
pub fn keep(overlay: &Overlay, from: &Path, path: &Path, in_use: bool) -> Result<()> {
    let layer = overlay.layer_for(path);
    let size = size_of_files(from);
    if size.is_none() && layer.entry(path).is_err() {
        return Ok(());
    }
    (layer.quota.take(size.unwrap_or(0))).map_err(|_| Errno::EDQUOT)?;
    let index = layer.dir().join(INDEX);
    let name = &paths::key(path);
    let _ = files::remove_file(index.join(name));
    files::create_dir_all(&index)
        .and_then(|()| std::os::unix::fs::symlink(path, index.join(name)))
        .map_err(fs::errno)?;
    merge(overlay, from, path, in_use)
}

fn merge(overlay: &Overlay, from: &Path, path: &Path, in_use: bool) -> Result<()> {
    let (layer, lower, stat) = (overlay.layer_for(path), overlay.lower(), fs::stat(from)?);
    let real = lower.existing(path)?;
    // A real file that is newer than this one supersedes it.
    let base = real.filter(|real| !real.is_dir() && real.mtime <= stat.ctime);
    let note = Note {
        base: base.map(|real| Base::with_digest(lower, path, &real)),
        ..Note::new(Holding::State)
    };
    if layer.look_up(lower, path).is_ok_and(|it| !it.is_current) {
        // The session has not seen this copy, so it did not mean to replace or remove it.
        save_all(overlay, path)?;
        layer.edit()?.set_aside(path)?;
    }
    match stat.kind {
        // That is how overlayfs marks a removal. One of a real file is not kept.
        Kind::CharDevice => {
            save_all(overlay, path)?;
            layer.edit()?.erase(path)
        }
        Kind::File | Kind::Symlink => {
            let draft = layer.draft();
            if in_use {
                duplicate(from, &stat, &draft)?;
                // A later copy must not pass for a loss of this one.
                save(overlay, path)?;
            }
            save_all(overlay, path)?;
            layer
                .edit()?
                .put(path, Some(&note), if in_use { &draft } else { from })
        }
        Kind::Directory => {
            let names = entries(from, &stat)?;
            let was_file = layer.entry(path).is_ok_and(|it| !it.is_dir());
            let directory = files::File::open(from).map_err(fs::errno)?;
            if was_file || fs::xattr::value(directory.as_fd(), OPAQUE.as_ref()).is_some() {
                save_all(overlay, path)?;
                layer.edit()?.erase(path)?;
            }
            let editor = layer.edit()?;
            editor.scaffold(path)?;
            if !real.is_some_and(|real| real.is_dir()) {
                editor.set_note(path, Some(&note))?;
                editor.own_directory(path, stat.mode & 0o777 | 0o700)?;
            }
            drop(editor);
            (names.iter()).try_for_each(|it| merge(overlay, &from.join(it), &path.join(it), in_use))
        }
        _ => Ok(()),
    }
}

/// Saves what the layer has at and beneath `top`. The session may have moved it into the repo, which
/// from `/tmp` is a copy and a removal, and undo must then be able to bring it back.
fn save_all(overlay: &Overlay, top: &Path) -> Result<()> {
    let mut saved = Ok(());
    overlay.layer_for(top).any_beneath(top, |path, _| {
        saved = save(overlay, path);
        saved.is_err()
    });
    saved
}

fn save(overlay: &Overlay, path: &Path) -> Result<()> {
    let (layer, journal) = (overlay.layer_for(path), overlay.viewer().gate.journal());
    let change = HeldChange {
        path,
        stored: Some(&layer.stored(path)),
        scope: UndoScope::Losses,
        program: None,
        is_last_use: true,
        is_foreign: false,
    };
    let saved = journal.map(|it| it.before_held(&change, || serde_json::json!(layer.about(path))));
    saved.unwrap_or(Ok(())).map_err(|_| Errno::EDQUOT)
}

fn entries(directory: &Path, stat: &Stat) -> Result<Vec<std::ffi::OsString>> {
    if stat.mode & 0o700 != 0o700 {
        fs::chmod(fs::pin(directory)?.as_fd(), stat.mode | 0o700)?;
    }
    fs::read_dir(directory)
}

/// The kept entries of `/tmp` that no session has written for `age`.
pub fn older_than(layer: &HeldLayer, age: Duration) -> Vec<PathBuf> {
    let links = files::read_dir(layer.dir().join(INDEX))
        .into_iter()
        .flatten();
    let old_target = |link: files::DirEntry| {
        let written = link.metadata().ok()?.modified().ok()?;
        (written.elapsed().unwrap_or_default() >= age)
            .then(|| files::read_link(link.path()).ok())?
    };
    let targets = links.flatten().filter_map(old_target);
    targets.filter(|path| layer.entry(path).is_ok()).collect()
}
