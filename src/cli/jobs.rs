//! `jobs`: background work, whoever started it.

use clap::Subcommand;
use serde_json::Value;

use super::{Globals, attended, filter, print};
use crate::failure::{Failure, Result};
use crate::protocol::{Action, JobRow};

pub type Args = super::SubcommandArgs<Command>;

#[derive(Subcommand)]
pub enum Command {
    /// Show the running jobs, and those that ended in the last hour
    List,
    /// Print the last MiB of a job's output
    Output {
        id: String,
        /// Go on printing until it ends
        #[arg(short, long)]
        follow: bool,
    },
    /// End a job and all that it started
    Kill { id: String },
}

pub async fn run(args: Args, globals: &Globals) -> Result<()> {
    let client = super::client()?;
    match args.command.unwrap_or(Command::List) {
        Command::List => {
            let mut jobs: Vec<JobRow> = client.call(Action::Jobs).await?;
            let only = filter::of(&client, globals).await?;
            jobs.retain(|job| only.admits(&job.run.backend, job.run.project.as_deref()));
            let headings = ["ID", "STATUS", "BACKEND", "PROJECT", "SESSION", "STARTED", "OUTPUT", "COMMAND"];
            let if_empty = "No jobs. What a command leaves running becomes one.";
            print::listing(&jobs, args.json, if_empty, headings, |job| {
                [
                    format!("{:.8}", job.id),
                    job.status.clone(),
                    job.run.backend.clone(),
                    print::or_dash(job.run.project.as_ref().map(|project| project.display())),
                    print::or_dash(job.run.session.as_ref()),
                    print::age(job.run.time) + " ago",
                    crate::text::size(job.output_bytes),
                    format!("{:.80}", job.run.command),
                ]
            })
        }
        Command::Output { id, follow } => {
            let wait_seconds = if follow { u32::MAX.into() } else { 0 };
            let action = Action::JobOutput { job: id, from: 0, wait_seconds };
            if args.json {
                let (mut row, output): (Value, _) = attended::call_for_output(&client, action).await?;
                row["output"] = String::from_utf8_lossy(&output).into();
                return print::json(&row);
            }
            let mut connection = client.open(action).await?;
            connection.result_with::<JobRow>(|chunk| print::bytes(&chunk.bytes)).await.map(drop)
        }
        Command::Kill { id } => {
            let job: JobRow = client.call(Action::KillJob { job: id }).await?;
            let unsure =
                job.outcome.as_ref().filter(|outcome| !outcome.survivors.is_empty() || job.status == "error");
            if let Some(message) = unsure.and_then(|outcome| outcome.message.clone()) {
                return Err(Failure::new(message));
            }
            print::json_or_line(args.json, &job, &format!("Job {} has ended.", job.id))
        }
    }
}
