//! Wraps an artifact in a program that reports how it ended, as E2B's logs carry no exit code.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Result, failure};
use crate::text::visible;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Python,
    JavaScript,
}

impl Language {
    pub fn named(name: &str) -> Result<Self> {
        match name.to_lowercase().as_str() {
            "python" | "python3" | "py" => Ok(Self::Python),
            "javascript" | "js" | "node" => Ok(Self::JavaScript),
            _ => Err(failure!("The language must be python or javascript, not `{}`.", visible(name))),
        }
    }

    pub fn of_path(path: &str) -> Option<Self> {
        Self::named(path.rsplit_once('.')?.1).ok()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "python",
            Self::JavaScript => "javascript",
        }
    }

    pub fn interpreter(self) -> &'static str {
        match self {
            Self::Python => "python3",
            Self::JavaScript => "node",
        }
    }
}

pub struct Program {
    pub language: Language,
    pub files: BTreeMap<String, String>,
    pub entry: String,
    pub input: Value,
    /// The API shell calls made so far, each with its answer, which the next round replays.
    pub answers: Vec<Value>,
    pub marker: String,
}

/// The result that the wrapper prints last. The code can forge it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub ok: bool,
    pub result: Value,
    /// The call that the code is waiting for.
    pub request: Option<Value>,
}

impl Program {
    pub fn text(&self) -> String {
        let job = json!({
            "marker": self.marker, "files": self.files, "entry": self.entry, "input": self.input, "answers": self.answers,
        });
        let wrapper = match self.language {
            Language::Python => include_str!("../../assets/code/wrapper.py"),
            Language::JavaScript => include_str!("../../assets/code/wrapper.js"),
        };
        format!("{wrapper}\nrun(\"{}\");\n", BASE64_STANDARD.encode(job.to_string()))
    }

    /// Takes the frame out of `stdout`. A program that left none has failed.
    pub fn take_frame(&self, stdout: &mut String) -> Option<Frame> {
        let end = stdout.rfind(&self.marker)?;
        let start = stdout.get(..end)?.rfind(&self.marker)?;
        let encoded = stdout.get(start + self.marker.len()..end)?;
        let frame =
            BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        stdout.replace_range(start..end + self.marker.len(), "");
        frame
    }
}
