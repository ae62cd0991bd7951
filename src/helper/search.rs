//! Picks out the lines that hold certain words. The daemon tries its pattern on those, so this program needs no
//! regular expressions, and little has to travel.

use std::io::{self, Read};
use std::path::Path;

use memchr::memmem::Finder;
use memchr::{memchr, memchr_iter, memrchr};

use super::files::{open_plain, path_of};
use super::message::{Found, FoundLine, LARGEST_TEXT, SearchRequest};

/// As in git, a file is binary if this much of its start has a NUL.
pub const SNIFFED: u64 = 8000;
/// An answer is cut once it is this long.
const ENOUGH: usize = 1 << 20;

/// `go_on` fails once the search is no longer wanted.
pub fn search(request: &SearchRequest, mut go_on: impl FnMut() -> io::Result<()>) -> io::Result<Found> {
    let finders: Vec<_> = request.words.iter().map(Finder::new).collect();
    let (mut found, mut length) = (Found::default(), 0);
    let (mut text, mut lowered) = (Vec::new(), Vec::new());
    for (file, name) in request.files.iter().enumerate() {
        go_on()?;
        if read_text(&path_of(&request.root).join(path_of(name)), &mut text).is_err() {
            found.unsearched.push(file);
            continue;
        }
        if request.ignores_case {
            lowered.clone_from(&text);
            lowered.make_ascii_lowercase();
        }
        let (mut number, mut counted) = (1, 0);
        for (start, end) in lines_with(&finders, if request.ignores_case { &lowered } else { &text }) {
            number += memchr_iter(b'\n', &text[counted..start]).count() as u64;
            counted = start;
            if file == 0 && number < request.first_line {
                continue;
            }
            if length >= ENOUGH {
                return Ok(Found { is_cut: true, ..found });
            }
            length += end - start + size_of::<FoundLine>();
            found.lines.push(FoundLine {
                file,
                number,
                text: String::from_utf8_lossy(&text[start..end]).into(),
            });
        }
    }
    Ok(found)
}

/// Leaves `text` empty for a binary file.
fn read_text(path: &Path, text: &mut Vec<u8>) -> io::Result<()> {
    text.clear();
    let mut file = open_plain(path)?.take(SNIFFED);
    file.read_to_end(text)?;
    if memchr(0, text).is_some() {
        text.clear();
    } else if file.limit() == 0 {
        file.set_limit(LARGEST_TEXT + 1 - SNIFFED);
        file.read_to_end(text)?;
    }
    if text.len() as u64 > LARGEST_TEXT { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
}

/// The start and end of each, in order.
fn lines_with(finders: &[Finder], text: &[u8]) -> Vec<(usize, usize)> {
    let mut lines = Vec::new();
    for finder in finders {
        let mut from = 0;
        while let Some(at) =
            text.get(from..).filter(|rest| !rest.is_empty()).and_then(|rest| finder.find(rest))
        {
            let start = memrchr(b'\n', &text[..from + at]).map_or(0, |before| before + 1);
            let end = memchr(b'\n', &text[start..]).map_or(text.len(), |length| start + length);
            lines.push((start, end));
            from = end + 1;
        }
    }
    lines.sort_unstable();
    lines.dedup();
    lines
}
