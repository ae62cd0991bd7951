//! What a run runs.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Script(String),
    Argv(Vec<String>),
}

impl Command {
    /// The same command as shell text.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Script(script) => Cow::Borrowed(script),
            Self::Argv(words) => Cow::Owned(crate::text::quote_all(words)),
        }
    }
}
