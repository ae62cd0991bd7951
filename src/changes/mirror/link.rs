//! Carries a batch to the sandbox, and its report back.

use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tempfile::SpooledTempFile;
use tokio::sync::{OwnedMutexGuard, mpsc};

use super::original::Original;
use crate::changes::recording::show_while_waiting;
use crate::executor::{Executor, Io, Output, Piece};
use crate::failure::{Failure, OrFail, Result, failed_to};
use crate::helper::frame::PIECE;
use crate::helper::message::{FileRequest, Opening};
use crate::provider_api::{Context, Progress};

/// Steps that are shown only as a bar.
pub const SENDING: &str = "Sending the project's changes";
pub const FETCHING: &str = "Fetching the run's changes";
const MOST_IN_MEMORY: usize = 8 << 20;

pub type Turn = OwnedMutexGuard<Original>;

/// A sandbox, as one caller reaches it.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub executor: &'a dyn Executor,
    pub context: &'a Context,
}

struct Sink(mpsc::Sender<Bytes>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Bytes::copy_from_slice(bytes));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Link<'_> {
    /// The report is given only once all of it has arrived, so a broken connection changes nothing here.
    pub async fn exchange(
        self,
        mut original: Turn,
        opening: Opening,
        edits: Vec<Box<str>>,
    ) -> Result<(Turn, SpooledTempFile)> {
        let (project, total) = (original.side.root.clone(), original.side.weight(&edits));
        let ((sender, input), (output, mut pieces)) = (mpsc::channel(2), Output::channel());
        let (sent, fetched) = (Arc::new(AtomicU64::new(0)), AtomicU64::new(0));
        let counted = sent.clone();
        let writing = tokio::task::spawn_blocking(move || {
            let progress = |bytes| _ = counted.fetch_add(bytes, Ordering::Relaxed);
            let sink = BufWriter::with_capacity(PIECE, Sink(sender));
            (original.write_batch(&opening, &edits, sink, progress), original)
        });
        let asking = self.executor.file(
            self.context,
            FileRequest::Mirror,
            Io { input: Some(input), output, ..Io::default() },
        );
        let folder: &Path = &self.context.places.host;
        let mut report = tempfile::spooled_tempfile_in(MOST_IN_MEMORY, folder);
        let keeping = async {
            while let Some(Piece::ForCaller(chunk)) = pieces.recv().await {
                report.write_all(&chunk.bytes).map_err(failed_to("keep the sandbox's changes in", folder))?;
                fetched.fetch_add(chunk.bytes.len() as u64, Ordering::Relaxed);
            }
            Ok(())
        };
        let showing = show_while_waiting(|| {
            let (step, done, total) = match fetched.load(Ordering::Relaxed) {
                0 if total > 0 => (SENDING, sent.load(Ordering::Relaxed), Some(total)),
                done => (FETCHING, done, None),
            };
            self.context.person.progress(Progress { step: step.into(), done, total });
        });
        let in_sandbox = |failure: Failure| {
            Failure::of(
                failure.kind,
                format!("Could not mirror {} in the sandbox: {failure}", project.display()),
            )
        };
        tokio::select! {
            answered = async { tokio::try_join!(async { asking.await.map_err(in_sandbox) }, keeping) } => answered?,
            never = showing => never,
        };
        let (written, original) = writing.await.or_fail("send the project")?;
        written.and_then(|()| report.rewind()).map_err(failed_to("mirror", &project))?;
        Ok((original, report))
    }
}
