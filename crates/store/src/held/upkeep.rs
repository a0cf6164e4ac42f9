//! Takes entries out of a layer: what a person drops, what makes no difference, and old caches.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::{HeldItem, Holdings, links};
use crate::disk::layer::{Editor, EntryDraft, Form, HeldLayer, Overlay, SavedEntry};
use crate::paths::with_ancestors;
use writeward_policy::policy::Holding;
use writeward_sys::text::printable;

/// Forgets the `items`, which are sorted, and a database's other files with each.
pub fn drop_items(holdings: &Holdings, items: &[HeldItem]) -> Result<()> {
    let (layer, mut paths) = (holdings.layer, BTreeSet::new());
    for item in items.iter().filter(|item| item.saved_entry.is_none()) {
        let members = layer.database_files(&item.path);
        let is_open = |stat| layer.is_open_database(&members[0], &stat);
        ensure!(
            members.len() == 1 || !layer.entry(&members[0]).is_ok_and(is_open),
            "a session has the database {} open, so nothing was dropped; drop it when that has \
             closed it",
            printable(&members[0])
        );
        paths.extend(members);
    }
    let mut saved_entries = items.iter().filter_map(|item| item.saved_entry.as_ref());
    saved_entries.try_for_each(SavedEntry::discard)?;
    let mut tops: Vec<&Path> = paths.iter().map(PathBuf::as_path).collect();
    tops.retain(|path| path.parent().is_none_or(|parent| !paths.contains(parent)));
    let caches = layer.cache_roots();
    let is_cache = |path: &Path| caches.iter().any(|root| path.starts_with(root));
    layer.note_drops(&Vec::from_iter(
        tops.iter().copied().filter(|it| !is_cache(it)),
    ))?;
    let above = with_ancestors(tops.iter().filter_map(|path| path.parent()));
    let above: BTreeSet<&Path> = above
        .into_iter()
        .filter(|it| !paths.contains(*it))
        .collect();
    for path in paths.iter().rev() {
        forget(&holdings.layer.edit()?, path)?;
    }
    // A directory that was made for them goes with its last entry, and a deleted one comes back.
    for dir in above.iter().rev() {
        let editor = holdings.layer.edit()?;
        let is_spent = editor
            .entry(dir)
            .is_ok_and(|stat| editor.form(dir, &stat) != Form::Scaffold);
        if is_spent && editor.children(dir).is_empty() {
            forget(&editor, dir)?;
        }
    }
    tidy(holdings, paths.into_iter().collect());
    Ok(())
}

/// A directory stays as a scaffold, since a live session may be watching it.
fn forget(editor: &Editor, path: &Path) -> io::Result<()> {
    Ok(match editor.entry(path) {
        Ok(stat) if stat.is_dir() => editor.turn_into_scaffold(path),
        _ => editor.erase(path),
    }?)
}

/// Removes those of `paths` that make no difference, and the scaffolds that this empties.
///
/// It does nothing while a session runs, since that may have any of them open.
pub fn tidy(holdings: &Holdings, paths: Vec<PathBuf>) {
    let layer = holdings.layer;
    layer.if_alone(|| {
        layer.clear_drafts();
        let caches = layer.cache_roots();
        let mut all = Vec::from_iter(with_ancestors(paths.iter().map(PathBuf::as_path)));
        all.retain(|path| path.parent().is_some());
        all.sort_unstable_by_key(|path| (path.as_os_str().len(), path.as_os_str()));
        // All are judged before any goes, since a database is judged with its side files.
        let is_void = |path: &&Path| match layer.look_up(holdings.lower, path) {
            Ok(_) => holdings.item(path, &caches).is_none(),
            Err(_) => layer.entry(path).is_err(),
        };
        let void: Vec<&Path> = all.into_iter().rev().filter(is_void).collect();
        let Ok(editor) = layer.edit() else { return };
        for path in void.into_iter().filter(|it| editor.children(it).is_empty()) {
            if editor.erase(path).is_ok() {
                editor.unlist(path);
            }
        }
    });
}

/// Like `tidy`, for one of the layers of a session that has ended.
pub fn tidy_after(overlay: &Overlay, layer: &HeldLayer, mut paths: Vec<PathBuf>) {
    // Beneath a stage, the repo's layer would be judged by files that are not on the real disk.
    paths.retain(|path| std::ptr::eq(overlay.layer_for(path), layer));
    let holdings = Holdings {
        layer,
        lower: overlay.lower(),
        checkout: None,
    };
    tidy(&holdings, paths);
}

/// Like `tidy`, for the whole layer. It also measures the layer afresh.
pub fn tidy_all(holdings: &Holdings) {
    let mut paths = holdings.layer.listed();
    holdings.layer.any_beneath(Path::new("/"), |path, _| {
        paths.push(path.to_owned());
        false
    });
    tidy(holdings, paths);
    holdings.layer.quota.measure();
}

/// Removes these items of caches, unless another process has the layer open. Whole directories leave
/// by one rename each, so that a kill leaves no half of a package for a tool to trust.
pub fn collect(holdings: &Holdings, caches: &[HeldItem]) -> io::Result<()> {
    let layer = holdings.layer;
    let going: FxHashSet<&Path> = caches.iter().map(|it| &*it.path).collect();
    let take_out = || -> io::Result<Vec<EntryDraft>> {
        let (mut pending, mut taken) = (layer.cache_roots(), Vec::new());
        let mut staying: Vec<_> = pending.iter().flat_map(|it| holdings.beneath(it)).collect();
        staying.retain(|item| item.saved_entry.is_none() && !going.contains(&*item.path));
        let staying = with_ancestors(staying.iter().map(|it| &*it.path));
        let editor = layer.edit()?;
        while let Some(path) = pending.pop() {
            match staying.contains(&*path) {
                true => pending.extend(editor.children(&path)),
                false => taken.extend(editor.take_out(&path)?),
            }
        }
        let gone = going.iter().filter(|path| editor.entry(path).is_err());
        gone.copied()
            .try_for_each(|path| editor.forget_about(path))?;
        Ok(taken)
    };
    let taken = layer.if_alone(take_out).transpose()?;
    drop(taken);
    (caches.iter().filter_map(|item| item.saved_entry.as_ref())).try_for_each(SavedEntry::discard)
}

/// What is held as a cache, but for what a landed link needs.
pub fn caches(holdings: &Holdings) -> Vec<HeldItem> {
    let roots = holdings.layer.cache_roots();
    let mut items: Vec<HeldItem> = roots
        .iter()
        .flat_map(|root| holdings.beneath(root))
        .collect();
    let needed = links::needed(holdings.layer);
    let is_needed =
        |path: &Path| (needed.iter()).any(|it| path.starts_with(it) || it.starts_with(path));
    items.retain(|item| item.holding == Holding::Cache && !is_needed(&item.path));
    items
}
