//! Runs a coding agent behind a FUSE mirror that judges and logs every write.
//!
//! The command line is the product's interface; the library exposes only its entry point.

mod address;
mod advice;
mod audit;
mod changes;
mod cli;
mod confine;
mod connect;
mod disk;
mod fuse;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod gate;
mod git_index;
mod held;
mod journal;
mod load;
mod mirror;
mod net;
mod policy;
mod protect;
mod session;
mod shield;
#[allow(unsafe_code)]
mod sys;
mod text;

pub use cli::main;
