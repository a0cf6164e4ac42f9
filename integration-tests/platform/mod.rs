//! Landlock mode, `doctor`, and what packages ship.

mod doctor;
mod help;
#[cfg(target_os = "linux")]
mod landlock;
