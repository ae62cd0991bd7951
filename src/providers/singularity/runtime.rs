//! The `apptainer` or `singularity` program, and the little of the caller's environment that it is given.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use crate::config::{Env, Settings};
use crate::failure::{Failure, Result, failure};
use crate::provider_api::Context;
use crate::providers::process;
use crate::text::visible;

/// Given to a build, and to nothing else.
pub const REGISTRY_PASSWORDS: [&str; 2] = ["APPTAINER_DOCKER_PASSWORD", "SINGULARITY_DOCKER_PASSWORD"];

/// What the runtime itself needs. `--cleanenv` keeps these out of the container.
const NEEDED: [&str; 7] =
    ["PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"];

/// The caller's `APPTAINER_*` settings that would write something that the guard has not been told of, or take
/// away the sandbox's own home.
pub const REPLACED: [&str; 7] =
    ["HOME", "NO_HOME", "WORKDIR", "OVERLAY", "OVERLAYIMAGE", "WRITABLE", "WRITABLE_TMPFS"];
/// Those that take effect through the options or a build instead.
const APPLIED: [&str; 4] = ["BIND", "BINDPATH", "MOUNT", "DOCKER_PASSWORD"];

/// Unpacking a large image on a network file system is the slowest thing that this covers.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// In a failure, what comes before the runtime's own words.
const SAID: &str = " said: ";

#[derive(Clone)]
pub struct Runtime {
    pub program: PathBuf,
    /// Where it lists its instances.
    pub list_folder: String,
}

/// The runtime ignores `$HOME`, so it is told where the caller's would put the list.
pub fn list_folder(env: &Env) -> String {
    let chosen = env.get("APPTAINER_CONFIGDIR").or_else(|| env.get("SINGULARITY_CONFIGDIR")).cloned();
    chosen.or_else(|| Some(format!("{}/.apptainer", env.get("HOME")?))).unwrap_or_default()
}

impl Runtime {
    pub fn find(settings: &Settings) -> Result<Self> {
        let env = settings.env();
        let program = process::find_program("apptainer", env)
            .or_else(|| process::find_program("singularity", env))
            .ok_or_else(|| {
                failure!(
                    NeedsSetup,
                    "Neither apptainer nor singularity is on PATH. Install Apptainer, or load its module."
                )
            })?;
        Ok(Self { program, list_folder: list_folder(env) })
    }

    pub fn command(&self, context: &Context) -> Command {
        let is_passed =
            |name: &str| match name.strip_prefix("APPTAINER").or_else(|| name.strip_prefix("SINGULARITY")) {
                Some(rest) => {
                    rest.starts_with("ENV_")
                        || rest
                            .strip_prefix('_')
                            .is_some_and(|key| !REPLACED.contains(&key) && !APPLIED.contains(&key))
                }
                None => NEEDED.contains(&name),
            };
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .envs(context.settings.env().iter().filter(|(name, _)| is_passed(name)))
            .current_dir("/");
        // The caller means their own home, which is never mounted. The runtime would leave out the sandbox's.
        for name in ["APPTAINER_NO_MOUNT", "SINGULARITY_NO_MOUNT"] {
            if let Some(list) = context.settings.env().get(name) {
                let others: Vec<&str> = list.split(',').filter(|mount| mount.trim() != "home").collect();
                command.env(name, others.join(","));
            }
        }
        if !self.list_folder.is_empty() {
            command.env("APPTAINER_CONFIGDIR", &self.list_folder);
        }
        command
    }

    /// Returns its stdout. `step` completes "Could not …".
    pub async fn run(
        &self,
        context: &Context,
        step: &str,
        arguments: &[impl AsRef<OsStr>],
    ) -> Result<String> {
        process::stop_ignoring_signals();
        let mut command = self.command(context);
        command.args(arguments).stdin(Stdio::null()).process_group(0).kill_on_drop(true);
        match tokio::time::timeout(TIME_LIMIT, command.output()).await {
            Ok(Ok(output)) if output.status.success() => {
                Ok(String::from_utf8_lossy(&output.stdout).trim().into())
            }
            Ok(Ok(output)) => Err(self.failure(step, &String::from_utf8_lossy(&output.stderr))),
            Ok(Err(error)) => Err(self.failure(step, &error.to_string())),
            Err(_) => Err(self.failure(step, "it did not finish in 10 minutes")),
        }
    }

    pub fn failure(&self, step: &str, complaint: &str) -> Failure {
        let lines =
            complaint.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("INFO:"));
        let lines: Vec<_> = lines.take(8).collect();
        let name = self.program.file_name().unwrap_or_default().display();
        failure!(Unavailable, "Could not {step}. {name}{SAID}{}", visible(&lines.join(" ")))
    }
}

/// Whether the runtime's own complaint has one of `phrases` as whole words: `busybox` is not `busy`.
pub fn complains_of(failure: &Failure, phrases: &[&str]) -> bool {
    let said = failure.message.split_once(SAID).map_or("", |(_, said)| said).to_lowercase();
    let words = format!(" {} ", said.replace(|letter: char| !letter.is_alphanumeric(), " "));
    phrases.iter().any(|phrase| words.contains(&format!(" {phrase} ")))
}
