//! Built-in protection at any depth of a working directory, and its exemptions.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use super::Policy;
use super::clause::Effect;
use super::index::{Hits, Subject};
use super::pattern::{Pattern, Segment, Written};
use super::trie::{Relation, Trie};
use super::verdict::{Act, Outcome, Rule, RuleKind, Verdict, Vetting};

/// Files that an agent, shell or editor runs when it is next started in their directory.
pub const PROTECTED_NAMES: &[&str] = &[
    ".claude/settings*.json",
    ".claude/commands",
    ".claude/agents",
    ".claude/skills",
    ".claude/hooks",
    ".claude/plugins",
    ".claude/workflows",
    ".claude/scheduled_tasks.json",
    ".claude/launch.json",
    ".claude/routines",
    ".mcp.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".codex/rules",
    ".agents/skills",
    ".gemini/settings.json",
    "opencode.json",
    "opencode.jsonc",
    ".opencode",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".aider.conf.yml",
    ".envrc",
    ".vscode/tasks.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".devcontainer",
    ".devcontainer.json",
    ".writeward.toml",
];

/// Directories that package managers fill with other people's trees, protected names included.
const DEPENDENCY_DIRS: &[&str] = &[
    "node_modules",
    "bower_components",
    ".pnpm-store",
    ".npm",
    ".venv",
    "venv",
    "site-packages",
    "__pypackages__",
    ".tox",
    ".nox",
    ".cache",
    ".uv-cache",
];

struct Names {
    trie: Trie,
    /// Each name's rule and its number of components.
    rules: Vec<(Rule, usize)>,
}

static NAMES: LazyLock<Names> = LazyLock::new(|| {
    let mut names = Names {
        trie: Trie::new(),
        rules: Vec::new(),
    };
    for (name, segments) in protected_names() {
        let mark = (0, names.rules.len() as u32);
        names.trie.insert(
            &Pattern::floating(Path::new("/"), &segments),
            mark,
            |name| name.into(),
        );
        names.rules.push((protection_rule(name), segments.len()));
    }
    names
});

/// Each of `PROTECTED_NAMES`, with its segments.
pub fn protected_names() -> impl Iterator<Item = (&'static str, Vec<Segment>)> {
    PROTECTED_NAMES.iter().map(|name| {
        let written = Written::parse(OsStr::new(name)).expect("a built-in pattern is valid");
        (*name, written.segments)
    })
}

pub fn protection_rule(what: &str) -> Rule {
    Rule {
        kind: RuleKind::Protection,
        text: format!("built-in protection: {what}"),
    }
}

/// A protected name within a path.
struct Found {
    rule: &'static Rule,
    /// The depth of the directory that holds it.
    holder: usize,
    /// False if the path only leads to it, as `.claude` does.
    covers: bool,
}

