//! Dependencies between the crate's modules point one way, as docs/development/architecture.md draws them.

use std::fs;
use std::path::{Path, PathBuf};

/// Each module, and those directly beneath it. It may use all that these may use.
const ARROWS: &[(&str, &[&str])] = &[
    ("cli", &["session"]),
    ("session", &["fuse", "confine", "net", "held", "connect"]),
    ("held", &["changes"]),
    ("connect", &["audit"]),
    ("fuse", &["mirror"]),
    ("mirror", &["disk"]),
    ("changes", &["disk"]),
    ("disk", &["gate"]),
    ("confine", &["gate"]),
    ("net", &["gate"]),
    ("gate", &["advice", "audit", "journal"]),
    ("advice", &["load"]),
    ("load", &["protect"]),
    ("protect", &["policy", "git_index"]),
    ("policy", &["shield", "sys", "text"]),
    ("shield", &["address", "text"]),
    ("audit", &["policy"]),
    ("journal", &["git_index", "text"]),
    ("git_index", &["sys"]),
    ("address", &[]),
    ("sys", &[]),
    ("text", &[]),
];

fn may_use(module: &str, used: &str) -> bool {
    let row = ARROWS.iter().find(|(name, _)| *name == module);
    let (_, beneath) = row.unwrap_or_else(|| panic!("{module} has no place among the arrows"));
    module == used || beneath.iter().any(|lower| may_use(lower, used))
}

/// The modules that `source` names after `crate::`, alone or in braces.
fn used_by(source: &str) -> Vec<&str> {
    let mut used = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let paths = match rest.strip_prefix('{') {
            Some(list) => list.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        };
        let is_end = |it: char| !it.is_alphanumeric() && it != '_';
        used.extend(paths.iter().filter_map(|it| it.trim().split(is_end).next()));
    }
    used.retain(|name| !name.is_empty());
    used
}

/// Checks every file at or beneath `path`, and counts the uses that it found.
fn check(module: &str, path: &Path) -> usize {
    if let Ok(entries) = fs::read_dir(path) {
        return entries.map(|it| check(module, &it.unwrap().path())).sum();
    }
    let source = fs::read_to_string(path).unwrap();
    let used = used_by(&source);
    for name in &used {
        assert!(may_use(module, name), "{} uses {name}", path.display());
    }
    used.len()
}

#[test]
fn no_module_uses_one_above_or_beside_it() {
    let mut uses = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        match path.file_stem().unwrap().to_str().unwrap() {
            "lib" | "main" | "fuzzing" => {}
            module => uses += check(module, &path),
        }
    }
    assert!(uses > 100, "only {uses} uses were found");
}

/// The files at or beneath `path`, with their text.
fn sources(path: &Path) -> Vec<(PathBuf, String)> {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .flat_map(|it| sources(&it.unwrap().path()))
            .collect(),
        Err(_) => vec![(path.to_owned(), fs::read_to_string(path).unwrap())],
    }
}

#[test]
fn judging_touches_no_disk_and_keeps_no_state() {
    let impure = [
        "std::fs",
        "std::env",
        "sys::",
        "canonicalize",
        "metadata()",
        ".exists()",
        ".is_dir()",
        ".is_file()",
        ".is_symlink()",
        "Mutex",
        "RwLock",
        "Atomic",
        "tempfile::",
    ];
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = [sources(&src.join("policy")), sources(&src.join("protect"))].concat();
    assert!(files.len() > 20, "only {} files were found", files.len());
    for (path, source) in files {
        let found = impure.iter().find(|word| source.contains(*word));
        assert_eq!(found, None, "in {}", path.display());
    }
}
