//! Turns a job into a process: the program itself where that will do, else a shell.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::process::{Child, Command};

use crate::config::Env;
use crate::failure::{Failure, OrFail, Result};
use crate::provider::{self, Context, Job, SessionState};
use crate::shell::{RUN_TAG, host, state};

/// What a run's shell needs until it has ended.
pub enum Launch {
    Direct,
    InShell { _setup: PrivateFile, report: PrivateFile },
}

impl Launch {
    pub fn spawn(context: &Context, job: &Job, has_input: bool) -> Result<(Self, Child)> {
        host::stop_ignoring_signals();
        let spawn = |mut command: Command| {
            command.stdin(if has_input { Stdio::piped() } else { Stdio::null() });
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0).spawn()
        };
        // Whatever cannot be started directly is left to a shell, which runs it or says why not.
        if let Some(Ok(child)) = direct(job).map(spawn) {
            return Ok((Self::Direct, child));
        }
        let (launch, command) = Self::in_shell(context, job)?;
        Ok((launch, spawn(command).or_fail("start a shell")?))
    }

    pub fn in_shell(context: &Context, job: &Job) -> Result<(Self, Command)> {
        if let Some(cwd) = job.cwd.as_deref().filter(|cwd| !Path::new(cwd).is_dir()) {
            return Err(state::missing_directory(cwd));
        }
        let failed = |error| Failure::new(format!("Could not hand the command to its shell: {error}."));
        let report = PrivateFile::new(&context.places.host).map_err(failed)?;
        let setup = PrivateFile::new(&context.places.host).map_err(failed)?;
        let text = state::setup(&Job { inherited: Env::new(), ..job.clone() }, &report.path);
        (&setup.file).write_all(text.as_bytes()).map_err(failed)?;

        let shell = find_shell(&job.inherited);
        let mut command = Command::new(&shell);
        command.arg("-c").arg(format!(". {}; {}", crate::text::quote(&setup.path), state::RUN));
        command.args(shell.file_name()).env_clear().envs(&job.inherited).env(RUN_TAG, &*job.id);
        command.current_dir("/");
        Ok((Self::InShell { _setup: setup, report }, command))
    }

    pub fn state(&self, context: &Context, job: &Job) -> Result<Option<SessionState>> {
        let Self::InShell { report, .. } = self else { return Ok(None) };
        let mut bytes = Vec::new();
        (&report.file).read_to_end(&mut bytes).or_fail("read the session's state")?;
        state::read_report(job, &bytes, &*context.person)
    }
}

/// Bash wherever there is one, as that is what agents write.
pub fn find_shell(env: &Env) -> PathBuf {
    let bash = host::find_program("bash", env).or_else(|| host::find_program("bash", &Env::new()));
    bash.unwrap_or_else(|| "/bin/sh".into())
}

fn direct(job: &Job) -> Option<Command> {
    let provider::Command::Argv(words) = &job.command else { return None };
    let (name, arguments) = words.split_first()?;
    if state::may_change_state(job) || job.state.prelude.contains("umask") {
        return None;
    }
    let cwd = job.cwd.as_deref().unwrap_or(&job.state.cwd);
    let variables = state::variables(job);
    // With a full path the standard library uses posix_spawn, which is far quicker than fork.
    let mut command = Command::new(host::find_on_path(name, (*variables.get("PATH")?)?, Path::new(cwd))?);
    command.arg0(name).args(arguments).current_dir(cwd).env_clear();
    command.envs(variables.into_iter().filter_map(|(name, value)| Some((name, value?)))).env("PWD", cwd);
    Some(command)
}

/// A file that a child can open by path, and that lasts only while this does.
pub struct PrivateFile {
    file: File,
    path: String,
    _named: Option<tempfile::TempPath>,
}

impl PrivateFile {
    /// On Linux it is in memory, and goes with the daemon however that ends. Elsewhere it is in `folder`.
    fn new(folder: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = rustix::fs::memfd_create("hermes-sandbox", rustix::fs::MemfdFlags::CLOEXEC) {
            let path = format!("/proc/{}/fd/{}", std::process::id(), std::os::fd::AsRawFd::as_raw_fd(&file));
            return Ok(Self { file: file.into(), path, _named: None });
        }
        let (file, named) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
        Ok(Self { file, path: named.to_string_lossy().into_owned(), _named: Some(named) })
    }
}
