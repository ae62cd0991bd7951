//! The variables that the settings give to runs. Any may be a secret, so they travel with each run and never
//! enter the container's configuration.

use super::blueprint::extra_args;
use crate::config::{Env, Settings};
use crate::failure::{Failure, Result};
use crate::text::is_variable_name;

/// Those of `docker_env` and of `-e NAME=value`.
pub fn given(settings: &Settings) -> Result<Env> {
    let mut given = Env::new();
    for (key, values) in
        [("docker_env", settings.map("docker_env")?), (extra_args::KEY, extra_args::variables(settings)?.0)]
    {
        if let Some(name) = values.keys().find(|name| !is_variable_name(name)) {
            return Err(Failure::needs_setup(format!(
                "{key}: `{name}` is not a variable's name. Rename it."
            )));
        }
        given.extend(values);
    }
    Ok(given)
}

/// The names in `docker_forward_env` and of `-e NAME`.
pub fn forwarded(settings: &Settings) -> Result<Vec<String>> {
    Ok([settings.list("docker_forward_env")?, extra_args::variables(settings)?.1].concat())
}
