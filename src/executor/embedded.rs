//! The static helpers that `build.rs` has made.

macro_rules! embedded {
    ($($architecture:literal),*) => {
        [$(($architecture, env!(concat!("HELPER_DIGEST_", $architecture)), include_bytes!(concat!(env!("OUT_DIR"), "/", $architecture)))),*]
    };
}

/// Each architecture, a digest and the program, which is empty where this build has none.
pub static HELPERS: [(&str, &str, &[u8]); 2] = embedded!("x86_64", "aarch64");
