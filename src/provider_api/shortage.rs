//! What a run that failed may have run short of, going by how it ended.

const KILLED: i32 = 137;
const TERMINATED: i32 = 143;
const BUS_ERROR: i32 = 135;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shortage {
    Memory,
    Processes,
    Space,
    SharedMemory,
    /// The sandbox's own, and not the run's.
    Time,
}

impl Shortage {
    /// Cheap, as most failures are none of these.
    pub fn suspected(exit_code: i32, last_words: &[u8]) -> Option<Self> {
        let words = String::from_utf8_lossy(last_words).to_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
        if exit_code == BUS_ERROR || says(&["bus error"]) {
            Some(Self::SharedMemory)
        } else if exit_code == KILLED || says(&["killed", "sigkill", "signal 9"]) {
            Some(Self::Memory)
        } else if exit_code == TERMINATED {
            Some(Self::Time)
        } else if says(&["no space left", "enospc", "disk quota exceeded"]) {
            Some(Self::Space)
        } else {
            let forks = ["temporarily unavailable", "eagain", "cannot fork", "can't fork"];
            (says(&forks) || says(&["new thread", "native thread", "pthread_create"]))
                .then_some(Self::Processes)
        }
    }
}
