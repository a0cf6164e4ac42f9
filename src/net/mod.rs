//! The proxy: the only way out of a closed network.
//!
//! A [`Plan`] opens listeners on the session's loopback. The supervisor, which keeps the host's
//! network, accepts on them in [`serve`] and asks the gate about every connection.

mod destination;
mod head;
mod listeners;
#[cfg(target_os = "linux")]
mod namespace;
mod owner;
mod proxy;
mod refusal;
mod relay;
mod request;
mod route;
mod upstream;

pub use listeners::{Listeners, Plan};
pub use proxy::serve;
#[cfg(fuzzing)]
pub use request::assert_one_request_leaves;
