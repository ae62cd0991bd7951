//! Carries operations out in a sandbox: through the helper, or where that cannot run, with a shell for each.
//! A request is sent once. Whatever happens after that, it is never sent again.

mod editors;
mod embedded;
mod helper;
mod lines;
mod report;
mod request;
mod session;
mod shell;
mod words;

use std::sync::Arc;

use async_trait::async_trait;
pub use editors::needs_terminal;
pub use embedded::HELPERS;
pub use helper::{NewsFeed, Tunnels};
pub use report::{function_names, is_shell_separator, missing_directory};
pub use request::{Ending, ExecFailure, ExecRequest, Io, Job, MirrorNews, Output, Piece, SessionState};

use crate::failure::{Result, bail};
use crate::helper::message::{Answer, FileRequest, Greeting};
use crate::provider_api::{Context, Sandbox, Transport};

#[async_trait]
pub trait Executor: Send + Sync {
    fn greeting(&self) -> &Greeting;

    /// False once the connection is known to be lost, so that the engine resumes before it sends a run.
    fn is_connected(&self) -> bool {
        true
    }

    /// Returns when the command exits. When `io.stop` is cancelled it first kills all of the run's processes.
    async fn exec(&self, context: &Context, request: ExecRequest, io: Io) -> Result<Ending, ExecFailure>;

    /// Nothing that a session has defined takes part. To abandon a write, cancel `io.stop` before its input ends.
    async fn file(&self, context: &Context, request: FileRequest, io: Io) -> Result<Answer>;

    /// Requests are taken up in the order in which they are made.
    fn keeps_order(&self) -> bool {
        false
    }

    /// Sends a mirror's batch that needs no answer. Only where it keeps order.
    fn post_batch(&self, _batch: Vec<u8>) -> Result<()> {
        bail!("This sandbox cannot take a request without answering it.")
    }

    /// Whether a process of any run is alive, even one from before this connection.
    async fn has_jobs(&self, context: &Context) -> Result<bool>;
}

/// With the reason why the helper is not used, if it is not.
pub async fn connect(
    sandbox: Arc<dyn Sandbox>,
    context: &Context,
) -> Result<(Box<dyn Executor>, Option<String>)> {
    let is_foreign = |shell: &String| {
        shell
            .rsplit('/')
            .next()
            .is_some_and(|name| ["csh", "elvish", "fish", "nu", "pwsh", "tcsh", "xonsh"].contains(&name))
    };
    if let Some(shell) = sandbox.shell().filter(is_foreign) {
        bail!(
            NeedsSetup,
            "Commands cannot run in {shell}. Set the backend's shell to bash, zsh or another like sh."
        );
    }
    let reason = match sandbox.transport() {
        Transport::Command => "it carries only text".into(),
        _ => match helper::HelperExecutor::connect(sandbox.clone(), context).await? {
            Ok(executor) => return Ok((Box::new(executor), None)),
            Err(reason) => reason,
        },
    };
    if sandbox.transport() == Transport::Host {
        bail!("Could not start our helper process: {reason}. Try again.");
    }
    Ok((Box::new(shell::ShellExecutor::connect(sandbox, context).await?), Some(reason)))
}
