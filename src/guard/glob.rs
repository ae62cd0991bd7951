//! Wildcard matching without recursion, so that no pattern takes exponential time.

/// Whether `pattern`, with `*`, `?` and `[…]`, matches all of `text`. A `*` also matches `/`.
pub fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern.chars(), text.chars());
    let mut retry = None;
    loop {
        let fits = match pattern.next() {
            Some('*') if pattern.as_str().is_empty() => return true,
            Some('*') => {
                retry = Some((pattern.clone(), text.clone()));
                true
            }
            Some('?') => text.next().is_some(),
            Some('[') if let Some((class, rest)) = split_class(pattern.as_str()) => {
                pattern = rest.chars();
                text.next().is_some_and(|character| is_in_class(class, character))
            }
            None if text.as_str().is_empty() => return true,
            wanted => wanted == text.next(),
        };
        if !fits {
            let Some((after_star, skipped)) = &mut retry else { return false };
            if skipped.next().is_none() {
                return false;
            }
            (pattern, text) = (after_star.clone(), skipped.clone());
        }
    }
}

pub fn has_wildcard(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'*' | b'?' | b'['))
}

fn split_class(text: &str) -> Option<(&str, &str)> {
    let end = text.bytes().take(256).skip(1).position(|byte| byte == b']')? + 1;
    Some((text.get(..end)?, text.get(end + 1..)?))
}

fn is_in_class(class: &str, character: char) -> bool {
    let members = class.strip_prefix(['!', '^']);
    let mut rest = members.unwrap_or(class).chars();
    let mut found = false;
    while let Some(first) = rest.next() {
        let is_range = rest.as_str().len() > 1 && rest.as_str().starts_with('-');
        let last = if is_range { rest.nth(1).unwrap_or(first) } else { first };
        found |= (first..=last).contains(&character);
    }
    found != members.is_some()
}
