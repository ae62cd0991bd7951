//! Random and derived identifiers.

use std::fmt::{self, Write};
use std::hash::{BuildHasher, RandomState};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $bytes:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn random() -> Self {
                Self(random_hex($bytes))
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }
    };
}

id!(RunId, 8);
id!(SandboxId, 6);
id!(
    /// Short, as people type it.
    ApprovalId, 4
);
id!(GrantId, 4);

pub fn random_hex(length_in_bytes: usize) -> String {
    let mut bytes = vec![0; length_in_bytes];
    if getrandom::fill(&mut bytes).is_err() {
        // Only a system-call filter gets here; the standard library's hash keys are random too.
        bytes.fill_with(|| RandomState::new().hash_one(std::time::Instant::now()).to_le_bytes()[0]);
    }
    hex(&bytes)
}

pub fn random_uuid() -> String {
    let [a, b, c, d, e] = [4, 2, 2, 2, 6].map(random_hex);
    format!("{a}-{b}-4{}-8{}-{e}", &c[1..], &d[1..])
}

/// Twelve hex digits that stand for `parts` in names and labels. Stored names depend on this staying fixed.
pub fn short_digest(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hex(&hasher.finalize()[..6])
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::with_capacity(bytes.len() * 2), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
