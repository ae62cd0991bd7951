//! The full-screen interface.
//!
//! [`app::App`] owns all state. `runtime` feeds it messages and carries out the effects that it returns;
//! `keys` turns keys into actions; `draw` is a pure function of the state. Each pane has a module with
//! its actions and its drawing. A new tab is a `Pane`, a line in `TABS`, its keys, and such a module.

mod activity;
mod app;
mod approval;
mod backends;
mod code;
mod draw;
mod editor;
mod effect;
mod input;
mod keys;
mod output;
mod popup;
mod runtime;
mod sandboxes;
mod session;
mod sessions;
mod terminal;
#[cfg(test)]
mod tests;
mod transcript;
mod trial;
mod widgets;
mod wizard;

use std::io::IsTerminal;

use crate::client::Client;
use crate::failure::{Failure, Result};
use crate::protocol::Target;
use app::App;

pub fn has_terminal() -> bool {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && !is_dumb
}

pub async fn run(client: Client, target: Target) -> Result<()> {
    if !has_terminal() {
        return Err(Failure::new(
            "The full-screen interface needs a terminal. From a script, use a command such as `exec` or \
             `backends`; `hermes-sandbox --help` lists them.",
        ));
    }
    let mut app = App::new(client.caller.clone(), target);
    runtime::run(client, &mut app).await
}

/// The wizard alone. Returns what it did, or `None` if it was cancelled.
pub async fn wizard(client: Client, target: Target) -> Result<Option<String>> {
    let mut app = App::new(client.caller.clone(), target);
    app.open_wizard(true);
    runtime::run(client, &mut app).await?;
    Ok(app.summary)
}
