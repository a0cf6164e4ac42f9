//! Landlock mode, `doctor`, output, and what packages ship.

#[cfg(target_os = "linux")]
mod broker;
mod doctor;
mod help;
#[cfg(target_os = "linux")]
mod landlock;
mod output;
