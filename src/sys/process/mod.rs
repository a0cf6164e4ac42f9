//! Processes, namespaces and terminals.
