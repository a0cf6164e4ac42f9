//! Finds the git directories of a working directory and what its configuration names, without running git.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::file::read_small;
use super::resolve::Resolver;
use crate::policy::pattern::expand;
use crate::policy::{Act, CheckoutHook, GitDirs, Landmarks, Policy};
use crate::protect::git::config::{self, Setting, parse};
use crate::protect::git::pointer_target;

pub const INCLUDE: &str = "include.path";
/// Keys whose value is a command that git runs in the course of everyday work.
#[rustfmt::skip]
const COMMAND_KEYS: &[&str] = &[
    "hook.*.command", "core.fsmonitor", "core.pager", "core.editor", "core.sshCommand",
    "credential.helper", "credential.*.helper", "diff.external", "diff.*.command", "diff.*.textconv",
    "filter.*.clean", "filter.*.smudge", "filter.*.process", "merge.*.driver",
];
/// As deep as git itself follows includes.
const MAX_INCLUDE_DEPTH: usize = 10;

/// The git directories of the checkout or bare repo at `dir`, if it is one.
pub fn discover(dir: &Path) -> Option<GitDirs> {
    discover_with(&mut Resolver::default(), dir)
}

impl Policy {
    /// Like `discover`, for a thread that serves the session's mount and so must not enter it.
    pub fn git_dirs_at(&self, dir: &Path) -> Option<GitDirs> {
        discover_with(&mut Resolver::around(self), dir)
    }

    /// Whether `path` lies in a working directory, or in a writable worktree of one.
    pub fn is_in_own_checkout(&self, path: &Path) -> bool {
        let is_own = |git: GitDirs| {
            let mut own = self.setup.places.git_dirs.iter().flatten();
            own.any(|it| it.common == git.common)
        };
        self.is_working_state(path)
            || self.is_granted(path, Act::Modify)
                && (path.ancestors().find_map(|it| self.git_dirs_at(it))).is_some_and(is_own)
    }
}

pub fn discover_with(resolver: &mut Resolver, dir: &Path) -> Option<GitDirs> {
    let dot_git = dir.join(".git");
    let mut real_of = |name: &str| resolver.resolve(&dir.join(name)).real;
    let real = real_of(".git");
    let private = match fs::metadata(&real) {
        Ok(entry) if entry.is_dir() => real,
        Ok(_) => follow(resolver, &dot_git, b"gitdir: ")?,
        Err(_) if real_of("HEAD").is_file() && real_of("objects").is_dir() => dir.to_owned(),
        Err(_) => return None,
    };
    let Some(common) = follow(resolver, &private.join("commondir"), b"") else {
        let points_back = private.starts_with(dir)
            || configured_worktree(&private)
                .is_some_and(|tree| resolver.resolve(&tree).real == dir);
        return Some(GitDirs {
            common: private.clone(),
            private,
            points_back,
        });
    };
    let points_back = private.parent() == Some(&common.join("worktrees"))
        && follow(resolver, &private.join("gitdir"), b"").is_some_and(|back| back == dot_git);
    Some(GitDirs {
        private,
        common,
        points_back,
    })
}

/// The real path that the file `pointer` names after `prefix`, if that exists.
fn follow(resolver: &mut Resolver, pointer: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let contents = read_small(&resolver.resolve(pointer).real).ok()??;
    let target = pointer.parent()?.join(pointer_target(&contents, prefix)?);
    Some(resolver.resolve(&target).real).filter(|real| real.exists())
}

/// The hook directories and included files that the configuration `files` name for the checkout at
/// `worktree`, each with its key. Conditional includes count whether or not their condition holds.
pub fn configured_paths(
    files: Vec<(Vec<Setting>, PathBuf)>,
    worktree: &Path,
    home: &Path,
) -> Vec<(&'static str, PathBuf)> {
    let mut found: Vec<(&str, PathBuf)> = Vec::new();
    let mut unread: Vec<_> = files.into_iter().map(|file| (file, 0)).collect();
    while let Some(((settings, file), depth)) = unread.pop() {
        for setting in settings {
            let value = setting.value.strip_prefix(b":(optional)");
            let value = Path::new(OsStr::from_bytes(value.unwrap_or(&setting.value)));
            let from = |base| expand(value, base, home);
            match setting.key.as_str() {
                _ if setting.value.is_empty() => {}
                // Husky's generated hooks in `.husky/_` run the scripts beside that directory.
                "core.hookspath" if value.ends_with(".husky/_") => {
                    found.push((
                        "core.hooksPath",
                        from(worktree).parent().into_iter().collect(),
                    ));
                }
                "core.hookspath" => found.push(("core.hooksPath", from(worktree))),
                "include.path" | "includeif.*.path" => {
                    let included = (INCLUDE, from(file.parent().unwrap_or(worktree)));
                    if depth < MAX_INCLUDE_DEPTH && !found.contains(&included) {
                        unread.push(((read(&included.1), included.1.clone()), depth + 1));
                        found.push(included);
                    }
                }
                key if let Some(key) =
                    COMMAND_KEYS.iter().find(|it| it.eq_ignore_ascii_case(key)) =>
                {
                    let scripts = scripts_of(&setting.value).into_iter();
                    found.extend(scripts.map(|it| (*key, expand(it.as_ref(), worktree, home))));
                }
                _ => {}
            }
        }
    }
    found
}

