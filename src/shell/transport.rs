//! How a provider starts a process inside its sandbox.

use std::io;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use tokio::io::AsyncWrite;

use crate::failure::{Failure, Result};
use crate::provider::{Chunk, Context, Mount};

#[async_trait]
pub trait Transport: Send + Sync {
    /// Starts `argv`, which never holds a secret, with no terminal.
    ///
    /// A failure of kind `Other` while other channels are open is taken for a limit on their number: the
    /// caller waits for one of them and tries again. Any other kind is final.
    async fn open(&self, context: &Context, argv: &[String]) -> Result<Pipes>;

    /// The first channel opened, and its shell did not start. Gives the cause, if the transport knows a better one.
    async fn explain_failed_start(&self, failure: Failure) -> Failure {
        failure
    }

    /// A folder of this machine that the sandbox sees, and that is only for the FIFOs through which its output
    /// can come directly. It should be read-only there.
    fn shared_folder(&self) -> Option<Mount> {
        None
    }
}

/// Dropping it closes the channel, and the process must then see the end of its stdin.
pub struct Pipes {
    /// `shutdown` must end the process's stdin and leave `output` flowing: that is how a run is stopped.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// Stdout and stderr. Ends when the process or the connection does.
    pub output: BoxStream<'static, io::Result<Chunk>>,
}
