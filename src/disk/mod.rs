//! Calls on the real disk.
