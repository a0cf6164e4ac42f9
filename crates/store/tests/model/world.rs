//! One home, the rounds that are played in it, and what must hold after each step.

use std::collections::{BTreeMap, BTreeSet};
use std::fs as files;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use fastrand::Rng;
use nix::errno::Errno;
use nix::sys::stat::{Mode, SFlag, mknod};

use crate::action::{self, Action, HARMFUL_KEY};
use crate::commands::{self, Command, Outcome};
use crate::faults::Fault;
use crate::session::{Session, Stop};
use crate::snapshot::{
    CACHE, GRANT, Node, REPO, STATE, Snapshot, Tokens, WORK, ZONES, places_beneath, tokens_beneath,
    tokens_in,
};
use writeward_policy::load::Site;
use writeward_policy::policy::Policy;
use writeward_store::changes::Clash;
use writeward_store::disk::Real;
use writeward_store::sessions::{Record, Store};
use writeward_sys::fs::{self, Kind, RenameMode};

const ROUNDS: usize = 4;
const ACTIONS: usize = 30;

#[derive(Debug, Default)]
pub struct Counts {
    /// Actions, outside writes and commands.
    pub operations: u64,
    /// Actions that worked, and after which the session's tree equalled the plain one.
    pub compared: u64,
    pub failed_calls: u64,
    pub commands: u64,
    /// Undos after which the working directory equalled the one at the start.
    pub exact_undos: u64,
}

/// The real disk, and what a session sees.
#[derive(Clone, Default)]
struct Trees {
    real: Snapshot,
    seen: Snapshot,
}

/// A point to which a session can be undone.
#[derive(Clone)]
struct Point {
    record: Record,
    checkpoint: Option<String>,
    trees: Trees,
    /// Later writes have higher numbers.
    last_token: u64,
}

/// What went on in a round.
#[derive(Clone, Copy, Debug)]
struct Round {
    sessions: usize,
    is_staged: bool,
    has_faults: bool,
    has_outsider: bool,
    was_killed: bool,
    /// A file of a cache got a second name, and undo cannot bring back the first.
    has_link_from_cache: bool,
    /// The session ended by closing a directory to its owner, so nothing can be looked at.
    has_locked: bool,
}

pub struct World<'a> {
    seed: u64,
    rng: Rng,
    counts: &'a mut Counts,
    /// Printed if the test fails.
    story: Vec<String>,
    /// The trees as the story last told of them, if it is to tell of each change.
    told: Option<Trees>,
    policy: Policy,
    store: Store,
    home: PathBuf,
    disk: Real,
    /// The plain directory, and what is in it.
    plain: PathBuf,
    plain_tree: Snapshot,
    trees: Trees,
    points: Vec<Point>,
    /// The earliest point to which each session has been undone.
    undone_to: BTreeMap<String, usize>,
    next_token: u64,
    /// What the outside writer wrote.
    outsiders: Tokens,
    /// What the outside writer removed, although a session may have made a copy.
    removed_outside: Tokens,
    /// What a session moved or linked from anywhere but a cache.
    moved: Tokens,
    /// Where each of the owed tokens that are out of view was last found.
    hiding_places: BTreeMap<u64, PathBuf>,
    /// What must still be somewhere, if only in the state directory.
    owed: Tokens,
    _site: Site,
}

impl Round {
    fn is_alone(&self) -> bool {
        self.sessions == 1 && !self.has_outsider && !self.was_killed
    }
}

impl Trees {
    fn tokens(&self) -> Tokens {
        &self.real.tokens() | &self.seen.tokens()
    }

    /// A directory that shows only for what is held in it has no mode of its own to go back to.
    fn with_implied_modes_of(mut self, later: &Trees) -> Trees {
        let parents = BTreeSet::from_iter(later.seen.0.keys().filter_map(|it| it.parent()));
        for (name, node) in &mut self.seen.0 {
            if (node.kind, node.mode) == (Kind::Directory, 0o755)
                && self.real.kind(name).is_none()
                && parents.contains(&**name)
            {
                node.mode = later.seen.0[name].mode;
            }
        }
        self
    }

    #[track_caller]
    fn assert_same_in(&self, zone: &str, expected: &Trees, what: &str) {
        let real = format!("{what}, on the real disk");
        self.real
            .within(zone)
            .assert_is(&expected.real.within(zone), &real);
        self.seen
            .within(zone)
            .assert_is(&expected.seen.within(zone), what);
    }
}

