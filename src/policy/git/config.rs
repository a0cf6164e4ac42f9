//! Reads git's configuration files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::policy::load::read_small;
use crate::policy::pattern::expand;

/// As deep as git itself follows includes.
const MAX_INCLUDE_DEPTH: usize = 10;

/// One line of a configuration.
#[derive(Debug, PartialEq, Eq)]
pub struct Setting {
    /// `section.name` in lower case, or `section.*.name` if there is a subsection.
    pub key: String,
    pub subsection: Option<Vec<u8>>,
    pub value: Vec<u8>,
}

/// The settings of one file, in order. Includes are not followed.
pub fn parse(text: &[u8]) -> Option<Vec<Setting>> {
    let file = gix_config::File::from_bytes_no_includes(
        text,
        gix_config::file::Metadata::api(),
        Default::default(),
    )
    .ok()?;
    let mut settings = Vec::new();
    for section in file.sections() {
        let header = section.header();
        let subsection = header.subsection_name().map(|name| name.to_vec());
        let middle = if subsection.is_some() { ".*." } else { "." };
        for (name, value) in section.body() {
            let key = format!("{}{middle}{name}", header.name()).to_ascii_lowercase();
            settings.push(Setting {
                key,
                subsection: subsection.clone(),
                value: value.to_vec(),
            });
        }
    }
    Some(settings)
}

/// The hook directories and included files that the configuration `files` name for the checkout at
/// `worktree`, each with its key. Conditional includes count whether or not their condition holds.
pub fn configured_paths(
    files: &[PathBuf],
    worktree: &Path,
    home: &Path,
) -> Vec<(&'static str, PathBuf)> {
    let mut found: Vec<(&str, PathBuf)> = Vec::new();
    let mut unread: Vec<(PathBuf, usize)> = files.iter().map(|file| (file.clone(), 0)).collect();
    while let Some((file, depth)) = unread.pop() {
        for setting in read(&file) {
            let value = Path::new(OsStr::from_bytes(&setting.value));
            let from = |base| expand(value, base, home);
            match setting.key.as_str() {
                _ if setting.value.is_empty() => {}
                "core.hookspath" => found.push(("core.hooksPath", from(worktree))),
                "include.path" | "includeif.*.path" => {
                    let included = ("include.path", from(file.parent().unwrap_or(worktree)));
                    if depth < MAX_INCLUDE_DEPTH && !found.contains(&included) {
                        unread.push((included.1.clone(), depth + 1));
                        found.push(included);
                    }
                }
                _ => {}
            }
        }
    }
    found
}

/// The checkout that `core.worktree` names, as it does in a submodule's git directory.
pub fn configured_worktree(git_dir: &Path) -> Option<PathBuf> {
    let settings = ["config", "config.worktree"]
        .into_iter()
        .flat_map(|name| read(&git_dir.join(name)));
    let setting = settings
        .rev()
        .find(|setting| setting.key == "core.worktree")?;
    fs::canonicalize(git_dir.join(OsStr::from_bytes(&setting.value))).ok()
}

/// A file that cannot be read or parsed stops git too, so it names nothing.
fn read(file: &Path) -> Vec<Setting> {
    read_small(file)
        .ok()
        .flatten()
        .and_then(|text| parse(&text))
        .unwrap_or_default()
}
