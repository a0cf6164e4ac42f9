//! Breaks an operation into what it does to each path, and puts each part to the policy.

mod holding;
mod moves;
mod vetting;
mod worktrees;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::errno::Errno;

use super::denial::{Denial, JudgeError};
use super::facts::SessionFacts;
use super::holds::{Hold, Holds, IMPLIED_RULE};
use super::permit::Sharing;
use super::privilege::why_never_allowed;
use super::{Attribute, Contents, Gate, Operation, Request, Route, Survey};
use writeward_policy::policy::{Act, Cause, Holding, Outcome, Policy, Rule, Verdict, Vetting};
use writeward_sys::fs::{Kind, Stat};

pub(super) static SCRATCH_RULE: LazyLock<Rule> =
    LazyLock::new(|| Rule::fixed(Cause::WriteSet, "scratch file"));

pub(super) struct Allowed<'p> {
    pub route: Route,
    pub sharing: Sharing,
    pub rule: &'p Rule,
    /// Each path that a person must agree to, with the rule that says so.
    pub asks: Vec<(PathBuf, &'p Rule)>,
    pub holds: Holds,
    /// Whether any part of the operation changes the real disk.
    pub lands: bool,
    pub held: Option<HeldReport<'p>>,
}

/// A held path, and the rule that holds it.
type HeldReport<'p> = (PathBuf, Holding, Cow<'p, str>);

type Result<'p, T> = std::result::Result<T, JudgeError<'p>>;

impl Gate {
    /// Whether the file at `path` may be written in place, with no question and no vetting.
    pub fn is_freely_writable(&self, path: &Path) -> bool {
        self.outcome(Act::Modify, path) == Outcome::Allow
    }

    /// The outcome that `act` would have now. No claim is recorded.
    pub fn outcome(&self, act: Act, path: &Path) -> Outcome {
        self.policy().verdict(act, path, &self.facts()).outcome
    }
}

pub(super) fn judge<'p>(
    (policy, policy_before_holds): (&'p Policy, Option<&Policy>),
    survey: &dyn Survey,
    facts: &SessionFacts,
    request: &Request,
) -> Result<'p, Allowed<'p>> {
    let mut judge = Judge {
        policy,
        policy_before_holds,
        survey,
        facts,
        rule: &SCRATCH_RULE,
        sharing: Sharing::None,
        asks: Vec::new(),
        holds: Holds::default(),
        lands: false,
        held: None,
    };
    let route = judge.operation(request)?;
    if let Some(reason) = why_never_allowed(request.operation, request.subject) {
        return Err(Denial::because(request.path, reason).into());
    }
    let route = judge.settle_holds(request, route)?;
    let sharing = if matches!(route, Route::Scratch | Route::Draft) {
        Sharing::Any
    } else {
        judge.sharing
    };
    Ok(Allowed {
        route,
        sharing,
        rule: judge.rule,
        asks: judge.asks,
        holds: judge.holds,
        lands: judge.lands,
        held: judge.held,
    })
}

