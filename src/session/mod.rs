//! The supervisor, its signals, the state directory and the control socket.

pub mod control;
pub mod storage;
pub mod store;
