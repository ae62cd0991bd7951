//! What a search looks for: a regular expression, and words of which every line that it matches has one.

use regex::{Regex, RegexBuilder};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind};

use crate::failure::{Result, bail, failure};

const LONGEST_PATTERN: usize = 10_000;
const MOST_WORDS: usize = 32;

pub struct Pattern {
    pub regex: Regex,
    /// The empty word stands for every line.
    pub words: Vec<String>,
    /// The words are in lower case, and stand for either.
    pub ignores_case: bool,
}

impl Pattern {
    pub fn new(text: &str, is_literal: bool, ignores_case: bool) -> Result<Self> {
        if text.is_empty() || text.len() > LONGEST_PATTERN {
            bail!("A pattern must have 1 to {LONGEST_PATTERN} bytes.");
        }
        let text = if is_literal { regex::escape(text) } else { text.into() };
        let unreadable = |error: &dyn std::fmt::Display| {
            failure!("The pattern cannot be read. Correct it, or search for it as a literal.\n{error}")
        };
        let regex = RegexBuilder::new(&text).case_insensitive(ignores_case).build();
        let parsed = ParserBuilder::new().case_insensitive(ignores_case).build().parse(&text);
        let (regex, mut ignores_case) = (regex.map_err(|error| unreadable(&error))?, false);
        let mut words = words(&parsed.map_err(|error| unreadable(&error))?, &mut ignores_case);
        if words.iter().any(|word| word.contains('\n')) {
            bail!("A pattern is matched against one line at a time, so it cannot hold a line break.");
        }
        if words.len() > MOST_WORDS || words.iter().any(|word| word.is_empty() || word.contains('\0')) {
            words = vec![String::new()];
        }
        words.iter_mut().filter(|_| ignores_case).for_each(|word| word.make_ascii_lowercase());
        Ok(Self { regex, words, ignores_case })
    }
}

/// The parser bounds the depth of this recursion.
fn words(pattern: &Hir, ignores_case: &mut bool) -> Vec<String> {
    match pattern.kind() {
        HirKind::Capture(group) => words(&group.sub, ignores_case),
        HirKind::Repetition(repeated) if repeated.min > 0 => words(&repeated.sub, ignores_case),
        HirKind::Alternation(choices) => {
            choices.iter().flat_map(|choice| words(choice, ignores_case)).collect()
        }
        HirKind::Concat(parts) => {
            let (mut options, mut run) = (Vec::new(), String::new());
            for part in parts {
                match plain_text(part, ignores_case) {
                    Some(text) => run += &text,
                    None => options.extend([vec![std::mem::take(&mut run)], words(part, ignores_case)]),
                }
            }
            options.push(vec![run]);
            let shortest = |words: &Vec<String>| words.iter().map(String::len).min();
            options.into_iter().max_by_key(shortest).unwrap_or_default()
        }
        _ => vec![plain_text(pattern, ignores_case).unwrap_or_default()],
    }
}

/// A literal, or one ASCII letter in both cases.
fn plain_text(part: &Hir, ignores_case: &mut bool) -> Option<String> {
    match part.kind() {
        HirKind::Literal(literal) => String::from_utf8(literal.0.to_vec()).ok(),
        HirKind::Class(Class::Unicode(class)) => {
            let members: Vec<char> =
                class.iter().flat_map(|range| range.start()..=range.end()).take(3).collect();
            let [upper, lower] = members[..] else { return None };
            let is_letter = upper.to_ascii_lowercase() == lower;
            *ignores_case |= is_letter;
            is_letter.then(|| lower.into())
        }
        _ => None,
    }
}
