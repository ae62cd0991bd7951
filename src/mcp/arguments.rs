//! A tool's arguments: a schema that every client takes, and reading them as models send them.

use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::{Result, bail, failure};
use crate::protocol::Target;
use crate::text::visible;

/// Other names for an argument, in the tools that have it.
const ALIASES: [(&str, &str); 3] =
    [("directory", "cwd"), ("timeout_seconds", "timeout"), ("path", "codePath")];

#[derive(JsonSchema)]
pub struct Nothing {}

#[derive(Deserialize, JsonSchema)]
pub struct Where {
    /// One of list_backends; by default the one that the user chose
    backend: Option<String>,
    /// A name under which the directory and exported variables carry over; there is a default one
    session: Option<String>,
}

impl Where {
    pub fn target(self, pinned: &Target) -> Target {
        Target { backend: self.backend, session: self.session.or(pinned.session.clone()), ..pinned.clone() }
    }
}

pub fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let mut schema = schemars::schema_for!(Arguments).as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !["$schema", "title", "description"].contains(&key.as_str()));
    // Some clients refuse a schema without it, and others one with a list of types or a keyword that they do not know.
    let properties = schema.entry("properties").or_insert_with(|| json!({}));
    for property in properties.as_object_mut().into_iter().flat_map(|all| all.values_mut()) {
        if let Some(kind) = property["type"].get(0).cloned() {
            property["type"] = kind;
        }
        let is_plain = |key: &str| ["type", "description", "enum", "items", "minimum"].contains(&key);
        property.as_object_mut().into_iter().for_each(|keywords| keywords.retain(|key, _| is_plain(key)));
    }
    Tool::new(name, description, schema).annotate(ToolAnnotations::new().read_only(false))
}

/// A client may call such a tool without asking its user.
pub fn read_only<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    tool::<Arguments>(name, description).annotate(ToolAnnotations::new().read_only(true))
}

/// Gives each argument its own name and type, and drops the optional ones that were left empty.
pub fn checked(tool: &Tool, given: JsonObject) -> Result<Value> {
    let part = |key| tool.input_schema.get(key).unwrap_or(&Value::Null);
    let (properties, required) = (part("properties"), part("required").as_array());
    let required: Vec<&str> = required.into_iter().flatten().filter_map(Value::as_str).collect();
    let real_ones = || {
        let names: Vec<&str> =
            properties.as_object().into_iter().flatten().map(|(name, _)| &**name).collect();
        if names.is_empty() { "It takes none.".into() } else { format!("It takes: {}.", names.join(", ")) }
    };
    let mut arguments = JsonObject::new();
    for (name, value) in given {
        let alias = ALIASES.iter().find(|(alias, real)| *alias == name && properties.get(real).is_some());
        let name = alias.map_or(name.as_str(), |(_, real)| real);
        let Some(property) = properties.get(name) else {
            bail!(
                "{} has no argument `{:.100}`, so nothing was done. {}",
                tool.name,
                visible(name),
                real_ones()
            );
        };
        if value.is_null() || (value == "" && !required.contains(&name)) {
            continue;
        }
        let value = converted(value, property["type"].as_str().unwrap_or_default())
            .map_err(|kind| failure!("`{name}` must be {kind}, so nothing was done."))?;
        if arguments.insert(name.into(), value).is_some() {
            bail!("`{name}` is given under two names, so nothing was done. Give it once.");
        }
    }
    match required.iter().find(|name| !arguments.contains_key(**name)) {
        Some(name) => Err(failure!("{} needs the argument `{name}`. {}", tool.name, real_ones())),
        None => Ok(arguments.into()),
    }
}

/// The error says what it should have been.
fn converted(value: Value, kind: &str) -> Result<Value, &'static str> {
    // Every argument that may have a fraction is a time.
    if kind == "number" {
        return crate::config::seconds(&value).map(Into::into).map_err(|_| "a number of seconds");
    }
    let value = match value {
        Value::String(text) if kind == "boolean" => text.trim().to_lowercase().parse().unwrap_or_default(),
        Value::String(text) if kind != "string" => text.parse().unwrap_or_default(),
        // A fraction may have been written otherwise: 1.10.
        Value::Number(number) if kind == "string" && !number.is_f64() => number.to_string().into(),
        value => value,
    };
    let whole = value.as_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0);
    match kind {
        "integer" => whole.map(|number| (number as u64).into()).ok_or("a whole number, 0 or more"),
        "boolean" if !value.is_boolean() => Err("true or false"),
        "string" if !value.is_string() => Err("a string"),
        "array" if !value.is_array() => Err("an array"),
        "object" if !value.is_object() => Err("an object"),
        _ => Ok(value),
    }
}

pub fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments).map_err(|error| failure!("Wrong arguments: {error}."))
}
