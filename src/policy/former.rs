//! Names that have moved to `load` and `advice`, for the callers that have not followed yet.

pub use crate::advice::Ungated;
pub use crate::load::{Flags, Launch, load};
