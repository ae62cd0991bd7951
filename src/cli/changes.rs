//! `changes` and `diff`: what runs did to the project.

use std::io::IsTerminal;

use clap::Subcommand;
use crossterm::style::Stylize;
use jiff::tz::TimeZone;

use super::{Globals, print};
use crate::failure::Result;
use crate::protocol::{Action, ChangeQuery, ChangeRow, Target};
use crate::text::{PatchLine, clipped, visible, visible_lines};

const TABLE_ROWS: usize = 40;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Show this run's or change's paths; the start of its id is enough
    id: Option<String>,
    /// Show only this session's runs
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// How many of the newest to show [default: 40; with --json, all]
    #[arg(short = 'n', long)]
    limit: Option<usize>,
    /// Print JSON, with each change's paths
    #[arg(long)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Remove every stored copy of a file or folder, and store it no more. For the project itself, start afresh
    Forget { path: String },
    /// Store a forgotten path again
    Remember { path: String },
}

// No doc comment: clap would show it in place of each command's own.
#[derive(clap::Args)]
pub struct Selection {
    /// A run or a change; the start of its id is enough [default: the newest run that changed something]
    id: Option<String>,
    /// That run and every later one
    #[arg(long, value_name = "ID", conflicts_with = "id")]
    since: Option<String>,
    /// Every run of this session
    #[arg(long, value_name = "NAME")]
    session: Option<String>,
    /// Only this file or folder; may be repeated
    #[arg(long = "path", value_name = "PATH")]
    paths: Vec<String>,
}

impl Selection {
    pub fn into_query(self, globals: &Globals) -> Result<ChangeQuery> {
        let Self { id, since, session, paths } = self;
        let is_whole_session = session.is_some();
        Ok(ChangeQuery {
            target: Target { session, ..globals.target()? },
            id,
            since,
            is_whole_session,
            paths,
            is_as_recorded: false,
        })
    }
}

pub async fn run(Args { command, id, session, limit, json }: Args, globals: &Globals) -> Result<()> {
    let (has_id, of_session) =
        (id.is_some(), session.as_ref().map(|name| format!(" of the session `{name}`")));
    let query = Selection { id, since: None, session, paths: Vec::new() }.into_query(globals)?;
    match command {
        Some(Command::Forget { path }) => return forget(query, path, false).await,
        Some(Command::Remember { path }) => return forget(query, path, true).await,
        None => {}
    }
    let limit = limit.unwrap_or(if json { usize::MAX } else { TABLE_ROWS });
    let most_paths = if json || has_id { usize::MAX } else { 0 };
    let (rows, place) = super::client()?.changes(query, limit, most_paths).await?;
    place.warning.iter().for_each(|warning| print::note(warning));
    if has_id && !json && !rows.is_empty() {
        return rows.iter().try_for_each(|row| print::line(&details(row)));
    }
    let if_empty = match has_id {
        true => "That run changed nothing that is still recorded.".into(),
        false => format!(
            "No changes{} are recorded in {}.",
            of_session.unwrap_or_default(),
            place.project.display()
        ),
    };
    print::listing(&rows, json, &if_empty, ["ID", "TIME", "BY", "SESSION", "CHANGED", "COMMAND"], |row| {
        [
            format!("{:.8}", row.id),
            time_of(row),
            row.caller.clone(),
            print::or_dash(row.session.as_ref()),
            row.changes.figures() + if row.loss.is_some() { " ⚠" } else { "" },
            clipped(&row.title(), 80),
        ]
    })?;
    if !json && rows.len() == limit {
        print::note("There may be older ones. Ask for more with -n.");
    }
    Ok(())
}

fn time_of(row: &ChangeRow) -> String {
    row.time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

fn details(row: &ChangeRow) -> String {
    let heading =
        format!("{:.8}  {}  {}  {}", row.id, time_of(row), visible(&row.caller), visible(&row.title()));
    let notes = row.loss.iter().map(|loss| format!("It {loss}.")).chain(row.caution.clone());
    let paths = row.paths.iter().map(|path| format!("  {}", path.describe()));
    [heading, row.changes.describe()].into_iter().chain(notes).chain(paths).collect::<Vec<_>>().join("\n")
}

async fn forget(query: ChangeQuery, path: String, is_reversed: bool) -> Result<()> {
    let (shown, word) = (visible(&path).into_owned(), crate::text::quote(&path).into_owned());
    let query = ChangeQuery { paths: vec![path], ..query };
    print::line(&match super::client()?.call(Action::Forget { query, is_reversed }).await? {
        true => "The project's record is removed. The next run starts a new one.".into(),
        false if is_reversed => format!("{shown} is stored again from now on."),
        false => format!(
            "No copy of {shown} is kept, and undo no longer covers it. To store it again: hermes-sandbox changes remember {word}"
        ),
    })
}

/// A terminal gets it in colour, and with nothing in it that could drive the terminal.
pub async fn diff(selection: Selection, globals: &Globals) -> Result<()> {
    let (client, is_for_reading) = (super::client()?, std::io::stdout().is_terminal());
    let has_colour = client.caller.env.get("NO_COLOR").is_none_or(String::is_empty);
    let mut connection =
        client.open(Action::Diff { query: selection.into_query(globals)?, is_for_reading }).await?;
    let (mut held, mut kind) = (Vec::new(), PatchLine::Header);
    let show = |chunk: crate::provider_api::Chunk| {
        if !is_for_reading {
            return print::bytes(&chunk.bytes);
        }
        held.extend_from_slice(&chunk.bytes);
        let whole: Vec<u8> = held.drain(..memchr::memrchr(b'\n', &held).map_or(0, |end| end + 1)).collect();
        let coloured = |line: &str| {
            kind = kind.next(line);
            let line = visible_lines(line);
            let styled = match kind {
                PatchLine::Added if has_colour => line.dark_green(),
                PatchLine::Removed if has_colour => line.dark_red(),
                PatchLine::Hunk if has_colour => line.dark_cyan(),
                PatchLine::Header if has_colour => line.bold(),
                _ => line.stylize(),
            };
            format!("{styled}\n")
        };
        print::bytes(String::from_utf8_lossy(&whole).lines().map(coloured).collect::<String>().as_bytes())
    };
    if !connection.result_with::<bool>(show).await? {
        print::note("Nothing changed.");
    }
    Ok(())
}
