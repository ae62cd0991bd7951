//! Replaces a piece of a file's text, and leaves every other byte as it was.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::{BOM, Place};
use crate::failure::{Result, bail, failure};
use crate::helper::message::{FileRequest, LARGEST_TEXT};
use crate::state::locked;
use crate::text::{counted, size, visible};

/// Models send several edits of one file at once, so those of files with one name take turns.
fn turn(backend: &str, path: &str) -> Arc<tokio::sync::Mutex<()>> {
    static TURNS: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>> = Mutex::new(BTreeMap::new());
    let mut turns = locked(&TURNS);
    turns.retain(|_, turn| turn.strong_count() > 0);
    let held = turns.entry(format!("{backend}/{}", path.rsplit('/').next().unwrap_or(path))).or_default();
    let turn = held.upgrade().unwrap_or_default();
    *held = Arc::downgrade(&turn);
    turn
}

impl Place<'_> {
    pub async fn edit(&self, backend: &str, old: &str, new: &str, everywhere: bool) -> Result<String> {
        let (turn, path) = (turn(backend, self.path), visible(self.path));
        let Some(_turn) = self.stop.run_until_cancelled(turn.lock()).await else { bail!("Interrupted.") };
        let file_size = self.look_at_file().await?;
        refuse_length(file_size)?;
        let bytes = self.bytes(0, None, LARGEST_TEXT as usize).await?;
        refuse_length(bytes.len() as u64)?;
        let before = self.as_text(&bytes, file_size)?;
        let (after, report) = replaced(before, old, new, everywhere)
            .map_err(|cause| failure!("{path} was not changed. {cause}"))?;
        self.request(FileRequest::Replace { path: self.path.into(), old: before.into(), new: after }).await?;
        Ok(format!("Edited {path}: {report}."))
    }
}

fn refuse_length(length: u64) -> Result<()> {
    if length > LARGEST_TEXT {
        bail!(
            "A file of {} is too large to edit: the limit is {}. Use a command.",
            size(length),
            size(LARGEST_TEXT)
        );
    }
    Ok(())
}

/// The new text, and where it differs. Unless `old` has a CR, its line breaks match either kind, and those of `new`
/// become the kind that the file has there.
fn replaced(whole: &str, old: &str, new: &str, everywhere: bool) -> Result<(String, String)> {
    let text = whole.strip_prefix(BOM).unwrap_or(whole);
    let [old, new] =
        [old, new].map(|part| part.strip_prefix(BOM).filter(|_| text.len() < whole.len()).unwrap_or(part));
    if old.is_empty() || old == new {
        bail!("Give a text to replace that is not empty, and a new text that differs from it.");
    }
    let is_exact = old.contains('\r');
    let plain = if is_exact { text.into() } else { text.replace("\r\n", "\n") };
    // Where in `plain` the line breaks are that have lost a CR.
    let breaks = text.match_indices("\r\n").filter(|_| !is_exact);
    let lost: Vec<usize> = breaks.enumerate().map(|(earlier, (at, _))| at - earlier).collect();
    let in_text = |at: usize| at + lost.partition_point(|position| *position < at);
    let line_ends: Vec<usize> = memchr::memchr_iter(b'\n', plain.as_bytes()).collect();
    let line_of = |at: usize| line_ends.partition_point(|end| *end < at);

    let starts: Vec<usize> = plain.match_indices(old).map(|(at, _)| at).collect();
    let Some(&first) = starts.first() else { bail!("{}", why_absent(text, old)) };
    // It may overlap the first.
    let after_first = plain.ceil_char_boundary(first + 1);
    if let Some(second) = plain[after_first..].find(old).filter(|_| !everywhere) {
        bail!(
            "The text to replace is there {}, first at lines {} and {}. Give more of what is around it, or \
             replace them all.",
            counted(starts.len().max(2) as u64, "time"),
            line_of(first) + 1,
            line_of(after_first + second) + 1
        );
    }

    let (with_crlf, mut done) = (new.replace("\r\n", "\n").replace('\n', "\r\n"), 0);
    let mut result = whole[..whole.len() - text.len()].to_owned();
    for &start in &starts {
        let line_end = line_ends.get(line_of(start)).or(line_ends.last());
        let has_crlf = line_end.is_some_and(|end| lost.binary_search(end).is_ok());
        result.extend([&text[done..in_text(start)], if has_crlf { &with_crlf } else { new }]);
        done = in_text(start + old.len());
        refuse_length(result.len() as u64)?;
    }
    result += &text[done..];
    refuse_length(result.len() as u64)?;
    Ok((result, format!("{}, from line {}", counted(starts.len() as u64, "replacement"), line_of(first) + 1)))
}

fn why_absent(text: &str, old: &str) -> &'static str {
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    if text.replace('\r', "").contains(&old.replace('\r', "")) {
        "The text to replace has other line endings than the file. Give it with LF alone, which matches both kinds."
    } else if !old.trim().is_empty() && squeezed(text).contains(&squeezed(old)) {
        "The text to replace is there only with other spaces, tabs or line breaks. Copy it exactly."
    } else {
        "The text to replace is not there. Read the file again, and copy the text exactly."
    }
}
