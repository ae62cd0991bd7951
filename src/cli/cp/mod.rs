//! `cp`: files and folders to and from a sandbox, streamed, with the meaning that `cp -R` gives them.

mod download;
mod remote;
mod upload;

use std::path::{Path, PathBuf};

use remote::{Halt, Remote};

use super::{Globals, print, prompt};
use crate::failure::{Failure, OrFail, Result};
use crate::protocol::Target;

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
    let target = Target { session: args.session, ..globals.target()? };
    let remote = |backend: &str| {
        let named = Some(backend.to_owned()).filter(|backend| !backend.is_empty());
        Remote::new(&client, Target { backend: named.or(target.backend.clone()), ..target.clone() })
    };
    let copying = async {
        match (sandbox_side(&args.source), sandbox_side(&args.destination)) {
            (None, Some((backend, to))) => upload::copy(&remote(backend), &args.source, to).await,
            (Some((backend, from)), None) => {
                download::copy(&remote(backend), from, Path::new(&args.destination)).await.map(drop)
            }
            (Some((source, from)), Some((destination, to))) => {
                let between = tempfile::tempdir().or_fail("make a temporary folder")?;
                let copy: PathBuf = download::copy(&remote(source), from, between.path()).await?;
                let contents = if copy == between.path() { "/." } else { "" };
                upload::copy(&remote(destination), &format!("{}{contents}", copy.display()), to).await
            }
            (None, None) => Err(Failure::new(
                "Neither side is in a sandbox. Write that side as BACKEND:PATH, or as :PATH for the default backend.",
            )
            .into()),
        }
    };
    let result = tokio::select! {
        result = copying => result,
        // Unwinding, rather than dying, removes a half-written file.
        _ = tokio::signal::ctrl_c() => Err(Halt { exit_code: 130, message: "Interrupted.".into() }),
    };
    Ok(result.map_or_else(
        |halt| {
            print::note(&halt.message);
            halt.exit_code
        },
        |()| 0,
    ))
}

/// The backend and the path. A colon after a slash is part of a host file's name.
fn sandbox_side(argument: &str) -> Option<(&str, &str)> {
    let (backend, path) = argument.split_once(':').filter(|(backend, _)| !backend.contains('/'))?;
    Some((backend, if path.is_empty() { "." } else { path }))
}

/// The name that a source takes inside a folder. One written as `.` or `…/.` has none: it stands for its contents.
fn own_name(source: &str) -> Option<&str> {
    source.trim_end_matches('/').rsplit('/').next().filter(|name| !["", ".", "..", "~"].contains(name))
}
