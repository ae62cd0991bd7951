//! Edits the text of `config.yaml`. Each result is read again and compared with what was intended.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use yaml_edit::{Mapping, YamlFile, YamlNode};

use super::line_break_of;
use crate::config::files::BOM;
use crate::config::{value, yaml};

const BY_HAND: &str =
    "its place is shared through an alias or `<<`, or laid out unusually, so edit the file by hand";

#[derive(Clone, Copy)]
pub enum Edit<'a> {
    Set(&'a Value),
    Unset,
    Append(&'a str),
    Remove(&'a str),
}

impl Edit<'_> {
    /// The value after this edit. A list that needs no change keeps its spelling.
    fn applied_to(self, old: Option<&Value>) -> Result<Option<Value>, &'static str> {
        let items = || {
            old.filter(|old| !old.is_null())
                .map_or(Ok(Vec::new()), value::list)
                .map_err(|_| "it is not a list")
        };
        let is_listed = |item: &str| items().map(|items| items.iter().any(|listed| listed == item));
        Ok(match self {
            Self::Set(value) => Some(value.clone()),
            Self::Unset => None,
            Self::Append(item) if !is_listed(item)? => {
                Some(items()?.into_iter().chain([item.into()]).collect())
            }
            Self::Remove(item) if is_listed(item)? => {
                Some(items()?.into_iter().filter(|kept| kept != item).collect())
            }
            Self::Append(_) | Self::Remove(_) => old.cloned(),
        })
    }
}

/// The new text, and the keys that changed along with `path` because they are its aliases.
pub fn edit(text: &str, path: &str, edit: Edit<'_>) -> Result<(String, Vec<String>), String> {
    let before = yaml::parse(text)?;
    let (keys, old) = locate(&before, path)?;
    let new = edit.applied_to(old)?;
    if old == new.as_ref() {
        return Ok((text.into(), Vec::new()));
    }
    let edited = as_plain_lines(text, |plain| match &new {
        Some(new) if before.is_null() => Some(format!("{plain}{}", block(&keys, new))),
        _ => rewrite(plain, &keys, old, new.as_ref()),
    })
    .ok_or(BY_HAND)?;

    let mut intended = before.clone();
    match (new, keys.split_last()) {
        (None, Some((last, parents))) => {
            drop(slot(&mut intended, parents).as_object_mut().map(|parent| parent.shift_remove(*last)))
        }
        (new, _) => *slot(&mut intended, &keys) = new.unwrap_or_default(),
    }
    let after = yaml::parse(&edited).map_err(|_| BY_HAND)?;
    Ok((edited, followers(&before, &intended, &after).ok_or(BY_HAND)?))
}

/// Gives `edit` lines that all end in `\n`, with no BOM, and restores the file's own form afterwards.
/// Mixed line breaks are passed on as they are.
fn as_plain_lines(text: &str, edit: impl FnOnce(&str) -> Option<String>) -> Option<String> {
    let (mark, body) = text.split_at(text.len() - text.trim_start_matches(BOM).len());
    let line_break = line_break_of(body);
    let plain = body.replace(line_break, "\n");
    let is_uniform = plain.replace('\n', line_break) == body;
    let mut plain = if is_uniform { plain } else { body.into() };
    let is_unfinished = !plain.is_empty() && !plain.ends_with('\n');
    if is_unfinished {
        plain.push('\n');
    }
    let mut edited = edit(&plain)?;
    if is_unfinished && edited.ends_with('\n') {
        edited.pop();
    }
    Some(mark.to_owned() + &if is_uniform { edited.replace('\n', line_break) } else { edited })
}

/// The keys of `path` as the file spells them, and its present value.
fn locate<'a>(root: &'a Value, path: &'a str) -> Result<(Vec<&'a str>, Option<&'a Value>), String> {
    const DEEPEST: usize = 32;
    let (mut keys, mut current) = (Vec::<&str>::new(), Some(root));
    for key in path.split('.') {
        if key.is_empty() || key == "<<" || keys.len() > DEEPEST {
            return Err("a key is a few names joined by single dots".into());
        }
        if current.is_some_and(|parent| !parent.is_object() && !parent.is_null()) {
            return Err(format!("`{}` holds a value, not keys", keys.join(".")));
        }
        let child = current.and_then(|parent| value::child(parent, keys.last().unwrap_or(&""), key));
        keys.push(child.map_or(key, |(spelling, _)| spelling));
        current = child.map(|(_, value)| value);
    }
    Ok((keys, current))
}

