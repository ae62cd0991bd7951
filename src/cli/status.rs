//! Notices and progress on stderr, while a request is under way.

use std::io::{IsTerminal, Write};

use super::print;
use crate::changes::BASELINE;
use crate::changes::mirror::{FETCHING, SENDING};
use crate::provider_api::Progress;
use crate::text::{size, visible};

const BAR_WIDTH: u64 = 20;

/// A bar that redraws itself on a terminal, and one line for each step elsewhere.
#[derive(Default)]
pub struct StatusLine {
    step: String,
    is_drawn: bool,
}

impl StatusLine {
    pub fn show(&mut self, Progress { step, done, total }: Progress) {
        if std::io::stderr().is_terminal() {
            let amount = match total.filter(|total| *total > 0) {
                Some(total) => {
                    let filled = "#".repeat((done.min(total).saturating_mul(BAR_WIDTH) / total) as usize);
                    let width = BAR_WIDTH as usize;
                    format!("[{filled:<width$}] {} of {}", size(done), size(total))
                }
                None if done > 0 => size(done),
                None => String::new(),
            };
            // Wrapping is off while it is drawn, so that a long line can still be redrawn.
            let _ = write!(std::io::stderr(), "\r\x1b[K\x1b[?7l{} {amount}\x1b[?7h", visible(&step));
            self.is_drawn = true;
        } else if step != self.step
            && ![crate::engine::COPYING, BASELINE, SENDING, FETCHING].contains(&step.as_str())
        {
            print::note(&step);
        }
        self.step = step;
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.is_drawn) {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}

impl Drop for StatusLine {
    fn drop(&mut self) {
        self.clear();
    }
}
