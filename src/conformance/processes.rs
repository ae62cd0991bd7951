//! Cases about a run's processes. Each writes its ids to a file, and looks at no process but those.

use super::trial::{Trial, ensure, same, until};
use crate::failure::{Result, failure};
use crate::protocol::{Followup, RunRequest, Status};

/// Shell text that runs a child and a grandchild, lists them in `file`, and waits.
fn family(file: &str) -> String {
    format!(
        "echo started; sleep 300 & echo $! > {file}
        (sleep 300 & echo $! >> {file}; : > {file}.ready; wait) & wait"
    )
}

/// Shell text that prints the living among the processes in `file`. A zombie is dead.
fn living(file: &str) -> String {
    format!(
        r#"for pid in $(cat {file}); do
            if kill -0 "$pid" && ! grep -q ') Z' "/proc/$pid/stat"; then echo "$pid"; fi
        done 2>/dev/null"#
    )
}

async fn expect_dead(trial: &Trial, file: &str) -> Result<()> {
    trial.until_silent(&living(file), "These processes lived on").await
}

/// Ends the `count` background jobs in `file`, which must all have been alive.
async fn end_jobs(trial: &Trial, file: &str, count: usize) -> Result<()> {
    let alive = trial.script(&living(file)).await?.text()?;
    let alive: Vec<_> = alive.lines().filter(|pid| pid.parse::<u32>().is_ok_and(|pid| pid > 1)).collect();
    if !alive.is_empty() {
        trial.script(&format!("kill {}", alive.join(" "))).await?.exited(0)?;
    }
    ensure(alive.len() == count, "A background job did not outlive the runs after it.")
}

pub async fn timeout(trial: &Trial) -> Result<()> {
    // On a busy machine a short limit can pass before the processes exist, which proves nothing.
    for seconds in [1, 4, 16, 64] {
        let file = format!("timed-{seconds}");
        let timeout_seconds = Some(f64::from(seconds));
        let ran = trial.run(RunRequest { timeout_seconds, ..trial.in_folder(&family(&file)) }).await?;
        ran.ended(Status::TimedOut, 124)?;
        if trial.script(&format!("[ -e {file}.ready ]")).await?.outcome.succeeded() {
            expect_dead(trial, &file).await?;
            // A shell may add a line about its killed children.
            return same("stdout", ran.stdout.get(..8).unwrap_or(&ran.stdout), b"started\n");
        }
    }
    Err(failure!("The command never started within its limit."))
}

pub async fn interrupt(trial: &Trial) -> Result<()> {
    trial.script("sleep 300 & echo $! > bystander").await?.printed("")?;
    let interrupted = async {
        let running = trial.start(trial.in_folder(&family("interrupted"))).await?;
        trial.script(&until("[ -e interrupted.ready ]")).await?.exited(0)?;
        running.connection.sender().send(Followup::Interrupt).await?;
        running.finish().await?.ended(Status::Interrupted, 130)?;
        expect_dead(trial, "interrupted").await
    };
    interrupted.await.and(end_jobs(trial, "bystander", 1).await)
}

/// The jobs hold stdout open for longer than the run may take.
pub async fn background_job(trial: &Trial) -> Result<()> {
    let script = "sleep 300 & echo $! > jobs
        if command -v setsid > /dev/null; then setsid sleep 300 & else sleep 300 & fi
        echo $! >> jobs; echo up";
    let returned = trial.script(script).await?.printed("up\n");
    returned.and(end_jobs(trial, "jobs", 2).await)
}

pub async fn late_output(trial: &Trial) -> Result<()> {
    // The job also ends when the scratch folder goes, should this case be cut short.
    let cue = until("[ -e speak ] || [ ! -e listening ]");
    let job = format!(": > listening; ({cue}; echo late; echo late >&2; : > spoken) &");
    trial.script(&job).await?.printed("")?;
    trial.script(&format!(": > speak; {}; echo own", until("[ -e spoken ]"))).await?.printed("own\n")
}

pub async fn orphans(trial: &Trial) -> Result<()> {
    let spawn =
        "count=0; while [ $count -lt 50 ]; do (sleep 0 & echo $! >> orphans); count=$((count + 1)); done";
    trial.script(spawn).await?.printed("")?;
    let remaining = r#"for pid in $(cat orphans); do if [ -e "/proc/$pid" ]; then echo "$pid"; fi; done"#;
    trial.until_silent(remaining, "These orphans stayed as zombies").await
}