struct Judge<'p, 's> {
    policy: &'p Policy,
    policy_before_holds: Option<&'s Policy>,
    survey: &'s dyn Survey,
    facts: &'s SessionFacts<'s>,
    /// The rule that allowed the last path named.
    rule: &'p Rule,
    sharing: Sharing,
    asks: Vec<(PathBuf, &'p Rule)>,
    holds: Holds,
    lands: bool,
    held: Option<HeldReport<'p>>,
}

/// Where a new entry may go.
enum Placement<'p> {
    /// On the real disk or, if the path is among the holds, in the held layer.
    Real,
    Scratch,
    Vetted(Vetting, &'p Rule),
}

impl<'p> Judge<'p, '_> {
    fn operation(&mut self, request: &Request) -> Result<'p, Route> {
        let path = request.path;
        let subject = || request.subject.ok_or(Errno::EINVAL);
        if let Operation::Unlink | Operation::Rmdir = request.operation {
            self.keep_worktree_registered(path)?;
        }
        match request.operation {
            Operation::Link { to } => self.link(path, to, subject()?.kind),
            Operation::Rename { to, mode } => self.rename(path, to, subject()?.kind, mode),
            Operation::Install { contents, .. } => match self.place(path, Act::PlaceFile)? {
                Placement::Real => Ok(Route::Copy(None)),
                Placement::Scratch => Ok(Route::Scratch),
                Placement::Vetted(how, rule) => {
                    let Contents::File(file) = contents else {
                        return Err(Denial::by_rule(path, rule).into());
                    };
                    Ok(Route::Copy(Some(
                        self.vet_and_split(how, rule, path, file)?,
                    )))
                }
            },
            _ if self.survey.is_scratch(path) => Ok(Route::Scratch),
            Operation::Create { .. } => Ok(match self.place(path, Act::CreateFile)? {
                Placement::Real => Route::Direct,
                Placement::Scratch => Route::Scratch,
                Placement::Vetted(..) => {
                    self.require_absent(path)?;
                    Route::Draft
                }
            }),
            Operation::Mkdir { .. } => self.make(path, Act::PlaceDirectory),
            Operation::Mknod { mode } if Kind::of(mode.mode) == Kind::File => {
                self.make(path, Act::CreateFile)
            }
            Operation::Symlink { target } => {
                let route = self.make(path, Act::PlaceSpecial)?;
                self.check_link(path, target).map(|()| route)
            }
            Operation::Mknod { .. } => self.make(path, Act::PlaceSpecial),
            Operation::Unlink => self
                .plainly(path, Act::Remove { directory: false })
                .map(|()| Route::Direct),
            Operation::Rmdir => self
                .plainly(path, Act::Remove { directory: true })
                .map(|()| Route::Direct),
            Operation::Open { .. } | Operation::Set(Attribute::Size(_)) => {
                self.in_place(request, subject()?, Act::Modify)
            }
            Operation::Set(_) => self.in_place(
                request,
                subject()?,
                Act::Metadata {
                    directory: subject()?.is_dir(),
                },
            ),
        }
    }

    fn verdict(&self, act: Act, path: &Path) -> Verdict<'p> {
        self.facts.judge(self.policy, act, path)
    }

    /// Asks the policy about one act on one path.
    fn ask_policy(&mut self, path: &Path, act: Act) -> Result<'p, (Placement<'p>, &'p Rule)> {
        let verdict = self.verdict(act, path);
        let placement = match verdict.outcome {
            Outcome::Hold(holding) if self.survey.holder().is_some() => {
                // A rule that follows from a held link is gone once that link is, but what it held
                // must stay in view.
                let allows =
                    |it: &Policy| it.verdict(act, path, self.facts).outcome == Outcome::Allow;
                let implied = holding == Holding::Protected
                    && (self.policy_before_holds.is_some_and(allows)
                        || act == Act::PlaceSpecial && self.is_in_the_way(path, act));
                self.hold(path, Hold { holding, implied }, (&verdict.rule.text).into());
                Placement::Real
            }
            Outcome::Deny | Outcome::Hold(_) => {
                return Err(Denial::by_rule(path, verdict.rule).into());
            }
            Outcome::Allow | Outcome::Ask if self.is_in_the_way(path, act) => {
                self.hold(path, Hold::IMPLIED, IMPLIED_RULE.into());
                Placement::Real
            }
            Outcome::Allow => Placement::Real,
            Outcome::Ask => {
                self.asks.push((path.to_owned(), verdict.rule));
                Placement::Real
            }
            Outcome::Vet(how) => {
                self.asks
                    .extend(self.policy.asks(path).map(|rule| (path.to_owned(), rule)));
                Placement::Vetted(how, verdict.rule)
            }
            Outcome::Scratch => Placement::Scratch,
        };
        self.rule = verdict.rule;
        Ok((placement, verdict.rule))
    }

    /// Requires that the act be allowed on the real disk, with no vetting.
    fn plainly(&mut self, path: &Path, act: Act) -> Result<'p, ()> {
        match self.ask_policy(path, act)? {
            (Placement::Real, _) => Ok(()),
            (_, rule) => Err(Denial::by_rule(path, rule).into()),
        }
    }

    fn place(&mut self, path: &Path, act: Act) -> Result<'p, Placement<'p>> {
        if self.survey.is_scratch(path) && !self.survey.is_draft(path) {
            return Ok(Placement::Scratch);
        }
        match self.ask_policy(path, act)? {
            // A scratch file never covers a real one.
            (Placement::Scratch, _) if self.survey.real_kind(path) != Err(Errno::ENOENT) => Err(
                Denial::because(path, "outside the write set, and a real file has this name")
                    .into(),
            ),
            (placement, _) => Ok(placement),
        }
    }

    fn require_absent(&self, path: &Path) -> Result<'p, ()> {
        match self.survey.real_kind(path) {
            Ok(_) => Err(Errno::EEXIST.into()),
            Err(Errno::ENOENT) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn make(&mut self, path: &Path, act: Act) -> Result<'p, Route> {
        match self.place(path, act)? {
            Placement::Real => Ok(Route::Direct),
            Placement::Scratch => Ok(Route::Scratch),
            Placement::Vetted(_, rule) => Err(Denial::by_rule(path, rule).into()),
        }
    }

    /// Judges a change in place, which also changes the file under each of its other hard links.
    fn in_place(&mut self, request: &Request, subject: &Stat, act: Act) -> Result<'p, Route> {
        match self.ask_policy(request.path, act)? {
            (Placement::Real, _) => {}
            (Placement::Vetted(..), _) if matches!(request.operation, Operation::Open { .. }) => {
                return Ok(Route::Draft);
            }
            (_, rule) => return Err(Denial::by_rule(request.path, rule).into()),
        }
        // A held file has no hard link on the real disk, and a real file is copied before it is
        // held.
        if self.holds.paths.contains_key(request.path) {
            self.sharing = Sharing::Any;
            return Ok(Route::Direct);
        }
        if !subject.is_shared() {
            return Ok(Route::Direct);
        }
        let all_known = request.other_names.len() as u64 + 1 == subject.links;
        if all_known
            && request
                .other_names
                .iter()
                .all(|name| self.verdict(Act::Modify, name).outcome == Outcome::Allow)
        {
            self.sharing = Sharing::Only(subject.identity);
            Ok(Route::Direct)
        } else if subject.kind == Kind::File {
            Ok(Route::Unshare)
        } else {
            Err(Denial::because(
                request.path,
                "it has another name, which may not be writable",
            )
            .into())
        }
    }
}
