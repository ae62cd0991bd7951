//! The file operations whose output is text for a model: bounded, in whole lines, and with a note in brackets
//! that says how to go on.

mod edit;
mod find;
mod pattern;
mod read;

use rustix::fs::FileType;
use tokio_util::sync::CancellationToken;

use crate::engine::copy::SandboxFiles;
use crate::executor::{Io, Output, Piece};
use crate::failure::{Result, bail};
use crate::helper::message::{Answer, Entry, FileRequest};
use crate::text::{size, visible};

/// Bytes in one answer, before its notes.
const PAGE: usize = 50_000;
const BOM: char = '\u{feff}';

/// The path that an operation was judged on, in its sandbox.
pub struct Place<'a> {
    pub files: SandboxFiles<'a>,
    pub stop: &'a CancellationToken,
    /// Absolute.
    pub path: &'a str,
    pub home: &'a str,
}

impl Place<'_> {
    async fn request(&self, request: FileRequest) -> Result<Answer> {
        if self.stop.is_cancelled() {
            bail!("Interrupted.");
        }
        self.files.request(request, Io { stop: self.stop.clone(), ..Io::default() }).await
    }

    /// A file or a folder. Reading anything else could block, or never end.
    async fn look(&self) -> Result<Entry> {
        let looked = self.stop.run_until_cancelled(self.files.stat(&[self.path.into()])).await;
        let (Some(looked), path) = (looked, visible(self.path)) else { bail!("Interrupted.") };
        let entry = looked?.remove(0);
        match FileType::from_raw_mode(entry.mode as _) {
            FileType::RegularFile | FileType::Directory => Ok(entry),
            _ if entry.mode == 0 => {
                bail!("There is no {path}, or a folder on the way to it cannot be opened. Check the path.")
            }
            _ => bail!("{path} is a device, a pipe or a socket, not a file. Use a command for it."),
        }
    }

    /// Its size.
    async fn look_at_file(&self) -> Result<u64> {
        let entry = self.look().await?;
        if entry.is_folder() {
            bail!("{} is a folder, not a file. List it to see its files.", visible(self.path));
        }
        Ok(entry.size)
    }

    /// As [`FileRequest::Read`], but it gives up once more than `most` bytes have come.
    async fn bytes(&self, skipped: u64, lines: Option<u64>, most: usize) -> Result<Vec<u8>> {
        let ((output, mut pieces), stop) = (Output::channel(), self.stop.child_token());
        let (mut bytes, enough) = (Vec::new(), stop.clone());
        let keeping = async {
            while let Some(Piece::ForCaller(chunk)) = pieces.recv().await {
                if bytes.len() <= most {
                    bytes.extend_from_slice(&chunk.bytes);
                }
                if bytes.len() > most {
                    enough.cancel();
                }
            }
        };
        let read = FileRequest::Read { path: self.path.into(), skipped, lines };
        match tokio::join!(self.files.request(read, Io { output, stop, ..Io::default() }), keeping).0 {
            Err(failure) if bytes.len() <= most => Err(failure),
            _ => Ok(bytes),
        }
    }

    fn as_text<'b>(&self, bytes: &'b [u8], file_size: u64) -> Result<&'b str> {
        let Some(text) = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) else {
            let path = visible(self.path);
            bail!("{path} is not UTF-8 text. Its size is {}. Use a command for it.", size(file_size));
        };
        Ok(text)
    }
}
