//! Turns written patterns into clauses.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::layer::Item;
use super::resolve::Resolver;
use crate::glob;
use crate::policy::pattern::{Anchor, Pattern, Segment, Written};
use crate::policy::{Clause, Effect, Landmarks, Policy};
use writeward_sys::text::shell_word;

pub struct Compiler<'a> {
    pub places: &'a Landmarks,
    pub cwd: &'a Path,
    pub resolver: Resolver,
    pub clauses: Vec<Clause>,
}

impl<'a> Compiler<'a> {
    pub fn new(places: &'a Landmarks, cwd: &'a Path) -> Self {
        Compiler {
            places,
            cwd,
            resolver: Resolver::default(),
            clauses: Vec::new(),
        }
    }

    /// A compiler for further clauses of a policy that may already be in use.
    pub fn extending(policy: &'a Policy, cwd: &'a Path) -> Self {
        Compiler {
            resolver: Resolver::around(policy),
            ..Compiler::new(&policy.setup.places, cwd)
        }
    }

    /// Where the pattern of `item` applies. A bare name holds at any depth if it `floats`.
    pub fn patterns(&mut self, item: &Item, floats: bool) -> Result<Vec<Pattern>> {
        let Written { anchor, segments } =
            Written::parse(&item.value).with_context(|| item.describe())?;
        let base = match anchor {
            Anchor::Bare if floats => {
                return Ok(self
                    .places
                    .working_dirs
                    .iter()
                    .map(|dir| Pattern::floating(dir, &segments))
                    .collect());
            }
            Anchor::Root => Path::new("/"),
            Anchor::Home => &self.places.home,
            Anchor::Here if item.is_typed() => self.cwd,
            Anchor::Here | Anchor::Repo | Anchor::Bare => self.places.repo(),
        };
        let pattern = Pattern::beneath(base, &segments);
        if anchor == Anchor::Root && item.by_user() && !has_first_names(base, &segments) {
            let in_repo = Pattern::beneath(self.places.repo(), &segments);
            if has_first_names(self.places.repo(), &segments) {
                bail!(
                    "{}: a leading / means the root of the disk, where there is no such path; \
                     for the one in the repo, write {}",
                    item.describe(),
                    shell_word(
                        Path::new(".").join(in_repo.spelled(self.places.repo(), &self.places.home))
                    )
                );
            }
        }
        Ok(vec![pattern])
    }

    /// Adds a restriction, which covers the symlinks that it meets and their targets.
    pub fn restrict(&mut self, clause: &Clause) {
        let (spellings, links) = self.resolver.spellings(&clause.pattern);
        self.clauses.extend(
            spellings
                .into_iter()
                .map(|pattern| clause.derive(clause.effect, pattern)),
        );
        self.clauses.extend(
            links
                .into_iter()
                .map(|link| clause.derive(Effect::Link, Pattern::literal(link))),
        );
    }

    /// Adds a restriction on one place, without looking inside it.
    pub fn restrict_place(&mut self, clause: &Clause) {
        let resolved = self.resolver.resolve(&clause.pattern.root);
        for crossing in resolved.links {
            self.clauses
                .push(clause.derive(clause.effect, Pattern::literal(crossing.through)));
            self.clauses
                .push(clause.derive(Effect::Link, Pattern::literal(crossing.link)));
        }
        self.clauses
            .push(clause.derive(clause.effect, Pattern::literal(resolved.real)));
    }

    /// Adds a clause that loosens something. It stops at a symlink that an agent could have made.
    pub fn loosen(&mut self, mut clause: Clause) {
        let resolved = self.resolver.resolve(&clause.pattern.root);
        let untrusted = resolved
            .links
            .into_iter()
            .find(|crossing| self.places.in_working_dir(&crossing.link));
        clause.pattern.root = untrusted.map_or(resolved.real, |crossing| crossing.through);
        self.clauses.push(clause);
    }

    /// The one pattern of a grant, without symlinks.
    pub fn grant_pattern(&mut self, item: &Item) -> Result<Pattern> {
        let Pattern { root, rest } = self.patterns(item, false)?.remove(0);
        Ok(Pattern {
            root: self.trusted_path(&root, item)?,
            rest,
        })
    }

    /// `path` without symlinks, of which none may lie in a working directory.
    pub fn trusted_path(&mut self, path: &Path, item: &Item) -> Result<PathBuf> {
        let resolved = self.resolver.resolve(path);
        if let Some(crossing) = resolved
            .links
            .iter()
            .find(|crossing| self.places.in_working_dir(&crossing.link))
        {
            bail!(
                "{} leads through the symlink {}, which the command could have made; if you mean \
                 its target, name {}",
                item.describe(),
                self.places.short(&crossing.link),
                shell_word(&resolved.real)
            );
        }
        Ok(resolved.real)
    }

    /// The directory of the files that `pattern` names, unless it names a directory itself.
    pub fn beside(&mut self, pattern: &Pattern) -> Option<Pattern> {
        match pattern.rest.split_last() {
            Some((_, dir)) => Some(Pattern {
                root: pattern.root.clone(),
                rest: dir.to_vec(),
            }),
            None if self.resolver.is_dir(&pattern.root) => None,
            None => pattern.root.parent().map(Pattern::literal),
        }
    }

    /// Adds a grant, and what follows from it.
    pub fn grant(&mut self, clause: Clause) {
        let places = self.places;
        let root = &clause.pattern.root;
        let mut implied = Vec::new();
        if !places.in_working_dir(root) {
            let text = format!("a symlink here would redirect {}", clause.rule.text);
            self.clauses.push(Clause::new(
                Effect::Anchor,
                Pattern::literal(root),
                text,
                false,
            ));
        }
        // Beside a file that the user grants, any temporary name is scratch. Beside a profile's file,
        // only names that are made from the file's own are.
        if clause.effect != Effect::State {
            implied.extend(
                self.beside(&clause.pattern)
                    .map(|dir| (Effect::ScratchDir, dir)),
            );
        }
        if clause.pattern.is_literal() && places.git_configs.contains(root) {
            implied.push((
                clause.effect,
                Pattern::literal(root.with_added_extension("lock")),
            ));
        }
        if root.starts_with(places.repo()) && names_git_dir(&clause.pattern, places.repo()) {
            implied.push((Effect::GitGrant, clause.pattern.clone()));
        }
        for pattern in places.git_state_granted_with(&clause.pattern) {
            let effect = if pattern.root.starts_with(places.repo()) {
                Effect::GitGrant
            } else {
                Effect::Grant
            };
            self.clauses.push(Clause {
                by_user: false,
                ..clause.derive(effect, pattern)
            });
        }
        self.clauses.extend(
            implied
                .into_iter()
                .map(|(effect, pattern)| clause.derive(effect, pattern)),
        );
        self.clauses.push(clause);
    }
}

/// Whether `base` holds the names that `segments` begin with, or a match if they begin with a glob.
fn has_first_names(base: &Path, segments: &[Segment]) -> bool {
    match segments {
        [Segment::Glob(first), ..] => (fs::read_dir(base).into_iter().flatten().flatten())
            .any(|entry| glob::matches(first, entry.file_name().as_encoded_bytes())),
        _ => Pattern::beneath(base, segments).root.exists(),
    }
}

/// Whether `pattern` is the whole repo or spells out `.git`, as against reaching it by a wildcard.
pub fn names_git_dir(pattern: &Pattern, repo: &Path) -> bool {
    pattern.root == repo && pattern.is_literal()
        || pattern.root.starts_with(repo.join(".git"))
        || pattern.rest.contains(&Segment::Name(Box::new(*b".git")))
}
