//! The journal's records. docs/storage.md describes the format.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::name::Name;
use super::{Image, Stamp, lines};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry<'a> {
    Before(Before<'a>),
    /// Every change to the path is over, and left it so.
    After {
        path: Name<'a>,
        stamp: Option<Stamp>,
    },
    Checkpoint {
        name: String,
        time: jiff::Timestamp,
    },
}

/// A path is about to change.
#[derive(Debug, Serialize, Deserialize)]
pub struct Before<'a> {
    pub path: Name<'a>,
    /// Nanoseconds since 1970.
    pub time: i64,
    pub program: Option<Name<'a>>,
    /// Whether this begins a pre-image. If a file's has no image, the path's next image is its.
    pub first: bool,
    /// `None` if nothing is there.
    pub stamp: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
    /// Where a symlink points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Name<'a>>,
}

pub fn records_path(journal_dir: &Path) -> PathBuf {
    journal_dir.join("records.jsonl")
}

pub fn writer(journal_dir: &Path) -> io::Result<lines::Writer> {
    lines::Writer::open(&records_path(journal_dir), VERSION)
}

/// Hands each record to `visit`, oldest first.
pub fn read(journal_dir: &Path, visit: impl FnMut(Entry<'static>)) -> io::Result<()> {
    lines::read(&records_path(journal_dir), VERSION, visit)
}
