//! Puts the helper in a sandbox that cannot keep a stream open, for a mirror to run as a command.

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::executor::Executor;
use crate::executor::embedded::HELPERS;
use crate::executor::request::{ExecRequest, Io, Output};
use crate::failure::{Result, bail};
use crate::helper::BUILD;
use crate::helper::message::{FileRequest, NewPath};
use crate::provider_api::{Command, Context};
use crate::text::visible;

/// Gives its path there.
pub async fn deliver(executor: &dyn Executor, context: &Context) -> Result<String> {
    let printed = async |argv: &[&str]| {
        let request = ExecRequest::new(Command::Argv(argv.iter().map(|word| word.to_string()).collect()));
        let (ending, [stdout, _]) = Output::collect(async |output| {
            executor.exec(context, request, Io { output, ..Io::default() }).await
        })
        .await;
        ending.map(|_| String::from_utf8_lossy(&stdout).trim().to_owned())
    };
    let advice = "Copy the files with `hermes-sandbox cp` instead.";
    let system = printed(&["uname", "-sm"]).await?;
    let fits = |(architecture, _, program): &&(&str, &str, &[u8])| {
        system == format!("Linux {architecture}") && !program.is_empty()
    };
    let Some((architecture, digest, program)) = HELPERS.iter().find(fits) else {
        bail!("A mirror needs our helper, and this build has none for {:.60}. {advice}", visible(&system));
    };
    let home = executor.greeting().home.trim_end_matches('/');
    let path = format!("{home}/.cache/.hermes-sandbox-helper/{architecture}:{digest}");
    if printed(&[&path, "__build"]).await? == BUILD {
        return Ok(path);
    }
    let (sender, input) = mpsc::channel(1);
    let _ = sender.try_send(Bytes::from_static(program));
    drop(sender);
    let to = NewPath { path: path.clone(), umask: Some(0o077), parents_under: Some("/".into()) };
    let request = FileRequest::Write { to, mode: 0o700, size: Some(program.len() as u64), modified: None };
    executor.file(context, request, Io { input: Some(input), ..Io::default() }).await?;
    if printed(&[&path, "__build"]).await? != BUILD {
        bail!("A mirror needs our helper, and {} may not run there. {advice}", visible(&path));
    }
    Ok(path)
}
