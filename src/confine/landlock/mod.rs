//! Linux without user namespaces: Landlock leaves the repo's mirror as the way to change the repo.

mod reads;
mod writes;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreatedAttr, Scope,
};

use super::Mode;
use super::direct::{self, Places, unenforceable};
use super::remedy::Need;
use super::seccomp::{self, ClosedSockets};
use crate::policy::{Net, Policy};
use crate::sys::process::privilege;
use crate::text::printable;

// The ABI versions that brought what this mode uses.
const MOVES: u32 = 2;
const TRUNCATION: u32 = 3;
pub(super) const SCOPES: u32 = 6;
const PATH_SOCKETS: u32 = 9;

const DEVICES: [&str; 8] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
];

/// The rules of one session.
pub struct Plan {
    abi: u32,
    readable: Vec<PathBuf>,
    writable: Vec<PathBuf>,
    /// Devices and FIFOs that may be opened for writing, but not replaced.
    usable: Vec<PathBuf>,
    sockets: Vec<PathBuf>,
    closed: ClosedSockets,
    /// What stays open.
    pub notes: Vec<String>,
}

/// This kernel's ABI version, if it is enough.
pub fn check_kernel() -> Result<u32> {
    match privilege::landlock_abi() {
        0 => Err(Need::Landlock.unmet("use Landlock", "this kernel does not offer it")),
        abi if abi < MOVES => Err(Need::Landlock.unmet(
            "use Landlock",
            "this kernel's version forbids every move between directories",
        )),
        abi => Ok(abi),
    }
}

impl Plan {
    pub fn new(policy: &Policy, places: &Places, staged: bool) -> Result<Plan> {
        let abi = check_kernel()?;
        direct::check_options(Mode::Landlock, policy, staged)?;
        let closed = closed_sockets(policy, abi)?;
        let mut notes = gaps(abi, closed);
        let mut writable = writes::granted(policy, &mut notes)?;
        writable.extend([places.view.clone(), places.temp.clone()]);
        let mut readable = reads::all_but_hidden(policy, &mut notes)?;
        readable.push(places.brief.clone());
        let mut usable = DEVICES.map(PathBuf::from).to_vec();
        usable.extend(places.terminals.iter().chain([&places.channel]).cloned());
        Ok(Plan {
            abi,
            readable,
            writable,
            usable,
            sockets: policy.sockets().to_vec(),
            closed,
            notes,
        })
    }

    /// Confines this process and all that it starts. The mirror must be mounted by now.
    pub fn restrict(&self) -> Result<()> {
        privilege::drop_all().context("cannot drop capabilities")?;
        self.apply_rules()
            .context("cannot apply the Landlock rules")?;
        // In case init is killed together with the supervisor.
        nix::sys::prctl::set_pdeathsig(nix::sys::signal::Signal::SIGKILL)?;
        seccomp::install(self.closed)
    }

    fn apply_rules(&self) -> Result<()> {
        let abi = ABI::from(self.abi.min(PATH_SOCKETS).cast_signed());
        // A hidden directory can still be listed, and running a file takes reading it.
        let handled = AccessFs::from_all(abi) & !(AccessFs::ReadDir | AccessFs::Execute);
        let mut ruleset = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(handled)?;
        if self.abi >= SCOPES {
            ruleset = ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal)?;
        }
        let mut ruleset = ruleset.create()?;

        let never = AccessFs::MakeChar | AccessFs::MakeBlock | AccessFs::IoctlDev;
        let read = BitFlags::from(AccessFs::ReadFile);
        let using = read | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev;
        for (paths, access) in [
            (&self.readable, read),
            (&self.writable, handled & !never & !AccessFs::ResolveUnix),
            (&self.usable, using),
            (&self.sockets, AccessFs::ResolveUnix.into()),
        ] {
            for path in paths {
                // What has gone since it was planned gets no access.
                let Ok(place) = PathFd::new(path) else {
                    continue;
                };
                let access = access & handled & applicable(path, abi);
                ruleset = (ruleset.add_rule(PathBeneath::new(place, access)))
                    .with_context(|| printable(path))?;
            }
        }
        ruleset.restrict_self()?;
        Ok(())
    }
}

fn applicable(path: &Path, abi: ABI) -> BitFlags<AccessFs> {
    match path.is_dir() {
        true => AccessFs::from_all(abi),
        false => AccessFs::from_file(abi),
    }
}

fn closed_sockets(policy: &Policy, abi: u32) -> Result<ClosedSockets> {
    let unix = abi < PATH_SOCKETS;
    if let Some(socket) = policy.sockets().first().filter(|_| unix) {
        let rule = format!("--socket {}", printable(socket));
        let why = "on this kernel it can only close all Unix sockets or none";
        return Err(unenforceable(Mode::Landlock, &rule, why));
    }
    let network = match policy.net() {
        Net::Open => false,
        Net::Closed(hosts) if hosts.is_empty() => true,
        Net::Closed(_) => {
            let rule = "a list of hosts (--net, review)";
            let why =
                "it cannot tell one host from another, so only `--net off` and `--net open` work";
            return Err(unenforceable(Mode::Landlock, rule, why));
        }
    };
    Ok(ClosedSockets {
        unix,
        network,
        vsock: network,
    })
}

fn gaps(abi: u32, closed: ClosedSockets) -> Vec<String> {
    let gaps = [
        (
            true,
            "Landlock mode: outside the mirror (the repo's real path included) nothing is logged or undone, and chmod, chown, \
             utimes and xattrs stay open, as do the user's other terminals and IPC objects",
        ),
        (
            abi < TRUNCATION,
            "this kernel's Landlock cannot stop truncate(2), so any of the user's files can be emptied",
        ),
        (
            abi < SCOPES,
            "this kernel's Landlock cannot stop signals to the user's other processes",
        ),
        (
            closed.unix,
            "no Unix socket can be opened, not even between the session's own processes",
        ),
        (
            closed.network,
            "with the network off, Landlock mode closes loopback too",
        ),
    ];
    let present = gaps.into_iter().filter(|(applies, _)| *applies);
    present.map(|(_, gap)| gap.to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_older_kernel_names_more_gaps() {
        let count = |abi| {
            let unix = abi < PATH_SOCKETS;
            gaps(
                abi,
                ClosedSockets {
                    unix,
                    ..Default::default()
                },
            )
            .len()
        };
        let counts = [MOVES, TRUNCATION, SCOPES, PATH_SOCKETS].map(count);
        assert_eq!(counts, [4, 3, 2, 1]);
    }
}
