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
pub use client::{Client, Hold, checkpoint, hold};
pub use protocol::{Choice, Prompt};
pub use server::Control;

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
}
