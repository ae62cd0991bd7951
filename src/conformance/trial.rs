//! What the cases share: a session with a scratch folder, runs in it, and ways to say what was expected.

use std::time::{Duration, Instant};

use crate::client::{self, Client, Connection, Incoming};
use crate::failure::{Failure, Result, bail, failure};
use crate::ids::random_hex;
use crate::protocol::{Action, BackendRow, Operation, Outcome, Reply, Role, RunRequest, Status, Target};
use crate::provider_api::{Command, Stream};
use crate::text::{quote, quote_all, visible};

/// How long a run, or a condition, may take on a very busy machine.
const TIME_LIMIT: Duration = Duration::from_secs(90);

pub struct Trial {
    pub client: Client,
    pub has_host_paths: bool,
    /// Absolute and free of links. Empty until it has been made.
    pub folder: String,
    /// Where sessions have sandboxes of their own, only this one sees the folder.
    pub session: Target,
    pub other_session: Target,
}

impl Trial {
    pub fn new(client: &Client, backend: &BackendRow) -> Self {
        let session = || Target {
            backend: Some(backend.name.clone()),
            session: Some(format!("test-{}", random_hex(4))),
            no_project: true,
            ..Target::default()
        };
        Self {
            client: client.clone(),
            has_host_paths: backend.provider.has_host_paths(),
            folder: String::new(),
            session: session(),
            other_session: session(),
        }
    }

