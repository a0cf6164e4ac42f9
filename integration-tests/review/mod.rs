//! Review sessions: read everything, change nothing, send nothing.

mod brief;
mod hiding;
pub mod lab;
mod network;
mod read_only;
mod sockets;
mod streams;
mod upstream;
