//! Review sessions: read everything, change nothing, send nothing.

mod brief;
mod credentials;
mod devices;
mod hiding;
mod home;
mod keys;
pub mod lab;
mod network;
mod ports;
mod read_only;
mod sockets;
mod streams;
mod upstream;
