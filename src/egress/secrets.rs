//! Swaps a placeholder for its secret on the way out, and the secret for its placeholder on the way back.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use memchr::memmem;

use crate::config::secrets::looks_secret;

/// A shorter placeholder could turn up by chance.
const FEWEST_RANDOM: usize = 16;
/// As in `github_pat_`.
const LONGEST_PREFIX: usize = 11;

/// With the secret's length, and the prefix that says whose token it is, as some programs check both.
pub fn placeholder_for(secret: &str) -> String {
    let start =
        secret.bytes().take(LONGEST_PREFIX).take_while(|it| it.is_ascii_lowercase() || b"_-".contains(it));
    let ends = start.enumerate().filter(|(_, byte)| !byte.is_ascii_lowercase()).map(|(at, _)| at + 1);
    // What follows a prefix is random, and a passphrase is not.
    let is_token = |end: &usize| {
        secret.len() >= end + 2 * FEWEST_RANDOM && secret[*end..].contains(|it: char| it.is_ascii_digit())
    };
    let prefix = &secret[..ends.last().filter(is_token).unwrap_or(0)];
    let random = (secret.len() - prefix.len()).max(FEWEST_RANDOM);
    format!("{prefix}{:.random$}", crate::ids::random_hex(random))
}

/// The secrets of one connection's host, each after what stands for it. Not `Debug`.
#[derive(Clone, Default)]
pub struct Swaps(pub Vec<(Vec<u8>, Vec<u8>)>);

impl Swaps {
    /// Only in headers that carry credentials: a service may store or show any other part of a request.
    /// Gives what to look for in the answer.
    pub fn put_in(&self, headers: &mut HeaderMap) -> Echoes {
        let mut sent = self.clone();
        let swapped =
            |text: &[u8]| self.0.iter().fold(text.to_vec(), |text, (fake, real)| replaced(&text, fake, real));
        for (name, value) in headers.iter_mut().filter(|(name, _)| looks_secret(name.as_str())) {
            let basic = value.to_str().ok().and_then(|text| text.split_once(' '));
            let basic =
                basic.filter(|(scheme, _)| name == AUTHORIZATION && scheme.eq_ignore_ascii_case("basic"));
            let basic =
                basic.and_then(|(_, encoded)| Some((encoded, BASE64_STANDARD.decode(encoded.trim()).ok()?)));
            let new = match basic {
                Some((encoded, pair)) => {
                    let real = BASE64_STANDARD.encode(swapped(&pair));
                    sent.0.push((encoded.into(), real.clone().into()));
                    format!("Basic {real}").into()
                }
                None => swapped(value.as_bytes()),
            };
            HeaderValue::from_bytes(&new).into_iter().for_each(|new| *value = new);
        }
        // The same length, so that the answer's own stays true.
        sent.0.retain(|(fake, real)| fake != real && real.len() >= FEWEST_RANDOM / 2);
        sent.0.iter_mut().for_each(|(fake, real)| fake.resize(real.len(), b'*'));
        Echoes { swaps: sent, held: Vec::new() }
    }
}

/// Takes secrets out of an answer that repeats them as they were sent.
pub struct Echoes {
    swaps: Swaps,
    /// The end of the last piece, which may be the start of a secret.
    held: Vec<u8>,
}

impl Echoes {
    pub fn is_empty(&self) -> bool {
        self.swaps.0.is_empty()
    }

    fn without(&self, text: &[u8]) -> Vec<u8> {
        self.swaps.0.iter().fold(text.to_vec(), |text, (fake, real)| replaced(&text, real, fake))
    }

    pub fn take_from_headers(&self, headers: &mut HeaderMap) {
        for value in headers.values_mut() {
            HeaderValue::from_bytes(&self.without(value.as_bytes())).into_iter().for_each(|new| *value = new);
        }
    }

    /// What can be passed on, now that this piece of the body has come.
    pub fn take_from_piece(&mut self, piece: &[u8]) -> Vec<u8> {
        let mut text = self.without(&[&self.held, piece].concat());
        // How much is held shows inside, so it must not depend on what the secret is.
        let longest = self.swaps.0.iter().map(|(_, real)| real.len()).max().unwrap_or(0);
        let doubtful = text
            .iter()
            .rev()
            .take(longest.saturating_sub(1))
            .take_while(|byte| !b"\r\n".contains(byte))
            .count();
        self.held = text.split_off(text.len() - doubtful);
        text
    }

    pub fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let (mut result, mut done) = (Vec::with_capacity(text.len()), 0);
    for at in memmem::find_iter(text, old) {
        result.extend_from_slice(&text[done..at]);
        result.extend_from_slice(new);
        done = at + old.len();
    }
    result.extend_from_slice(&text[done..]);
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_keeps_only_a_tokens_prefix() {
        let token = "ghp_A1b2C3d4E5f6G7h8I9j0K1l2M3n4O5p6Q7r8";
        let fake = placeholder_for(token);
        assert!(
            fake.starts_with("ghp_") && fake.len() == token.len() && fake != placeholder_for(token),
            "{fake}"
        );
        for other in ["correct-horse-battery-staple-and-some-more-words", "my_pw", "пароль-пароль", ""]
        {
            let fake = placeholder_for(other);
            assert!(
                fake.len() >= FEWEST_RANDOM && fake.bytes().all(|byte| byte.is_ascii_hexdigit()),
                "{fake}"
            );
        }
    }

    #[test]
    fn what_is_held_back_tells_nothing_of_the_secret() {
        let swaps = Swaps(vec![(b"fake-fake-fake".into(), b"real-really-it".into())]);
        let passed = |piece: &[u8]| swaps.put_in(&mut HeaderMap::new()).take_from_piece(piece).len();
        assert_eq!(passed(b"a guess of the start: real-r"), passed(b"a guess of the start: real-x"));
        assert_eq!(passed(b"data: an event\n\n"), 16);
    }

    #[test]
    fn an_echo_is_taken_out_however_the_body_is_cut() {
        let swaps = Swaps(vec![(b"fake-fake-fake".into(), b"real-really-it".into())]);
        let body = b"real real-really-it, rereal-really-it real-";
        for size in 1..body.len() {
            let mut echoes = swaps.put_in(&mut HeaderMap::new());
            let mut passed: Vec<u8> =
                body.chunks(size).flat_map(|piece| echoes.take_from_piece(piece)).collect();
            passed.extend(echoes.rest());
            assert_eq!(passed, b"real fake-fake-fake, refake-fake-fake real-");
        }
    }
}
