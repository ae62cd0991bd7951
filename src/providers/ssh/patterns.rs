//! OpenSSH's host patterns, as `known_hosts` and certificates use them.

/// Some pattern matches, and none that starts with `!` does.
pub fn matches_patterns<'a>(patterns: impl Iterator<Item = &'a str>, name: &str) -> bool {
    let matching: Vec<_> =
        patterns.filter(|pattern| matches(pattern.trim_start_matches('!'), name)).collect();
    !matching.is_empty() && !matching.iter().any(|pattern| pattern.starts_with('!'))
}

fn matches(pattern: &str, name: &str) -> bool {
    // The lengths of the name's beginnings that the pattern so far can stand for.
    let mut lengths = vec![0];
    for symbol in pattern.bytes() {
        let fits = |byte: &u8| symbol == b'?' || symbol.eq_ignore_ascii_case(byte);
        lengths = match lengths.first() {
            Some(&shortest) if symbol == b'*' => (shortest..=name.len()).collect(),
            _ => lengths
                .iter()
                .filter(|&&at| name.as_bytes().get(at).is_some_and(fits))
                .map(|at| at + 1)
                .collect(),
        };
    }
    lengths.contains(&name.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_as_in_openssh() {
        for (patterns, name, expected) in [
            ("*.lab,other", "GPU01.lab", true),
            ("*.lab,!gpu0?.lab", "gpu01.lab", false),
            ("!other", "box", false),
            ("[box]:22*", "[box]:2222", true),
            ("box", "box2", false),
            ("*a*b", "abab", true),
        ] {
            assert_eq!(matches_patterns(patterns.split(','), name), expected, "{patterns} {name}");
        }
    }
}
