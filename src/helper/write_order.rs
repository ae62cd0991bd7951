//! Restores the order of writes to two pipes. The kernel tells when the writer changes pipe, but not after how many
//! bytes. Where it changed back before we had read, each turn is taken to have been one line.

use std::fs::File;
use std::os::fd::OwnedFd;

pub struct WriteOrder {
    events: OwnedFd,
}

#[cfg(target_os = "linux")]
impl WriteOrder {
    pub fn watch(pipes: &[Option<File>; 2]) -> Option<Self> {
        use rustix::fs::inotify::{CreateFlags, WatchFlags, add_watch, init};
        let events = init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        for pipe in pipes {
            let path = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(pipe.as_ref()?));
            add_watch(&events, path, WatchFlags::MODIFY).ok()?;
        }
        Some(Self { events })
    }

    /// Adds the pipes that have been written to, in order.
    pub fn read(&self, turns: &mut Vec<usize>) {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 4096];
        let mut events = rustix::fs::inotify::Reader::new(&self.events, &mut buffer);
        while let Ok(event) = events.next() {
            // Watches are numbered from one.
            turns.push(usize::from(event.wd() == 2));
        }
        turns.dedup();
    }
}

#[cfg(not(target_os = "linux"))]
impl WriteOrder {
    pub fn watch(_pipes: &[Option<File>; 2]) -> Option<Self> {
        None
    }

    pub fn read(&self, _turns: &mut Vec<usize>) {
        let _ = &self.events;
    }
}

/// Each pipe's last turn takes all that remains of it.
pub fn interleave<'a>(turns: &[usize], mut read: [&'a [u8]; 2]) -> Vec<(usize, &'a [u8])> {
    let take = |(turn, &pipe): (usize, &usize)| {
        let line_end = read[pipe].iter().position(|byte| *byte == b'\n').filter(|_| turn + 2 < turns.len());
        let (taken, rest) = read[pipe].split_at(line_end.map_or(read[pipe].len(), |end| end + 1));
        read[pipe] = rest;
        (pipe, taken)
    };
    turns.iter().chain(&[0, 1]).enumerate().map(take).filter(|(_, bytes)| !bytes.is_empty()).collect()
}
