//! Commands and values as people type them.
