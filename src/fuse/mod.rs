//! Translates FUSE requests and replies.
