//! What the policy is asked, and what it answers.

/// What an operation would do to one path.
///
/// A rename is a removal at one end and a placement at the other, for every entry that moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    /// Change the contents of an existing file in place.
    Modify,
    /// Change the mode, owner, times or extended attributes of an existing entry.
    Metadata { directory: bool },
    /// Make a new, empty regular file.
    CreateFile,
    /// Put a finished regular file here, by rename or link. It may replace one.
    PlaceFile,
    /// Make a directory, or move one here.
    PlaceDirectory,
    /// Make or move here a symlink, FIFO or socket.
    PlaceSpecial,
    /// Delete the entry, or move it away.
    Remove { directory: bool },
}

/// The answer for one act on one path.
#[derive(Clone, Copy, Debug)]
pub struct Verdict<'policy> {
    pub outcome: Outcome,
    pub rule: &'policy Rule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Allow,
    /// Allowed once a person agrees.
    Ask,
    /// Allowed if the finished contents pass `Policy::vet`. Only for `Modify`, `CreateFile` and
    /// `PlaceFile`.
    Vet(Vetting),
    /// Allowed inside the session only. Only for acts that make or place an entry.
    Scratch,
    Deny,
}

/// Which check a vetted file's contents must pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vetting {
    GitConfig,
    /// A file named `config` in what may yet become a git directory.
    GitConfigOrData,
    GitPointer,
    RebaseTodo,
    ClaudeState,
    RepoCopy,
}

/// The reason for a verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub kind: RuleKind,
    /// The log's `rule` field: the pattern and its source.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleKind {
    OwnFiles,
    Hide,
    ReadOnly,
    Deny,
    Protection,
    WriteSet,
    OutsideWriteSet,
}
