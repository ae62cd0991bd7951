//! Copies between the host and a sandbox, with the meaning that `cp -R` gives them, and with times kept.
//! Whatever the sandbox sends, nothing is written outside the destination.

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use crate::executor::{Executor, Io, Output, Piece};
use crate::failure::{Failure, OrFail, Result};
use crate::helper::archive::{self, EndedEarly, Listing};
use crate::helper::files::{self, Attributes, about};
use crate::helper::frame::PIECE;
use crate::helper::message::{Answer, Entry, FileRequest, NewPath};
use crate::provider_api::{Context, Progress};
use crate::text::visible;

/// A step that is shown only as a bar.
pub const COPYING: &str = "Copying";

pub async fn stat(executor: &dyn Executor, context: &Context, paths: Vec<String>) -> Result<Vec<Entry>> {
    let count = paths.len();
    match executor.file(context, FileRequest::Stat(paths), Io::default()).await? {
        Answer::Entries(entries) if entries.len() == count => Ok(entries),
        _ => Err(Failure::new("The sandbox could not look at its files. Check that it has `stat`.")),
    }
}

/// The name that a source takes inside a folder. One written as `.` or `…/.` has none: it stands for its contents.
fn own_name(source: &str) -> Option<&str> {
    source.trim_end_matches('/').rsplit('/').next().filter(|name| !["", ".", "..", "~"].contains(name))
}

fn report_left_out(context: &Context, names: &[String]) {
    names.iter().take(20).for_each(|name| {
        context.person.notice(format!("Left out {name}, which is not a file, folder or link."))
    });
}

/// What an upload will write, worked out before it is judged.
pub struct Upload {
    from: PathBuf,
    status: fs::Metadata,
    /// Of a folder.
    listing: Listing,
    pub to: String,
}

impl Upload {
    /// `path` is absolute, and ends as the caller wrote it.
    pub async fn plan(executor: &dyn Executor, context: &Context, host: &str, path: &str) -> Result<Self> {
        let from = PathBuf::from(host);
        let status = fs::symlink_metadata(&from).map_err(|error| Failure::file("read", &from, &error))?;
        let is_folder = stat(executor, context, vec![path.into()]).await?.iter().any(Entry::is_folder);
        if !is_folder && path.ends_with('/') && !status.is_dir() {
            return Err(Failure::new(format!("There is no folder {path} in the sandbox. Create it first.")));
        }
        let to = own_name(host)
            .filter(|_| is_folder)
            .map_or_else(|| path.into(), |name| format!("{}/{name}", path.trim_end_matches('/')));
        let (root, is_tree) = (from.clone(), status.is_dir());
        let listed =
            spawn_blocking(move || if is_tree { archive::list(&root) } else { Ok(Default::default()) });
        let (listing, left_out) =
            listed.await.or_fail("list the folder")?.or_fail(&format!("read {host}"))?;
        report_left_out(context, &left_out);
        Ok(Self { from, status, listing, to })
    }

    pub fn written_paths(&self) -> impl Iterator<Item = String> {
        let inside = self.listing.iter().skip(1).map(|(name, _)| format!("{}/{}", self.to, name.display()));
        std::iter::once(self.to.clone()).chain(inside)
    }

    pub async fn carry_out(
        self,
        executor: &dyn Executor,
        context: &Context,
        umask: Option<u32>,
        io: Io,
    ) -> Result<()> {
        let (Self { from, status, listing, to }, at) =
            (self, |path| NewPath { path, umask, makes_parents: false });
        if status.is_dir() {
            let total =
                listing.iter().filter(|(_, status)| status.is_file()).map(|(_, status)| status.len()).sum();
            return send(executor, context, FileRequest::Unpack(at(to)), io, Some(total), move |to| {
                archive::pack(&from, &listing, to)
            })
            .await;
        }
        if status.is_symlink() {
            let (folder, name) = to
                .rsplit_once('/')
                .map(|(folder, name)| (format!("{folder}/"), name.to_owned()))
                .unwrap_or_default();
            return send(executor, context, FileRequest::Unpack(at(folder)), io, None, move |to| {
                archive::pack_link(&from, &name, to)
            })
            .await;
        }
        // A file of /proc has no size, and a pipe has none yet.
        let size = Some(status.len()).filter(|size| *size > 0);
        let modified = Some((status.mtime(), status.mtime_nsec() as u32));
        let request = FileRequest::Write { to: at(to), mode: status.mode() & 0o777, size, modified };
        send(executor, context, request, io, size, move |to| {
            files::read(&from, 0, None, to).map_err(about(&from))
        })
        .await
    }
}

