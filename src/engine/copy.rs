//! Copies between the host and a sandbox, with the meaning that `cp -R` gives them, and with times kept.
//! Whatever the sandbox sends, nothing is written outside the destination.

use std::fs;
use std::io::{self, BufRead, Read, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use tokio::net::unix::pipe;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

use crate::executor::{Executor, Io, Output, Piece};
use crate::failure::{Failure, OrFail, Result, bail, failed_to, failure};
use crate::helper::archive::{self, EndedEarly, Listing};
use crate::helper::files::{self, Attributes, about, path_of};
use crate::helper::frame::PIECE;
use crate::helper::message::{Answer, Entry, FileRequest, NewPath};
use crate::provider_api::{Context, Progress};
use crate::text::visible;

/// A step that is shown only as a bar.
pub const COPYING: &str = "Copying";
/// Bytes that a copy within this machine moves before it looks for an interrupt.
const STRIDE: u64 = 16 << 20;

/// A sandbox's files, as one caller reaches them.
#[derive(Clone, Copy)]
pub struct SandboxFiles<'a> {
    pub executor: &'a dyn Executor,
    pub context: &'a Context,
}

/// The name that a source takes inside a folder. One written as `~`, `.` or `…/.` has none: it stands for its contents.
pub fn own_name(source: &str) -> Option<&str> {
    let source = Some(source.trim_end_matches('/')).filter(|source| *source != "~")?;
    source.rsplit('/').next().filter(|name| !["", ".", ".."].contains(name))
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
    pub fn written_paths(&self) -> impl Iterator<Item = String> {
        let inside = self.listing.iter().skip(1).map(|(name, _)| format!("{}/{}", self.to, name.display()));
        std::iter::once(self.to.clone()).chain(inside)
    }
}

