//! Tests: mirror.
