//! Steering a live session: the control socket outside it, and the channel inside.

mod address;
mod channel;
mod client;
mod grants;
mod peer;
mod protocol;
mod questions;
mod server;

pub use channel::{CHANNEL_VARIABLE, Channel, inside};
pub use client::{Client, checkpoint, hold};
pub use protocol::{Choice, Prompt};
pub use server::Control;
