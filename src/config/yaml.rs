//! Reads YAML into JSON values, with merge keys applied and a limit on what aliases may expand to.
//! YAML 1.1's `yes` and `8_192` stay text here; [`super::value`] reads them by the type that is wanted.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::files::{BOM, LARGEST};

/// The scanner's time grows with the square of the nesting, so that is measured first.
const DEEPEST_BRACKETS: usize = 500;
/// Bytes charged for each value, beside its text, to limit what aliases expand to.
const VALUE_COST: usize = 8;
const ALLOWANCE: usize = 5 * LARGEST;

pub fn parse(text: &str) -> Result<Value, String> {
    let text = text.trim_start_matches(BOM);
    let mut depth = 0_usize;
    for (offset, byte) in text.bytes().enumerate() {
        match byte {
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > DEEPEST_BRACKETS {
            let line = super::files::line_at(text.as_bytes(), offset);
            return Err(format!("brackets nest too deeply at line {line}"));
        }
    }
    let node = Node { allowance: &Cell::new(ALLOWANCE), siblings: None };
    node.deserialize(serde_yaml::Deserializer::from_str(text)).map_err(|error| explain(text, &error))
}

fn explain(text: &str, error: &serde_yaml::Error) -> String {
    let mut cause = error.to_string();
    if cause.contains("repetition limit") {
        return "its aliases expand to too much".into();
    }
    if cause.contains("more than one document") {
        return "a `---` line starts a second document".into();
    }
    let Some(location) = error.location() else { return cause };
    if !cause.contains(" line ") {
        cause += &format!(" at line {}", location.line());
    }
    let line = text.lines().nth(location.line().saturating_sub(1)).unwrap_or_default();
    if line.trim_start_matches(' ').starts_with('\t') {
        cause += " (indent with spaces, not tabs)";
    } else if line.starts_with("```") {
        cause += " (remove the ``` lines)";
    } else if let Some(index) =
        text.lines().position(|line| line.starts_with('\u{a0}') || line.contains(":\u{a0}"))
    {
        cause += &format!(" (line {} has a no-break space where a plain one belongs)", index + 1);
    }
    cause
}

#[derive(Clone, Copy)]
struct Node<'a> {
    allowance: &'a Cell<usize>,
    /// For a key, the entries before it: a duplicate is then reported at its own line.
    siblings: Option<&'a Map<String, Value>>,
}

impl Node<'_> {
    fn spend<E: Error>(self, value: Value) -> Result<Value, E> {
        let text = value.as_str().unwrap_or_default();
        if text != "<<" && self.siblings.is_some_and(|siblings| siblings.contains_key(text)) {
            return Err(E::custom(format!("the key `{text}` appears twice")));
        }
        let left = self.allowance.get().checked_sub(VALUE_COST + text.len());
        self.allowance.set(left.ok_or_else(|| E::custom("its aliases expand to too much"))?);
        Ok(value)
    }
}

impl<'de> DeserializeSeed<'de> for Node<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        // A key is text however it is spelled, so a backend may be called `42`.
        if self.siblings.is_some() {
            deserializer.deserialize_str(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

macro_rules! scalars {
    ($($method:ident($($name:ident: $kind:ty)?) => $value:expr;)*) => {
        $(fn $method<E: Error>(self $(, $name: $kind)?) -> Result<Value, E> { self.spend($value) })*
    };
}

impl<'de> Visitor<'de> for Node<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if self.siblings.is_some() { "a plain key" } else { "a value without a `!` tag" })
    }

    scalars! {
        visit_unit() => Value::Null;
        visit_none() => Value::Null;
        visit_bool(flag: bool) => flag.into();
        visit_i64(number: i64) => number.into();
        visit_u64(number: u64) => number.into();
        visit_i128(number: i128) => number.to_string().into();
        visit_u128(number: u128) => number.to_string().into();
        visit_f64(number: f64) => if number.is_finite() { number.into() } else { number.to_string().into() };
        visit_str(text: &str) => text.into();
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self)? {
            items.push(item);
        }
        self.spend(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let (mut entries, mut merged) = (Map::new(), Vec::new());
        while let Some(Value::String(key)) =
            access.next_key_seed(Node { siblings: Some(&entries), ..self })?
        {
            match (key.as_str(), access.next_value_seed(self)?) {
                ("<<", Value::Array(sources)) => merged.extend(sources),
                ("<<", source) => merged.push(source),
                (_, value) => drop(entries.insert(key, value)),
            }
        }
        for source in merged {
            let Value::Object(source) = source else {
                return Err(A::Error::custom("`<<` needs a mapping or a list of them"));
            };
            for (key, value) in source {
                entries.entry(key).or_insert(value);
            }
        }
        self.spend(entries.into())
    }
}
