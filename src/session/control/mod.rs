//! Steering a live session: the control socket outside it, and the channel inside.

mod address;
mod channel;
mod client;
mod protocol;

pub use channel::{CHANNEL_VARIABLE, Channel, inside};
pub use client::{Client, Hold, checkpoint, hold};
pub use protocol::{Choice, Prompt};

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
