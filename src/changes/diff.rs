//! An edit as a patch in git's form, which `git apply` takes in either direction.

use std::io::Write;
use std::time::{Duration, Instant};

use similar::{Algorithm, DiffTag};

use super::git::blob_hash;
use super::privacy::holds_secrets;
use super::state::{Edit, Kind, State, in_git_folder, shown, split};
use super::store::contents::Contents;
use crate::helper::os_text::to_os;
use crate::ids::hex;
use crate::text::size;

const LARGEST: u64 = 16 << 20;
const CONTEXT: usize = 3;
/// After this, a file's hunks are still right, but longer than they need be.
const MOST_TIME: Duration = Duration::from_secs(1);
/// As git decides.
const SNIFFED: usize = 8000;
const BASE85: &[u8; 85] =
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~";

#[derive(Clone, Copy)]
pub struct Style {
    /// Binary files are only named.
    pub is_for_reading: bool,
    pub hides_secrets: bool,
}

/// Git refuses a patch that reaches into its own folder.
pub fn is_gits(edit: &Edit) -> bool {
    in_git_folder(&edit.path).is_some() || split(&edit.path).1 == ".git"
}

/// What a patch cannot carry is named in a line that starts with `#`, which git passes over.
pub fn write(out: &mut Vec<u8>, contents: &Contents, edit: &Edit, style: Style) {
    if let Err(reason) = write_patch(out, contents, edit, style) {
        out.extend(format!("# {}: {reason}\n", quoted("", shown(&edit.path))).bytes());
    }
}

fn write_patch(out: &mut Vec<u8>, contents: &Contents, edit: &Edit, style: Style) -> Result<(), String> {
    let Edit { path, before, after, .. } = edit;
    let is_same = before.has_content_of(after);
    let [old, new] =
        [before, after].map(|state| Some(state).filter(|it| matches!(it.kind, Kind::File | Kind::Link)));
    match before.gap().or(after.gap()) {
        _ if is_same && old.map(git_mode) == new.map(git_mode) => {
            return Err(format!("its mode went from {:o} to {:o}", before.mode, after.mode));
        }
        Some(gap) if !is_same => return Err(format!("not stored: {gap}")),
        _ if old.or(new).is_none() => {
            return Err(format!("a folder was {}", if before.is_absent() { "made" } else { "removed" }));
        }
        _ if style.hides_secrets && holds_secrets(path) => {
            return Err("it may hold secrets, so only the user is shown it".into());
        }
        _ => {}
    }
    let read = |state: Option<&State>| match state.filter(|_| !is_same) {
        Some(state) if state.size > LARGEST => Err(format!("{}, too large for a patch", size(state.size))),
        Some(state) => contents.read(state).map_err(|error| error.to_string()),
        None => Ok(Vec::new()),
    };
    let [old_bytes, new_bytes] = [read(old)?, read(new)?];
    let is_binary =
        [&old_bytes, &new_bytes].iter().any(|bytes| bytes.iter().take(SNIFFED).any(|byte| *byte == 0));
    // Secrets cannot be starred out of packed bytes.
    if is_binary && (style.is_for_reading || style.hides_secrets) {
        let sizes = [old, new].map(|state| state.map_or("nothing".into(), |state| size(state.size)));
        return Err(format!("a binary file, from {} to {}", sizes[0], sizes[1]));
    }
    let side = |state: Option<&State>, bytes| state.map(|state| Side { mode: git_mode(state), bytes });
    let (old, new) = (side(old, &old_bytes), side(new, &new_bytes));
    if before.kind == after.kind || old.is_none() || new.is_none() {
        write_file(out, path, old, new, is_binary);
    } else {
        write_file(out, path, old, None, is_binary);
        write_file(out, path, None, new, is_binary);
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Side<'a> {
    mode: &'static str,
    bytes: &'a [u8],
}

fn git_mode(state: &State) -> &'static str {
    match state.kind {
        Kind::Link => "120000",
        _ if state.mode & 0o100 != 0 => "100755",
        _ => "100644",
    }
}

