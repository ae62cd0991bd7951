//! Finds the addresses of registries in a package manager's settings, whatever their format.

use url::Url;

use crate::provider_api::Destination;

/// Cargo's mark on an index that says in its `config.json` where the downloads are.
pub const SPARSE: &str = "sparse+";

/// Each key in lower case with its value, in INI, TOML, YAML, JSON or apt's lists. An indented line has the key above it.
pub fn settings_in(text: &str) -> Vec<(String, &str)> {
    const MARKS: [char; 7] = [' ', '\t', '"', '\'', '{', '[', '\u{feff}'];
    let (mut settings, mut above) = (Vec::new(), String::new());
    let separator = if text.trim_start().starts_with('{') { ',' } else { '\n' };
    for line in text.split(separator).map(|line| line.split(" #").next().unwrap_or_default().trim_end()) {
        let bare = line
            .trim_start_matches(MARKS)
            .trim_start_matches(['\n', ' ', '"', '-'])
            .trim_start_matches(MARKS);
        let is_item = addresses_in(bare).next().is_some_and(|address| bare.starts_with(&address));
        if bare.is_empty() || bare.starts_with(['#', ';']) {
            continue;
        } else if is_item {
            settings.push((if above.is_empty() { "http".into() } else { above.clone() }, bare));
            continue;
        }
        let end = bare.find(['=', ' ', '\t', '"']).unwrap_or(bare.len());
        let (key, value) = (
            bare[..end].trim_matches(':').to_ascii_lowercase(),
            bare[end..].trim_start_matches(['=', ':', ' ', '\t', '"']),
        );
        if line.starts_with([' ', '\t']) {
            settings.push((above.clone(), value));
        } else {
            above.clone_from(&key);
        }
        settings.push((key, value));
    }
    settings
}

pub fn addresses_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|it: char| it.is_whitespace() || "\"',|<>()".contains(it));
    // uv's variables give an index as `name=address`.
    let words = words
        .map(|word| word.split_once('=').filter(|(name, _)| !name.contains(':')).map_or(word, |it| it.1));
    words.filter(|word| destination(word).is_some()).map(Into::into)
}

pub fn destination(address: &str) -> Option<Destination> {
    let url = Url::parse(address.strip_prefix(SPARSE).unwrap_or(address)).ok()?;
    // An index in git lies on a code host, which takes anybody's uploads.
    let is_git = url.path().trim_end_matches('/').ends_with(".git")
        || (url.path().ends_with("-index") && !address.starts_with(SPARSE));
    // So does a cloud's storage, where many owners share one name.
    let first_label = url.host_str()?.split(['.', '-']).next()?;
    let is_shared = is_git || ["storage", "s3", "raw"].contains(&first_label);
    Destination::of_url(&url)
        .filter(|_| url.scheme().starts_with("http") && address.contains("://") && !is_shared)
}
