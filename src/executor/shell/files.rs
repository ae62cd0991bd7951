//! File operations as calls into `assets/files.sh`.

mod finding;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use crate::helper::files::CHANGED;
use crate::helper::message::{Answer, Entry, FileRequest, NewPath, PEEKED, Tally};
use crate::helper::walk::widened;
use crate::text::{compact_script, quote, quote_all};

/// Ends the answer for one pattern. No path is empty.
const SEPARATOR: &str = r"printf '\000'";

pub fn script(request: &FileRequest) -> String {
    let prepare = |NewPath { path, umask, parents_under }: &NewPath| {
        let umask = umask.map(|mask| format!("umask {mask:03o}; ")).unwrap_or_default();
        let Some(folder) = parents_under else { return umask };
        format!(r#"{umask}cd {} && mkdir -p "$(dirname {})" && "#, quote(folder), quote(path))
    };
    let call = match request {
        FileRequest::Stat(paths) => format!("hs_stat {}", quote_all(paths)),
        FileRequest::Resolve(patterns) => for_each_pattern("hs_resolve", patterns),
        FileRequest::Walk(patterns) => for_each_pattern("hs_walk", patterns),
        FileRequest::Peek(paths) => format!("hs_peek {PEEKED} {}", quote_all(paths)),
        FileRequest::Read { path, skipped, lines } => {
            let lines = lines.map(|lines| lines.to_string()).unwrap_or_default();
            format!("hs_read {} {} {lines}", quote(path), skipped.saturating_add(1))
        }
        FileRequest::Write { to, mode, size, modified } => {
            let time = modified.and_then(|(seconds, _)| Timestamp::from_second(seconds).ok());
            let time = time.map(|time| time.strftime("%Y%m%d%H%M.%S").to_string()).unwrap_or_default();
            format!("{}hs_write {} {mode} {} {time}", prepare(to), quote(&to.path), size.unwrap_or(0))
        }
        FileRequest::Replace { path, old, new } => {
            let ([old, content], path) = ([old, new].map(|text| BASE64_STANDARD.encode(text)), quote(path));
            let condition = format!("hs_old={old} hs_changed={}", quote(CHANGED));
            format!("{condition}; printf %s '{content}' | base64 -d | hs_write {path} 0 {}", new.len())
        }
        FileRequest::List(request) => finding::list_call(request),
        FileRequest::Search(request) => finding::search_call(request),
        FileRequest::Pack(path) => format!("tar -cf - -C {} .", quote(path)),
        FileRequest::Unpack(to) => {
            format!("{}hs_unpack {}", prepare(to), quote(to.path.trim_end_matches('/')))
        }
        // Only the helper can do it.
        FileRequest::Mirror => "false".into(),
        FileRequest::Remove(paths) => format!("rm -f {}", quote_all(paths)),
    };
    compact_script(include_str!("../../../assets/files.sh")) + &call
}

pub fn answer(request: &FileRequest, printed: &str) -> Answer {
    let mut fields = printed.split('\0');
    let mut group = || fields.by_ref().take_while(|field| !field.is_empty()).collect::<Vec<_>>();
    let number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
    match request {
        FileRequest::Stat(paths) => {
            let entry = |fields: &[&str]| {
                let (mut status, link) =
                    (fields[0].split(' '), Some(fields[1].to_owned()).filter(|link| !link.is_empty()));
                let mode = status.next().and_then(|mode| u32::from_str_radix(mode, 16).ok()).unwrap_or(0);
                let [size, seconds] = [(); 2].map(|()| status.next().and_then(number).unwrap_or(0));
                Entry { mode, size, modified: (seconds.cast_signed(), 0), link }
            };
            let fields: Vec<_> = printed.split('\0').collect();
            Answer::Entries(fields.chunks_exact(2).take(paths.len()).map(entry).collect())
        }
        FileRequest::Resolve(patterns) => {
            Answer::Paths(patterns.iter().map(|_| group().into_iter().map(Into::into).collect()).collect())
        }
        FileRequest::Walk(patterns) => {
            let tally = |fields: Vec<&str>| {
                let (files, kilobytes) = (number(fields.first()?)?, number(fields.get(1)?)?);
                Some(Tally { files, bytes: kilobytes.saturating_mul(1024), is_partial: false })
            };
            Answer::Tallies(patterns.iter().map(|_| tally(group())).collect())
        }
        FileRequest::Peek(paths) => {
            let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            Answer::Texts(printed.split('\0').take(paths.len()).map(text).collect())
        }
        FileRequest::List(request) => {
            finding::listed(request, printed).map_or(Answer::Nothing, Answer::Listed)
        }
        FileRequest::Search(request) => Answer::Found(finding::found(request, printed)),
        _ => Answer::Nothing,
    }
}

/// A pattern has lost its quotes, so its brackets may be a name, as in `app/[id]`, or a class of characters.
fn for_each_pattern(function: &str, patterns: &[String]) -> String {
    let call = |pattern: &String| {
        let [named, classed] = [&['*', '?'][..], &['*', '?', '[', '!', '-', ']']]
            .map(|syntax| as_word(&widened(pattern), syntax));
        format!("if hs_exists {named}; then {function} {named}; else {function} {classed}; fi; {SEPARATOR}\n")
    };
    patterns.iter().map(call).collect()
}

/// One shell word in which nothing but `syntax` is syntax.
fn as_word(pattern: &str, syntax: &[char]) -> String {
    let quoted = |part: &str| match part.strip_suffix(syntax) {
        // Even empty quotes would keep `[!` from negating.
        Some("") => part.to_owned(),
        Some(literal) => format!("{}{}", quote(literal), &part[literal.len()..]),
        None => quote(part).into_owned(),
    };
    pattern.split_inclusive(syntax).map(quoted).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_no_other_syntax_and_its_brackets_are_a_name_where_there_is_one() {
        assert_eq!(as_word("/a b/$(id)*.o;x", &['*']), "'/a b/$(id)'*'.o;x'");
        let folder = tempfile::tempdir().unwrap();
        for file in ["[id]/a", "[id]/b", "i/c", "7/d"].map(|file| folder.path().join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, "")).unwrap();
        }
        let request = FileRequest::Walk(["[id]", "[id]/*", "[!0-9]", "[xy]"].map(String::from).into());
        let mut shell = std::process::Command::new("sh");
        let printed = shell.args(["-c", &script(&request)]).current_dir(&folder).output().unwrap().stdout;
        let Answer::Tallies(all) = answer(&request, str::from_utf8(&printed).unwrap()) else {
            unreachable!()
        };
        let files: Vec<_> = all.iter().map(|tally| Some(tally.as_ref()?.files)).collect();
        assert_eq!(files, [Some(2), Some(2), Some(1), None]);
    }

    #[test]
    fn neither_a_shell_nor_the_helper_replaces_a_file_that_has_changed_since_it_was_read() {
        let by_shell = |path: &str, old: &str| {
            let request = FileRequest::Replace { path: path.into(), old: old.into(), new: "edited".into() };
            let ran = std::process::Command::new("sh").args(["-c", &script(&request)]).output().unwrap();
            (!ran.status.success()).then(|| String::from_utf8(ran.stderr).unwrap())
        };
        let by_helper = |path: &str, old: &str| {
            crate::helper::files::write_if_unchanged(path.as_ref(), old, "edited")
                .err()
                .map(|error| error.to_string())
        };
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file").display().to_string();
        for replace in [by_shell, by_helper] {
            std::fs::write(&path, "theirs").unwrap();
            for stale in ["their", "theirs\n", "THEIRS"] {
                assert!(replace(&path, stale).unwrap().contains(CHANGED));
                assert_eq!(std::fs::read_to_string(&path).unwrap(), "theirs");
            }
            assert_eq!(replace(&path, "theirs"), None);
            assert_eq!(std::fs::read_to_string(&path).unwrap(), "edited");
            std::fs::remove_file(&path).unwrap();
            assert!(replace(&path, "edited").is_some());
            assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
        }
    }
}
