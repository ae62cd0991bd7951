//! Runs jobs through long-lived channels into a sandbox, at about the cost of one fresh shell each.
//! A job is sent once: whatever happens after that, it is never sent again.

mod driver;
mod input;
mod markers;
mod pool;
mod shortcut;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use driver::Greeting;
use input::Input;
use pool::Pool;
use tokio_util::sync::CancellationToken;

use super::{PROCESSES, Transport, compact, state};
use crate::failure::{Failure, FailureKind, Result};
use crate::ids::RunId;
use crate::provider::{Context, Ending, Job, JobIo, Output};
use crate::text::quote;

/// The status of a run that was stopped before it reported one: killed by SIGKILL.
const KILLED: i32 = 137;

enum End {
    /// The exit code and the report.
    Finished(Result<(i32, Vec<u8>)>),
    /// The exit code, if the driver confirmed the kill.
    Stopped(Option<i32>),
}

pub struct Channels {
    pool: Arc<Pool>,
    greeting: Greeting,
    is_lost: AtomicBool,
    /// Held while a run takes the two channels that it needs, so that runs cannot each hold one and wait.
    pairing: tokio::sync::Mutex<()>,
}

impl Channels {
    /// Opens the first channel. Without `shell`, commands get bash if there is one, else `sh`.
    pub async fn connect(
        transport: Arc<dyn Transport>,
        context: &Context,
        shell: Option<String>,
    ) -> Result<Self> {
        transport.shared_folder().iter().for_each(shortcut::Shortcut::sweep);
        let (pool, greeting) = Pool::connect(transport, context, shell).await?;
        Ok(Self { pool, greeting, is_lost: AtomicBool::new(false), pairing: tokio::sync::Mutex::new(()) })
    }

    pub fn home(&self) -> &str {
        &self.greeting.home
    }

    /// Where the transport starts a process.
    pub fn start_directory(&self) -> &str {
        &self.greeting.directory
    }

    pub fn is_connected(&self) -> bool {
        !self.is_lost.load(Ordering::Relaxed) && self.pool.idle_are_alive()
    }

    pub async fn execute(&self, context: &Context, job: Job, io: JobIo) -> Result<Ending> {
        let result = self.run(context, &job, io).await;
        if result.as_ref().is_err_and(|failure| failure.kind == FailureKind::Gone) {
            self.is_lost.store(true, Ordering::Relaxed);
        }
        result
    }

    pub async fn has_background_jobs(&self, context: &Context) -> Result<bool> {
        let script = format!("{}{}", *PROCESSES, compact(include_str!("../../../assets/driver-jobs.sh")));
        Ok(self.ask(context, script, None).await?.0 == 0)
    }

    /// An argv that runs the job, for the provider to put on a pseudo-terminal. The job's variables wait in
    /// a file, which it removes as it starts.
    pub async fn stage_terminal(&self, context: &Context, job: &Job) -> Result<Vec<String>> {
        let setup = state::setup(&Job { keeps_state: false, ..job.clone() }, "/dev/null");
        let script = format!(
            r#"file=$__hs_folder/terminal.{}; printf %s {} >"$file" && printf %s "$file""#,
            job.id,
            quote(&setup)
        );
        let (0, file) = self.ask(context, script, job.cwd.clone()).await? else {
            return Err(Failure::new(
                "Could not write a temporary file in the sandbox. Free some space there.",
            ));
        };
        let file = quote(&file);
        let program =
            format!(r#"__hs_setup=$(cat {file}) || exit; rm -f {file}; eval "$__hs_setup"; {}"#, state::RUN);
        Ok(vec![self.greeting.shell.clone(), "-c".into(), program])
    }

    /// Ends every process that carries the run's tag, with its descendants.
    pub async fn kill(&self, context: &Context, run: &RunId) -> Result<()> {
        self.ask(context, format!("{}hs_kill {}", *PROCESSES, quote(run)), None).await.map(drop)
    }

    async fn run(&self, context: &Context, job: &Job, io: JobIo) -> Result<Ending> {
        let JobIo { input, output, stop } = io;
        let preparing = async {
            let input = Input::gather(input).await;
            let _pairing = if input.needs_channel() { Some(self.pairing.lock().await) } else { None };
            let (driver, claim) = self.pool.take(context).await?;
            let stdin = input.stdin(&driver.greeting.folder, &job.id);
            let mut feeder = None;
            if input.needs_channel() {
                let pipes = self.pool.open_beside(context, &input::feeder_argv(&stdin.path)).await?;
                input::await_feeder(feeder.insert(pipes), &stdin.path).await?;
            }
            Ok((driver, claim, input, stdin, feeder))
        };
        let prepared: Option<Result<_>> = stop.run_until_cancelled(preparing).await;
        let Some((mut driver, claim, mut input, stdin, mut feeder)) = prepared.transpose()? else {
            return Ok(Ending { exit_code: KILLED, state: None });
        };
        let (shortcut, exited) = (driver.open_shortcut(), CancellationToken::new());
        let running = async {
            let _done = exited.drop_guard_ref();
            let feeding = async {
                if let Some(feeder) = &mut feeder {
                    input.feed(feeder).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = stop.cancelled() => {}
                () = feeding => {}
                finished = driver.run(job, &stdin, &output) => return End::Finished(finished),
            }
            // The feeder stays open until then, so that the command cannot take cut-off input for the whole.
            End::Stopped(driver.stop(&output).await)
        };
        let relaying = async {
            let Some(shortcut) = shortcut else { return Ok(()) };
            shortcut.relay(&output, &exited).await
        };
        match tokio::join!(running, relaying) {
            (End::Finished(finished), relayed) => {
                let (exit_code, report) = finished?;
                self.pool.put_back(driver);
                drop((feeder, claim));
                relayed?;
                Ok(Ending { exit_code, state: state::read_report(job, &report, &*context.person)? })
            }
            (End::Stopped(confirmed), _) => {
                drop((driver, feeder, claim));
                if confirmed.is_none() {
                    let _ =
                        tokio::time::timeout(driver::PATIENCE / 3, self.kill_boxed(context, &job.id)).await;
                }
                Ok(Ending { exit_code: confirmed.unwrap_or(KILLED), state: None })
            }
        }
    }

    /// A kill is itself a run, and a future cannot contain itself.
    fn kill_boxed<'a>(
        &'a self,
        context: &'a Context,
        run: &'a RunId,
    ) -> futures_util::future::BoxFuture<'a, Result<()>> {
        Box::pin(self.kill(context, run))
    }

    /// Runs a script of our own. Returns its exit code and its stdout.
    async fn ask(&self, context: &Context, script: String, cwd: Option<String>) -> Result<(i32, String)> {
        let job = Job { cwd, ..Job::of_our_own(format!("exec 2>/dev/null\n{script}")) };
        let (output, mut chunks) = Output::channel();
        let collecting = async {
            let mut printed = Vec::new();
            while let Some(chunk) = chunks.next_chunk().await {
                printed.extend_from_slice(&chunk.bytes);
            }
            printed
        };
        let io = JobIo { input: None, output, stop: CancellationToken::new() };
        let (ending, printed) = tokio::join!(self.execute(context, job, io), collecting);
        Ok((ending?.exit_code, String::from_utf8_lossy(&printed).into_owned()))
    }
}
