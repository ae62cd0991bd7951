//! Carries out the operations that are about files.

use super::{Judged, Run};
use crate::engine::copy::{SandboxFiles, Upload};
use crate::executor::Io;
use crate::failure::{Failure, Result, bail};
use crate::helper::message::{FileRequest, NewPath};
use crate::protocol::Operation;

impl Run<'_> {
    pub(super) async fn transfer(
        &self,
        files: SandboxFiles<'_>,
        judged: &Judged,
        upload: Option<Upload>,
        io: Io,
    ) -> Result<()> {
        let (path, umask) = (judged.path().to_owned(), judged.state.umask());
        let (verb, request) = match (self.operation, upload) {
            (&Operation::Read { skipped, lines, .. }, _) => {
                ("read", FileRequest::Read { path, skipped, lines })
            }
            (&Operation::Write { size, .. }, _) => {
                let base = self.base_directory(judged).unwrap_or("/");
                let to = NewPath { path, umask, parents_under: Some(base.into()) };
                ("write", FileRequest::Write { to, mode: 0o666, size: Some(size), modified: None })
            }
            (Operation::Download { path: written, host, .. }, _) => {
                // `absolute` drops a lone dot, which here stands for a folder's contents.
                let dot = if [".", "~"].contains(&written.trim_end_matches('/')) { "/." } else { "" };
                return files.download(path + dot, host, self.call.caller.umask.unwrap_or(0o022), io).await;
            }
            (_, Some(upload)) => return files.upload(upload, umask, io).await,
            (_, None) => bail!("There is nothing to carry out."),
        };
        let Err(failure) = files.request(request, io).await else { return Ok(()) };
        Err(Failure::of(failure.kind, format!("Could not {verb} the file: {failure}")))
    }
}
