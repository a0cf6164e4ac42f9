//! The variables that the command gets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Act, Policy, glob};
use crate::text::printable;

/// What `review` drops unless it is kept, whatever the case.
#[rustfmt::skip]
const SECRET_SHAPES: &[&str] = &[
    "TOKEN", "*_TOKEN", "*_TOKEN_*", "*AUTHTOKEN", "*_KEY", "*_KEY_ID", "*APIKEY", "*SECRET*",
    "*PASSWORD*", "*PASSWD*", "*_PASS", "*_PWD", "*PASSPHRASE*", "*CREDENTIAL*", "*_PAT", "*_JWT",
    "*_AUTH", "*_DSN", "*_COOKIE", "*WEBHOOK*", "*DATABASE_URL", "*CONNECTION_STRING",
];

#[derive(Clone, Default)]
pub struct VariableRules {
    pub hide: Vec<OsString>,
    pub keep: Vec<OsString>,
    pub added: Vec<(OsString, OsString)>,
}

pub struct Environment {
    pub vars: Vec<(OsString, OsString)>,
    /// The names of the variables left out, sorted and safe to print.
    pub dropped: Vec<String>,
}

impl Policy {
    /// What the command gets of `vars`.
    pub fn environment(&self, vars: impl IntoIterator<Item = (OsString, OsString)>) -> Environment {
        let (dropped, mut vars): (Vec<_>, Vec<_>) =
            vars.into_iter().partition(|(name, _)| self.drops(name));
        vars.extend(self.layout.variables.added.iter().cloned());
        // Spares `git status` an attempt on the index that could only be refused.
        let index_lock = self.layout.places.git_dirs[0]
            .as_ref()
            .map(|git| git.private.join("index.lock"));
        if index_lock.is_some_and(|lock| self.refuses(&lock, Act::CreateFile))
            && !vars.iter().any(|(name, _)| name == "GIT_OPTIONAL_LOCKS")
        {
            vars.push(("GIT_OPTIONAL_LOCKS".into(), "0".into()));
        }
        let mut dropped: Vec<String> = dropped.iter().map(|(name, _)| printable(name)).collect();
        dropped.sort();
        Environment { vars, dropped }
    }

    fn drops(&self, name: &OsStr) -> bool {
        let rules = &self.layout.variables;
        let listed = |patterns: &[OsString]| {
            patterns
                .iter()
                .any(|pattern| glob::matches(pattern.as_bytes(), name.as_bytes()))
        };
        let is_secret = || {
            let name = name.to_ascii_uppercase();
            SECRET_SHAPES
                .iter()
                .any(|shape| glob::matches(shape.as_bytes(), name.as_bytes()))
        };
        listed(&rules.hide) || self.layout.review && is_secret() && !listed(&rules.keep)
    }
}
