//! Builds a policy from its layers. Runs once, before the command starts.

mod builtin;
mod claude;
mod compile;
mod file;
mod layer;
mod layers;
mod network;
mod profile;
mod resolve;
mod surroundings;
mod write_set;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

pub use compile::{Compiler, Places};
pub use file::read_small;
pub use layer::{Item, Key, Source};
pub use layers::REPO_POLICY;
pub use surroundings::Surroundings;

use super::clause::{Clause, Effect};
use super::environment::VariableRules;
use super::flags::Launch;
use super::fold::{self, Folding};
use super::index::Index;
use super::pattern::Pattern;
use super::sightings::Sightings;
use super::{Layout, Policy, git, glob};
use layers::Layers;
use profile::Profile;
use resolve::Resolver;

/// The repo of the working directory, or `explicit` without symlinks.
pub fn find_repo(explicit: Option<&Path>) -> Result<PathBuf> {
    Surroundings::of_process()?.find_repo(explicit)
}

/// `path` as the gate would see it: without symlinks, whether or not it exists.
pub fn real_path(path: &Path) -> Result<PathBuf> {
    let around = Surroundings::of_process()?;
    Ok(Resolver::default()
        .resolve(&around.path(path.as_os_str(), &around.cwd))
        .real)
}

pub fn load(launch: &Launch) -> Result<Policy> {
    load_in(launch, &Surroundings::of_process()?)
}

pub fn load_in(launch: &Launch, around: &Surroundings) -> Result<Policy> {
    let repo = around.find_repo(launch.flags.repo.as_deref())?;
    let profiles = profile::all()?;
    let mut warnings = Vec::new();
    let layers = Layers::gather(launch, &repo, &profiles, around, &mut warnings)?;
    let in_force = profiles
        .iter()
        .filter(|profile| profile.name == "defaults" || layers.profiles.contains(&profile.name));
    let in_force: Vec<&Profile> = in_force.collect();

    let mut loader = Loader {
        launch,
        around,
        layers: &layers,
        profiles: &profiles,
        in_force: &in_force,
        warnings,
    };
    let (places, added) = loader.places(repo)?;
    let mut compiler = Compiler::new(&places, &around.cwd);
    loader.add_own_and_built_in(&mut compiler)?;
    compiler.add_restrictions(&layers)?;
    compiler.add_grants(&layers, launch.review)?;
    for (dir, item) in added {
        compiler.add_grant(Pattern::literal(dir), item.describe(), true);
    }
    loader.add_profiles(&mut compiler)?;
    loader.warnings.extend(compiler.narrow_by_repo(&layers)?);
    let mut fast_dirs = loader.fast_dirs(&mut compiler)?;
    let mut variables = loader.variables()?;
    loader.place_databases(&mut compiler, &mut fast_dirs, &mut variables)?;
    let sockets = loader.sockets(&mut compiler)?;
    loader.expect_index_refresh(&mut compiler);

    let clauses = compiler.clauses;
    let git_dirs = distinct(
        clauses
            .iter()
            .filter(|clause| clause.effect == Effect::GitDir)
            .map(|clause| clause.pattern.root.clone()),
    );
    let shared = places
        .working_dirs
        .iter()
        .filter_map(|dir| places.shared_git_dir(dir));
    let layout = Layout {
        outside_git_dirs: distinct(
            shared
                .filter(|dir| !places.in_working_dir(dir))
                .map(Path::to_owned),
        ),
        git_dirs,
        fast_dirs,
        sockets,
        net: network::settle(
            &layers,
            &in_force,
            launch.review,
            around,
            &mut loader.warnings,
        )?,
        expected_hosts: in_force
            .iter()
            .flat_map(|profile| profile.expect_hosts.clone())
            .collect(),
        variables,
        review: launch.review,
        profiles: layers.profiles.iter().map(ToString::to_string).collect(),
        user_policy: around.user_policy(),
        warnings: loader.warnings,
        places,
    };
    let folding = folding(&layout.places, &clauses);
    let policy = Policy {
        index: Arc::new(Index::new(clauses, folding)),
        layout: Arc::new(layout),
        sightings: Arc::new(Sightings::new()),
    };
    for (dir, item) in policy.fast_dirs().iter().zip(layers.values(Key::Fast)) {
        if let Some(obstacle) = policy.lane_obstacle(dir, true) {
            bail!("{} cannot be a lane: {obstacle}", item.describe());
        }
    }
    Ok(policy)
}

struct Loader<'a> {
    launch: &'a Launch,
    around: &'a Surroundings,
    layers: &'a Layers,
    profiles: &'a [Profile],
    in_force: &'a [&'a Profile],
    warnings: Vec<String>,
}

