//! Policies loaded from real files in a throwaway home, and judged without a mount.

mod bare;
mod builtin;
mod claude;
mod companions;
mod git;
mod holding;
mod layers;
mod links;
mod live;
mod matching;
mod network;
mod profiles;
mod scratch;
mod vetting;
mod write_set;

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use clap::Parser;

use super::{Flags, Launch, OnDisk, Surroundings, load_in};
use crate::policy::fold::Folding;
use crate::policy::{Act, Claim, Facts, Index, Outcome, Policy, Presence, Sighting, Vetting};
use crate::protect;

const REMOVE_FILE: Act = Act::Remove { directory: false };
const REMOVE_DIR: Act = Act::Remove { directory: true };
const CHMOD: Act = Act::Metadata { directory: false };

#[derive(Parser)]
struct Line {
    #[arg(long)]
    review: bool,
    #[command(flatten)]
    flags: Flags,
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// A home with a git repo in it. Names are `~/x`, `/x`, or `x` in the repo.
pub struct Site {
    _root: tempfile::TempDir,
    pub repo: PathBuf,
    around: Surroundings,
}

pub struct Loaded<'a> {
    pub site: &'a Site,
    pub policy: Policy,
    claims: RefCell<Vec<Claim>>,
}

/// The disk, and the claims of every verdict so far, as if each act had gone ahead.
impl Facts for Loaded<'_> {
    fn presence(&self, path: &Path) -> Presence {
        OnDisk.presence(path)
    }

    fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        OnDisk.contents(path)
    }

    fn children(&self, dir: &Path) -> Option<Vec<OsString>> {
        OnDisk.children(dir)
    }

    fn link_target(&self, path: &Path) -> Option<PathBuf> {
        OnDisk.link_target(path)
    }

    fn recalls(&self, sighting: Sighting, path: &Path) -> bool {
        let path = path.to_owned();
        self.claims.borrow().contains(&Claim { sighting, path })
    }
}

impl Site {
    pub fn new() -> Site {
        Site::with_repo("repo")
    }

    fn with_repo(name: &str) -> Site {
        let root = tempfile::tempdir().unwrap();
        let home = root.path().canonicalize().unwrap().join("home");
        let repo = home.join(name);
        let around = Surroundings {
            cwd: repo.clone(),
            system_policy: home.with_file_name("etc").join("policy.toml"),
            claude_managed_dir: home.with_file_name("etc").join("claude-code"),
            home,
            variables: Default::default(),
        };
        let site = Site {
            _root: root,
            repo,
            around,
        };
        site.write(".git/HEAD", "ref: refs/heads/main\n");
        site.write(".git/config", "[core]\n\tbare = false\n");
        site.write("src/a.rs", "");
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.around.path(name.as_ref(), &self.repo)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn link(&self, name: &str, target: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        symlink(self.path(target), self.path(name)).unwrap();
    }

    /// Makes `~/w` a linked worktree of the repo, and starts there.
    pub fn enter_worktree(&mut self) {
        self.write("~/w/.git", "gitdir: ../repo/.git/worktrees/w\n");
        self.write(".git/worktrees/w/commondir", "../..\n");
        self.write(".git/worktrees/w/gitdir", "../../../../w/.git\n");
        self.around.cwd = self.path("~/w");
    }

    fn set(&mut self, variable: &str, value: impl Into<OsString>) {
        self.around.variables.insert(variable.into(), value.into());
    }

    pub fn try_load(&self, line: &str) -> anyhow::Result<Policy> {
        let Line {
            review,
            flags,
            command,
        } = Line::parse_from(["writeward"].into_iter().chain(line.split_whitespace()));
        load_in(
            &Launch {
                flags,
                review,
                command,
                own_paths: vec![self.path("~/state")],
            },
            &self.around,
        )
    }

    #[track_caller]
    pub fn load(&self, line: &str) -> Loaded<'_> {
        Loaded {
            site: self,
            policy: self.try_load(line).unwrap(),
            claims: RefCell::default(),
        }
    }

    #[track_caller]
    fn fails(&self, line: &str, message: &str) {
        let error = format!("{:#}", self.try_load(line).err().expect("it loaded"));
        assert!(error.contains(message), "{error}");
    }
}

impl Loaded<'_> {
    #[track_caller]
    fn gives(&self, outcome: Outcome, act: Act, names: &str) -> &Self {
        for name in names.split_whitespace() {
            let verdict = self.policy.verdict(act, &self.site.path(name), self);
            assert_eq!(
                verdict.outcome, outcome,
                "{act:?} {name}: {}",
                verdict.rule.text
            );
            self.claims.borrow_mut().extend(verdict.claims);
        }
        self
    }

    #[track_caller]
    pub fn allows(&self, names: &str) -> &Self {
        self.gives(Outcome::Allow, Act::CreateFile, names)
            .gives(Outcome::Allow, Act::Modify, names)
    }

    #[track_caller]
    fn refuses(&self, names: &str) -> &Self {
        for act in [
            Act::Modify,
            Act::CreateFile,
            Act::PlaceFile,
            Act::PlaceSpecial,
            CHMOD,
            REMOVE_FILE,
        ] {
            self.gives(Outcome::Deny, act, names);
        }
        self
    }

    #[track_caller]
    fn hides(&self, hidden: bool, names: &str) -> &Self {
        for name in names.split_whitespace() {
            assert_eq!(
                self.policy.hiding(&self.site.path(name)).is_some(),
                hidden,
                "{name}"
            );
        }
        self
    }

    #[track_caller]
    fn warns(&self, message: &str) -> &Self {
        let warnings = self.policy.warnings();
        assert!(
            warnings.iter().any(|warning| warning.contains(message)),
            "{warnings:?}"
        );
        self
    }

    #[track_caller]
    fn is_quiet(&self) -> &Self {
        assert_eq!(self.policy.warnings(), [""; 0]);
        self
    }

    /// As on a disk that ignores case beneath `name`.
    fn folding_beneath(&self, name: &str) -> Self {
        let folding = Folding::beneath(vec![self.site.path(name)]);
        let mut policy = self.policy.clone();
        policy.index = Index::new(policy.clauses().to_vec(), folding).into();
        self.with(policy)
    }

    fn with(&self, policy: Policy) -> Self {
        let claims = self.claims.clone();
        Loaded {
            policy,
            claims,
            ..*self
        }
    }

    fn rule(&self, name: &str) -> &str {
        &self
            .policy
            .foresee(&self.site.path(name), Act::Modify)
            .rule
            .text
    }

    /// Whether `new` may replace `old` at `name`, which must be a vetted file.
    #[track_caller]
    fn passes(&self, name: &str, old: Option<&str>, new: &str) -> bool {
        let path = self.site.path(name);
        let Outcome::Vet(how) = self.policy.verdict(Act::PlaceFile, &path, self).outcome else {
            panic!("{name} is not vetted");
        };
        let (old, new) = (old.map(str::as_bytes), new.as_bytes());
        let claims = protect::vet(&self.policy, self, how, &path, old, new);
        (claims.map(|claims| self.claims.borrow_mut().extend(claims))).is_ok()
    }
}
