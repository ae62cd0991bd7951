//! `config get|set|unset|show`. These work on the files directly, with no daemon.

mod change;
mod hermes_keys;
mod keys;
mod view;

use std::sync::Arc;

use self::keys::Keys;
use super::Globals;
use crate::client::Client;
use crate::config::{Config, Overrides};
use crate::failure::Result;
use crate::protocol::BackendRow;
use crate::providers::Registry;

pub type Args = super::SubcommandArgs<Command>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the value in force; exits 1 when there is none
    Get { key: String },
    /// Check a value and save it: a VARIABLE to .env, any other key to config.yaml
    Set {
        /// Such as `sandbox`, `terminal.timeout`, or a variable in upper case
        key: String,
        /// Read from stdin when left out, which keeps a secret out of your shell's history
        #[arg(allow_hyphen_values = true)]
        value: Option<String>,
        /// Save a key even though it is not known
        #[arg(long)]
        force: bool,
    },
    /// Remove a key, a variable or a named backend
    Unset { key: String },
    /// List the settings in force and where each comes from
    Show,
}

/// For `doctor`: the settings that ask for something that will not happen. `backends` has the plugins' keys.
pub async fn unapplied(client: &Client, config: Config, backends: &[BackendRow]) -> Result<Vec<String>> {
    let catalog = Registry::default().catalog(config, Arc::new(client.caller.env.clone())).await;
    let mut keys = Keys::new(&catalog, None);
    keys.declare(backends.iter().flat_map(|backend| &backend.provider.fields));
    view::unapplied(&keys)
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    let client = super::client()?;
    let (config, env) = (Config::load(client.home())?, Arc::new(client.caller.env.clone()));
    // Only the backend that is named needs its plugin started.
    let wanted = match &args.command {
        Some(Command::Set { key, value, .. }) if key.ends_with("backend") || key == "sandbox" => value,
        _ => &globals.backend,
    };
    let catalog = Registry::default().catalog_for(config, env, wanted.as_deref()).await;
    let backend =
        globals.backend.as_ref().map(|name| catalog.backend(name, &Overrides::new())).transpose()?;
    let keys = Keys::new(&catalog, backend.map(|backend| backend.name));
    match args.command.unwrap_or(Command::Show) {
        Command::Show => view::show(&keys, args.json),
        Command::Get { key } => return view::get(&keys, &key, args.json),
        Command::Set { key, value, force } => change::set(&keys, &key, value, force, args.json),
        Command::Unset { key } => change::unset(&keys, &key, args.json),
    }
    .map(|()| 0)
}
