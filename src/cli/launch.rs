//! `launch`: becomes an agent whose commands come through us.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::{Globals, attended, integrate, print, prompt};
use crate::client::Client;
use crate::failure::{Failure, Result, bail, failure};
use crate::integrate::coding::{self, find_program};
use crate::integrate::hermes;
use crate::protocol::Outcome;
use crate::setup::HOST_WARNING;

#[derive(clap::Args)]
#[command(after_help = "Our own flags go before AGENT. No setting of the agent's is changed.")]
pub struct Args {
    /// claude, codex, copilot, gemini or hermes, and then the agent's own arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "AGENT [ARGS]")]
    words: Vec<String>,
}

/// It returns only on failure.
pub async fn run(Args { mut words }: Args, globals: &Globals) -> Result<()> {
    let (name, mut client) = (words.remove(0), super::client()?);
    let agent = (name != "hermes").then(|| coding::named(&name)).transpose()?;
    let program = agent.map_or("hermes", |agent| agent.facts().program);
    let missing = || failure!("There is no `{program}` on your PATH. Install it, and try again.");
    let path = find_program(program, &client.caller.env).ok_or_else(missing)?;
    let (mut command, catalog) = (Command::new(&path), integrate::catalog(&client).await?);
    command.arg0(program);
    if let Some(agent) = agent {
        let pins = integrate::pins(agent, &catalog, globals)?;
        coding::launch::prepare(&client, agent, pins.clone(), words, &mut command)?;
        (client.caller.name, client.caller.can_ask) =
            (agent.facts().title.into(), prompt::is_at_a_terminal());
        make_sandbox(coding::launch::rehearsal(&client, agent, &pins)?).await?;
        if pins.keeps_prompts {
            print::note(HOST_WARNING);
        }
    } else {
        let backend = integrate::chosen_backend(&catalog, globals)?.name;
        let pin = integrate::pin(false, globals)?;
        command.args(words).envs(hermes::launch::variables(&client, &catalog, &backend, pin)?);
    }
    Err(Failure::file("start", &path, &command.exec()))
}

async fn make_sandbox((client, rehearsal): (Client, crate::protocol::Action)) -> Result<()> {
    let outcome: Outcome = attended::call(&client, rehearsal).await?;
    match outcome.message.clone().filter(|_| !outcome.succeeded()) {
        Some(message) => bail!("{message}"),
        None => Ok(()),
    }
}
