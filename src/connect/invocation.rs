//! The command line and environment that start an agent, perhaps behind a launcher such as `env`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invocation {
    /// The launcher's words, if any, and then the agent's name.
    pub head: Vec<OsString>,
    /// The agent's own arguments.
    pub arguments: Vec<OsString>,
    /// Of two entries with one name, the later counts.
    pub variables: Vec<(OsString, OsString)>,
}

impl Invocation {
    pub fn new(
        mut head: Vec<OsString>,
        mut arguments: Vec<OsString>,
        variables: Vec<(OsString, OsString)>,
    ) -> Invocation {
        // `npm exec` keeps for itself every option before a `--`.
        let is_npm = |word: &OsString| Path::new(word).ends_with("npm");
        if head.iter().any(is_npm) && !head.contains(&"--".into()) {
            let dashes = arguments.iter().position(|word| word == "--");
            match dashes {
                Some(at) => head.extend(arguments.drain(..=at)),
                None => head.push("--".into()),
            }
        }
        Invocation {
            head,
            arguments,
            variables,
        }
    }

    /// The arguments before any `--`.
    pub(super) fn options(&self) -> impl Iterator<Item = &OsString> {
        self.arguments.iter().take_while(|word| *word != "--")
    }

    /// Whether the agent is given `flag`, alone or as `flag=VALUE`.
    pub(super) fn has(&self, flag: &str) -> bool {
        self.options()
            .any(|word| word == flag || assigned(word, flag).is_some())
    }

    /// Whether the first argument is among the words of `subcommands`.
    pub(super) fn runs_any(&self, subcommands: &str) -> bool {
        (self.arguments.first())
            .is_some_and(|first| subcommands.split_whitespace().any(|known| first == known))
    }

    pub(super) fn insert<W: Into<OsString>>(
        &mut self,
        at: usize,
        words: impl IntoIterator<Item = W>,
    ) {
        self.arguments
            .splice(at..at, words.into_iter().map(Into::into));
    }

    /// The value that the agent will see, unless it is empty.
    pub(super) fn variable(&self, name: &str) -> Option<&OsStr> {
        let by_launcher = self.head.iter().rev().find_map(|word| assigned(word, name));
        let inherited = || Some(&*self.variables.iter().rfind(|(it, _)| it == name)?.1);
        by_launcher.or_else(inherited).filter(|it| !it.is_empty())
    }

    pub(super) fn set(&mut self, name: &str, value: String) {
        let by_launcher = (self.head.iter_mut()).rfind(|word| assigned(word, name).is_some());
        match by_launcher {
            Some(word) => *word = format!("{name}={value}").into(),
            None => self.variables.push((name.into(), value.into())),
        }
    }
}

/// The value in a word of the form `name=VALUE`.
fn assigned<'a>(word: &'a OsStr, name: &str) -> Option<&'a OsStr> {
    let rest = word.as_bytes().strip_prefix(name.as_bytes())?;
    rest.strip_prefix(b"=").map(OsStr::from_bytes)
}
