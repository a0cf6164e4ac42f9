//! What Landlock and Seatbelt have in common: only the repo is behind the gate, and the command
//! reaches everything else directly.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

use super::Mode;
use super::remedy::REMEDY;
use crate::policy::{Act, Clause, Effect, Outcome, Pattern, Policy, Segment};
use crate::text::printable;

/// The session's own places, which the command may use whatever the policy says.
pub struct OwnPlaces {
    /// Where the repo's mirror is mounted.
    pub view: PathBuf,
    pub temp: PathBuf,
    pub brief: PathBuf,
    pub channel: PathBuf,
    pub terminals: Vec<PathBuf>,
}

/// The grants that the mirror does not serve, but for those of whole git directories.
pub fn grants(policy: &Policy) -> impl Iterator<Item = &Clause> {
    policy.grants().filter(|grant| {
        let root = &grant.pattern.root;
        !root.starts_with(policy.repo()) && !policy.outside_git_dirs().contains(root)
    })
}

/// What a commit in a linked worktree or a submodule changes outside the working directories.
pub fn git_state(policy: &Policy) -> Vec<PathBuf> {
    let git_dirs = policy
        .clauses()
        .iter()
        .filter(|it| it.effect == Effect::GitDir);
    let git_dirs: Vec<&PathBuf> = git_dirs.map(|clause| &clause.pattern.root).collect();
    let mut state = Vec::new();
    for shared in policy.outside_git_dirs() {
        let in_shared = git_dirs
            .iter()
            .filter(|dir| dir.starts_with(shared) && **dir != shared);
        let mut own: Vec<PathBuf> = in_shared.map(|dir| dir.to_path_buf()).collect();
        if own.is_empty() {
            own.push(shared.clone());
        }
        // The index is replaced by rename, which takes the whole directory that it is in.
        own.retain(|dir| policy.judge(&dir.join("index"), Act::Modify).outcome == Outcome::Allow);
        if !own.is_empty() {
            state.extend(["objects", "refs", "logs"].map(|name| shared.join(name)));
        }
        state.extend(own);
    }
    state
}

/// Whether `pattern` may match `dir` or something in it, as against only an ancestor.
pub fn reaches_into(pattern: &Pattern, dir: &Path) -> bool {
    if pattern.root.starts_with(dir) {
        return true;
    }
    let Ok(below) = dir.strip_prefix(&pattern.root) else {
        return false;
    };
    let mut segments = pattern.rest.iter();
    below.iter().all(|name| match segments.clone().next() {
        None => false,
        Some(Segment::AnyDepth) => true,
        Some(Segment::Glob(_)) => segments.next().is_some(),
        Some(Segment::Name(wanted)) => {
            segments.next();
            name.as_encoded_bytes().eq_ignore_ascii_case(wanted)
        }
    })
}

/// The error for a rule that the user set and `mode` cannot enforce.
pub fn unenforceable(mode: Mode, rule: &str, why: &str) -> anyhow::Error {
    let way_on = match mode {
        Mode::Landlock => "drop the rule, or enable the full mode (`writeward doctor` says how)",
        _ => "drop the rule",
    };
    let mode = mode.name();
    anyhow!("{mode} mode cannot enforce {rule}: {why}{REMEDY}{way_on}")
}

/// Fails on the options that need the whole tree behind the mirror.
pub fn check_options(mode: Mode, policy: &Policy, staged: bool) -> Result<()> {
    if policy.hides_home() {
        let why = "it cannot judge or log reads, listings and symlinks outside the repo";
        return Err(unenforceable(mode, "--hide-home", why));
    }
    if let Some(port) = policy
        .published_ports()
        .first()
        .filter(|_| policy.has_proxy())
    {
        let why = "the session has no loopback of its own";
        return Err(unenforceable(mode, &format!("--publish {port}"), why));
    }
    if mode == Mode::Seatbelt && policy.shield().is_some() {
        let why = "any process of the machine could use the proxy, and with it the key";
        return Err(unenforceable(mode, "--shield-keys", why));
    }
    if let Some(device) = policy.devices().first().filter(|_| mode == Mode::Seatbelt) {
        let rule = format!("--device {}", printable(&device.name));
        return Err(unenforceable(
            mode,
            &rule,
            "it cannot tell a disk from another device",
        ));
    }
    let in_repo = |lane: &&PathBuf| lane.starts_with(policy.repo());
    if let Some(lane) = policy.fast_dirs().iter().find(in_repo) {
        let rule = format!("--fast {}", printable(lane));
        return Err(unenforceable(mode, &rule, "it has no lanes"));
    }
    let beyond = (policy.working_dirs().iter())
        .chain(policy.outside_git_dirs())
        .find(|dir| !dir.starts_with(policy.repo()));
    match beyond {
        Some(dir) if staged => {
            let why = format!("{} lies outside the mirror", printable(dir));
            Err(unenforceable(mode, "--stage", &why))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_reaches_only_where_it_could_match() {
        let name = |text: &str| Segment::Name(text.as_bytes().into());
        let glob = || Segment::Glob(b"*.pem"[..].into());
        for (rest, dir, reaches) in [
            (vec![], "/", true),
            (vec![], "/h", true),
            (vec![], "/h/a", false),
            (vec![], "/other", false),
            (vec![glob()], "/h/a", true),
            (vec![glob()], "/h/a/b", false),
            (vec![glob(), name("x")], "/h/a/x", true),
            (vec![glob(), name("x")], "/h/a/y", false),
            (vec![Segment::AnyDepth, glob()], "/h/a/b/c", true),
        ] {
            let root = "/h".into();
            let pattern = Pattern { root, rest };
            let found = reaches_into(&pattern, dir.as_ref());
            assert_eq!(found, reaches, "{pattern:?} in {dir}");
        }
    }
}
