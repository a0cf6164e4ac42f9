//! Steering a live session: the control socket outside it, and the channel inside.

mod address;
mod channel;
mod client;
mod grants;
mod herald;
mod hold;
mod peer;
mod protocol;
mod questions;
mod server;
mod turns;

pub use channel::{CHANNEL_VARIABLE, Channel, inside};
pub use client::{Client, Hold, checkpoint, hold};
pub use hold::is_stopped;
pub use protocol::{Choice, Prompt};
pub use server::Control;
