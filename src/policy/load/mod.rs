//! Builds a policy from its layers. Runs once, before the command starts.

mod builtin;
mod claude;
mod compile;
mod file;
mod layer;
mod layers;
mod loader;
mod network;
mod profile;
mod resolve;
mod surroundings;
mod write_set;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};

pub use compile::{Compiler, Places, REDIRECTS};
pub use file::read_small;
pub use layer::{Item, Key, Source};
pub use layers::REPO_POLICY;
pub use resolve::Resolver;
pub use surroundings::Surroundings;

use super::clause::{Clause, Effect};
use super::flags::Launch;
use super::fold::{self, Folding};
use super::index::Index;
use super::pattern::Pattern;
use super::sightings::Sightings;
use super::{Layout, Policy};
use layers::Layers;
use loader::Loader;
use profile::Profile;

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
    let is_scoped_by_file = compiler.add_grants(&layers, launch.review)?;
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
        net_bounds: network::bounds(&layers, launch.review)?,
        expected_hosts: in_force
            .iter()
            .flat_map(|profile| profile.expect_hosts.clone())
            .collect(),
        variables,
        review: launch.review,
        is_scoped_by_file,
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
