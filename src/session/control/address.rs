//! Where a session's control socket is.

use std::io;
use std::path::Path;

use crate::session::store::Record;

pub const SOCKET_NAME: &str = "control.sock";

/// Calls `action` with a name for the socket that fits in the 108 bytes of a socket address, however
/// deep the state directory lies.
#[cfg(target_os = "linux")]
pub fn with_address<T>(
    record: &Record,
    action: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    use std::os::fd::AsRawFd;
    let dir = std::fs::File::open(record.dir())?;
    action(format!("/proc/self/fd/{}/{SOCKET_NAME}", dir.as_raw_fd()).as_ref())
}

#[cfg(not(target_os = "linux"))]
pub fn with_address<T>(
    record: &Record,
    action: impl FnOnce(&Path) -> io::Result<T>,
) -> io::Result<T> {
    action(&record.dir().join(SOCKET_NAME))
}
