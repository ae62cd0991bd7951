//! A tool's arguments: their schema, and reading them.

use rmcp::model::Tool;
use rmcp::schemars::{self, JsonSchema};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::failure::{Result, failure};

#[derive(JsonSchema)]
pub struct Nothing {}

pub fn tool<Arguments: JsonSchema>(name: &'static str, description: &'static str) -> Tool {
    let mut schema = schemars::schema_for!(Arguments).as_object().cloned().unwrap_or_default();
    schema.retain(|key, _| !["$schema", "title"].contains(&key.as_str()));
    // Some clients refuse a schema without it.
    schema.entry("properties").or_insert_with(|| json!({}));
    Tool::new(name, description, schema)
}

pub fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments).map_err(|error| failure!("Wrong arguments: {error}."))
}