/// [`locate`] has shown that each step is a mapping or nothing, so indexing cannot panic.
fn slot<'a>(root: &'a mut Value, keys: &[&str]) -> &'a mut Value {
    keys.iter().fold(root, |parent, key| &mut parent[*key])
}

/// Goes down the mappings that exist, and writes the rest of `keys` there. `None` where it cannot.
fn rewrite(text: &str, keys: &[&str], old: Option<&Value>, new: Option<&Value>) -> Option<String> {
    let file: YamlFile = text.parse().ok()?;
    let (mut mapping, mut keys) = (file.document()?.as_mapping()?, keys);
    while let [key, below @ ..] = keys
        && !below.is_empty()
        && let Some(inner) = mapping.get_mapping(*key).filter(|inner| !inner.is_empty())
    {
        (mapping, keys) = (inner, below);
    }
    let (key, below) = keys.split_first()?;
    match (new, old, mapping.get_sequence(*key).filter(|_| below.is_empty())) {
        (None, ..) => drop(mapping.remove(*key).filter(|_| below.is_empty())?),
        // Item by item, so that the items that stay keep their comments.
        (Some(Value::Array(new)), Some(Value::Array(old)), Some(sequence)) => {
            let mut wanted = new.iter().peekable();
            let dropped: Vec<_> =
                old.iter().enumerate().filter(|(_, item)| wanted.next_if_eq(item).is_none()).collect();
            for item in wanted {
                sequence.push(first_entry(&format!("item: {}\n", inline(item)))?.1);
            }
            dropped.iter().rev().try_for_each(|(index, _)| sequence.remove(*index).map(drop))?;
        }
        (Some(new), ..) => {
            let (spelled_key, value) = first_entry(&block(keys, new))?;
            mapping.set(spelled_key, value);
        }
    }
    Some(file.to_string())
}

/// Parsed from our own text, or `yaml_edit` would choose the quotes.
fn first_entry(text: &str) -> Option<(YamlNode, YamlNode)> {
    let mapping: Mapping = text.parse::<YamlFile>().ok()?.document()?.as_mapping()?;
    mapping.iter().next()
}

/// `keys` nested one below the other, with `value` on the last one's line.
fn block(keys: &[&str], value: &Value) -> String {
    let lines = keys.iter().enumerate().map(|(depth, key)| format!("{}{}:", "  ".repeat(depth), scalar(key)));
    format!("{} {}\n", lines.collect::<Vec<_>>().join("\n"), inline(value))
}

fn inline(value: &Value) -> String {
    match value {
        Value::String(text) => scalar(text),
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        Value::Object(entries) => {
            let entries = entries.iter().map(|(key, value)| format!("{}: {}", scalar(key), inline(value)));
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
        _ => value.to_string(),
    }
}

/// Bare only when YAML 1.1 and 1.2 both read it as this text, in brackets too.
fn scalar(text: &str) -> String {
    const WORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    let is_bare = text.starts_with(|first: char| first.is_ascii_alphabetic() || "/_".contains(first))
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./@".contains(&byte))
        && !WORDS.iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_bare {
        return text.into();
    }
    let escape = |character: char| match character {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | BOM | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(character))
        }
        _ => character.into(),
    };
    json!(text).to_string().chars().map(escape).collect()
}

/// Every value that is not a mapping or null, by dotted path.
pub fn leaves(root: &Value) -> BTreeMap<String, &Value> {
    fn walk<'a>(prefix: &str, entries: &'a Map<String, Value>, found: &mut BTreeMap<String, &'a Value>) {
        for (key, value) in entries {
            match value {
                Value::Object(inner) => walk(&format!("{prefix}{key}."), inner, found),
                Value::Null => {}
                _ => drop(found.insert(format!("{prefix}{key}"), value)),
            }
        }
    }
    let mut found = BTreeMap::new();
    root.as_object().into_iter().for_each(|entries| walk("", entries, &mut found));
    found
}

/// The aliases that changed too; `None` if `after` has any other unintended change.
fn followers(before: &Value, intended: &Value, after: &Value) -> Option<Vec<String>> {
    let [before, intended, after] = [before, intended, after].map(leaves);
    let paths: BTreeSet<_> = before.keys().chain(intended.keys()).chain(after.keys()).collect();
    let steps = paths.iter().map(|path| (before.get(*path), intended.get(*path)));
    let asked: Vec<_> = steps.filter(|(old, new)| old != new).collect();
    let strays = paths.iter().filter(|path| after.get(**path) != intended.get(**path));
    strays
        .map(|path| asked.contains(&(before.get(*path), after.get(*path))).then(|| (*path).clone()))
        .collect()
}