impl<'a> Loader<'a> {
    /// The places that patterns refer to, and each added directory with its source.
    fn places(&mut self, repo: PathBuf) -> Result<(Places, Vec<(PathBuf, &'a Item)>)> {
        let around = self.around;
        let mut places = Places {
            home: around.home.clone(),
            working_dirs: vec![repo],
            ..Places::default()
        };
        let mut resolver = Resolver::default();
        let mut added = Vec::new();
        for item in self.layers.values(Key::AddDirs) {
            let dir = resolver.resolve(&self.path_of(item, &places)).real;
            match resolver.is_dir(&dir) {
                true => added.push((dir, item)),
                false if item.is_typed() => bail!(
                    "{}: there is no such directory; create it, or grant it with --write",
                    item.describe()
                ),
                false => self.warnings.push(format!(
                    "ignoring {}: there is no such directory",
                    item.describe()
                )),
            }
        }
        places.working_dirs = distinct(
            places
                .working_dirs
                .into_iter()
                .chain(added.iter().map(|(dir, _)| dir.clone())),
        );
        for (_, item) in &added {
            Compiler::new(&places, &around.cwd).trusted_path(&self.path_of(item, &places), item)?;
        }

        places.git_dirs = places
            .working_dirs
            .iter()
            .map(|dir| git::discover(dir))
            .collect();
        for git in places
            .git_dirs
            .iter()
            .flatten()
            .filter(|git| !git.points_back && !places.in_working_dir(&git.common))
        {
            let dir = places.short(&git.common);
            self.warnings.push(format!(
                "the git directory {dir} does not name this checkout as its own, so it stays read-only; \
                 run `git worktree repair`, or grant it with --write"
            ));
        }
        let configs = [
            around.home.join(".gitconfig"),
            around.config_dir().join("git/config"),
        ];
        let configs = configs
            .into_iter()
            .chain(around.directory("GIT_CONFIG_GLOBAL"));
        places.git_configs =
            distinct(configs.flat_map(|config| [resolver.resolve(&config).real, config]));
        places
            .git_configs
            .retain(|config| !config.starts_with("/dev"));
        Ok((places, added))
    }

    fn path_of(&self, item: &Item, places: &Places) -> PathBuf {
        self.around.path(
            &item.value,
            if item.is_typed() {
                &self.around.cwd
            } else {
                places.repo()
            },
        )
    }

    fn add_own_and_built_in(&self, compiler: &mut Compiler) -> Result<()> {
        let around = self.around;
        for path in &self.launch.own_paths {
            compiler.own_file(Effect::Private, &around.cwd.join(path));
        }
        // A later session may be started without the XDG variables of this one.
        compiler.own_file(Effect::Private, &around.home.join(".local/state/writeward"));
        compiler.own_file(
            Effect::Own,
            &around.home.join(".config/writeward/policy.toml"),
        );
        for path in &self.layers.paths {
            compiler.own_file(Effect::Own, path);
        }
        if let Ok(binary) = env::current_exe() {
            compiler.protect(Pattern::literal(binary), "writeward's own binary");
        }
        compiler.protect_working_dirs()?;
        for profile in self.profiles {
            compiler.guard_for(
                profile,
                self.layers.profiles.contains(&profile.name),
                around,
            )?;
        }
        for path in &self.layers.imported_paths {
            compiler.protect(Pattern::literal(path), "Claude Code's settings");
        }
        Ok(())
    }

    fn add_profiles(&mut self, compiler: &mut Compiler) -> Result<()> {
        for profile in self.in_force {
            let by_flag = self
                .launch
                .flags
                .profile
                .iter()
                .any(|name| name == profile.name);
            let writes = !self.launch.review || by_flag && !profile.is_agent();
            for (effect, patterns, applies) in [
                (Effect::State, &profile.state, true),
                (Effect::State, &profile.write, writes),
                // A tool tries its cache even where it does not need it.
                (
                    Effect::Expect,
                    &profile.write,
                    !writes && !profile.is_agent(),
                ),
                (Effect::EmptyDir, &profile.mkdir, true),
                (Effect::Scratch, &profile.scratch, true),
                (
                    Effect::Scratch,
                    &profile.sandbox_scratch,
                    self.layers.sandboxed,
                ),
                (Effect::Unprotect, &profile.unprotect, true),
                (Effect::Expect, &profile.expect, true),
            ] {
                if applies {
                    self.warnings.extend(compiler.add_from(
                        profile,
                        effect,
                        patterns,
                        self.around,
                    )?);
                }
            }
        }
        Ok(())
    }

    /// Outside the working directories, a fast directory is a grant too.
    fn fast_dirs(&self, compiler: &mut Compiler) -> Result<Vec<PathBuf>> {
        let mut dirs = Vec::new();
        for item in self.layers.values(Key::Fast) {
            let dir = compiler.trusted_path(&self.path_of(item, compiler.places), item)?;
            if !compiler.places.in_working_dir(&dir) {
                compiler.add_grant(Pattern::literal(&dir), item.describe(), true);
            }
            dirs.push(dir);
        }
        Ok(dirs)
    }

    /// Under review they are temporary, since they hold the agent's memory too.
    fn place_databases(
        &self,
        compiler: &mut Compiler,
        lanes: &mut Vec<PathBuf>,
        variables: &mut VariableRules,
    ) -> Result<()> {
        for profile in self.in_force {
            let Some(databases) = profile
                .databases
                .as_ref()
                .filter(|it| self.around.variable(&it.variable).is_none())
            else {
                continue;
            };
            let dir = match self.launch.review && cfg!(target_os = "linux") {
                true => PathBuf::from("/tmp"),
                false => lanes
                    .push_mut(compiler.grant_lane(profile, &databases.lane, self.around)?)
                    .clone(),
            };
            variables.added.push((
                databases.variable.clone().into(),
                dir.join(&databases.file).into(),
            ));
        }
        Ok(())
    }

    fn sockets(&mut self, compiler: &mut Compiler) -> Result<Vec<PathBuf>> {
        let mut sockets = Vec::new();
        for item in self.layers.values(Key::Sockets) {
            sockets.push(compiler.trusted_path(&self.path_of(item, compiler.places), item)?);
        }
        for profile in self.in_force {
            for variable in &profile.socket_env {
                match self
                    .around
                    .directory(variable)
                    .filter(|socket| socket.exists())
                {
                    Some(socket) => sockets.push(compiler.resolver.resolve(&socket).real),
                    None => self.warnings.push(format!(
                        "the profile {} opens nothing: {variable} names no socket",
                        profile.name
                    )),
                }
            }
        }
        Ok(distinct(sockets))
    }

    /// `git status` and `git diff` try to save a refreshed index, and do as well without.
    fn expect_index_refresh(&self, compiler: &mut Compiler) {
        if self.launch.review || self.layers.values(Key::ReadOnly).next().is_some() {
            let places = compiler.places;
            for git in places.git_dirs.iter().flatten() {
                let lock = Pattern::literal(git.private.join("index.lock"));
                compiler.clauses.push(Clause::new(
                    Effect::Expect,
                    lock,
                    "git's refresh of its index",
                    false,
                ));
            }
        }
    }

    fn variables(&self) -> Result<VariableRules> {
        let values = |key| -> Result<Vec<OsString>> {
            let checked = self.layers.values(key).map(|item: &Item| {
                match glob::parse(item.value.as_encoded_bytes()) {
                    Ok(_) => Ok(item.value.clone()),
                    Err(error) => Err(error.context(item.describe())),
                }
            });
            checked.collect()
        };
        let own = self
            .in_force
            .iter()
            .flat_map(|profile| &profile.keep_env)
            .map(OsString::from);
        Ok(VariableRules {
            hide: values(Key::HideEnv)?,
            keep: values(Key::KeepEnv)?.into_iter().chain(own).collect(),
            added: Vec::new(),
        })
    }
}

/// Asks the disk about the working directories and volumes in them, the home, and the places
/// that the user's rules name.
fn folding(places: &Places, clauses: &[Clause]) -> Folding {
    const MAX_PROBES: usize = 32;
    let mut mounted = fold::mount_points();
    mounted.retain(|point| places.in_working_dir(point));
    let named = clauses
        .iter()
        .filter(|clause| clause.by_user)
        .map(|clause| clause.pattern.root.as_path());
    let named = named.flat_map(|root| [root.parent().unwrap_or(root), root]);
    let dirs = places
        .working_dirs
        .iter()
        .chain([&places.home])
        .chain(&mounted)
        .map(PathBuf::as_path)
        .chain(named);
    let dirs = distinct(dirs)
        .into_iter()
        .take(places.working_dirs.len() + MAX_PROBES);
    Folding::beneath(distinct(dirs.filter_map(fold::folding_root)))
}

/// The first of each value, in order.
fn distinct<T: Clone + Eq + std::hash::Hash>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = rustc_hash::FxHashSet::default();
    values
        .into_iter()
        .filter(|value| seen.insert(value.clone()))
        .collect()
}