    pub async fn make_scratch_folder(&mut self) -> Result<()> {
        let folder = self.session_script(r#"made=$(mktemp -d) && cd "$made" && pwd -P"#).await?.text()?;
        let folder = folder.trim_end();
        let is_path = folder.starts_with('/') && !folder.contains('\n');
        ensure(is_path, format!("`pwd` printed {}, which is not a path.", excerpt(folder.as_bytes())))?;
        self.folder = folder.into();
        Ok(())
    }

    pub async fn clean_up(&self) -> Result<()> {
        let removal = self.remove_scratch_folder().await;
        let close = |target: &Target| self.client.call::<()>(Action::CloseSession { target: target.clone() });
        // The other session exists only if its case got far enough.
        let _ = close(&self.other_session).await;
        removal.and(close(&self.session).await)
    }

    /// Entry by entry, as a recursive delete would need an approval.
    async fn remove_scratch_folder(&self) -> Result<()> {
        if self.folder.is_empty() {
            return Ok(());
        }
        // Not `ls`, which under busybox prints `?` for what is not ASCII.
        let list =
            r#"for name in *; do if [ -d "$name" ]; then name=$name/; fi; printf '%s\n' "$name"; done"#;
        let listing = self.script(list).await?.text()?;
        let (mut folders, files): (Vec<_>, Vec<_>) = listing
            .lines()
            .map(|name| format!("{}/{name}", self.folder))
            .partition(|path| path.ends_with('/'));
        folders.push(self.folder.clone());
        let removals = files.iter().map(|file| format!("rm -f {}; ", quote(file))).collect::<String>();
        self.script(&format!("cd /; {removals}rmdir {}", quote_all(&folders))).await?.printed("")
    }

    pub fn request(&self, target: &Target, script: &str) -> RunRequest {
        let request = RunRequest::new(target.clone(), Command::Script(script.into()));
        RunRequest { timeout_seconds: Some(TIME_LIMIT.as_secs_f64()), ..request }
    }

    /// A run that changes the session's state.
    pub fn in_session(&self, script: &str) -> RunRequest {
        self.request(&self.session, script)
    }

    /// A run in the scratch folder that changes no state, and so can overlap another.
    pub fn in_folder(&self, script: &str) -> RunRequest {
        RunRequest { cwd: Some(self.folder.clone()), role: Role::Detached, ..self.in_session(script) }
    }

    pub async fn start(&self, request: RunRequest) -> Result<Running> {
        Running::start(&self.client, Operation::Exec(request)).await
    }

    pub async fn run(&self, request: RunRequest) -> Result<Ran> {
        self.start(request).await?.finish().await
    }

    pub async fn script(&self, script: &str) -> Result<Ran> {
        self.run(self.in_folder(script)).await
    }

    pub async fn session_script(&self, script: &str) -> Result<Ran> {
        self.run(self.in_session(script)).await
    }

    /// Repeats `script` until it prints nothing. What it printed last goes behind `complaint`.
    pub async fn until_silent(&self, script: &str, complaint: &str) -> Result<()> {
        let deadline = Instant::now() + TIME_LIMIT / 3;
        loop {
            let is_last_try = Instant::now() > deadline;
            let text = self.script(script).await?.text()?;
            if text.is_empty() || is_last_try {
                return ensure(text.is_empty(), format!("{complaint}: {}.", excerpt(text.as_bytes())));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }
}

/// Shell text that waits until `condition` holds. POSIX `sleep` need not know fractions.
pub fn until(condition: &str) -> String {
    format!("until {condition}; do sleep 0.1 2>/dev/null || sleep 1; done")
}

pub struct Running {
    pub connection: Connection,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Running {
    pub async fn start(client: &Client, operation: Operation) -> Result<Self> {
        let connection = client.open(operation.into()).await?;
        Ok(Self { connection, stdout: Vec::new(), stderr: Vec::new() })
    }

    async fn advance(&mut self) -> Result<Option<Outcome>> {
        match self.connection.next().await? {
            Incoming::Output(chunk) if chunk.stream == Stream::Stdout => self.stdout.extend(chunk.bytes),
            Incoming::Output(chunk) => self.stderr.extend(chunk.bytes),
            Incoming::Reply(Reply::Done(outcome)) => return client::decode(outcome).map(Some),
            Incoming::Reply(_) => {}
        }
        Ok(None)
    }

    /// Returns once the run has printed `text`, while it is still going.
    pub async fn until_printed(&mut self, text: &str) -> Result<()> {
        while !String::from_utf8_lossy(&self.stdout).contains(text) {
            if let Some(outcome) = self.advance().await? {
                let (ending, output) = (ending(&outcome), excerpt(&self.stdout));
                bail!("Expected {text:?} first, but after {output} the run {ending}");
            }
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Ran> {
        loop {
            if let Some(outcome) = self.advance().await? {
                return Ok(Ran { outcome, stdout: self.stdout, stderr: self.stderr });
            }
        }
    }
}

pub struct Ran {
    pub outcome: Outcome,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Ran {
    pub fn ended(&self, status: Status, exit_code: i32) -> Result<&Self> {
        let outcome = &self.outcome;
        if (outcome.status, outcome.exit_code) == (status, exit_code) {
            return Ok(self);
        }
        if let (Status::Error, Some(message)) = (outcome.status, &outcome.message) {
            return Err(Failure::new(message));
        }
        let output = excerpt(if self.stderr.is_empty() { &self.stdout } else { &self.stderr });
        Err(failure!("Expected status {exit_code}, but after {output} the run {}", ending(outcome)))
    }

    pub fn exited(&self, exit_code: i32) -> Result<&Self> {
        self.ended(Status::Exited, exit_code)
    }

    /// The stdout of a run that succeeded.
    pub fn text(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.exited(0)?.stdout).into_owned())
    }

    /// It succeeded, with exactly this on stdout and nothing on stderr.
    pub fn printed(&self, expected: impl AsRef<[u8]>) -> Result<()> {
        same("stdout", &self.exited(0)?.stdout, expected.as_ref())?;
        same("stderr", &self.stderr, b"")
    }
}

fn ending(outcome: &Outcome) -> String {
    let message = outcome.message.as_deref().unwrap_or_default();
    format!("ended with {} ({}). {message}", outcome.exit_code, outcome.status).trim_end().into()
}

pub fn ensure(holds: bool, complaint: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::new(complaint)) }
}

pub fn same(what: &str, actual: &[u8], expected: &[u8]) -> Result<()> {
    let common = actual.iter().zip(expected).take_while(|(left, right)| left == right).count();
    let start = common.saturating_sub(30);
    let shown = |bytes: &[u8]| format!("{} ({} bytes)", excerpt(&bytes[start..]), bytes.len());
    ensure(actual == expected, format!("Expected {} on {what}, but got {}.", shown(expected), shown(actual)))
}

fn excerpt(bytes: &[u8]) -> String {
    let start = &bytes[..bytes.len().min(200)];
    format!("\"{}{}\"", visible(&String::from_utf8_lossy(start)), if start == bytes { "" } else { "…" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_is_shown_where_it_starts() {
        let long = |end: &str| format!("{}{end}", "x".repeat(5000)).into_bytes();
        let complaint = same("stdout", &long("\x1b"), &long("end")).unwrap_err().message;
        assert!(complaint.contains(r#"xend" (5003 bytes)"#) && complaint.contains(r"x\u{1b}"), "{complaint}");
        assert!(same("stdout", b"", b"a").is_err() && same("stdout", b"a", b"a").is_ok());
    }
}
