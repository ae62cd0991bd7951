//! Random and derived identifiers.

use derive_more::{Deref, Display, From};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident, $bytes:literal) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[derive(Deref, Display, From)]
        #[serde(transparent)]
        #[deref(forward)]
        pub struct $name(String);

        impl $name {
            pub fn random() -> Self {
                Self(random_hex($bytes))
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

#[expect(clippy::expect_used, reason = "ids must not be guessable, so there is no fallback")]
pub fn random_hex(length_in_bytes: usize) -> String {
    let mut bytes = vec![0; length_in_bytes];
    getrandom::fill(&mut bytes).expect("the system gives random bytes");
    hex(&bytes)
}

pub fn random_uuid() -> String {
    uuid::Uuid::new_v4().to_string()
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
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
