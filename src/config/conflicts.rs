//! Settings that Hermes would read otherwise than we do. Where copies disagree we go by `config.yaml`, but
//! Hermes 0.19 goes by `.env`; and it knows no units.

use serde_json::Value;

use super::settings::variable_of;
use super::{Config, Env, common_fields, value};

impl Config {
    /// One warning for each, with the fix. None quotes a value that may be a secret.
    pub fn conflicts(&self, env: &Env) -> Vec<String> {
        let terminal = self.value("terminal").and_then(Value::as_object).into_iter().flatten();
        let mut warnings = Vec::new();
        for (key, value) in terminal.filter(|(key, value)| *key != "cwd" && !value::is_blank(value)) {
            if let Some(plain) = without_units(key, value) {
                warnings.push(format!(
                    "terminal.{key} in config.yaml has a unit, which Hermes cannot read. \
                     Run `hermes-sandbox config set terminal.{key} {plain}`."
                ));
            }
            let variable = variable_of(key);
            for (source, variables) in [(".env", self.dotenv()), ("your environment", env)] {
                if variables.get(&variable).is_some_and(|copy| !means_the_same(value, &copy.as_str().into()))
                {
                    warnings.push(format!(
                        "{variable} in {source} differs from terminal.{key} in config.yaml, which wins here \
                         but not in every Hermes. Remove that copy."
                    ));
                }
            }
        }
        warnings
    }
}

fn without_units(key: &str, value: &Value) -> Option<Value> {
    let plain = common_fields().iter().find(|field| field.key == key)?.kind.check(value).ok()?;
    (plain.is_number() && value::number(value).is_err()).then_some(plain)
}

fn means_the_same(one: &Value, other: &Value) -> bool {
    fn agree<T: PartialEq, E>(read: fn(&Value) -> Result<T, E>, one: &Value, other: &Value) -> bool {
        matches!((read(one), read(other)), (Ok(one), Ok(other)) if one == other)
    }
    agree(value::text, one, other)
        || agree(value::number, one, other)
        || agree(value::flag, one, other)
        || agree(value::list, one, other)
        || agree(value::map, one, other)
}
