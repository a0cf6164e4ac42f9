//! Breaks an operation into what it does to each path, and puts each part to the policy.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::denial::{Denial, Halt};
use super::permit::Sharing;
use super::privilege::lent_power;
use super::{Attribute, Contents, Operation, Request, Route, Survey};
use crate::policy::{Act, Outcome, Policy, Rule, Vetting};
use crate::sys::fs::{self, Kind, RenameMode, Stat};
use crate::text::printable;

/// The largest file that is vetted; `~/.claude.json` can reach tens of megabytes.
const VETTED_BYTES: u64 = 128 << 20;
pub(super) const SCRATCH_RULE: &str = "scratch file";

pub(super) struct Allowed<'p> {
    pub route: Route,
    pub sharing: Sharing,
    pub rule: &'p str,
    /// Each path that a person must agree to, with the rule that says so.
    pub asks: Vec<(PathBuf, &'p Rule)>,
}

type Result<'p, T> = std::result::Result<T, Halt<'p>>;

pub(super) fn judge<'p>(
    policy: &'p Policy,
    survey: &dyn Survey,
    request: &Request,
) -> Result<'p, Allowed<'p>> {
    let mut judge = Judge {
        policy,
        survey,
        rule: SCRATCH_RULE,
        sharing: Sharing::None,
        asks: Vec::new(),
    };
    let route = judge.operation(request)?;
    if let Some(reason) = lent_power(request.operation, request.subject) {
        return Err(Denial::because(request.path, reason).into());
    }
    let sharing = if matches!(route, Route::Scratch | Route::Held) {
        Sharing::Any
    } else {
        judge.sharing
    };
    Ok(Allowed {
        route,
        sharing,
        rule: judge.rule,
        asks: judge.asks,
    })
}