impl SandboxFiles<'_> {
    pub async fn request(self, request: FileRequest, io: Io) -> Result<Answer> {
        self.executor.file(self.context, request, io).await
    }

    pub async fn stat(self, paths: &[String]) -> Result<Vec<Entry>> {
        match self.request(FileRequest::Stat(paths.into()), Io::default()).await? {
            Answer::Entries(entries) if entries.len() == paths.len() => Ok(entries),
            _ => Err(failure!("The sandbox could not look at its files. Check that it has `stat`.")),
        }
    }

    pub async fn is_folder(self, path: &str) -> Result<bool> {
        Ok(self.stat(&[path.into()]).await?[0].is_folder())
    }

    /// `path` is absolute, and ends as the caller wrote it.
    pub async fn plan_upload(self, host: &str, path: &str) -> Result<Upload> {
        let from = PathBuf::from(host);
        let status = fs::symlink_metadata(&from).map_err(failed_to("read", &from))?;
        let is_folder = self.is_folder(path).await?;
        if !is_folder && path.ends_with('/') && !status.is_dir() {
            bail!("There is no folder {path} in the sandbox. Create it first.");
        }
        let name = own_name(host).filter(|_| is_folder);
        let to = name.map_or_else(|| path.into(), |name| format!("{}/{name}", path.trim_end_matches('/')));
        let listing = if status.is_dir() { self.list_here(host).await? } else { Listing::new() };
        Ok(Upload { from, status, listing, to })
    }

    async fn list_here(self, folder: &str) -> Result<Listing> {
        let root = path_of(folder);
        let listed = spawn_blocking(move || archive::list(&root)).await.or_fail("list the folder")?;
        let (listing, left_out) = listed.or_fail(&format!("read {folder}"))?;
        self.report_left_out(&left_out);
        Ok(listing)
    }

    /// Copies a file, or the folder that `listing` is of, within this machine. The kernel moves the bytes.
    async fn copy_here(self, from: PathBuf, listing: Listing, to: PathBuf, umask: u32, io: Io) -> Result<()> {
        let status = from.metadata().map_err(failed_to("read", &from))?;
        if !listing.is_empty()
            && crate::state::resolve_links(&to).starts_with(crate::state::resolve_links(&from))
        {
            return Err(failure!(
                "Could not copy {} into itself. Choose a place outside it.",
                from.display()
            ));
        }
        let total = if listing.is_empty() { status.len() } else { total_size(&listing) };
        let mut meter = Meter::new(self.context, Some(total));
        let mut copy_file = move |from: &Path, mut to: &fs::File| {
            let source = files::open_plain(from).map_err(about(from))?;
            while !io.stop.is_cancelled() {
                if meter.add(io::copy(&mut (&source).take(STRIDE), &mut to)? as usize) < STRIDE as usize {
                    return Ok(());
                }
            }
            Err(io::Error::other("it was interrupted"))
        };
        let copied = spawn_blocking(move || {
            if !listing.is_empty() {
                return archive::copy(&from, &listing, &to, umask, copy_file).map(|()| None);
            }
            let modified = Some((status.mtime(), status.mtime_nsec() as u32));
            let attributes = Attributes { mode: status.mode() & 0o777 & !umask, modified };
            files::write(&to, attributes, |file| copy_file(&from, file)).map_err(about(&to))
        });
        let replaced =
            copied.await.or_fail("make the copy")?.map_err(|error| failure!("Could not copy to {error}."))?;
        spawn_blocking(|| drop(replaced));
        Ok(())
    }

    /// With `is_host` the sandbox is this machine itself, so the bytes need not pass through the executor.
    pub async fn upload(self, upload: Upload, umask: Option<u32>, is_host: bool, io: Io) -> Result<()> {
        let Upload { from, status, listing, to } = upload;
        let at = |path| NewPath { path, umask, parents_under: None };
        if is_host && (status.is_dir() || status.is_file()) {
            return self.copy_here(from, listing, path_of(&to), umask.unwrap_or(0o022), io).await;
        }
        if status.is_dir() {
            let total = Some(total_size(&listing));
            let pack = move |to: &mut Sink| archive::pack(&from, &listing, to);
            return self.send(FileRequest::Unpack(at(to)), io, total, pack).await;
        }
        if status.is_symlink() {
            let (folder, name) = to.rsplit_once('/').unwrap_or_default();
            let (request, name) = (FileRequest::Unpack(at(format!("{folder}/"))), name.to_owned());
            return self.send(request, io, None, move |to| archive::pack_link(&from, &name, to)).await;
        }
        // A file of /proc has no size, and a pipe has none yet.
        let size = Some(status.len()).filter(|size| *size > 0);
        let modified = Some((status.mtime(), status.mtime_nsec() as u32));
        let request = FileRequest::Write { to: at(to), mode: status.mode() & 0o777, size, modified };
        let read = move |to: &mut Sink| {
            if status.file_type().is_fifo() { read_pipe(&from, to) } else { files::read(&from, 0, None, to) }
                .map_err(about(&from))
        };
        self.send(request, io, size, read).await
    }

    /// `path` is absolute, and ends as the caller wrote it.
    pub async fn download(self, path: String, host: &str, umask: u32, is_host: bool, io: Io) -> Result<()> {
        let entry = self.stat(std::slice::from_ref(&path)).await?.remove(0);
        if entry.mode == 0 {
            let link = entry.link.map(|link| format!(" (a link to {})", visible(&link))).unwrap_or_default();
            bail!("There is no {path}{link} in the sandbox. Check the path.");
        }
        let is_into_folder = Path::new(host).is_dir();
        if !is_into_folder && host.ends_with('/') && !entry.is_folder() {
            bail!("There is no folder {host}. Create it first.");
        }
        let name = own_name(&path).filter(|_| is_into_folder);
        let to: PathBuf = Path::new(host).iter().map(PathBuf::from).chain(name.map(path_of)).collect();
        // An earlier copy may have left a link here, which would lead this one anywhere. It goes once this has arrived.
        let link = (name.is_some() && to.is_symlink()).then(|| to.clone());
        let to = if link.is_some() { to.with_file_name(files::draft_name()) } else { to };
        let draft = to.clone();
        let replace_link = move || {
            let Some(link) = link else { return Ok(()) };
            fs::remove_file(&link).and_then(|()| fs::rename(&draft, &link)).map_err(failed_to("write", &link))
        };
        if is_host && (entry.is_folder() || path_of(&path).is_file()) {
            let listing = if entry.is_folder() { self.list_here(&path).await? } else { Listing::new() };
            return self
                .copy_here(path_of(&path), listing, to, umask, io)
                .await
                .and_then(|()| replace_link());
        }
        let attributes = Attributes { mode: entry.mode & 0o777 & !umask, modified: Some(entry.modified) };
        // A link that is the source itself is followed. As a link, it would lead the next copy to that name anywhere.
        let (request, size) = if entry.is_folder() {
            (FileRequest::Pack(path), None)
        } else {
            (FileRequest::Read { path, skipped: 0, lines: None }, Some(entry.size))
        };
        let write = move |from: &mut Source| match size {
            None => archive::unpack(&to, umask, from),
            Some(_) => files::write(&to, attributes, |mut file| files::pour(from, &mut file))
                .map(drop)
                .map_err(about(&to)),
        };
        self.receive(request, io, size, write).await.and_then(|()| replace_link())
    }

    /// Makes a request whose input `produce` writes, on a thread of its own.
    pub async fn send<F>(self, request: FileRequest, io: Io, total: Option<u64>, produce: F) -> Result<()>
    where
        F: FnOnce(&mut Sink) -> io::Result<()> + Send + 'static,
    {
        let ((sender, input), (failed, mut failure)) = (mpsc::channel(2), oneshot::channel());
        let stop = io.stop.child_token();
        let (mut sink, abandon) = (Sink(sender, Meter::new(self.context, total)), stop.clone());
        spawn_blocking(move || {
            // A closed channel means that the request has ended, and its own result says why.
            if let Some(error) = produce(&mut sink).err().filter(|_| !sink.0.is_closed()) {
                let _ = failed.send(failure!("Could not read {error}."));
                abandon.cancel();
            }
        });
        let written = self.request(request, Io { input: Some(input), stop, ..io }).await;
        failure.try_recv().map_or_else(|_| written.map(drop).map_err(in_sandbox), Err)
    }

    async fn receive<F>(self, request: FileRequest, io: Io, total: Option<u64>, consume: F) -> Result<()>
    where
        F: FnOnce(&mut Source) -> io::Result<()> + Send + 'static,
    {
        let ((output, pieces), (succeeded, success)) = (Output::channel(), oneshot::channel());
        let (stop, meter) = (io.stop.child_token(), Meter::new(self.context, total));
        let abandon = stop.clone();
        let consuming = spawn_blocking(move || {
            let mut source = Source { pieces, piece: Bytes::new(), success: Some(success), meter };
            (consume(&mut source).inspect_err(|_| abandon.cancel()), source.success.is_some())
        });
        let answer = self.request(request, Io { output, stop, ..io }).await;
        let _ = succeeded.send(answer.is_ok());
        if let Ok(Answer::LeftOut(names)) = &answer {
            self.report_left_out(names);
        }
        match (consuming.await.or_fail("write the copy")?, answer) {
            ((Err(error), true), _) | ((Err(error), _), Ok(_)) => Err(failure!("Could not write {error}.")),
            (_, answer) => answer.map(drop).map_err(in_sandbox),
        }
    }

    fn report_left_out(self, names: &[String]) {
        for name in names.iter().take(20) {
            self.context.person.notice(format!("Left out {name}, which is not a file, folder or link."));
        }
    }
}