/// The words of a shell command that name a program by its path, or an interpreter's script.
fn scripts_of(command: &[u8]) -> Vec<String> {
    let command = String::from_utf8_lossy(command).replace(['"', '\'', '!'], "");
    let command = command
        .replace("$(git rev-parse --show-toplevel)", ".")
        .replace("$HOME", "~");
    let script = |part: &str| {
        let mut words = part
            .split_whitespace()
            .filter(|it| !it.starts_with('-') && !it.contains('='));
        let program = words.find(|word| !["exec", "env"].contains(word))?;
        match is_interpreter(program) {
            true => words
                .next()
                .filter(|it| it.contains(['/', '.']))
                .map(str::to_owned),
            false => program.contains('/').then(|| program.to_owned()),
        }
    };
    command.split([';', '&', '|']).filter_map(script).collect()
}

/// Whether `program` runs the script that its first argument names.
pub fn is_interpreter(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    let name = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '.');
    ["sh", "bash", "zsh", "python", "node", "ruby", "perl"].contains(&name)
}

/// The checkout that `core.worktree` names, as it does in a submodule's git directory.
fn configured_worktree(git_dir: &Path) -> Option<PathBuf> {
    let settings = ["config", "config.worktree"]
        .into_iter()
        .flat_map(|name| read(&git_dir.join(name)));
    let setting = settings
        .rev()
        .find(|setting| setting.key == "core.worktree")?;
    Some(git_dir.join(OsStr::from_bytes(&setting.value)))
}

/// A file that cannot be read or parsed stops git too, so it names nothing.
pub fn read(file: &Path) -> Vec<Setting> {
    read_small(file)
        .ok()
        .flatten()
        .and_then(|text| parse(&text))
        .unwrap_or_default()
}

/// The configuration files that git reads in a checkout with these git directories, each with its settings.
pub fn configs(places: &Landmarks, git: Option<&GitDirs>) -> Vec<(Vec<Setting>, PathBuf)> {
    let own = git.into_iter().flat_map(|git| {
        [
            git.common.join("config"),
            git.private.join("config.worktree"),
        ]
    });
    let files = places
        .git_configs
        .iter()
        .cloned()
        .chain(["/etc/gitconfig".into()])
        .chain(own);
    files.map(|file| (read(&file), file)).collect()
}

/// What the settings of the working directories mean for a remote or a checkout that is yet to come.
#[derive(Default)]
pub struct Inherited {
    pub url_rewrites: Vec<(Vec<u8>, Vec<u8>)>,
    pub hooks: Vec<CheckoutHook>,
}

pub fn inherited(places: &Landmarks) -> Inherited {
    let mut found = Inherited::default();
    for git in &places.git_dirs {
        for (settings, file) in configs(places, git.as_ref()) {
            let is_global = git
                .as_ref()
                .is_none_or(|git| !file.starts_with(&git.common));
            found.url_rewrites.extend(config::url_rewrites(&settings));
            for (key, path) in configured_paths(vec![(settings, file)], "".as_ref(), &places.home) {
                let names = || path.components().filter(|it| *it != Component::CurDir);
                if key == INCLUDE {
                    found
                        .url_rewrites
                        .extend(config::url_rewrites(&read(&path)));
                } else if names().all(|it| matches!(it, Component::Normal(_)))
                    && names().count() > 0
                {
                    let path = names().collect();
                    found.hooks.push(CheckoutHook { path, is_global });
                }
            }
        }
    }
    found
}