impl Policy {
    /// Protection of git directories and protected names, in whichever working directory holds the path.
    pub(super) fn checkout_protection(
        &self,
        subject: &Subject,
        hits: &Hits,
        act: Act,
    ) -> Option<Verdict<'static>> {
        if let Some(depth) = hits.depth(Effect::GitDir) {
            return self.git_protection(subject, depth, true, act);
        }
        if let Some(depth) = hits.depth(Effect::ShadowGitDir) {
            return self.git_protection(subject, depth, false, act);
        }
        let mut bases = self
            .working_dirs()
            .iter()
            .filter_map(|dir| subject.depth_of(dir))
            .peekable();
        if bases.peek().is_some() {
            // Where working directories nest, each one's view counts.
            let verdicts = bases.filter_map(|base| self.protection_beneath(base, subject, act));
            return verdicts.max_by_key(|verdict| verdict.outcome == Outcome::Deny);
        }
        let granted = hits.covered(Effect::Grant) || hits.covered(Effect::Live);
        if granted && !hits.covered(Effect::State) {
            return self.protection_beneath(0, subject, act);
        }
        None
    }

    fn protection_beneath(
        &self,
        base: usize,
        subject: &Subject,
        act: Act,
    ) -> Option<Verdict<'static>> {
        let git_dir = subject.names[base..]
            .iter()
            .position(|name| name.eq_ignore_ascii_case(b".git"));
        let git_dir = git_dir.map(|at| base + at + 1);
        let by_name = find_name(subject, base)
            .filter(|found| git_dir.is_none_or(|depth| found.holder < depth))
            .and_then(|found| self.name_protection(&found, base, subject, act));
        // Git reads a nested git directory wherever it lies, so no dependency directory exempts one.
        by_name.or_else(|| match git_dir {
            Some(depth) => self.git_protection(subject, depth, false, act),
            None => self.bare_protection(subject, base, act),
        })
    }

    fn name_protection(
        &self,
        found: &Found,
        base: usize,
        subject: &Subject,
        act: Act,
    ) -> Option<Verdict<'static>> {
        let is_dependency =
            |name: &&[u8]| DEPENDENCY_DIRS.iter().any(|dir| dir.as_bytes() == *name);
        if subject.names[base..found.holder].iter().any(is_dependency) {
            return None;
        }
        let nested = || self.nested_checkout(subject, base, found.holder).is_some();
        match act {
            Act::PlaceSpecial => Some(Verdict::deny(found.rule)),
            _ if !found.covers => None,
            Act::Remove { .. } | Act::PlaceDirectory if nested() => None,
            Act::CreateFile | Act::PlaceFile if nested() => {
                Some(Verdict::new(Outcome::Vet(Vetting::RepoCopy), found.rule))
            }
            _ => Some(Verdict::deny(found.rule)),
        }
    }

    /// The innermost checkout beneath depth `base` and no deeper than `holder`.
    fn nested_checkout<'a>(
        &self,
        subject: &Subject<'a>,
        base: usize,
        holder: usize,
    ) -> Option<&'a Path> {
        let is_own =
            |dir: &Path| dir == self.home() || self.working_dirs().iter().any(|own| own == dir);
        let dirs = (base + 1..=holder).rev().map(|depth| subject.prefix(depth));
        dirs.take_while(|dir| !is_own(dir))
            .find(|dir| self.sightings.is_checkout(dir))
    }

    /// Accepts a nested checkout's protected file if a working directory has the same one.
    pub(super) fn vet_repo_copy(&self, path: &Path, new: &[u8]) -> Result<(), String> {
        let is_copy = self.index.with(path, |subject, _| {
            let base = self
                .working_dirs()
                .iter()
                .filter_map(|dir| subject.depth_of(dir))
                .max()
                .unwrap_or(0);
            let checkout = self.nested_checkout(subject, base, find_name(subject, base)?.holder)?;
            let relative = path.strip_prefix(checkout).ok()?;
            let mut originals = self.working_dirs().iter().map(|dir| dir.join(relative));
            originals.find(|original| self.is_protected_file_with(original, new))
        });
        is_copy
            .map(drop)
            .ok_or_else(|| "it differs from the repo's own copy".into())
    }

    fn is_protected_file_with(&self, path: &Path, contents: &[u8]) -> bool {
        // Through a symlink, the comparison could confirm guesses at a hidden file.
        fs::canonicalize(path).is_ok_and(|real| {
            self.hiding(&real).is_none()
                && self.refuses(&real, Act::Modify)
                && fs::metadata(&real)
                    .is_ok_and(|file| file.is_file() && file.len() == contents.len() as u64)
                && fs::read(&real).is_ok_and(|original| original == contents)
        })
    }
}

/// The outermost protected name among the names beneath depth `base`.
fn find_name(subject: &Subject, base: usize) -> Option<Found> {
    let mut outermost = None;
    NAMES
        .trie
        .walk(&subject.names[base..], |(_, number), relation| {
            let (rule, length) = &NAMES.rules[number as usize];
            let found = match relation {
                Relation::Covered { depth } => Found {
                    rule,
                    holder: base + depth - length,
                    covers: true,
                },
                Relation::Above if subject.names.len() > base => Found {
                    rule,
                    holder: subject.names.len() - 1,
                    covers: false,
                },
                Relation::Above | Relation::Spanned => return,
            };
            outermost.get_or_insert(found);
        });
    outermost
}
