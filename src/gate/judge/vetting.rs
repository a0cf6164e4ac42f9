//! Reads a vetted file and its replacement, for the policy to compare.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;

use nix::errno::Errno;

use super::{Judge, Result};
use crate::gate::denial::{Denial, Halt};
use crate::policy::{Rule, Vetting};
use crate::sys::fs::{self, Kind};

/// The largest file that is vetted; `~/.claude.json` can reach tens of megabytes.
const VETTED_BYTES: u64 = 128 << 20;

impl<'p> Judge<'p, '_> {
    /// The bytes of `new`, if they may become the file at `path`.
    pub(super) fn vet(
        &self,
        how: Vetting,
        rule: &'p Rule,
        path: &Path,
        new: &File,
    ) -> Result<'p, Vec<u8>> {
        let refuse = |why: &str| Halt::from(Denial::by_rule(path, rule).adding(why));
        let read = |mut file: &File| {
            let found = fs::fstat(file)?;
            if found.kind != Kind::File {
                return Err(refuse("it is not a regular file"));
            }
            if found.size > VETTED_BYTES {
                return Err(refuse("it is too large to vet"));
            }
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.take(found.size).read_to_end(&mut bytes))
                .map_err(fs::errno)?;
            Ok(bytes)
        };
        let old = match self.survey.real_contents(path) {
            Err(Errno::ENOENT | Errno::ENOTDIR) => None,
            Err(Errno::ELOOP) => return Err(refuse("it would replace a symlink")),
            opened => Some(read(&opened?)?),
        };
        let new = read(new)?;
        self.facts
            .vet(self.policy, how, path, old.as_deref(), &new)
            .map_err(|why| refuse(&why))?;
        Ok(new)
    }
}
