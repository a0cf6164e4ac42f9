//! Grants made and taken back while a session runs.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{Array, DocumentMut, Table};

use super::clause::{Clause, Effect};
use super::index::Index;
use super::load::{Compiler, Item, Key, Source, read_small};
use super::pattern::Pattern;
use super::verdict::{Act, Outcome, RuleKind};
use super::{OUTSIDE_WRITE_SET, Policy};
use crate::text::shell_word;

const MAX_LIVE_CHANGES: usize = 1000;

impl Policy {
    /// This policy with one more grant. Fails if a stronger rule would leave it without effect.
    pub fn with_grant(&self, pattern: impl AsRef<OsStr>, cwd: &Path) -> Result<Policy> {
        let item = Item::new(Key::Allow, pattern, &Source::Live);
        let pattern = self.live_pattern(&item, cwd)?;
        let mut compiler = Compiler::new(&self.layout.places, cwd);
        compiler.grant(Clause::new(
            Effect::Live,
            pattern.clone(),
            item.describe(),
            true,
        ));
        let kept = self
            .clauses()
            .iter()
            .filter(|clause| clause.rule.text != item.describe() || clause.pattern != pattern);
        let kept = kept.filter(|clause| {
            clause.effect != Effect::Revoked || !pattern.includes(&clause.pattern)
        });
        let widened = self.with_clauses(kept.cloned().chain(compiler.clauses).collect())?;

        let acts =
            [Act::PlaceDirectory, Act::PlaceFile].map(|act| widened.judge(&pattern.root, act));
        if acts.iter().all(|verdict| verdict.outcome == Outcome::Deny) {
            bail!(
                "{} would stay refused by a stronger rule: {}",
                shell_word(&item.value),
                acts[0].rule.text
            );
        }
        Ok(widened)
    }

    /// This policy with `pattern` out of the write set, whichever grant put it there.
    pub fn without_grant(&self, pattern: impl AsRef<OsStr>, cwd: &Path) -> Result<Policy> {
        let item = Item::new(Key::Allow, pattern, &Source::Live);
        let pattern = self.live_pattern(&item, cwd)?;
        // What a grant implies carries its rule, and goes with it.
        let taken: Vec<&str> = self
            .grants()
            .filter(|grant| pattern.includes(&grant.pattern))
            .map(|grant| grant.rule.text.as_str())
            .collect();
        let is_covered = |policy: &Policy| {
            policy.judge(&pattern.root, Act::PlaceDirectory).rule.kind != RuleKind::OutsideWriteSet
        };
        let is_granted = self.index.with(&pattern.root, |subject, hits| {
            self.grant(subject, hits, Act::PlaceDirectory).is_ok()
        });
        ensure!(
            !taken.is_empty() || is_granted,
            "{} is not in the write set, so there is nothing to revoke",
            shell_word(&item.value)
        );

        let mut clauses: Vec<Clause> = self
            .clauses()
            .iter()
            .filter(|clause| !taken.contains(&clause.rule.text.as_str()))
            .cloned()
            .collect();
        let remaining = self.with_clauses(clauses.clone())?;
        if !is_covered(&remaining) {
            return Ok(remaining);
        }
        let text = format!(
            "{OUTSIDE_WRITE_SET}, since revoke {} (writeward revoke)",
            shell_word(&item.value)
        );
        clauses.push(Clause::new(Effect::Revoked, pattern, text, true));
        self.with_clauses(clauses)
    }

    /// `pattern` as an absolute path, with its wildcards left in.
    pub fn locate(&self, pattern: impl AsRef<OsStr>, cwd: &Path) -> Result<PathBuf> {
        let pattern = self.live_pattern(&Item::new(Key::Allow, pattern, &Source::Live), cwd)?;
        Ok(if pattern.is_literal() {
            pattern.root
        } else {
            pattern.root.join(pattern.rest_text())
        })
    }

    /// Adds `pattern` to the user's policy, for this repo only. Returns that file.
    pub fn save_grant(&self, pattern: impl AsRef<OsStr>, cwd: &Path) -> Result<PathBuf> {
        let pattern = self
            .live_pattern(&Item::new(Key::Allow, pattern, &Source::Live), cwd)?
            .spelled(self.repo(), self.home());
        let (Some(pattern), Some(repo)) = (pattern.to_str(), self.repo().to_str()) else {
            bail!(
                "a policy file cannot hold a path that is not UTF-8; pass --write {} instead",
                shell_word(&pattern)
            );
        };
        let file = &self.layout.user_policy;
        add_to_file(file, repo, pattern).with_context(|| {
            format!(
                "cannot save the grant in {}",
                self.layout.places.short(file)
            )
        })?;
        Ok(file.clone())
    }

    fn live_pattern(&self, item: &Item, cwd: &Path) -> Result<Pattern> {
        let pattern = Compiler::new(&self.layout.places, cwd).grant_pattern(item)?;
        if let Some(lane) = self
            .fast_dirs()
            .iter()
            .find(|dir| pattern.root.starts_with(dir))
        {
            bail!(
                "{} is in the fast directory {}, where no rule applies",
                shell_word(&item.value),
                self.layout.places.short(lane)
            );
        }
        Ok(pattern)
    }

    fn with_clauses(&self, clauses: Vec<Clause>) -> Result<Policy> {
        let changes = clauses
            .iter()
            .filter(|clause| matches!(clause.effect, Effect::Live | Effect::Revoked))
            .count();
        ensure!(
            changes <= MAX_LIVE_CHANGES,
            "a session holds {MAX_LIVE_CHANGES} live grants at most; allow a directory or a wildcard instead"
        );
        Ok(Policy {
            index: Arc::new(Index::new(clauses, self.index.folding.clone())),
            ..self.clone()
        })
    }
}

fn add_to_file(file: &Path, repo: &str, pattern: &str) -> Result<()> {
    // A dotfile manager's symlink stays one.
    let file = fs::canonicalize(file).unwrap_or_else(|_| file.to_owned());
    let dir = file.parent().context("it has no directory")?;
    fs::create_dir_all(dir)?;
    let one_at_a_time = fs::File::open(dir)?;
    one_at_a_time.lock()?;

    let text = String::from_utf8(read_small(&file)?.unwrap_or_default())?;
    let mut document: DocumentMut = text.parse()?;
    let mut repos = Table::new();
    repos.set_implicit(true);
    let repos = document
        .entry("repo")
        .or_insert(repos.into())
        .as_table_like_mut()
        .context("its `repo` is not a table")?;
    let table = repos
        .entry(repo)
        .or_insert(toml_edit::table())
        .as_table_like_mut()
        .context("its entry for this repo is not a table")?;
    let grants = table
        .entry("allow")
        .or_insert(Array::new().into())
        .as_array_mut()
        .context("its `allow` is not an array")?;
    if !grants.iter().any(|grant| grant.as_str() == Some(pattern)) {
        grants.push(pattern);
    }

    let mut replacement = tempfile::NamedTempFile::new_in(dir)?;
    replacement.write_all(document.to_string().as_bytes())?;
    if let Ok(old) = fs::metadata(&file) {
        replacement.as_file().set_permissions(old.permissions())?;
    }
    replacement.as_file().sync_all()?;
    replacement.persist(&file)?;
    Ok(())
}
