//! Patterns, layers and profiles, turned into verdicts.

mod verdict;

pub use verdict::{Act, Outcome, Rule, RuleKind, Verdict, Vetting};