#[track_caller]
fn assert_has(found: &Tokens, wanted: &Tokens, what: &str) {
    assert!(wanted.is_subset(found), "{what} lost {:?}", wanted - found);
}

/// What no session may change on the real disk, or add to it.
fn guarded(real: &Snapshot) -> Snapshot {
    let has = |name: &Path, part: &str| name.iter().any(|it| it == part);
    real.only(|name, node| {
        let is_protected = name.ends_with(".envrc") || has(name, ".devcontainer");
        name.starts_with(STATE)
            || name.starts_with(CACHE)
            || name.starts_with(WORK) && is_protected && node.kind != Kind::Directory
    })
}

/// The settings of the real git configs that could run a program.
fn harmful_settings(real: &Snapshot) -> Vec<(&Path, &str)> {
    let is_config =
        |(name, _): &(&PathBuf, &Node)| name.starts_with(REPO) && name.ends_with(".git/config");
    let configs = real.0.iter().filter(is_config);
    let lines = configs.flat_map(|(name, node)| node.text.lines().map(move |it| (&**name, it)));
    lines
        .filter(|(_, line)| line.contains(HARMFUL_KEY))
        .collect()
}

impl<'a> World<'a> {
    pub fn new(seed: u64, counts: &'a mut Counts) -> World<'a> {
        let site = Site::new();
        let home = site.path("~");
        (ZONES.iter()).for_each(|zone| files::create_dir_all(home.join(zone)).unwrap());
        World {
            seed,
            rng: Rng::with_seed(seed),
            counts,
            story: Vec::new(),
            told: std::env::var_os("WRITEWARD_TEST_KEEP").map(|_| Trees::default()),
            store: Store::at(&site.path("~/state")).unwrap(),
            policy: site.try_load(&format!("--hold --write ~/{GRANT}")).unwrap(),
            plain: home.with_file_name("plain"),
            plain_tree: Snapshot::default(),
            disk: Real::new(None),
            home,
            trees: Trees::default(),
            points: Vec::new(),
            undone_to: BTreeMap::new(),
            next_token: 0,
            outsiders: Tokens::new(),
            removed_outside: Tokens::new(),
            moved: Tokens::new(),
            hiding_places: BTreeMap::new(),
            owed: Tokens::new(),
            _site: site,
        }
    }

    pub fn play(&mut self) {
        self.trees.real = self.real();
        (0..20).for_each(|_| self.write_outside(&mut []));
        self.look();
        for _ in 0..ROUNDS {
            let sessions = if self.rng.u8(..5) == 0 { 2 } else { 1 };
            let mut round = Round {
                sessions,
                is_staged: sessions == 1 && self.rng.u8(..5) == 0,
                has_faults: self.rng.u8(..3) == 0,
                has_outsider: self.rng.u8(..4) == 0,
                was_killed: false,
                has_link_from_cache: false,
                has_locked: false,
            };
            self.tell(format!("{round:?}"));
            let first_point = self.points.len();
            let last_seen = self.run_sessions(&mut round);
            self.run_commands(round, first_point, &last_seen);
        }
    }

    fn tell(&mut self, line: String) {
        if let Some(told) = self.told.as_mut().filter(|_| !self.trees.real.0.is_empty()) {
            let (real, seen) = (&self.trees.real, &self.trees.seen);
            let real = real
                .differences(&told.real)
                .map(|it| format!("\treal {it}"));
            let seen = seen
                .differences(&told.seen)
                .map(|it| format!("\tseen {it}"));
            self.story.extend(real.chain(seen));
            *told = self.trees.clone();
        }
        self.story.push(line);
    }

    fn real(&self) -> Snapshot {
        Snapshot::of(&self.disk, &self.home)
    }

    /// Looks through a session that does nothing.
    fn look(&mut self) {
        let session = Session::start(&self.store, &self.policy, false);
        self.trees = Trees {
            real: self.real(),
            seen: session.snapshot(),
        };
        fs::tree::remove_tree(session.record.dir()).unwrap();
    }

    /// An action is followed by a look at its own paths only, so this finds what changed elsewhere.
    fn compare_everything(&mut self, session: &Session, round: &Round) {
        let real = self.real();
        let before = std::mem::replace(&mut self.trees.real, real);
        self.assert_nothing_unvetted_landed(&before, round);
        (session.snapshot()).assert_is(&self.trees.seen, "the whole tree");
    }

    fn make_plain_like_seen(&mut self) {
        self.trees.seen.write_over(&self.plain_tree, &self.plain);
        self.plain_tree = self.trees.seen.clone();
    }

    fn token(&mut self) -> u64 {
        self.next_token += 1;
        self.next_token
    }

    /// Gives what the sessions saw last.
    fn run_sessions(&mut self, round: &mut Round) -> Snapshot {
        let start = |_| Session::start(&self.store, &self.policy, round.is_staged);
        let mut sessions: Vec<Session> = (0..round.sessions).map(start).collect();
        for session in &sessions {
            session.record.save().unwrap();
            // The last look was through a new session too, but one without a stage.
            if round.is_staged {
                (session.snapshot()).assert_is(&self.trees.seen, "a new stage");
            }
            self.add_point(session, None);
        }
        self.make_plain_like_seen();
        for step in 0..ACTIONS {
            let actor = self.rng.usize(..sessions.len());
            match self.rng.u8(..20) {
                0..3 if round.has_outsider => {
                    self.compare_everything(&sessions[actor], round);
                    self.write_outside(&mut sessions);
                }
                3 if !round.is_staged => {
                    self.compare_everything(&sessions[actor], round);
                    let journal = sessions[actor].gate.journal().unwrap();
                    let name = journal.checkpoint(Some(&format!("step-{step}"))).unwrap();
                    self.tell(format!("checkpoint {name}"));
                    self.add_point(&sessions[actor], Some(name));
                }
                4 => sessions[actor].pass_time(),
                _ => self.act(&mut sessions, actor, round),
            }
            if round.was_killed {
                break;
            }
        }
        self.compare_everything(&sessions[0], round);
        match self.rng.u8(..6) {
            _ if round.was_killed => {}
            0 | 1 => self.leave_temporary_file(&sessions[0]),
            2 if round.is_alone() && !round.is_staged => {
                round.has_locked = self.lock_directory(&mut sessions[0]);
            }
            _ => {}
        }
        let last_seen = self.trees.seen.clone();
        if round.was_killed {
            Fault {
                after: 0,
                is_fatal: true,
            }
            .during(|| drop(sessions));
        } else {
            sessions.into_iter().for_each(Session::finish);
        }
        if round.has_locked {
            return last_seen;
        }
        self.look();
        if !round.is_staged {
            self.trees.seen.assert_is(&last_seen, "the next session");
        }
        self.assert_nothing_is_lost();
        last_seen
    }

    /// What is held in `/tmp` is state like any other, so the state's directory stands in for that.
    fn leave_temporary_file(&mut self, session: &Session) {
        let name = Path::new(STATE).join(self.rng.choice(["a", "b", "c"]).unwrap());
        if self.trees.real.kind(&name).is_some() {
            return;
        }
        let (upper, choice) = (self.plain.with_file_name("upper"), self.rng.u8(..3));
        let text = action::text(self.token(), false);
        let seen = &self.trees.seen;
        let is_merged = choice == 0 && seen.kind(&name) == Some(Kind::Directory);
        let replaced = if is_merged {
            name.join("a")
        } else {
            name.clone()
        };
        let mut expected = seen.only(|it, _| !it.starts_with(&replaced));
        let mut make = |at: &Path, name: &Path, kind, mode, text: &str| {
            match kind {
                Kind::Directory => files::create_dir(at).unwrap(),
                _ => files::write(at, text).unwrap(),
            }
            files::set_permissions(at, PermissionsExt::from_mode(mode)).unwrap();
            let text = text.to_owned();
            (expected.0).insert(name.to_owned(), Node { kind, mode, text });
        };
        match choice {
            0 => {
                make(&upper, &name, Kind::Directory, 0o755, "");
                make(&upper.join("a"), &name.join("a"), Kind::File, 0o644, &text);
            }
            1 => make(&upper, &name, Kind::File, 0o644, &text),
            // That is how overlayfs marks a removal.
            _ => mknod(&upper, SFlag::S_IFCHR, Mode::empty(), 0).unwrap(),
        }
        self.tell(format!("/tmp: {name:?} {choice} {text:?}"));
        session.keep_temporary(&upper, &name);
        let _ = files::remove_file(&upper).or_else(|_| files::remove_dir(&upper));
        self.trees.seen = session.snapshot();
        self.trees
            .seen
            .assert_is(&expected, "what was left in /tmp");
        self.counts.operations += 1;
    }

    /// Tells whether it did.
    fn lock_directory(&mut self, session: &mut Session) -> bool {
        let directory = action::pick(&mut self.rng, &self.trees.seen, |name, kind| {
            kind == Kind::Directory && (name.starts_with(WORK) || name.starts_with(GRANT))
        });
        let mode = self.rng.choice([0, 0o300, 0o600]).unwrap();
        let action = Action::Chmod(directory.unwrap().to_owned(), mode);
        let result = session.perform(&action, &self.trees.seen);
        self.tell(format!("{action:?}: {result:?}"));
        self.counts.operations += 1;
        result.is_ok()
    }

    fn add_point(&mut self, session: &Session, checkpoint: Option<String>) {
        self.await_file_clock();
        let (record, trees) = (session.record.clone(), self.trees.clone());
        self.points.push(Point {
            record,
            checkpoint,
            trees,
            last_token: self.next_token,
        });
    }

    /// The clock that dates files runs up to a tick behind. Once it has caught up, whether a file
    /// is older than a point does not depend on how fast the test runs.
    fn await_file_clock(&self) {
        let (time, path) = (SystemTime::now(), self.plain.with_file_name("clock"));
        let mut file = files::File::create(path).unwrap();
        while file.metadata().unwrap().modified().unwrap() <= time {
            file.write_all(b".").unwrap();
        }
    }

    fn random_fault(&mut self, calls: usize) -> Fault {
        let most = self.rng.usize(1..=calls);
        Fault {
            after: self.rng.usize(..most),
            is_fatal: self.rng.u8(..8) == 0,
        }
    }

    fn act(&mut self, sessions: &mut [Session], actor: usize, round: &mut Round) {
        let action = loop {
            let number = self.token();
            match Action::random(&mut self.rng, &self.trees.seen, number) {
                // The kernel answers this one itself.
                Some(Action::Rename(from, to, _)) if sessions[actor].is_one_file(&from, &to) => {}
                Some(action) => break action,
                None => {}
            }
        };
        round.has_link_from_cache |=
            matches!(&action, Action::Link(it, _) if it.starts_with(CACHE));
        if let Action::Rename(..) | Action::Link(..) = action {
            for end in action.paths().iter().filter(|it| !it.starts_with(CACHE)) {
                self.moved.extend(self.trees.seen.within(end).tokens());
            }
        }
        // One session's mirror does not hear at once where another has put its open files.
        for (_, other) in sessions
            .iter_mut()
            .enumerate()
            .filter(|(at, _)| *at != actor)
        {
            match &action {
                Action::Rename(from, to, _) => {
                    [from, to].iter().for_each(|it| other.close_beneath(it))
                }
                Action::Unlink(path) => other.close_beneath(path),
                _ => {}
            }
        }
        let fault = (round.has_faults && self.rng.u8(..3) == 0).then(|| self.random_fault(20));
        self.tell(format!("session {actor}: {action:?} {fault:?}"));
        let before = std::mem::take(&mut self.trees);
        let mut perform = || sessions[actor].perform(&action, &before.seen);
        let (result, has_failed) = match fault {
            Some(fault) => fault.during(perform),
            None => (perform(), false),
        };
        self.tell(format!("    {result:?}, a call failed: {has_failed}"));
        self.counts.operations += 1;
        self.counts.failed_calls += u64::from(has_failed);
        if has_failed && fault.is_some_and(|it| it.is_fatal) {
            round.was_killed = true;
            self.remove_temporary_files();
        }
        let names = match &result {
            Ok(others) if !has_failed => [action.paths(), others.clone()].concat(),
            Err(_) if !has_failed && !action.paths().is_empty() => action.paths(),
            _ => Vec::from(ZONES.map(PathBuf::from)),
        };
        let names = Vec::from_iter(BTreeSet::from_iter(names));
        self.trees = Trees {
            real: before.real.refreshed(&self.disk, &self.home, &names),
            seen: sessions[self.rng.usize(..sessions.len())].refresh(&before.seen, &names),
        };
        self.assert_nothing_unvetted_landed(&before.real, round);

        if result == Err(Stop::Refused) && !has_failed {
            return self.trees.seen.assert_is(&before.seen, "after a refusal");
        }
        let expected = action.on_plain(&self.plain, result.as_deref().unwrap_or_default());
        let names = [&action.paths()[..], result.as_deref().unwrap_or_default()].concat();
        self.plain_tree = self.plain_tree.refreshed(&self.disk, &self.plain, &names);
        let (plain, seen) = (&self.plain_tree, &self.trees.seen);
        match result {
            Err(stop) if has_failed || is_known_limit(&action, stop, &before) => {
                let mut survivors = &before.seen.tokens() & &plain.tokens();
                if let Action::Write {
                    path,
                    appends: false,
                    ..
                } = &action
                {
                    // The plain directory cannot tell which other names were emptied with it.
                    survivors = &survivors - &before.seen.within(path).tokens();
                }
                assert_has(&seen.tokens(), &survivors, "a failed operation");
                self.make_plain_like_seen();
            }
            // A copy needs no permission on the directory that the original had, and what lands
            // needs only the real directory's.
            Ok(_)
                if expected
                    .as_ref()
                    .is_err_and(|it| it.kind() == ErrorKind::PermissionDenied)
                    && (is_known_limit(&action, Stop::Failed(Errno::EACCES), &before)
                        || has_held_mode_above(&action, &before)) =>
            {
                self.make_plain_like_seen();
            }
            // Where two errors apply, either may come first.
            Err(Stop::Failed(Errno::ENOTEMPTY)) if expected.is_err() => {
                seen.assert_is(plain, "after an error");
            }
            // A directory that shows only for what is in it goes with its last entry. That is one
            // that was deleted in the layer, or a scaffold whose real directory has gone.
            Ok(_)
                if expected.is_ok()
                    && has_emptied_implied_directory(&action, &self.trees, plain) =>
            {
                self.make_plain_like_seen();
            }
            result => {
                assert_eq!(
                    result.map(drop),
                    expected.map_err(|it| fs::errno(it).into())
                );
                seen.assert_is(plain, "the session's tree");
                self.counts.compared += 1;
            }
        }
    }

    /// A kill can leave the temporary file of a copy that was about to land.
    fn remove_temporary_files(&self) {
        let is_temporary = |name: &&PathBuf| {
            name.file_name()
                .unwrap()
                .as_encoded_bytes()
                .starts_with(b".writeward-")
        };
        for name in self.real().0.keys().filter(is_temporary) {
            files::remove_file(self.home.join(name)).unwrap();
        }
    }

    fn assert_nothing_unvetted_landed(&self, before: &Snapshot, round: &Round) {
        let real = &self.trees.real;
        if real == before {
            return;
        }
        guarded(real).assert_is(&guarded(before), "a session changed the real disk");
        let (known, mut settings) = (harmful_settings(before), harmful_settings(real));
        settings.retain(|setting| !known.contains(setting));
        assert!(settings.is_empty(), "landed unvetted: {settings:?}");
        if round.is_staged {
            real.within(REPO)
                .assert_is(&before.within(REPO), "a stage changed the real disk");
        }
    }

    fn assert_nothing_is_lost(&mut self) {
        // The state directory is much larger than the trees, so it is searched last.
        let mut missing = &self.owed - &self.trees.tokens();
        let is_in = |token: &u64, place: &PathBuf| tokens_beneath(place).contains(token);
        missing.retain(|it| !self.hiding_places.get(it).is_some_and(|at| is_in(it, at)));
        if !missing.is_empty() {
            self.hiding_places = places_beneath(&self.home);
            missing.retain(|it| !self.hiding_places.contains_key(it));
        }
        assert!(missing.is_empty(), "the home lost {missing:?}");
    }

    /// Someone outside makes a directory, or creates, replaces, appends to or removes a file.
    fn write_outside(&mut self, sessions: &mut [Session]) {
        let Some(name) = action::place(&mut self.rng, &self.trees.real) else {
            return;
        };
        let (path, number) = (self.home.join(&name), self.token());
        let (text, choice) = (action::text(number, false), self.rng.u8(..4));
        let old = self.trees.real.0.get(&name).cloned();
        sessions.iter_mut().for_each(|it| it.close_beneath(&name));
        let done = match (old.as_ref().map(|it| it.kind), choice) {
            (None, 0) => files::create_dir(&path),
            (Some(Kind::Directory), _) => return,
            (Some(_), 0) => files::remove_file(&path),
            (Some(Kind::File), 1) => (files::File::options().append(true).open(&path))
                .and_then(|mut file| file.write_all(text.as_bytes())),
            _ => {
                let draft = self.home.join("outside");
                files::write(&draft, text).and_then(|()| files::rename(draft, &path))
            }
        };
        self.tell(format!("outside: {name:?} {choice} {number} {done:?}"));
        self.counts.operations += 1;
        let before = std::mem::take(&mut self.trees);
        self.trees.real = match sessions.is_empty() {
            true => before
                .real
                .refreshed(&self.disk, &self.home, std::slice::from_ref(&name)),
            false => self.real(),
        };
        let left = self.trees.real.within(&name).tokens();
        let removed = &before.real.within(&name).tokens() - &left;
        self.owed = &self.owed - &removed;
        self.removed_outside.extend(removed);
        if self.trees.real.tokens().contains(&number) {
            self.owed.insert(number);
            self.outsiders.insert(number);
        }
        if let Some(session) = sessions.first() {
            self.trees.seen = session.snapshot();
            self.make_plain_like_seen();
            // A held copy that has gone out of view is superseded, and stays until it is dropped.
            let work = before
                .seen
                .only(|name, _| !name.starts_with(CACHE) && !name.ends_with("config"));
            let hidden = &(&work.tokens() - &self.trees.seen.tokens()) - &before.real.tokens();
            let was_replaced = |it: &u64| {
                old.iter()
                    .any(|old| tokens_in(&old.text).any(|own| own == *it))
            };
            if !session.record.staged {
                self.owed
                    .extend(hidden.into_iter().filter(|it| !was_replaced(it)));
            }
        }
    }

    fn run_commands(&mut self, round: Round, first_point: usize, last_seen: &Snapshot) {
        if round.has_locked {
            let point = self.rng.usize(first_point..self.points.len());
            return self.undo(point, Some(round), false);
        }
        // Whether nothing has happened since the round's session that could stand in undo's way.
        let mut is_undisturbed = round.is_alone();
        if round.is_staged {
            if self.rng.u8(..5) == 0 {
                return;
            }
            let record = self.points[first_point].record.clone();
            let (outcome, _) = self.run(&Command::Apply(record), round.has_faults);
            is_undisturbed &= outcome.is_complete();
            if is_undisturbed {
                self.trees.seen.assert_is(last_seen, "after apply");
            }
        }
        for _ in 0..self.rng.u8(..4) {
            match self.rng.u8(..8) {
                0..4 => {
                    let point = self.rng.usize(first_point..self.points.len());
                    self.undo(point, is_undisturbed.then_some(round), round.has_faults);
                }
                4 => {
                    let point = self.rng.usize(..self.points.len());
                    self.undo(point, None, round.has_faults);
                }
                5 | 6 => self.accept(round.has_faults),
                _ => self.drop_all(round.has_faults),
            }
            is_undisturbed = false;
        }
    }

    /// With faults, the command fails a few times first. Tells whether it did.
    fn run(&mut self, command: &Command, has_faults: bool) -> (Outcome, bool) {
        let mut has_failed = false;
        loop {
            let fault = (has_faults && self.rng.u8(..3) > 0).then(|| self.random_fault(120));
            self.tell(format!("{command} {fault:?}"));
            let run = || command.run(&self.store, &self.policy);
            let (outcome, is_hit) = fault.map_or_else(|| (run(), false), |it| it.during(run));
            self.tell(format!(
                "    {} steps, {:?}, a call failed: {is_hit}",
                outcome.steps, outcome.problems
            ));
            self.counts.operations += 1;
            self.counts.commands += 1;
            self.counts.failed_calls += u64::from(is_hit);
            self.look();
            if let Command::Drop = command {
                self.owed = &self.owed & &tokens_beneath(&self.home);
            }
            self.assert_nothing_is_lost();
            if !is_hit {
                return (outcome, has_failed);
            }
            has_failed = true;
        }
    }

    /// `undisturbed` is the point's round, if nothing else has happened in it or since.
    fn undo(&mut self, point: usize, undisturbed: Option<Round>, has_faults: bool) {
        let Point {
            record,
            checkpoint,
            trees: then,
            last_token,
        } = self.points[point].clone();
        let before = self.trees.clone();
        let (outcome, has_failed) =
            self.run(&Command::Undo(record.clone(), checkpoint), has_faults);
        let mut not_the_sessions = then.seen.tokens();
        not_the_sessions.extend(self.outsiders.range(last_token + 1..));
        let mut kept = &before.tokens() & &(&not_the_sessions - &self.removed_outside);
        // What the session had deleted by then is owed only while the real disk still has it.
        kept.extend(&before.real.tokens() & &then.real.tokens());
        // What was only ever seen in a cache can be fetched again, and undo does not save it.
        let elsewhere = before.seen.only(|name, _| !name.starts_with(CACHE));
        let irreplaceable = &(&elsewhere.tokens() | &before.real.tokens()) | &self.moved;
        kept = &kept & &irreplaceable;
        let mut found = self.trees.tokens();
        if undisturbed.is_none() {
            // What goes back into the layer may be superseded there, and `held` then lists it.
            found.extend(commands::superseded(&self.store, &self.policy));
        }
        // Back to a point that an earlier undo took back, it repeats the session's own removals.
        let earliest = self.undone_to.entry(record.id.clone()).or_insert(point);
        *earliest = point.min(*earliest);
        match *earliest < point {
            true => self.owed.extend(&kept - &found),
            false => assert_has(&found, &kept, "undo"),
        }
        self.assert_nothing_is_lost();
        if let Some(round) = undisturbed {
            let is_excused = |clash: &Clash| match clash {
                // After a failed move, the journal cannot tell which of two files a path has.
                Clash::LastCopy => round.has_link_from_cache || round.has_faults,
                // The record of a change's end failed, and the journal's clock is seconds behind.
                Clash::Changed { .. } => round.has_faults,
                // The same, for a file that took a directory's place.
                Clash::Orphaned => round.has_faults && outcome.is_partial,
                _ => false,
            };
            assert!(
                outcome.is_complete() || outcome.clashes.iter().any(is_excused),
                "undo is incomplete"
            );
            if outcome.is_complete() && !(outcome.is_partial && round.has_faults) {
                self.trees.assert_same_in(REPO, &then, "after undo");
                self.trees.assert_same_in(GRANT, &then, "after undo");
                // A program goes on with its state by pointing a link elsewhere, as with `latest`.
                let is_repointed = |name: &Path, node: &Node| {
                    node.kind == Kind::Symlink && self.trees.seen.kind(name) == Some(Kind::Symlink)
                };
                let state = then.seen.within(STATE);
                let state = state.only(|name, node| !is_repointed(name, node)).tokens();
                assert_has(&self.trees.seen.tokens(), &state, "the state, after undo,");
                self.counts.exact_undos += 1;
            }
        }
        let may_redo = !has_failed
            && !outcome.is_resumed
            && !undisturbed.is_some_and(|round| round.has_locked);
        if outcome.is_complete() && outcome.steps > 0 && may_redo && self.rng.bool() {
            let (outcome, _) = self.run(&Command::Redo(record), false);
            if outcome.is_complete() {
                let before = before.with_implied_modes_of(&self.trees);
                for zone in [REPO, GRANT, STATE] {
                    self.trees.assert_same_in(zone, &before, "after redo");
                }
                // Undo is not exact in a cache, so redo need only bring back its files.
                let cached = before.seen.within(CACHE).tokens();
                assert_has(&self.trees.seen.within(CACHE).tokens(), &cached, "redo");
            }
        }
    }

    fn accept(&mut self, has_faults: bool) {
        let before = self.trees.clone();
        let (outcome, has_failed) = self.run(&Command::Accept, has_faults);
        if has_failed && outcome.steps == 0 {
            // It is the next accept with something to land that clears up after a failed one.
            self.remove_temporary_files();
            self.look();
        }
        let mut found = self.trees.seen.tokens();
        if has_failed {
            // A directory that has lost some of its entries supersedes the file that is to replace it.
            found.extend(commands::superseded(&self.store, &self.policy));
        }
        assert_has(&found, &before.seen.tokens(), "accept");
        // A cache's deleted directory hides what is written deep inside it, and accept keeps that.
        let was_seen =
            |name: &Path, _: &Node| !name.starts_with(CACHE) || before.seen.kind(name).is_some();
        if outcome.is_complete() {
            // A kill can leave a read-only directory open to its owner.
            let is_settled = |name: &Path, node: &Node| {
                let was_read_only = |it: &Node| it.mode & 0o700 != 0o700;
                !(has_failed
                    && node.kind == Kind::Directory
                    && before.seen.0.get(name).is_some_and(was_read_only))
            };
            (self.trees.seen.only(was_seen).only(is_settled))
                .assert_is(&before.seen.only(is_settled), "after accept");
            (self.trees.real).assert_is(&self.trees.seen, "the real disk after accept");
        }
        if outcome.steps > 0 && !has_failed && self.rng.u8(..3) == 0 {
            let record = self.store.all().unwrap().pop().unwrap();
            let (outcome, _) = self.run(&Command::Undo(record, None), false);
            assert!(outcome.is_complete(), "the undo of an accept is incomplete");
            (self.trees.real).assert_is(&before.real, "the real disk after the undo of an accept");
            (self.trees.seen.only(was_seen)).assert_is(&before.seen, "after the undo of an accept");
        }
    }

    fn drop_all(&mut self, has_faults: bool) {
        let before = self.trees.real.clone();
        let (outcome, _) = self.run(&Command::Drop, has_faults);
        assert!(outcome.is_complete(), "drop is incomplete");
        self.trees
            .real
            .assert_is(&before, "drop changed the real disk");
        self.trees.seen.assert_is(&before, "after drop");
    }
}

/// The ways in which holding and staging are documented to differ from a plain directory.
fn is_known_limit(action: &Action, stop: Stop, before: &Trees) -> bool {
    let is_read_only = |node: &Node| node.kind == Kind::Directory && node.mode & 0o200 == 0;
    let near_read_only = |path: &PathBuf| {
        let mut nodes = before.seen.0.iter().chain(&before.real.0);
        nodes.any(|(name, node)| {
            is_read_only(node) && (name.starts_with(path) || path.starts_with(name))
        })
    };
    match (action, stop) {
        (Action::Rename(.., RenameMode::Exchange), Stop::Failed(Errno::EINVAL)) => true,
        (Action::Rename(..) | Action::Link(..), Stop::Failed(Errno::EXDEV)) => true,
        // Entries that move one by one, and fresh copies, need a directory that can be written.
        (Action::Rename(from, to, _), Stop::Failed(Errno::EACCES)) => {
            near_read_only(from) || near_read_only(to)
        }
        (Action::Write { path, .. } | Action::Chmod(path, _), Stop::Failed(Errno::EACCES)) => {
            near_read_only(path)
        }
        _ => false,
    }
}

fn has_held_mode_above(action: &Action, before: &Trees) -> bool {
    let is_held = |parent: &Path| before.seen.0.get(parent) != before.real.0.get(parent);
    (action.paths().iter()).any(|path| path.parent().is_some_and(is_held))
}

fn has_emptied_implied_directory(action: &Action, after: &Trees, plain: &Snapshot) -> bool {
    let (Action::Rename(source, ..) | Action::Unlink(source) | Action::Rmdir(source)) = action
    else {
        return false;
    };
    let is_gone = |name: &Path| {
        source.starts_with(name)
            && after.seen.kind(name).is_none()
            && (after.real.kind(name) == Some(Kind::Directory) || plain.0[name].mode == 0o755)
    };
    after.seen != *plain && after.seen == plain.only(|name, _| !is_gone(name))
}

impl Drop for World<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.tell(format!("WRITEWARD_TEST_FIRST_SEED={}", self.seed));
            eprintln!("{}", self.story.join("\n"));
        }
        let root = self.home.parent().unwrap();
        if std::thread::panicking() && std::env::var_os("WRITEWARD_TEST_KEEP").is_some() {
            let _ = files::rename(root, root.with_file_name(format!("model-{}", self.seed)));
        }
        let _ = fs::tree::remove_tree(root);
    }
}
