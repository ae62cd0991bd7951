//! The tools for files.

use rmcp::model::{CallToolResult, ContentBlock, Tool};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::arguments::{Where, parse, read_only, tool};
use super::call::ToolCall;
use crate::failure::{Failure, Result, bail};
use crate::helper::message::Selection;
use crate::protocol::Operation;
use crate::text::size;

const LARGEST_WRITE: usize = 100_000_000;
const DEFAULT_ENTRIES: usize = 500;
const DEFAULT_MATCHES: usize = 100;
/// The engine bounds these answers, at the end of a line. This only has to be above that.
const ANSWER_LIMIT: usize = 1 << 20;

#[derive(Deserialize, JsonSchema)]
struct ReadFile {
    path: String,
    /// The first line to give, counted from 1
    offset: Option<u64>,
    /// How many lines to give
    limit: Option<u64>,
    #[serde(flatten)]
    place: Where,
}

#[derive(Deserialize, JsonSchema)]
struct WriteFile {
    path: String,
    content: String,
    #[serde(flatten)]
    place: Where,
}

#[derive(Deserialize, JsonSchema)]
struct EditFile {
    path: String,
    /// The exact text to replace, with enough around it to be there only once
    old_string: String,
    new_string: String,
    /// Replace it wherever it is
    #[serde(default)]
    replace_all: bool,
    #[serde(flatten)]
    place: Where,
}

#[derive(Deserialize, JsonSchema)]
struct Tree {
    /// By default the session's directory
    path: Option<String>,
    /// Only names like *.rs, or paths from there like src/**/*.{ts,tsx}; with ! in front, all but those
    glob: Option<String>,
    /// How many levels of folders to go down; 1 is just this one, and by default there is no limit
    depth: Option<usize>,
    /// Also what git ignores
    #[serde(default)]
    include_ignored: bool,
    /// The most results to give
    limit: Option<usize>,
    /// From the end of an earlier result, to go on from there
    cursor: Option<String>,
    #[serde(flatten)]
    place: Where,
}

#[derive(Deserialize, JsonSchema)]
struct SearchFiles {
    /// A regular expression, in the syntax of ripgrep, matched against each line
    pattern: String,
    /// Take the pattern as plain text
    #[serde(default)]
    literal: bool,
    #[serde(default)]
    ignore_case: bool,
    #[serde(flatten)]
    tree: Tree,
}

impl Tree {
    fn path(&self) -> String {
        self.path.clone().unwrap_or_else(|| ".".into())
    }

    fn selection(&self) -> Selection {
        let (glob, from) = (self.glob.clone(), self.cursor.clone().unwrap_or_default());
        Selection { glob, depth: above_zero(self.depth), has_ignored: self.include_ignored, from }
    }
}

/// Models send 0 for a limit that they do not mean to set.
fn above_zero<T: Default + PartialEq>(limit: Option<T>) -> Option<T> {
    limit.filter(|limit| *limit != T::default())
}

pub fn list() -> [Tool; 5] {
    [
        read_only::<ReadFile>(
            "read_file",
            "Read a text file in the sandbox. Of a long one it gives a part, and says where to go on.",
        ),
        tool::<WriteFile>("write_file", "Create or replace a text file in the sandbox, with its folders."),
        tool::<EditFile>(
            "edit_file",
            "Replace a piece of a text file in the sandbox. The file keeps its own line endings.",
        ),
        read_only::<Tree>(
            "list_files",
            "List what is under a folder in the sandbox, in order, without what git ignores. Folders end in /.",
        ),
        read_only::<SearchFiles>(
            "search_files",
            "Find lines in a file, or in the text files under a folder, without what git ignores. Each result is path:line:text.",
        ),
    ]
}

pub async fn call(call: &ToolCall, name: &str, arguments: Value) -> Result<CallToolResult> {
    let (pinned, mut input, mut report) = (&call.server.target, None, String::new());
    let operation = match name {
        "read_file" => {
            let ReadFile { path, offset, limit, place } = parse(arguments)?;
            let (target, skipped) = (place.target(pinned), offset.unwrap_or(1).saturating_sub(1));
            Operation::Read { target, path, skipped, lines: above_zero(limit), is_copy: false }
        }
        "write_file" => {
            let WriteFile { path, content, place } = parse(arguments)?;
            if content.len() > LARGEST_WRITE {
                let [given, most] = [content.len(), LARGEST_WRITE].map(|length| size(length as u64));
                bail!(
                    "Nothing was written, as {given} is over the limit of {most}. Make the file with a command."
                );
            }
            report = format!("Wrote {} bytes to {path}.", content.len());
            let size = content.len() as u64;
            input = Some(content.into());
            Operation::Write { target: place.target(pinned), path, size }
        }
        "edit_file" => {
            let EditFile { path, old_string: old, new_string: new, replace_all, place } = parse(arguments)?;
            Operation::Edit { target: place.target(pinned), path, old, new, everywhere: replace_all }
        }
        "list_files" => {
            let tree: Tree = parse(arguments)?;
            let limit = above_zero(tree.limit).unwrap_or(DEFAULT_ENTRIES);
            Operation::List {
                path: tree.path(),
                selection: tree.selection(),
                limit,
                target: tree.place.target(pinned),
            }
        }
        _ => {
            let SearchFiles { pattern, literal, ignore_case, tree } = parse(arguments)?;
            Operation::Search {
                path: tree.path(),
                selection: tree.selection(),
                limit: above_zero(tree.limit).unwrap_or(DEFAULT_MATCHES),
                target: tree.place.target(pinned),
                pattern,
                is_literal: literal,
                ignores_case: ignore_case,
            }
        }
    };
    let done = call.finish(operation, input, ANSWER_LIMIT).await?;
    if let Some(message) = &done.outcome.message {
        return Err(Failure::new(done.stderr + message));
    }
    // Notices stay apart from a file's text.
    let warning = done.outcome.warning_for_agent().unwrap_or_default();
    let text = done.stdout + &report;
    let fields = done.outcome.changes.map(
        |changes| json!({"output": text, "notice": format!("{}{warning}", done.stderr), "changes": changes}),
    );
    let blocks = [text, done.stderr + &warning].into_iter().filter(|text| !text.is_empty());
    let mut result = CallToolResult::success(blocks.map(ContentBlock::text).collect());
    result.structured_content = fields;
    Ok(result)
}
