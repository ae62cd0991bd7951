//! `code`: write, list, show and run artifacts.

use std::io::{IsTerminal, Read};

use async_trait::async_trait;
use clap::Subcommand;
use serde_json::json;

use super::{Globals, Takes, print, prompt};
use crate::client::{Follower, Step};
use crate::code::{CodeRun, CodeTools, Mode, REDACTED, ReplyHandler, Report, Written};
use crate::failure::{Failure, OrFail, Result, failure};
use crate::integrate::bridge;
use crate::protocol::Outcome;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// The Hermes plugin is calling, for the model
    #[arg(long, global = true, hide = true)]
    for_hermes: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Save stdin as an artifact; without --confirm, show what would change
    Write {
        path: String,
        /// python or javascript
        #[arg(long)]
        language: Option<String>,
        /// Really write it
        #[arg(long)]
        confirm: bool,
    },
    /// List the artifacts
    List,
    /// Print an artifact
    Show {
        path: String,
        /// One of `code history`
        #[arg(long)]
        revision: Option<String>,
    },
    /// List an artifact's overwritten revisions, oldest first
    History { path: String },
    /// Put back an overwritten revision, by default the last
    Restore { path: String, revision: Option<String> },
    /// Run an artifact on the chosen backend, or through Make
    Run(RunArgs),
}

#[derive(clap::Args)]
struct RunArgs {
    /// A file or folder under Code/
    path: String,
    /// Run it through Make's E2B Code Shell
    #[arg(long)]
    hosted: bool,
    /// python or javascript [default: the entry file's]
    #[arg(long)]
    language: Option<String>,
    /// The file to start, in a folder
    #[arg(long, value_name = "FILE")]
    entrypoint: Option<String>,
    /// A JSON object for the code, with no secret in it
    #[arg(long, value_name = "JSON", default_value = "{}")]
    input: String,
    /// `preview` checks and shows the request, and runs nothing
    #[arg(long, value_enum, default_value = "run")]
    mode: Mode,
    /// Its time limit, in seconds or such as 2m [default: 60]
    #[arg(long, value_name = "TIME", value_parser = super::seconds, conflicts_with = "timeout_ms")]
    timeout: Option<f64>,
    /// The same, as the Code Shell contract gives it
    #[arg(long, value_name = "MILLISECONDS")]
    timeout_ms: Option<u64>,
    /// A package to install, on a hosted run
    #[arg(long = "dependency", value_name = "PACKAGE")]
    dependencies: Vec<String>,
}

impl Args {
    pub fn takes(&self) -> Takes {
        // The Hermes plugin names its backend in every call.
        let uses_sandbox = matches!(&self.command, Command::Run(run) if !run.hosted);
        if uses_sandbox || self.for_hermes { Takes::All } else { Takes::Nothing }
    }
}

pub async fn run(Args { command, json, for_hermes }: Args, globals: &Globals) -> Result<u8> {
    let mut target = globals.target()?;
    let mut client = if for_hermes { bridge::client(target.backend.take()) } else { super::client() }?;
    client.caller.can_ask = !json && prompt::is_at_a_terminal();
    let terminal = Terminal { can_ask: client.caller.can_ask };
    let tools = CodeTools::open(client, target, &terminal);
    match command {
        Command::Run(args) => {
            let is_preview = args.mode == Mode::Preview;
            let report = async { tools?.run(&args.into_code_run()?).await }.await;
            return show_report(&report.unwrap_or_else(Report::from), json, is_preview);
        }
        Command::Write { path, language, confirm } => {
            let content = std::io::read_to_string(std::io::stdin().take(2 << 20))
                .or_fail("read the code from stdin")?;
            show_written(&tools?.write(&path, &content, language.as_deref(), confirm).await?, json)
        }
        Command::List => {
            names(&tools?.list().await?, "path", json, "No artifacts. `hermes-sandbox code write` saves one.")
        }
        Command::History { path } => {
            names(&tools?.revisions(&path).await?, "revision", json, "It has not been overwritten.")
        }
        Command::Show { path, revision } => match tools?.read(&path, revision.as_deref()).await? {
            content if json => print::json(&json!({"path": path, "content": content})),
            content if std::io::stdout().is_terminal() => print::line(content.trim_end()),
            content => print::bytes(content.as_bytes()),
        },
        Command::Restore { path, revision } => {
            let tools = tools?;
            let revision = revision.or(tools.revisions(&path).await?.pop());
            let revision = revision.ok_or_else(|| failure!("{path} has no earlier revision."))?;
            let content = tools.read(&path, Some(&revision)).await?;
            show_written(&tools.write(&path, &content, None, true).await?, json)
        }
    }
    .map(|()| 0)
}

impl RunArgs {
    fn into_code_run(self) -> Result<CodeRun> {
        Ok(CodeRun {
            code_path: self.path,
            language: self.language,
            entrypoint: self.entrypoint,
            input: serde_json::from_str(&self.input)
                .map_err(|_| Failure::new(r#"--input must be a JSON object, such as {"n": 3}."#))?,
            mode: self.mode,
            timeout_ms: self.timeout_ms.or(self.timeout.map(|seconds| (seconds * 1000.0) as u64)),
            hosted: self.hosted,
            dependencies: self.dependencies,
        })
    }
}

fn names(names: &[String], field: &str, json: bool, if_empty: &str) -> Result<()> {
    let objects: Vec<_> = names.iter().map(|name| json!({field: name})).collect();
    print::json_or_line(json, &objects, &if names.is_empty() { if_empty.into() } else { names.join("\n") })
}

fn show_written(written: &Written, json: bool) -> Result<()> {
    let Written { path, diff, .. } = written;
    let restoring = format!("`code restore {path}` brings the old one back");
    let text = match written {
        Written { replaced: Some(_), .. } if diff.contains(REDACTED) => {
            format!("Wrote {path}. {restoring}, less its lines that held a credential.")
        }
        Written { replaced: Some(_), .. } => format!("Wrote {path}. {restoring}."),
        Written { written: true, .. } => format!("Wrote {path}."),
        _ if diff.is_empty() => format!("{path} is like that already."),
        _ => format!("{diff}Nothing was written. Add --confirm to write it."),
    };
    print::json_or_line(json, written, &text)
}

fn show_report(report: &Report, json: bool, is_preview: bool) -> Result<u8> {
    if json {
        print::json(report)?;
    } else {
        print::bytes(report.stdout.as_bytes())?;
        prompt::say(&report.stderr);
        if is_preview && report.ok || report.result_json != json!({}) {
            print::line(&format!("{:#}", report.result_json))?;
        }
        report.error.iter().for_each(|error| print::note(error));
    }
    Ok(super::exit_code(report.exit_code))
}

struct Terminal {
    can_ask: bool,
}

#[async_trait]
impl ReplyHandler for Terminal {
    async fn attend(&self, follower: &mut Follower) -> Result<Option<Outcome>> {
        let mut question = prompt::Question::new(self.can_ask, follower.sender());
        loop {
            match question.while_awaiting(follower.next()).await? {
                Step::Done(outcome) => return Ok(Some(outcome)),
                Step::Started(_) => return Ok(None),
                Step::Asking(approval) => question.show(approval),
                Step::Answered => question.withdraw(),
                Step::Progress(_) | Step::Output | Step::Resolved(_) => {}
            }
        }
    }
}
