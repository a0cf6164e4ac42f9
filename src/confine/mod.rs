//! Confinement: makes the mirror the only way to write.
