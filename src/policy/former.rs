//! Names that have moved to `load`, `protect` and `advice`, for the callers that have not followed yet.

use std::path::Path;

use super::{Act, Policy, Verdict};
use crate::advice::Adviser;
pub use crate::advice::{GRANT_THE_FILE_INSTEAD, Needs, Ungated};
#[cfg(test)]
pub use crate::load::Site;
pub use crate::load::{Flags, Launch, find_repo, load};
pub use crate::protect::PROTECTED_NAMES;

#[allow(dead_code, reason = "each goes with its last caller")]
impl Policy {
    pub fn judge(&self, path: &Path, act: Act) -> Verdict<'_> {
        self.foresee(path, act)
    }

    pub fn explain(&self, path: &Path, ungated: Option<Ungated>) -> String {
        Adviser::ahead(self).explain(path, ungated)
    }

    pub fn brief(&self) -> String {
        Adviser::ahead(self).brief()
    }

    pub fn vet(
        &self,
        how: super::Vetting,
        path: &Path,
        old: Option<&[u8]>,
        new: &[u8],
    ) -> Result<(), String> {
        crate::protect::vet(self, &crate::load::OnDisk, how, path, old, new).map(drop)
    }
}
