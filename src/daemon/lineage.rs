//! Tells the daemon's own descendants from everyone else, so that a run cannot approve itself.

/// No real chain of parents is longer, and a reused pid could make a loop.
const LONGEST_LINEAGE: usize = 4096;

/// A process that has already left cannot be cleared, so it counts as one of ours.
pub fn descends_from_us(peer: Option<i32>) -> bool {
    // Zero is a process in an outer pid namespace, which nothing of ours can be.
    let Some(mut pid) = peer.filter(|pid| *pid > 0) else { return false };
    let own = std::process::id().cast_signed();
    for generation in 0..LONGEST_LINEAGE {
        match parent_of(pid) {
            Some(parent) if parent == own => return true,
            Some(..=1) => return false,
            Some(parent) => pid = parent,
            // An ancestor that is hidden from us is another user's, and so is not below us.
            None => return generation == 0 && has_left(pid),
        }
    }
    true
}

fn has_left(pid: i32) -> bool {
    rustix::process::Pid::from_raw(pid).is_some_and(|pid| rustix::process::test_kill_process(pid).is_err())
}

#[cfg(target_os = "linux")]
fn parent_of(pid: i32) -> Option<i32> {
    linux::status(pid).map(|(_, parent)| parent)
}

#[cfg(not(target_os = "linux"))]
fn parent_of(pid: i32) -> Option<i32> {
    let listed =
        std::process::Command::new("/bin/ps").args(["-o", "ppid=", "-p", &pid.to_string()]).output().ok()?;
    String::from_utf8_lossy(&listed.stdout).trim().parse().ok()
}

/// Keeps a run's orphans below us, where they can still be recognised. Only Linux offers this.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    if rustix::process::set_child_subreaper(Some(rustix::process::getpid())).is_ok() {
        tokio::spawn(linux::reap_orphans());
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::collections::HashSet;
    use std::fs;
    use std::io::Read;
    use std::time::Duration;

    use rustix::process::{Pid, WaitOptions, waitpid};
    use tokio::signal::unix::{SignalKind, signal};

    /// A process's state letter and its parent.
    pub fn status(pid: i32) -> Option<(u8, i32)> {
        let mut buffer = [0; 256];
        let length = fs::File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut buffer).ok()?;
        // The name before it may hold anything, parentheses too.
        let after_name = buffer.get(memchr::memrchr(b')', &buffer)? + 2..length)?;
        let mut fields = std::str::from_utf8(after_name).ok()?.split(' ');
        Some((fields.next()?.bytes().next()?, fields.next()?.parse().ok()?))
    }

    /// Our own children are waited for at once by whoever started them, so one that stays dead is an orphan.
    pub async fn reap_orphans() {
        let Ok(mut exits) = signal(SignalKind::child()) else { return };
        let mut dead = HashSet::new();
        while !dead.is_empty() || exits.recv().await.is_some() {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let (reaped, newly_dead): (HashSet<i32>, _) = dead_children().partition(|pid| dead.contains(pid));
            for pid in reaped {
                let _ = Pid::from_raw(pid).map(|pid| waitpid(Some(pid), WaitOptions::NOHANG));
            }
            dead = newly_dead;
        }
    }

    fn dead_children() -> impl Iterator<Item = i32> {
        let own = std::process::id().cast_signed();
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = processes.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(move |pid| status(*pid) == Some((b'Z', own)))
    }
}
