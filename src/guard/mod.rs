//! The guard: judges what a command would do from its text alone, and runs nothing.
//!
//! It is a pure function of its inputs and uses nothing else of the crate, so that the benchmark and the
//! fuzzer can include it by path. Whatever it cannot read, it asks about.

mod grant;
mod judgement;
mod place;
mod policy;

pub use grant::{Grant, GrantScope, Offer};
pub use judgement::{Finding, Judgement, Verdict};
pub use place::{Mount, Place, Subject};
pub use policy::{Policy, PolicySettings, UserRule};
