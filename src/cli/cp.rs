//! `cp`: files and folders to and from a sandbox, with the meaning that `cp -R` gives them.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use tokio::io::AsyncWriteExt;

use super::attended::Attended;
use super::{Globals, print, prompt};
use crate::client::{Client, Incoming, decode};
use crate::engine::own_name;
use crate::failure::{OrFail, Result, bail, failed_to, failure};
use crate::helper::files::remove_tree;
use crate::protocol::{Followup, Operation, Outcome, Reply, Target};

#[derive(clap::Args)]
#[command(after_help = "Write the sandbox's side as BACKEND:PATH, or as :PATH for the default backend. \
                        A source that ends in /. copies what is in the folder.")]
pub struct Args {
    source: String,
    destination: String,
    /// Use this session's sandbox and directory
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
}

pub async fn run(args: Args, globals: &Globals) -> Result<u8> {
    let mut client = super::client()?;
    client.caller.can_ask = prompt::is_at_a_terminal();
    let default = Target { session: args.session, ..globals.target()? };
    // A colon after a slash is part of a host file's name.
    let sandbox_side = |argument: &str| {
        let (backend, path) = argument.split_once(':').filter(|(backend, _)| !backend.contains('/'))?;
        let backend =
            Some(backend.to_owned()).filter(|backend| !backend.is_empty()).or(default.backend.clone());
        Some((Target { backend, ..default.clone() }, if path.is_empty() { "." } else { path }.to_owned()))
    };
    let sides = (sandbox_side(&args.source), sandbox_side(&args.destination));
    let mut backends = sides.0.iter().chain(&sides.1).map(|(target, _)| &target.backend).peekable();
    if let Some(flag) = default.backend.as_ref().filter(|_| backends.peek().is_some())
        && backends.all(|backend| backend.as_ref() != Some(flag))
    {
        bail!("--backend is {flag}, but the paths name another. Leave out one of the two.");
    }
    let outcome = match sides {
        (None, Some((target, path))) => {
            perform(&client, Operation::Upload { target, host: absolute(&args.source)?, path }, None).await?
        }
        (Some((target, path)), None) => {
            let host = Path::new(&args.destination);
            // Opened here: /dev/stdout means something else to the daemon, and a pipe could block it.
            let is_device = host.starts_with("/dev") && !host.is_dir() && !host.starts_with("/dev/shm");
            if host.metadata().is_ok_and(|status| is_device || status.file_type().is_fifo()) {
                let stream = tokio::fs::File::options().append(true).open(host).await;
                let read = Operation::Read { target, path, skipped: 0, lines: None, is_copy: true };
                tokio::select! {
                    outcome = perform(&client, read, Some(stream.map_err(failed_to("write", host))?)) => outcome?,
                    // A write waits for as long as its reader does.
                    _ = tokio::signal::ctrl_c() => return Ok(130),
                }
            } else {
                let host = absolute(&args.destination)?;
                perform(&client, Operation::Download { target, path, host }, None).await?
            }
        }
        (Some((source, from)), Some((target, path))) => {
            let folder = tempfile::tempdir().or_fail("make a temporary folder")?;
            let between = folder.path().display().to_string();
            let host = format!("{between}/{}", own_name(&from).unwrap_or("."));
            let download = Operation::Download { target: source, path: from, host: between };
            let copied = match perform(&client, download, None).await {
                Ok(fetched) if fetched.succeeded() => {
                    perform(&client, Operation::Upload { target, host, path }, None).await
                }
                failed => failed,
            };
            remove_tree(folder.path());
            copied?
        }
        (None, None) => {
            bail!(
                "Neither side is in a sandbox. Write that side as BACKEND:PATH, or as :PATH for the default backend."
            );
        }
    };
    print::ending(&outcome);
    Ok(super::exit_code(outcome.exit_code))
}

/// Keeps a final `/` or `/.`, which have a meaning.
fn absolute(path: &str) -> Result<String> {
    let cwd = if path.starts_with('/') { Ok("/".into()) } else { std::env::current_dir() };
    let whole = cwd.or_fail("find your current directory")?.join(path).into_os_string().into_string();
    let whole = whole.ok().filter(|_| !path.is_empty());
    whole.ok_or_else(|| failure!("A path is empty, or its folder's name is not UTF-8. Give another."))
}

async fn perform(
    client: &Client,
    operation: Operation,
    mut output: Option<tokio::fs::File>,
) -> Result<Outcome> {
    let mut connection = Attended::open(client, operation.into()).await?;
    let sender = connection.sender();
    loop {
        tokio::select! {
            incoming = connection.next() => match (incoming?, &mut output) {
                (Incoming::Output(chunk), Some(file)) => file.write_all(&chunk.bytes).await.and(file.flush().await).or_fail("write the copy")?,
                (Incoming::Reply(Reply::Done(outcome)), _) => return decode(outcome),
                _ => {}
            },
            // The outcome comes once the drafts have been removed.
            _ = tokio::signal::ctrl_c() => sender.send(Followup::Interrupt).await?,
        }
    }
}
