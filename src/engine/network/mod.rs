//! Connections, on the same path as every other operation: rules, grants, a question, and the log.

mod deciding;
mod questions;
mod visit;

pub use questions::Questions;
pub use visit::{Origin, Visit};
