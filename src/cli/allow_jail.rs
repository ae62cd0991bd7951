//! `allow-jail`: the one step that lets the jail run on Ubuntu.

use super::print;
use crate::failure::Result;
use crate::providers::apparmor;

#[derive(clap::Args)]
pub struct Args {
    /// Show what it would do
    #[arg(long, conflicts_with = "remove")]
    dry_run: bool,
    /// Take it back
    #[arg(long)]
    remove: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let said = match args {
        Args { dry_run: true, .. } => apparmor::plan(),
        Args { remove: true, .. } => apparmor::remove()?,
        _ => apparmor::install()?,
    };
    said.lines().try_for_each(print::line)
}
