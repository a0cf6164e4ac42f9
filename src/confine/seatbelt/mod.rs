//! macOS: Seatbelt leaves the repo's mirror as the way to change the repo.
//!
//! All of this is compiled and tested on every platform, but has not been run on a Mac.

mod profile;
mod regex;
mod reports;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::path::Path;

use anyhow::Result;

pub use profile::Reach;
pub use reports::Reports;

use super::Mode;
use super::direct::{self, OwnPlaces};
use super::remedy::Prerequisite;
use crate::policy::Policy;

const SANDBOX_EXEC: &str = "/usr/bin/sandbox-exec";

const GAPS: [&str; 2] = [
    "macOS support is compiled but has not been run on a Mac; check it with `writeward doctor`",
    "Seatbelt mode: outside the repo's mirror nothing is undone, the mirror's records have no pid, \
     and a process that leaves the command's process group outlives the session, still confined",
];

/// The rules of one session.
pub struct SeatbeltPlan {
    profile: profile::SandboxProfile,
    /// What stays open.
    pub notes: Vec<String>,
}

pub fn check_system() -> Result<()> {
    (Path::new(SANDBOX_EXEC).metadata().map(drop))
        .map_err(|error| Prerequisite::Seatbelt.unmet(&format!("find {SANDBOX_EXEC}"), error))
}

impl SeatbeltPlan {
    /// `tag` marks this session's reports.
    pub fn new(
        policy: &Policy,
        places: &OwnPlaces,
        staged: bool,
        network: &Reach,
        tag: &str,
    ) -> Result<SeatbeltPlan> {
        direct::check_options(Mode::Seatbelt, policy, staged)?;
        let mut notes = GAPS.map(str::to_owned).to_vec();
        if !matches!(network, Reach::Open) {
            notes.push("of loopback, only the listed ports can be reached".to_owned());
        }
        let profile = profile::build(policy, places, network, tag)?;
        Ok(SeatbeltPlan { profile, notes })
    }

    /// The program and the leading arguments that run a command under this plan.
    pub fn wrapper(&self) -> Vec<OsString> {
        let mut words = vec![
            SANDBOX_EXEC.into(),
            "-p".into(),
            (&self.profile.text).into(),
        ];
        for definition in self.profile.definitions() {
            words.extend(["-D".into(), definition]);
        }
        // sandbox-exec has an exit status of its own for a program that it cannot run.
        words.extend(["--", "/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from));
        words
    }
}
