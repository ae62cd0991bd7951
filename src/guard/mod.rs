//! The guard: judges what a command would do from its text alone, and runs nothing.
//!
//! It is a pure function of its inputs and uses nothing else of the crate, so that the benchmark and the
//! fuzzer can include it by path. Whatever it cannot read, it asks about.

mod arguments;
mod context;
mod glob;
mod grant;
mod judge;
mod judgement;
mod language;
mod loss;
mod parser;
mod paths;
mod policy;
mod rules;
mod sql;
mod syntax;
#[cfg(test)]
mod tests;
mod value;
mod walk;

pub use context::{Mount, RunContext, Subject};
pub use glob::{has_wildcard, matches as glob_matches};
pub use grant::{Grant, GrantScope, Reach};
pub use judgement::{Finding, Judgement};
pub use loss::{Discard, Loss, Search};
pub use paths::{below, resolve};
pub use policy::{Policy, PolicySettings};
pub use rules::Verdict;
pub use value::unescape;
