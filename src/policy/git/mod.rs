//! Git directories: which of their files are state, and which would run code.

mod bare;
mod config;
mod discover;
mod layout;
mod pointer;
mod protect;
mod rebase;
mod vet;

pub use bare::Claims;
pub use config::configured_paths;
pub use discover::{GitDirs, discover};
