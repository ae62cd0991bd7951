//! `jobs`: background work, whoever started it.

use clap::Subcommand;

use super::print;
use crate::client::{Incoming, decode};
use crate::failure::{Failure, Result};
use crate::protocol::{Action, JobRow, Reply};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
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

pub async fn run(args: Args) -> Result<u8> {
    let client = super::client()?;
    match args.command.unwrap_or(Command::List) {
        Command::List => {
            let jobs: Vec<JobRow> = client.call(Action::Jobs).await?;
            let headings = ["ID", "STATUS", "BACKEND", "SESSION", "STARTED", "OUTPUT", "COMMAND"];
            print::listing(
                &jobs,
                args.json,
                "No jobs. What a command leaves running becomes one.",
                headings,
                |job| {
                    let (run, output) = (&job.run, crate::text::size(job.output_bytes));
                    let (session, age) =
                        (print::or_dash(run.session.as_ref()), print::age(run.time) + " ago");
                    [
                        format!("{:.8}", job.id),
                        job.status.clone(),
                        run.backend.clone(),
                        session,
                        age,
                        output,
                        format!("{:.80}", run.command),
                    ]
                },
            )
        }
        Command::Output { id, follow } => {
            let wait_seconds = if follow { u32::MAX.into() } else { 0 };
            let mut connection = client.open(Action::JobOutput { job: id, from: 0, wait_seconds }).await?;
            let mut kept = Vec::new();
            loop {
                match connection.next().await? {
                    Incoming::Output(chunk) if args.json => kept.extend_from_slice(&chunk.bytes),
                    Incoming::Output(chunk) => print::bytes(&chunk.bytes)?,
                    Incoming::Reply(Reply::Done(mut row)) if args.json => {
                        row["output"] = String::from_utf8_lossy(&kept).into();
                        return print::json(&row).map(|()| 0);
                    }
                    Incoming::Reply(Reply::Done(row)) => return decode::<JobRow>(row).map(|_| 0),
                    Incoming::Reply(_) => {}
                }
            }
        }
        Command::Kill { id } => {
            let job: JobRow = client.call(Action::KillJob { job: id }).await?;
            let unsure =
                job.outcome.as_ref().filter(|outcome| !outcome.survivors.is_empty() || job.status == "error");
            if let Some(message) = unsure.and_then(|outcome| outcome.message.clone()) {
                return Err(Failure::new(message));
            }
            if args.json { print::json(&job) } else { print::line(&format!("Job {} has ended.", job.id)) }
                .map(|()| 0)
        }
    }
}
