//! Changes the files and nothing else in them. [`preview`] writes nothing; [`apply`] is locked and atomic.

mod backends;
mod document;
mod plan;
#[cfg(test)]
mod tests;
mod variables;
mod write;

use serde_json::Value;

pub use super::loaded::FOLLOW_HERMES;
pub use backends::{backend_changes, check_backend_name, remove_backend_changes};
pub use document::leaves;
pub use plan::{Rewrite, preview};
pub use write::apply;

/// A `path` is dotted, as in `terminal.timeout`. It has no `Debug`, since a value may be a secret.
#[derive(Clone, PartialEq)]
pub enum Change {
    Set {
        path: String,
        value: Value,
    },
    Unset {
        path: String,
    },
    /// Adds an item to a list that lacks it.
    Append {
        path: String,
        item: String,
    },
    /// Takes an item out of a list that has it.
    Remove {
        path: String,
        item: String,
    },
    SetVariable {
        name: String,
        value: String,
    },
    UnsetVariable {
        name: String,
    },
    /// This leaves `terminal.backend` to Hermes while that selects the bridge, and for a backend that Hermes does
    /// not know. That is decided under the lock, as the caller's own reading of the files may be old.
    MakeDefault {
        backend: String,
    },
}

impl Change {
    pub fn set(path: impl Into<String>, value: impl Into<Value>) -> Self {
        Self::Set { path: path.into(), value: value.into() }
    }
}

fn line_break_of(text: &str) -> &'static str {
    ["\r\n", "\n", "\r"].into_iter().find(|candidate| text.contains(candidate)).unwrap_or("\n")
}
