//! Proves a jail that has no mounts before it is used: there, a rule that was ignored would look like success.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use crate::executor::{self, ExecRequest, Io};
use crate::failure::{Result, bail, failed_to};
use crate::provider_api::{Command, Context, Sandbox};

/// Each of its statuses is a fault of its own.
const TRIAL: &str =
    r#"echo alive >"$2/proof" || exit 3; read -r _ <"$1" && exit 4; echo gone >>"$1" && exit 5; exit 7"#;
const HELD: i32 = 7;

/// `outside` is a folder that the jail does not show, and `inside` one that it can write in.
pub async fn prove(jail: Arc<dyn Sandbox>, context: &Context, outside: &Path, inside: &Path) -> Result<()> {
    let (canary, proof) = (outside.join("canary"), inside.join("proof"));
    fs::write(&canary, "alive\n").map_err(failed_to("write", &canary))?;
    let argv = ["/bin/sh", "-c", TRIAL, "sh", &canary.to_string_lossy(), &inside.to_string_lossy()]
        .map(String::from);
    let (executor, _) = executor::connect(jail, context).await?;
    let status =
        executor.exec(context, ExecRequest::new(Command::Argv(argv.into())), Io::default()).await?.exit_code;
    let (has_run, is_alive) =
        (fs::remove_file(proof).is_ok(), fs::read(&canary).is_ok_and(|text| text == b"alive\n"));
    let fault = match status {
        HELD if has_run && is_alive => return Ok(()),
        4 => "read a file outside it",
        _ if !is_alive => "changed a file outside it",
        _ => "did not work in it",
    };
    bail!(
        Unavailable,
        "The jail failed its own test, so nothing ran: a command {fault}. Choose another backend."
    )
}
