//! Patterns as `.gitignore` has them. They also serve as the glob of a listing.

use glob::{MatchOptions, Pattern};

const MOST_ALTERNATIVES: usize = 100;
const SYNTAX: [char; 5] = ['*', '?', '[', ']', '\\'];

#[derive(Default)]
pub struct Rules(Vec<Rule>);

struct Rule {
    pattern: Pattern,
    /// The plain text at its ends, which rules out most paths more quickly than the pattern does.
    start: String,
    end: String,
    is_negated: bool,
    /// It has a slash, so it is matched against the path and not the name.
    is_anchored: bool,
    needs_folder: bool,
}

impl Rules {
    /// Like git, it passes over a line that it cannot read.
    pub fn of_file(text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        Self(lines.filter_map(Rule::new).collect())
    }

    /// A pattern that may also have `{a,b}`. With `!` in front, it matches what the rest does not.
    pub fn of_glob(glob: &str) -> Option<Self> {
        let mut pending = vec![glob.strip_prefix("./").unwrap_or(glob).to_owned()];
        let mut rules: Vec<_> = glob.starts_with('!').then(|| Rule::new("*")).into_iter().flatten().collect();
        while let Some(glob) = pending.pop() {
            let braces = glob.split_once('}').and_then(|(start, end)| Some((start.rsplit_once('{')?, end)));
            match braces {
                Some(((start, choices), end)) => {
                    let choices = choices.split(',').take(MOST_ALTERNATIVES + 1);
                    pending.extend(choices.map(|choice| format!("{start}{choice}{end}")))
                }
                None => rules.push(Rule::new(&glob)?),
            }
            if rules.len() + pending.len() > MOST_ALTERNATIVES {
                return None;
            }
        }
        Some(Self(rules))
    }

    /// What the last rule that fits says of a relative path.
    pub fn cover(&self, path: &str, is_folder: bool) -> Option<bool> {
        let name = path.rsplit('/').next().unwrap_or(path);
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let fits = |rule: &&Rule| {
            let text = if rule.is_anchored { path } else { name };
            (is_folder || !rule.needs_folder)
                && text.ends_with(&rule.end)
                && text.starts_with(&rule.start)
                && rule.pattern.matches_with(text, options)
        };
        self.0.iter().rfind(fits).map(|rule| !rule.is_negated)
    }
}

impl Rule {
    fn new(line: &str) -> Option<Self> {
        let trimmed = line.trim_end_matches(' ');
        let line = line.get(..trimmed.len() + usize::from(trimmed.ends_with('\\')))?;
        let (is_negated, line) = line.strip_prefix('!').map_or((false, line), |rest| (true, rest));
        let (needs_folder, line) = line.strip_suffix('/').map_or((false, line), |rest| (true, rest));
        let text = Some(line.strip_prefix('/').unwrap_or(line)).filter(|text| !text.is_empty())?;
        Some(Self {
            pattern: Pattern::new(&text.split('/').map(translated).collect::<Vec<_>>().join("/")).ok()?,
            start: text.split(SYNTAX).next()?.into(),
            end: text.rsplit(SYNTAX).next()?.trim_start_matches('/').into(),
            is_negated,
            is_anchored: line.contains('/'),
            needs_folder,
        })
    }
}

/// One part of a path, in the syntax of the `glob` crate.
fn translated(part: &str) -> String {
    let (mut pattern, mut characters) = (String::new(), part.chars());
    while let Some(character) = characters.next() {
        match character {
            '\\' => pattern += &Pattern::escape(&characters.next().unwrap_or('\\').to_string()),
            '^' if pattern.ends_with('[') => pattern.push('!'),
            '*' if pattern.ends_with('*') && part != "**" => {}
            _ => pattern.push(character),
        }
    }
    pattern
}
