//! One small shell that outlives the daemon just long enough to kill its foreground runs.

use std::io::{self, PipeWriter, Write};
use std::sync::Mutex;

use crate::ids::RunId;
use crate::shell::{compact, host};
use crate::state::locked;

#[derive(Default)]
pub struct Watchdog {
    pipe: Mutex<Option<PipeWriter>>,
}

/// The run is watched until this is dropped.
pub struct Watched<'a> {
    watchdog: &'a Watchdog,
    entry: String,
}

impl Watchdog {
    pub fn watch(&self, run: &RunId, leader: Option<u32>) -> Option<Watched<'_>> {
        let entry = format!("{run}:{}", leader?);
        self.tell('+', &entry);
        Some(Watched { watchdog: self, entry })
    }

    /// Starts it when first needed, and again if somebody has killed it. A run goes ahead without one.
    fn tell(&self, change: char, entry: &str) {
        let line = format!("{change} {entry}\n");
        let send = |mut pipe: PipeWriter| pipe.write_all(line.as_bytes()).is_ok().then_some(pipe);
        let mut pipe = locked(&self.pipe);
        *pipe = pipe.take().and_then(send).or_else(|| start().ok().and_then(send));
    }
}

impl Drop for Watched<'_> {
    fn drop(&mut self) {
        self.watchdog.tell('-', &self.entry);
    }
}

fn start() -> io::Result<PipeWriter> {
    let (reader, writer) = io::pipe()?;
    // One that has been stopped must not stall the daemon.
    rustix::io::ioctl_fionbio(&writer, true)?;
    host::helper_shell(&compact(include_str!("../../../assets/watchdog.sh"))).stdin(reader).spawn()?;
    Ok(writer)
}
