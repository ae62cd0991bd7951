//! Which typed secrets an approver can do without. Whoever writes a command chooses what looks like a secret in it,
//! so a value is hidden from them only where it can be neither a command nor what a command acts on.

use std::collections::HashSet;
use std::ops::Range;

use super::typed::{Typed, is_name_byte};
use crate::text::is_variable_name;

/// None of their arguments is run as code.
const CLIENTS: [&str; 2] = ["curl", "wget"];

/// Keeps those of `found` that the rest of `text` can be understood without.
pub fn retain(text: &str, found: &mut Vec<Typed>) {
    if found.is_empty() {
        return;
    }
    let (used, words, is_indirect) = (used_names(text), literal_words(text), text.contains("${!"));
    found.retain(|Typed { name, value }| {
        let (word, secret) = (&text[name.clone()], &text[value.clone()]);
        let is_variable = is_variable_name(word) && text[name.end..].trim_start_matches(' ').starts_with('=');
        // `--secret` often takes the name of one.
        if word == "--secret" || is_variable && (is_indirect || used.contains(word)) {
            return false;
        }
        // A key in base64 has slashes too, but also capitals.
        let is_path = secret.contains('/') && !secret.contains(char::is_uppercase);
        if is_path || secret.contains("://") || text[..name.start].ends_with('/') {
            return false;
        }
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-+/=.:@%!#^".contains(&byte);
        // Under any quoting, it is then the tail of a word that starts in plain sight.
        let is_joined = !text[name.start..value.start].contains(' ') && secret.bytes().all(is_plain);
        let holder = words.get(words.partition_point(|(word, _)| word.end < value.end));
        let is_held = holder.is_some_and(|(word, is_assignment)| {
            // Only a flag takes the next word: after `-H Cookie:`, that is the address.
            let first = if text[name.start..].starts_with('-') { value.start } else { name.start };
            if *is_assignment { word.start == name.start } else { word.start <= first }
        });
        (is_joined && !secret.contains("..")) || (is_held && !secret.contains('('))
    });
}

/// The names that occur other than to be assigned.
fn used_names(text: &str) -> HashSet<&str> {
    let is_apart = |character: char| character == '-' || !u8::try_from(character).is_ok_and(is_name_byte);
    let (mut used, mut is_expanded) = (HashSet::new(), false);
    for piece in text.split_inclusive(is_apart) {
        if is_expanded || !piece.ends_with('=') {
            used.insert(piece.trim_end_matches(is_apart));
        }
        is_expanded = piece.ends_with(['$', '{']);
    }
    used
}

/// The words that a shell takes as they stand, and that set a variable (`true`) or go to one of [`CLIENTS`].
/// It stops at the first syntax after which quotes cannot be followed this simply.
fn literal_words(text: &str) -> Vec<(Range<usize>, bool)> {
    let (mut words, mut program, mut start) = (Vec::new(), None, 0);
    let (mut quote, mut is_escaped, mut is_literal) = (None, false, true);
    for (at, byte) in text.bytes().chain([b'\n']).enumerate() {
        match (quote, byte) {
            _ if is_escaped => is_escaped = false,
            (Some(open), _) if open == byte => quote = None,
            (Some(b'\''), _) => {}
            (_, b'\\') => is_escaped = true,
            (_, b'$') if !text[at + 1..].starts_with(['(', '{', '[', '\'']) => is_literal = false,
            (_, b'$' | b'`') | (None, b'#' | b'(' | b')' | b'<' | b'>' | b'{') => break,
            (None, b'\'' | b'"') => quote = Some(byte),
            (None, b' ' | b'\t' | b'\n' | b';' | b'&' | b'|') => {
                let word = &text[start..at];
                let is_assignment = matches!(program, None | Some("export"))
                    && word.split_once('=').is_some_and(|(name, _)| is_variable_name(name));
                if is_literal && (is_assignment || program.is_some_and(|program| CLIENTS.contains(&program)))
                {
                    words.push((start..at, is_assignment));
                }
                program = program.or((!is_assignment && !word.is_empty()).then_some(word));
                program.take_if(|_| !matches!(byte, b' ' | b'\t'));
                (start, is_literal) = (at + 1, true);
            }
            _ => {}
        }
    }
    words
}