fn write_file(out: &mut Vec<u8>, path: &str, old: Option<Side>, new: Option<Side>, is_binary: bool) {
    let mut head = format!("diff --git {} {}\n", quoted("a/", path), quoted("b/", path));
    match (old.map(|it| it.mode), new.map(|it| it.mode)) {
        (None, Some(mode)) => head += &format!("new file mode {mode}\n"),
        (Some(mode), None) => head += &format!("deleted file mode {mode}\n"),
        (Some(old), Some(new)) if old != new => head += &format!("old mode {old}\nnew mode {new}\n"),
        _ => {}
    }
    let [old_bytes, new_bytes] = [old, new].map(|side| side.map_or(&[][..], |side| side.bytes));
    if is_binary {
        let [from, to] =
            [old, new].map(|side| hex(&side.map_or(vec![0; 20], |side| blob_hash(side.bytes, 20))));
        out.extend(format!("{head}index {from}..{to}\nGIT binary patch\n").bytes());
        [new_bytes, old_bytes].into_iter().for_each(|bytes| write_literal(out, bytes));
    } else if old_bytes == new_bytes {
        // Without this line, git takes what follows for part of the header.
        let index = if old.is_none() {
            "index 0000000..e69de29\n"
        } else if new.is_none() {
            "index e69de29..0000000\n"
        } else {
            ""
        };
        out.extend([&head, index].concat().bytes());
    } else {
        // The tab ends a name that has spaces.
        let name = |side: Option<Side>, prefix| {
            side.map_or("/dev/null".into(), |_| {
                quoted(prefix, path) + if path.contains(' ') { "\t" } else { "" }
            })
        };
        out.extend(format!("{head}--- {}\n+++ {}\n", name(old, "a/"), name(new, "b/")).bytes());
        write_hunks(out, old_bytes, new_bytes);
    }
}

/// `similar` would also end a line at a lone carriage return, which git does not.
fn write_hunks(out: &mut Vec<u8>, old: &[u8], new: &[u8]) {
    let [old, new] = [old, new].map(|bytes| Vec::from_iter(bytes.split_inclusive(|byte| *byte == b'\n')));
    let steps =
        similar::capture_diff_slices_deadline(Algorithm::Myers, &old, &new, Some(Instant::now() + MOST_TIME));
    let (mut old_line, mut new_line) = (0, 0);
    for hunk in similar::group_diff_ops(steps, CONTEXT) {
        // Between hunks the files are equal, so both have moved on by as much.
        let skipped = hunk
            .first()
            .filter(|step| step.tag() == DiffTag::Equal)
            .map_or(0, |step| step.old_range().start - old_line);
        (old_line, new_line) = (old_line + skipped, new_line + skipped);
        let (old_count, new_count) = hunk
            .iter()
            .fold((0, 0), |(old, new), it| (old + it.old_range().len(), new + it.new_range().len()));
        let span = |line: usize, count: usize| format!("{},{count}", line + usize::from(count > 0));
        out.extend(format!("@@ -{} +{} @@\n", span(old_line, old_count), span(new_line, new_count)).bytes());
        (old_line, new_line) = (old_line + old_count, new_line + new_count);
        for (tag, olds, news) in hunk.iter().map(|step| step.as_tag_tuple()) {
            let (mark, news) = if tag == DiffTag::Equal { (b' ', 0..0) } else { (b'-', news) };
            for (mark, line) in olds.map(|at| (mark, old[at])).chain(news.map(|at| (b'+', new[at]))) {
                out.push(mark);
                out.extend(line);
                out.extend(
                    if line.ends_with(b"\n") { "" } else { "\n\\ No newline at end of file\n" }.bytes(),
                );
            }
        }
    }
}

fn write_literal(out: &mut Vec<u8>, bytes: &[u8]) {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let packed = packer.write_all(bytes).and_then(|()| packer.finish()).unwrap_or_default();
    out.extend(format!("literal {}\n", bytes.len()).bytes());
    for line in packed.chunks(52) {
        out.push(BASE85[9 + line.len()]);
        for group in line.chunks(4) {
            let value =
                (0..4).fold(0, |value, at| value << 8 | u64::from(group.get(at).copied().unwrap_or(0)));
            out.extend((0..5).rev().map(|power| BASE85[(value / 85_u64.pow(power) % 85) as usize]));
        }
        out.push(b'\n');
    }
    out.push(b'\n');
}

/// As C writes a string, if the name has anything in it that could be misread.
fn quoted(prefix: &str, path: &str) -> String {
    let is_odd = |character: char| character.is_control() || "\"\\".contains(character);
    let bytes = to_os(path);
    if bytes.to_str().is_some_and(|text| !text.contains(is_odd)) {
        return format!("{prefix}{path}");
    }
    let escape = |byte: &u8| {
        if byte.is_ascii() && !is_odd(char::from(*byte)) {
            char::from(*byte).into()
        } else {
            format!("\\{byte:03o}")
        }
    };
    format!("\"{prefix}{}\"", bytes.as_encoded_bytes().iter().map(escape).collect::<String>())
}
