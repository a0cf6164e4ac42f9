//! The real binary on real mounts. Each area is a directory with a `mod.rs` of its own.

mod changes;
mod fixture;
mod gate;
mod live;
mod mirror;
mod platform;
mod policy;
mod review;
mod session;
