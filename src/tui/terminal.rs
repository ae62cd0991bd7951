//! The real terminal: taken over, drawn on, and given back whatever happens.

use std::io::{self, BufWriter, Stdout, Write};
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use ratatui::backend::CrosstermBackend;
use rustix::event::{PollFd, PollFlags, poll};

use super::App;
use super::draw::draw;

/// The alternate screen, bracketed paste, focus reports, and clicks. Crossterm's own mouse mode also
/// reports every movement, which would keep an idle TUI busy.
const ENTER: &str = "\x1b[?1049h\x1b[?2004h\x1b[?1004h\x1b[?1000h\x1b[?1006h";
const LEAVE: &str = "\x1b[?1006l\x1b[?1000l\x1b[?1004l\x1b[?2004l\x1b[0m\x1b[?1049l\x1b[?25h";

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Ratatui's own clean-up is skipped: it panics when the terminal has gone.
pub struct Screen(ManuallyDrop<ratatui::Terminal<CrosstermBackend<BufWriter<Stdout>>>>);

impl Screen {
    pub fn open() -> io::Result<Self> {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            give_back();
            report(panic);
            // After a panic in another task the loop would go on drawing over the report.
            std::process::exit(125);
        }));
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        let mut screen = Self(ManuallyDrop::new(ratatui::Terminal::new(backend)?));
        screen.take()?;
        Ok(screen)
    }

    pub fn take(&mut self) -> io::Result<()> {
        enable_raw_mode()?;
        IS_TAKEN.store(true, Ordering::SeqCst);
        send(ENTER);
        // Clears the screen without asking where the cursor is, which not every terminal answers.
        let size = self.0.size()?;
        self.0.resize(size.into())
    }

    pub fn draw(&mut self, app: &mut App) -> io::Result<()> {
        self.0.draw(|frame| {
            app.set_width(frame.area().width);
            app.drawn = draw(app, frame.buffer_mut());
            if let Some(cursor) = app.drawn.cursor {
                frame.set_cursor_position(cursor);
            }
        })?;
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        give_back();
    }
}

pub fn give_back() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        send(LEAVE);
        let _ = disable_raw_mode();
    }
}

pub fn ring_bell() {
    send("\x07");
}

/// By OSC 52, which also works across SSH.
pub fn copy(text: &str) {
    send(&format!("\x1b]52;c;{}\x07", base64::engine::general_purpose::STANDARD.encode(text)));
}

/// Blocks until the terminal closes. Only a controlling terminal sends SIGHUP.
/// Returns false at once where the system cannot say.
pub fn wait_for_hangup() -> bool {
    let input = io::stdin();
    let mut watched = [PollFd::new(&input, PollFlags::empty())];
    while poll(&mut watched, None) == Err(rustix::io::Errno::INTR) {}
    watched[0].revents().contains(PollFlags::HUP)
}

/// A terminal that has gone is noticed by the next frame.
fn send(sequence: &str) {
    let mut output = io::stdout().lock();
    let _ = output.write_all(sequence.as_bytes()).and_then(|()| output.flush());
}
