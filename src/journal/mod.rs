//! Pre-images of what a session changes.