fn total_size(listing: &Listing) -> u64 {
    listing.iter().filter(|(_, status)| status.is_file()).map(|(_, status)| status.len()).sum()
}

/// Ends with the request. A blocked read would outlast it, and take bytes meant for the pipe's next reader.
fn read_pipe(path: &Path, to: &mut Sink) -> io::Result<()> {
    use tokio::io::AsyncReadExt;
    let (mut pipe, mut piece) = (pipe::OpenOptions::new().open_receiver(path)?, vec![0; PIECE]);
    while let length @ 1.. = Handle::current().block_on(async {
        tokio::select! { biased; () = to.0.closed() => Ok(0), read = pipe.read(&mut piece) => read }
    })? {
        to.write_all(&piece[..length])?;
    }
    Ok(())
}

fn in_sandbox(failure: Failure) -> Failure {
    Failure::of(failure.kind, format!("The copy failed in the sandbox: {failure}"))
}

pub struct Sink(mpsc::Sender<Bytes>, Meter);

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
        self.fill_buf()?.read(buffer).inspect(|length| self.consume(*length))
    }
}

impl BufRead for Source {
    fn consume(&mut self, length: usize) {
        self.piece.advance(self.meter.add(length));
    }

    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.piece.is_empty() {
            match self.pieces.blocking_recv() {
                Some(Piece::ForCaller(chunk)) => self.piece = chunk.bytes,
                Some(_) => {}
                None if self.success.take().is_none_or(|success| success.blocking_recv() == Ok(true)) => {
                    break;
                }
                None => _ = EndedEarly.read(&mut [])?,
            }
        }
        Ok(&self.piece)
    }
}

struct Meter {
    context: Context,
    progress: Progress,
    shown: Instant,
}

impl Meter {
    fn new(context: &Context, total: Option<u64>) -> Self {
        let progress = Progress { step: COPYING.into(), done: 0, total };
        Self { context: context.clone(), progress, shown: Instant::now() }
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