/// `path` is absolute, and ends as the caller wrote it.
pub async fn download(
    executor: &dyn Executor,
    context: &Context,
    path: String,
    host: &str,
    umask: u32,
    io: Io,
) -> Result<()> {
    let entry = stat(executor, context, vec![path.clone()]).await?.remove(0);
    if entry.mode == 0 {
        let missing =
            entry.link.map_or_else(|| path.clone(), |link| format!("{path} (a link to {})", visible(&link)));
        return Err(Failure::new(format!("There is no {missing} in the sandbox. Check the path.")));
    }
    let is_into_folder = Path::new(host).is_dir();
    if !is_into_folder && host.ends_with('/') && !entry.is_folder() {
        return Err(Failure::new(format!("There is no folder {host}. Create it first.")));
    }
    let name = own_name(&path).filter(|_| is_into_folder);
    let to: PathBuf = Path::new(host).iter().chain(name.map(AsRef::as_ref)).collect();
    // An earlier copy may have left a link here, which would lead this one anywhere. It goes once this has arrived.
    let link = (name.is_some() && to.is_symlink()).then(|| to.clone());
    let to = if link.is_some() { to.with_file_name(files::draft_name()) } else { to };
    let attributes = Attributes { mode: entry.mode & 0o777 & !umask, modified: Some(entry.modified) };
    // A link that is the source itself is followed. As a link, it would lead the next copy to that name anywhere.
    let (request, size) = if entry.is_folder() {
        (FileRequest::Pack(path), None)
    } else {
        (FileRequest::Read { path, skipped: 0, lines: None }, Some(entry.size))
    };
    receive(executor, context, request, io, size, move |from| {
        match size {
            None => archive::unpack(&to, umask, from)?,
            Some(_) => files::write(&to, attributes, from).map_err(about(&to))?,
        }
        link.map_or(Ok(()), |link| {
            fs::remove_file(&link).and_then(|()| fs::rename(&to, &link)).map_err(about(&link))
        })
    })
    .await
}

/// Makes a request whose input `produce` writes, on a thread of its own.
pub async fn send(
    executor: &dyn Executor,
    context: &Context,
    request: FileRequest,
    io: Io,
    total: Option<u64>,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let ((sender, input), stop, (failed, mut failure)) =
        (mpsc::channel(2), io.stop.child_token(), oneshot::channel());
    let (mut sink, abandon) = (Sink(sender, Meter::new(context, total)), stop.clone());
    spawn_blocking(move || {
        // A closed channel means that the request has ended, and its own result says why.
        if let Some(error) = produce(&mut sink).err().filter(|_| !sink.0.is_closed()) {
            let _ = failed.send(Failure::new(format!("Could not read {error}.")));
            abandon.cancel();
        }
    });
    let written = executor.file(context, request, Io { input: Some(input), stop, ..io }).await;
    failure.try_recv().map_or_else(|_| written.map(drop).map_err(in_sandbox), Err)
}

async fn receive(
    executor: &dyn Executor,
    context: &Context,
    request: FileRequest,
    io: Io,
    total: Option<u64>,
    consume: impl FnOnce(&mut dyn Read) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let ((output, pieces), stop, (succeeded, success)) =
        (Output::channel(), io.stop.child_token(), oneshot::channel());
    let (mut source, abandon) = (
        Source { pieces, piece: Bytes::new(), success: Some(success), meter: Meter::new(context, total) },
        stop.clone(),
    );
    let consuming = spawn_blocking(move || {
        let result = consume(&mut source).inspect_err(|_| abandon.cancel());
        (result, source.success.is_some())
    });
    let answer = executor.file(context, request, Io { output, stop, ..io }).await;
    let _ = succeeded.send(answer.is_ok());
    match (consuming.await.or_fail("write the copy")?, answer) {
        ((Err(error), true), _) | ((Err(error), _), Ok(_)) => {
            Err(Failure::new(format!("Could not write {error}.")))
        }
        (_, Ok(Answer::LeftOut(names))) => {
            report_left_out(context, &names);
            Ok(())
        }
        (_, answer) => answer.map(drop).map_err(in_sandbox),
    }
}

fn in_sandbox(failure: Failure) -> Failure {
    Failure::of(failure.kind, format!("The copy failed in the sandbox: {failure}"))
}

struct Sink(mpsc::Sender<Bytes>, Meter);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = Bytes::copy_from_slice(&bytes[..bytes.len().min(PIECE)]);
        let length = self.1.add(piece.len());
        self.0.blocking_send(piece).map(|()| length).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Ends only if the sandbox confirms that it has sent everything.
struct Source {
    pieces: mpsc::Receiver<Piece>,
    piece: Bytes,
    success: Option<oneshot::Receiver<bool>>,
    meter: Meter,
}

impl Read for Source {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.piece.is_empty() {
            match self.pieces.blocking_recv() {
                Some(Piece::ForCaller(chunk)) => self.piece = chunk.bytes,
                Some(_) => {}
                None if self.success.take().is_none_or(|success| success.blocking_recv() == Ok(true)) => {
                    return Ok(0);
                }
                None => return EndedEarly.read(buffer),
            }
        }
        let piece = self.piece.split_to(buffer.len().min(self.piece.len()));
        buffer[..piece.len()].copy_from_slice(&piece);
        Ok(self.meter.add(piece.len()))
    }
}

struct Meter {
    context: Context,
    progress: Progress,
    shown: Instant,
}

impl Meter {
    fn new(context: &Context, total: Option<u64>) -> Self {
        Self {
            context: context.clone(),
            progress: Progress { step: COPYING.into(), done: 0, total },
            shown: Instant::now(),
        }
    }

    fn add(&mut self, length: usize) -> usize {
        self.progress.done += length as u64;
        if self.shown.elapsed() > Duration::from_millis(200) {
            self.context.person.progress(self.progress.clone());
            self.shown = Instant::now();
        }
        length
    }
}
