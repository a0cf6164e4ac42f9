//! How a session's paths relate to those that people see and type.

use std::path::{Path, PathBuf};

use crate::audit::Places;
use crate::session::store::Record;

impl Record {
    /// The directories that this session's paths are shown relative to.
    pub fn places(&self) -> Places<'_> {
        Places {
            repo: &self.repo,
            home: &self.home,
        }
    }

    /// The real path behind `path`, which differs if that lies in a mirror mounted beside the repo.
    pub fn unmirrored(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        match self
            .mountpoint
            .as_ref()
            .map(|mountpoint| path.strip_prefix(mountpoint))
        {
            Some(Ok(within)) => self.repo.iter().chain(within).collect(),
            _ => path.to_owned(),
        }
    }
}
