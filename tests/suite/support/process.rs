//! A process that a test started: while it runs, and once it has finished.

use std::fmt;
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal, kill_process};

use super::poll;

/// Its output is collected as it comes. Dropping it kills the process.
pub struct Running {
    child: Child,
    label: String,
    stdout: Collector,
    stderr: Collector,
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let label = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("Could not start {label}: {error}"));
        let stdout = Collector::start(child.stdout.take().unwrap());
        let stderr = Collector::start(child.stderr.take().unwrap());
        Self { child, label, stdout, stderr }
    }

    /// Needs a piped stdin. A process may end without reading it all.
    pub fn send(&mut self, input: impl AsRef<[u8]>) {
        let _ = self.child.stdin.as_mut().expect("stdin is not piped").write_all(input.as_ref());
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// So far.
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Waits for `text` on either stream.
    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        let is_there = || self.stdout.text().contains(text) || self.stderr.text().contains(text);
        poll(|| (is_there() || self.has_closed_output()).then_some(()));
        assert!(is_there(), "No {text:?} came from {self}");
    }

    /// Closes stdin and waits for the end.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        drop(self.child.stdin.take());
        let status = poll(|| self.child.try_wait().unwrap().filter(|_| self.has_closed_output()));
        let Some(status) = status else { panic!("Gave up waiting for the end of {self}") };
        Finished {
            code: status.code().or(status.signal().map(|signal| -signal)).unwrap(),
            stdout: self.stdout.text(),
            stderr: self.stderr.text(),
            stdout_bytes: std::mem::take(&mut self.stdout.bytes.lock().unwrap()),
            label: std::mem::take(&mut self.label),
        }
    }

    fn has_closed_output(&self) -> bool {
        self.stdout.reader.is_finished() && self.stderr.reader.is_finished()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl fmt::Display for Running {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        report(formatter, &self.label, &self.stdout.text(), &self.stderr.text())
    }
}

struct Collector {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Collector {
    fn start(mut source: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let collected = bytes.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = source.read(&mut buffer) {
                collected.lock().unwrap().extend_from_slice(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes.lock().unwrap()).into_owned()
    }
}

/// The assertions return a copy, so they serve in a chain and as statements.
#[derive(Debug, Clone)]
pub struct Finished {
    /// Minus the signal for a process that was killed, which no exit code can be mistaken for.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub stdout_bytes: Vec<u8>,
    label: String,
}

impl Finished {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        Running::start(command).finish()
    }

    #[track_caller]
    pub fn success(&self) -> Self {
        self.says(&[])
    }

    /// Asserts success, and that each needle is on stderr or stdout.
    #[track_caller]
    pub fn says(&self, needles: &[&str]) -> Self {
        self.exits(0, needles)
    }

    /// Asserts the exit code, and that each needle is on stderr or stdout.
    #[track_caller]
    pub fn fails(&self, code: i32, needles: &[&str]) -> Self {
        assert_ne!(code, 0, "That is a success");
        self.exits(code, needles)
    }

    #[track_caller]
    pub fn exits(&self, code: i32, needles: &[&str]) -> Self {
        assert!(self.code == code, "Expected exit code {code}, not {self}");
        for needle in needles {
            assert!(
                self.stderr.contains(needle) || self.stdout.contains(needle),
                "No {needle:?} with {self}"
            );
        }
        self.clone()
    }

    /// Stdout as one JSON value, whatever the exit code.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let Ok(value) = serde_json::from_str(&self.stdout) else { panic!("No JSON with {self}") };
        value
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "exit code {} from ", self.code)?;
        report(formatter, &self.label, &self.stdout, &self.stderr)
    }
}

fn report(formatter: &mut fmt::Formatter<'_>, label: &str, stdout: &str, stderr: &str) -> fmt::Result {
    write!(formatter, "{label:.1000}\n--- stdout\n{stdout:.8000}\n--- stderr\n{stderr:.8000}")
}
