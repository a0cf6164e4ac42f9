//! A policy's rules on paths, in the form that every layer is reduced to.

use super::pattern::Pattern;
use super::verdict::{Rule, RuleKind};

/// One anchored pattern and what it does.
#[derive(Clone, Debug)]
pub struct Clause {
    pub effect: Effect,
    pub pattern: Pattern,
    pub rule: Rule,
    /// Whether a flag or a policy file set it, as against a profile or a default.
    pub by_user: bool,
    /// Whether a profile says that the root is a directory, which may not exist yet.
    #[cfg_attr(
        not(target_os = "linux"),
        allow(dead_code, reason = "only Landlock needs it to exist")
    )]
    pub directory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// writeward's state and log: neither readable nor writable.
    Private,
    /// A policy file: never writable.
    Own,
    Hide,
    /// A credential that is hidden by default.
    BuiltinHide,
    /// An exception to `BuiltinHide`.
    Uncover,
    ReadOnly,
    Deny,
    /// Built-in protection of a fixed place. `checkout` adds the names that hold at any depth.
    Protect,
    /// Git's global configuration, which only a grant of exactly that file opens.
    ProtectUnlessNamed,
    /// Claude Code's state file, which is replaced only after vetting.
    VetClaudeState,
    /// Cache entries that may be added, but not changed once they predate the session.
    Seal,
    /// The git directory of a working directory.
    GitDir,
    /// A git directory among an agent's state, in which it keeps snapshots of the repo.
    ShadowGitDir,
    Unprotect,
    /// A grant inside the repo.
    Scope,
    /// A grant outside the repo. It does not reach into the repo.
    Grant,
    /// A grant that a profile makes for an agent's state or a tool's cache.
    State,
    /// A directory that a profile lets its agent make, but not fill.
    EmptyDir,
    /// A granted file that may start empty, so Landlock mode can make it before it grants it.
    EmptyFile,
    /// A grant made while the session runs.
    Live,
    /// Taken out of the write set while the session runs.
    Revoked,
    /// The repo's git state is in the write set.
    GitGrant,
    /// The repo's own policy narrows the write set here, to what is `Within`.
    Narrowed,
    Within,
    /// The git state that the repo's own policy leaves out by not naming it.
    Excluded,
    /// A directory with a granted file in it, where scratch files may appear.
    Beside,
    /// A name that a profile lists as scratch.
    Scratch,
    /// The root of a grant outside the repo. A symlink here would redirect the next session's grant.
    Anchor,
    /// A symlink that a restriction leads through.
    Link,
    Ask,
    Expect,
    NoUndo,
}

impl Effect {
    pub const COUNT: usize = Effect::NoUndo as usize + 1;
    pub const GRANTS: [Effect; 4] = [Effect::Scope, Effect::Grant, Effect::State, Effect::Live];

    pub fn grants(self) -> bool {
        Effect::GRANTS.contains(&self)
    }

    /// The kind of the verdicts that this effect decides.
    pub fn kind(self) -> RuleKind {
        use Effect::*;
        match self {
            Private | Own => RuleKind::OwnFiles,
            Hide | BuiltinHide => RuleKind::Hide,
            ReadOnly => RuleKind::ReadOnly,
            Deny | Anchor => RuleKind::Deny,
            Protect | ProtectUnlessNamed | VetClaudeState | Seal | GitDir | ShadowGitDir | Link => {
                RuleKind::Protection
            }
            Revoked | Narrowed | Excluded => RuleKind::OutsideWriteSet,
            Uncover | Unprotect | Scope | Grant | State | EmptyDir | EmptyFile | Live
            | GitGrant | Within | Beside | Scratch | Ask | Expect | NoUndo => RuleKind::WriteSet,
        }
    }
}

impl Clause {
    pub fn new(effect: Effect, pattern: Pattern, text: impl Into<String>, by_user: bool) -> Clause {
        let rule = Rule {
            kind: effect.kind(),
            text: text.into(),
        };
        Clause {
            effect,
            pattern,
            rule,
            by_user,
            directory: false,
        }
    }

    /// A clause with this one's source.
    pub fn derive(&self, effect: Effect, pattern: Pattern) -> Clause {
        Clause::new(effect, pattern, &self.rule.text, self.by_user)
    }
}
