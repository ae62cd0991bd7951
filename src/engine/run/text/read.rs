//! A page of a text file.

use super::{PAGE, Place};
use crate::failure::{Result, bail};
use crate::helper::message::LARGEST_TEXT;
use crate::text::{counted, size, visible};

const MOST_LINES: u64 = 2000;
/// Cutting a read short costs more than taking this much of it.
const MOST_FETCHED: usize = 1 << 20;

impl Place<'_> {
    pub async fn page(&self, skipped: u64, wanted: Option<u64>) -> Result<String> {
        let file_size = self.look_at_file().await?;
        // One line more than a page tells whether the file goes on.
        let bytes =
            self.bytes(skipped, Some(wanted.unwrap_or(u64::MAX).min(MOST_LINES + 1)), MOST_FETCHED).await?;
        if bytes.is_empty() {
            return if skipped == 0 {
                Ok("[The file is empty.]".into())
            } else {
                self.past_the_end(file_size).await
            };
        }
        let ends = bytes.split_inclusive(|byte| *byte == b'\n').scan(0, |end, line| {
            *end += line.len();
            Some(*end)
        });
        let whole_lines = (1..=MOST_LINES).zip(ends).take_while(|(_, end)| *end <= PAGE).last();
        let first = skipped.saturating_add(1);
        let Some((count, end)) = whole_lines else {
            let end = (PAGE - 3..=PAGE).rfind(|end| !matches!(bytes[*end], 0x80..0xc0)).unwrap_or(PAGE);
            return Ok(format!(
                "{}\n[Line {first} is cut here, at {}: use a command for its rest. Later lines start at offset {}.]",
                self.as_text(&bytes[..end], file_size)?,
                size(PAGE as u64),
                first.saturating_add(1)
            ));
        };
        let (text, next) = (self.as_text(&bytes[..end], file_size)?, first.saturating_add(count));
        if end == bytes.len() {
            return Ok(text.into());
        }
        Ok(format!(
            "{text}[Lines {first} to {} of a file of {}. Go on with offset {next}.]",
            next - 1,
            size(file_size)
        ))
    }

    async fn past_the_end(&self, file_size: u64) -> Result<String> {
        let path = visible(self.path);
        if file_size > LARGEST_TEXT {
            bail!(
                "The offset is past the end of {path}, whose size is {}. Give a smaller one.",
                size(file_size)
            );
        }
        let bytes = self.bytes(0, None, LARGEST_TEXT as usize).await?;
        let lines = counted(bytes.split_inclusive(|byte| *byte == b'\n').count() as u64, "line");
        bail!("The offset is past the end of {path}, which has {lines}. Give a smaller one.")
    }
}
