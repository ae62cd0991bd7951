//! Addresses from settings, and ids within paths.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

use crate::config::Settings;
use crate::failure::{Result, failure};

/// A service's address from the variable `name`, with no final slash. It is safe to show and to store.
pub fn base_url(settings: &Settings, name: &str, default: &str) -> Result<String> {
    let text = settings.variable(name).unwrap_or_else(|| default.into());
    plain_url(name, &text, default)
}

/// As [`base_url`], for a `text` that the setting `name` gave.
pub fn plain_url(name: &str, text: &str, example: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query(), url.fragment()) == ("", None, None, None)
    };
    match Url::parse(text) {
        Ok(url) if is_plain(&url) => Ok(url.as_str().trim_end_matches('/').into()),
        _ => Err(failure!(
            NeedsSetup,
            "{name} is not a plain http or https address. Write it like {example}, or unset it."
        )),
    }
}

/// `text` as one segment of a path, or one value in a query.
pub fn segment(text: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_stays_one_segment() {
        assert_eq!(segment("a/b:c?é"), "a%2Fb%3Ac%3F%C3%A9");
    }
}
