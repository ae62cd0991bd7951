//! Reads a value as the type that is wanted, in every spelling that Hermes's files give it.
//! An error completes "… must be …".

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::{Span, SpanRelativeTo};
use serde_json::Value;

use super::{Env, yaml};
use crate::failure::{Failure, failure};

pub type Parsed<T> = Result<T, String>;

pub fn text(value: &Value) -> Parsed<String> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err("a single value".into()),
    }
}

pub fn flag(value: &Value) -> Parsed<bool> {
    match text(value).unwrap_or_default().trim().to_ascii_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("true or false".into()),
    }
}

pub fn number(value: &Value) -> Parsed<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().replace('_', "").parse().ok());
    number.filter(|number| number.is_finite()).ok_or_else(|| "a number".into())
}

pub fn integer(value: &Value) -> Parsed<i64> {
    const LARGEST_EXACT: f64 = 9e15;
    let whole = number(value).ok().filter(|number| number.fract() == 0.0 && number.abs() < LARGEST_EXACT);
    value.as_i64().or(whole.map(|number| number as i64)).ok_or_else(|| "a whole number".into())
}

/// A number of seconds, or a duration with its units: `5m`, `1h30m`, `500 ms`.
pub fn seconds(value: &Value) -> Parsed<f64> {
    let with_units = || {
        let span: Span = value.as_str()?.trim().to_ascii_lowercase().parse().ok()?;
        Some(span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.as_secs_f64())
    };
    number(value)
        .ok()
        .or_else(with_units)
        .ok_or_else(|| "a number of seconds, or a duration such as 5m".into())
}

/// A number of megabytes, or a size with its unit: `512m`, `1.5 GB`. As in Docker, `1g` is 1024 of them.
pub fn megabytes(value: &Value) -> Parsed<f64> {
    let with_unit = || {
        let text = value.as_str()?.trim().to_ascii_lowercase();
        let (amount, unit) = text.split_at(text.find(char::is_alphabetic)?);
        let powers = [("k", -1), ("m", 0), ("g", 1), ("t", 2)];
        let is_it = |prefix| matches!(unit.strip_prefix(prefix), Some("" | "b" | "i" | "ib"));
        let (_, power) = powers.into_iter().find(|(prefix, _)| is_it(*prefix))?;
        // Rounded up, as 0 would mean no limit.
        Some((number(&amount.into()).ok().filter(|amount| *amount >= 0.0)? * 1024_f64.powi(power)).ceil())
    };
    number(value).ok().or_else(with_unit).ok_or_else(|| "a number of megabytes, or a size such as 2g".into())
}

/// A list; the JSON text of one, as `hermes config set` stores it; or a lone item.
pub fn list(value: &Value) -> Parsed<Vec<String>> {
    let items = match &*unpack(value, '[') {
        Value::Array(items) => items.iter().filter(|item| !item.is_null()).map(text).collect(),
        Value::String(item) if item.trim().is_empty() => Ok(Vec::new()),
        Value::String(item) if !item.trim_start().starts_with(['[', '{']) => Ok(vec![item.clone()]),
        _ => Err(String::new()),
    };
    items.map_err(|_| r#"a list of single values, such as ["a", "b"]"#.into())
}

pub fn map(value: &Value) -> Parsed<Env> {
    let entry = |(key, value): (&String, &Value)| {
        Ok((key.clone(), if value.is_null() { String::new() } else { text(value)? }))
    };
    let entries =
        unpack(value, '{').as_object().map(|entries| entries.iter().map(entry).collect::<Parsed<_>>());
    entries.and_then(Result::ok).ok_or_else(|| r#"a mapping of names to values, such as {"A": "b"}"#.into())
}

pub fn lists(value: &Value) -> Parsed<BTreeMap<String, Vec<String>>> {
    let entry = |(key, value): (&String, &Value)| Ok((key.clone(), list(value)?));
    let entries =
        unpack(value, '{').as_object().map(|entries| entries.iter().map(entry).collect::<Parsed<_>>());
    entries.and_then(Result::ok).ok_or_else(|| r#"a mapping of names to lists, such as {"A": ["b"]}"#.into())
}

fn unpack(value: &Value, bracket: char) -> Cow<'_, Value> {
    let packed = value.as_str().filter(|text| text.trim_start().starts_with(bracket));
    // JSON first: YAML has no surrogate pairs, which Python writes for an emoji.
    let unpacked = packed.and_then(|text| serde_json::from_str(text).ok().or_else(|| yaml::parse(text).ok()));
    unpacked.map_or(Cow::Borrowed(value), Cow::Owned)
}

pub fn is_blank(value: &Value) -> bool {
    value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty())
}

pub fn wrong_type(key: &str, place: impl std::fmt::Display, expected: &str) -> Failure {
    failure!(NeedsSetup, "{key} in {place} must be {expected}. Correct it there, or remove it.")
}

/// Replaces each `${reference}` for which `fill` has something.
pub fn expand<'a>(text: &'a str, fill: &mut dyn FnMut(&str) -> Option<String>) -> Cow<'a, str> {
    let (mut expanded, mut rest) = (String::new(), text);
    while let Some((before, opened)) = rest.split_once("${")
        && let Some((reference, after)) = opened.split_once('}')
    {
        expanded += before;
        expanded += &fill(reference).unwrap_or_else(|| format!("${{{reference}}}"));
        rest = after;
    }
    if rest.len() == text.len() { Cow::Borrowed(text) } else { Cow::Owned(expanded + rest) }
}

/// [`expand`] on every string within `value`.
pub fn expand_within(value: &mut Value, fill: &mut dyn FnMut(&str) -> Option<String>) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(expanded) = expand(text, fill) {
                *text = expanded;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| expand_within(item, fill)),
        Value::Object(entries) => entries.values_mut().for_each(|entry| expand_within(entry, fill)),
        _ => {}
    }
}

/// The entry of `parent` under `key`. Backends' names are the keys that people spell in either case.
pub fn child<'a>(parent: &'a Value, parent_key: &str, key: &str) -> Option<(&'a String, &'a Value)> {
    let entries = parent.as_object()?;
    let in_any_case = || entries.iter().find(|(name, _)| name.eq_ignore_ascii_case(key));
    entries.get_key_value(key).or_else(|| (parent_key == "backends").then(in_any_case)?)
}

/// The value at a dotted path, unless it is null.
pub fn at<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    let step = |(value, parent_key), key| Some((child(value, parent_key, key)?.1, key));
    path.split('.').try_fold((root, ""), step).map(|(value, _)| value).filter(|value| !value.is_null())
}
