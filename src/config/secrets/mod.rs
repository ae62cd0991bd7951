//! Keeps secrets out of runs, and out of anything shown or logged.

mod inherit;
mod mask;

pub use inherit::{check_forwarded, check_given, check_passthrough, forward, inherited, is_withheld};
pub use mask::{Mask, STARS, looks_secret};

pub const MAKE_TOKEN: &str = "MAKE_API_KEY";
/// Anything shorter turns up in ordinary text by chance.
const SHORTEST_SECRET: usize = 6;
