//! The command line. Each command has a module; a failure of ours prints one message and exits 125.

mod approvals;
mod attended;
mod backends;
mod check;
mod code;
mod config;
mod cp;
mod daemon;
mod doctor;
mod exec;
mod filter;
mod integrate;
mod jobs;
mod log;
mod make;
mod manual;
mod plugins;
mod print;
mod prompt;
mod sandboxes;
mod sessions;
mod setup;
mod shell;
mod status;
mod stdio;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::client::Client;
use crate::failure::{OrFail, Result, failed_to};
use crate::protocol::Target;

const OUR_FAILURE: u8 = 125;

/// Choose where an AI agent's commands run, watch them run, and say no before a dangerous one does.
///
/// With no command, it opens the full-screen interface.
#[derive(Parser)]
#[command(name = "hermes-sandbox", version)]
struct Cli {
    #[command(flatten)]
    globals: Globals,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Args)]
pub struct Globals {
    /// Use this backend instead of the default
    #[arg(long, visible_alias = "sandbox", global = true, value_name = "NAME")]
    pub backend: Option<String>,
    /// Work on this folder; a container mounts it
    #[arg(long, global = true, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// Work on no folder, whatever the settings say
    #[arg(long, global = true, conflicts_with = "project")]
    pub no_project: bool,
}

// No doc comment: clap would show it in place of each command's own.
#[derive(clap::Args)]
pub struct SubcommandArgs<C: Subcommand> {
    #[command(subcommand)]
    command: Option<C>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

// Deferred, as describing every command's arguments is a good part of a warm `exec`.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Choose a backend, give it credentials, and prove that it works
    Setup(setup::Args),
    /// Run one command, streamed
    Exec(exec::Args),
    /// Open an interactive terminal in the sandbox
    Shell(shell::Args),
    /// Copy files and folders to or from a sandbox
    Cp(cp::Args),
    /// Show what the guard makes of a command, without running it
    Check(check::Args),
    /// List the backends, or test one
    Backends(backends::Args),
    /// Answer approvals and manage grants without the full-screen interface
    Approvals(approvals::Args),
    /// List or close sessions
    Sessions(sessions::Args),
    /// List background jobs, show their output, or kill one
    Jobs(jobs::Args),
    /// List, stop or remove sandboxes
    Sandboxes(sandboxes::Args),
    /// Show the audit log
    Log(log::Args),
    /// Read and change settings
    Config(config::Args),
    /// Install, enable or remove provider plugins
    Plugins(plugins::Args),
    /// Find what is wrong, and say how to mend it
    Doctor(doctor::Args),
    /// Keep and run code artifacts
    Code(code::Args),
    /// Set up and mend the hosted E2B Code Shell on Make
    Make(make::Args),
    /// Serve an MCP client on stdin and stdout
    Mcp,
    /// Connect Hermes Agent or an MCP client
    Integrate(integrate::Args),
    #[command(hide = true)]
    Bridge,
    /// Inspect or stop the background process
    Daemon(daemon::Args),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

impl Globals {
    pub fn target(&self) -> Result<Target> {
        let absolute = |folder: &PathBuf| std::path::absolute(folder).map_err(failed_to("find", folder));
        let project = self.project.as_ref().map(absolute).transpose()?;
        let (backend, no_project) = (self.backend.clone(), self.no_project);
        Ok(Target { backend, project, no_project, ..Target::default() })
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    crate::helper::run_if_asked();
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { OUR_FAILURE } else { 0 });
        }
    };
    let result = match cli.command {
        // It has a runtime of its own, and must detach before any thread starts.
        Some(Command::Daemon(daemon::Args { command: Some(daemon::Command::Serve { home }), .. })) => {
            crate::daemon::serve(&home).map(|()| 0)
        }
        command => block_on(dispatch(command, &cli.globals)),
    };
    ExitCode::from(result.unwrap_or_else(|failure| {
        print::note(&failure.message);
        OUR_FAILURE
    }))
}

fn block_on(command: impl Future<Output = Result<u8>>) -> Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().or_fail("start")?;
    let result = runtime.block_on(command);
    // A read of stdin may still be waiting.
    runtime.shutdown_background();
    result
}

/// Gives the exit status. The commands that return early choose their own.
async fn dispatch(command: Option<Command>, globals: &Globals) -> Result<u8> {
    let Some(command) = command else {
        return crate::tui::run(client()?, globals.target()?).await.map(|()| 0);
    };
    match command {
        Command::Setup(args) => return setup::run(args, globals).await,
        Command::Exec(args) => return exec::run(args, globals).await,
        Command::Shell(args) => return shell::run(args, globals).await,
        Command::Cp(args) => return cp::run(args, globals).await,
        Command::Check(args) => return check::run(args, globals).await,
        Command::Backends(args) => return backends::run(args, globals).await,
        Command::Approvals(args) => approvals::run(args, globals).await,
        Command::Sessions(args) => sessions::run(args, globals).await,
        Command::Jobs(args) => jobs::run(args).await,
        Command::Sandboxes(args) => sandboxes::run(args, globals).await,
        Command::Log(args) => log::run(args, globals).await,
        Command::Config(args) => return config::run(args, globals).await,
        Command::Plugins(args) => plugins::run(args).await,
        Command::Doctor(args) => return doctor::run(args, globals).await,
        Command::Mcp => crate::mcp::serve(Client::new("MCP client")?, globals.target()?).await,
        Command::Code(args) => return code::run(args, globals).await,
        Command::Make(args) => return make::run(args).await,
        Command::Integrate(args) => integrate::run(args, globals).await,
        Command::Bridge => crate::integrate::bridge::serve().await,
        Command::Daemon(args) => daemon::run(args).await,
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::page(),
    }
    .map(|()| 0)
}

/// A command's status as ours. One that no process can have still reads as a failure.
fn exit_code(status: i32) -> u8 {
    u8::try_from(status).unwrap_or(u8::MAX)
}

/// The client of a person at the command line.
fn client() -> Result<Client> {
    Client::new("you")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_definition_is_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
