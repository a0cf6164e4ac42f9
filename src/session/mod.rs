//! One run, review or mount, from start to summary.
