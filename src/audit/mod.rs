//! The log: one record per verdict.
