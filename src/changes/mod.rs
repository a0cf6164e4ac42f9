//! What a session changed: diff, undo and apply.
