//! Carries out the operations that are about files.

use super::text::Place;
use super::{Judged, Run};
use crate::engine::copy::{SandboxFiles, Upload};
use crate::executor::{Io, Piece};
use crate::failure::{Failure, Result, bail};
use crate::guard::Verdict;
use crate::helper::message::{FileRequest, NewPath};
use crate::protocol::{Operation, Subject};
use crate::provider_api::{Chunk, Stream};

impl Run<'_> {
    pub(super) async fn transfer(
        &self,
        files: SandboxFiles<'_>,
        judged: &Judged,
        upload: Option<Upload>,
        io: Io,
    ) -> Result<()> {
        let (path, umask) = (judged.path().to_owned(), judged.state.umask());
        let is_host = self.route.backend.description.is_host();
        let (verb, request) = match (self.operation, upload) {
            (&Operation::Read { skipped, lines, is_copy: true, .. }, _) => {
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
                let umask = self.call.caller.umask.unwrap_or(0o022);
                return files.download(path + dot, host, umask, is_host, io).await;
            }
            (_, Some(upload)) => return files.upload(upload, umask, is_host, io).await,
            (_, None) => {
                let place = Place { files, stop: &io.stop, path: &path, home: judged.input.place().home };
                let text = self.text(place, judged).await?;
                io.output.send(Piece::ForCaller(Chunk { stream: Stream::Stdout, bytes: text.into() })).await;
                return Ok(());
            }
        };
        let Err(failure) = files.request(request, io).await else { return Ok(()) };
        Err(Failure::of(failure.kind, format!("Could not {verb} the file: {failure}")))
    }

    async fn text(&self, place: Place<'_>, judged: &Judged) -> Result<String> {
        match self.operation {
            &Operation::Read { skipped, lines, .. } => place.page(skipped, lines).await,
            Operation::Edit { old, new, everywhere, .. } => {
                place.edit(&self.route.backend.name, old, new, *everywhere).await
            }
            Operation::List { path, selection, limit, .. } => place.list(path, selection, *limit).await,
            search @ Operation::Search { .. } => {
                // A yes to reading the folder covers those of its files that the same rules would ask about.
                let approved = judged.judgement.rules();
                let may_read = |path| {
                    let judgement = self.judgement_of(judged, &Subject::Read { path })?;
                    Ok(judgement.verdict != Verdict::Block
                        && judgement.rules().iter().all(|rule| approved.contains(rule)))
                };
                place.search(search, may_read).await
            }
            _ => bail!("There is nothing to carry out."),
        }
    }
}