struct Judge<'p, 's> {
    policy: &'p Policy,
    survey: &'s dyn Survey,
    /// The rule that allowed the last path named.
    rule: &'p str,
    sharing: Sharing,
    asks: Vec<(PathBuf, &'p Rule)>,
}

/// Where a new entry may go.
enum Placement<'p> {
    Real,
    Scratch,
    Vetted(Vetting, &'p Rule),
}

impl<'p> Judge<'p, '_> {
    fn operation(&mut self, request: &Request) -> Result<'p, Route> {
        let path = request.path;
        let subject = || request.subject.ok_or(Errno::EINVAL);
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
                    Ok(Route::Copy(Some(self.vet(how, rule, path, file)?)))
                }
            },
            _ if self.survey.is_scratch(path) => Ok(Route::Scratch),
            Operation::Create { .. } => Ok(match self.place(path, Act::CreateFile)? {
                Placement::Real => Route::Direct,
                Placement::Scratch => Route::Scratch,
                Placement::Vetted(..) => {
                    self.require_absent(path)?;
                    Route::Held
                }
            }),
            Operation::Mkdir { .. } => self.make(path, Act::PlaceDirectory),
            Operation::Mknod { mode } if Kind::of(mode.mode) == Kind::File => {
                self.make(path, Act::CreateFile)
            }
            Operation::Mknod { .. } | Operation::Symlink { .. } => {
                self.make(path, Act::PlaceSpecial)
            }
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

    /// Asks the policy about one act on one path.
    fn ask_policy(&mut self, path: &Path, act: Act) -> Result<'p, (Placement<'p>, &'p Rule)> {
        let verdict = self.policy.judge(path, act);
        let placement = match verdict.outcome {
            Outcome::Deny => return Err(Denial::by_rule(path, verdict.rule).into()),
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
        self.rule = &verdict.rule.text;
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
        if self.survey.is_scratch(path) && !self.survey.is_held(path) {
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

    /// A change in place shows under every name of the file.
    fn in_place(&mut self, request: &Request, subject: &Stat, act: Act) -> Result<'p, Route> {
        match self.ask_policy(request.path, act)? {
            (Placement::Real, _) => {}
            (Placement::Vetted(..), _) if matches!(request.operation, Operation::Open { .. }) => {
                return Ok(Route::Held);
            }
            (_, rule) => return Err(Denial::by_rule(request.path, rule).into()),
        }
        if !subject.is_shared() {
            return Ok(Route::Direct);
        }
        let all_known = request.other_names.len() as u64 + 1 == subject.links;
        if all_known
            && request
                .other_names
                .iter()
                .all(|name| self.is_freely_writable(name))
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

    fn is_freely_writable(&self, path: &Path) -> bool {
        self.policy.judge(path, Act::Modify).outcome == Outcome::Allow
    }

    fn link(&mut self, from: &Path, to: &Path, kind: Kind) -> Result<'p, Route> {
        let placement = self.place(to, placing(kind))?;
        let from_scratch = self.survey.is_scratch(from);
        if !from_scratch && !self.is_freely_writable(from) {
            let denial = Denial::by_rule(from, self.policy.judge(from, Act::Modify).rule);
            return Err(Denial {
                errno: Errno::EXDEV,
                ..denial
            }
            .into());
        }
        match placement {
            Placement::Scratch if !from_scratch => Err(Errno::EXDEV.into()),
            placement => self.transfer(from, to, kind, placement),
        }
    }

    fn rename(
        &mut self,
        from: &Path,
        to: &Path,
        kind: Kind,
        mode: RenameMode,
    ) -> Result<'p, Route> {
        let from_scratch = self.survey.is_scratch(from);
        if mode == RenameMode::Exchange {
            return match (from_scratch, self.survey.is_scratch(to)) {
                (true, true) => Ok(Route::Scratch),
                (false, false) => self.exchange(from, to, kind),
                _ => Err(Errno::EXDEV.into()),
            };
        }
        if !from_scratch {
            self.plainly(from, removing(kind))?;
        }
        match self.place(to, placing(kind))? {
            Placement::Scratch if !from_scratch => Err(Denial::because(
                to,
                "outside the write set, and a real file never becomes a scratch file",
            )
            .into()),
            Placement::Real if kind == Kind::Directory && !from_scratch => {
                if self.survey.real_kind(to).is_ok() {
                    self.plainly(to, removing(kind))?;
                }
                let mut vetted = Vec::new();
                self.move_beneath(from, to, &mut vetted)?;
                Ok(moving(vetted))
            }
            placement => self.transfer(from, to, kind, placement),
        }
    }

    fn exchange(&mut self, one: &Path, other: &Path, kind: Kind) -> Result<'p, Route> {
        let mut vetted = Vec::new();
        for (from, to, kind) in [
            (other, one, self.survey.real_kind(other)?),
            (one, other, kind),
        ] {
            self.plainly(from, removing(kind))?;
            self.plainly(to, placing(kind))?;
            if kind == Kind::Directory {
                self.move_beneath(from, to, &mut vetted)?;
            }
        }
        Ok(moving(vetted))
    }

    /// The route of a link or rename whose two ends have been judged.
    fn transfer(
        &mut self,
        from: &Path,
        to: &Path,
        kind: Kind,
        placement: Placement<'p>,
    ) -> Result<'p, Route> {
        match placement {
            Placement::Scratch => Ok(Route::Scratch),
            Placement::Real if !self.survey.is_scratch(from) && !self.survey.is_held(to) => {
                Ok(Route::Direct)
            }
            // Tools take this answer as the cue to copy.
            _ if kind != Kind::File => Err(Errno::EXDEV.into()),
            Placement::Real => Ok(Route::Copy(None)),
            Placement::Vetted(how, rule) => Ok(Route::Copy(Some(self.vet(
                how,
                rule,
                to,
                &self.survey.contents(from)?,
            )?))),
        }
    }

    /// Moving a directory removes everything beneath it from one place and puts it in another.
    fn move_beneath(
        &mut self,
        from: &Path,
        to: &Path,
        vetted: &mut Vec<(PathBuf, Vec<u8>)>,
    ) -> Result<'p, ()> {
        let rule = self.rule;
        let mut pending = vec![(from.to_owned(), to.to_owned())];
        while let Some((from, to)) = pending.pop() {
            let children = self.survey.real_children(&from).map_err(|errno| {
                Denial::because(&from, "a directory that cannot be listed cannot be judged")
                    .adding(errno.desc())
            })?;
            for (name, kind) in children {
                let (from, to) = (from.join(&name), to.join(&name));
                self.move_entry(&from, &to, kind, vetted)
                    .map_err(|halt| match halt {
                        Halt::Denied(denial) => {
                            let detail = format!("it would move {}", printable(&denial.path));
                            denial.adding(detail).into()
                        }
                        failed => failed,
                    })?;
                if kind == Kind::Directory {
                    pending.push((from, to));
                }
            }
        }
        self.rule = rule;
        Ok(())
    }

    fn move_entry(
        &mut self,
        from: &Path,
        to: &Path,
        kind: Kind,
        vetted: &mut Vec<(PathBuf, Vec<u8>)>,
    ) -> Result<'p, ()> {
        self.plainly(from, removing(kind))?;
        match self.ask_policy(to, placing(kind))? {
            (Placement::Real, _) => {}
            (Placement::Vetted(how, rule), _) => {
                vetted.push((
                    to.to_owned(),
                    self.vet(how, rule, to, &self.survey.real_contents(from)?)?,
                ));
            }
            (Placement::Scratch, rule) => return Err(Denial::by_rule(to, rule).into()),
        }
        Ok(())
    }

    /// The bytes of `new`, if they may become the file at `path`.
    fn vet(&self, how: Vetting, rule: &'p Rule, path: &Path, new: &File) -> Result<'p, Vec<u8>> {
        let refuse = |why: &str| Halt::from(Denial::by_rule(path, rule).adding(why));
        let read = |mut file: &File| {
            if fs::fstat(file)?.kind != Kind::File {
                return Err(refuse("it is not a regular file"));
            }
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.take(VETTED_BYTES + 1).read_to_end(&mut bytes))
                .map_err(fs::errno)?;
            match bytes.len() as u64 {
                ..=VETTED_BYTES => Ok(bytes),
                _ => Err(refuse("it is too large to vet")),
            }
        };
        let old = match self.survey.real_contents(path) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => None,
            Err(Errno::ELOOP) => return Err(refuse("it would replace a symlink")),
            opened => Some(read(&opened?)?),
        };
        let new = read(new)?;
        self.policy
            .vet(how, path, old.as_deref(), &new)
            .map_err(|why| refuse(&why))?;
        Ok(new)
    }
}

fn placing(kind: Kind) -> Act {
    match kind {
        Kind::File => Act::PlaceFile,
        Kind::Directory => Act::PlaceDirectory,
        _ => Act::PlaceSpecial,
    }
}

fn removing(kind: Kind) -> Act {
    Act::Remove {
        directory: kind == Kind::Directory,
    }
}

fn moving(vetted: Vec<(PathBuf, Vec<u8>)>) -> Route {
    if vetted.is_empty() {
        Route::Direct
    } else {
        Route::MoveAndRenew(vetted)
    }
}
