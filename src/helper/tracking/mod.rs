//! Keeps an index of a folder up with its files, for the recorder and for both sides of a mirror.

pub mod git_index;
pub mod index;
pub mod placing;
pub mod state;
pub mod survey;
pub mod tree;
pub mod watch;
