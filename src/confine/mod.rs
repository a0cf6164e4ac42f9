//! Namespaces, Landlock and Seatbelt: each lays one plan and reports what it enforces.

pub mod direct;
#[cfg(target_os = "linux")]
pub mod landlock;
#[cfg(target_os = "linux")]
pub mod namespaces;
pub mod remedy;
pub mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;

/// The host's devices that every session has. They do nothing but yield or swallow bytes.
pub const PLAIN_DEVICES: [&str; 5] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
];

/// What keeps the command from going round the mirror.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// The strongest that this system offers
    #[default]
    Auto,
    /// Linux: the mirror is the root of new namespaces
    Namespaces,
    /// Linux without user namespaces: the repo is mirrored, and Landlock refuses writes elsewhere
    Landlock,
    /// macOS: the repo is mirrored, and Seatbelt refuses writes elsewhere
    Seatbelt,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Mode::Auto => "auto",
            Mode::Namespaces => "namespaces",
            Mode::Landlock => "landlock",
            Mode::Seatbelt => "seatbelt",
        }
    }
}
