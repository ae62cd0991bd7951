//! Completions and the manual page, both made from the command line's one definition.

use clap::CommandFactory;
use clap_mangen::Man;

use super::{Cli, print};
use crate::failure::{OrFail, Result};

pub fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "hermes-sandbox", &mut script);
    // The generator for bash spells a hyphen in the program's name in two ways, so that no command matches.
    let script = String::from_utf8_lossy(&script).replace("hermes__subcmd__sandbox", "hermes__sandbox");
    print::bytes(script.as_bytes())
}

pub fn page() -> Result<()> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let mut page = Vec::new();
    Man::new(command.clone())
        .render(&mut page)
        .and_then(|()| describe_each(&command, &mut page))
        .or_fail("make the page")?;
    print::bytes(&page)
}

/// Gives every command a section of the one page.
fn describe_each(parent: &clap::Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    for command in parent.get_subcommands().filter(|command| !command.is_hide_set()) {
        let (man, mut sections) = (Man::new(command.clone()), Vec::new());
        man.render_synopsis_section(&mut sections)?;
        man.render_description_section(&mut sections)?;
        man.render_options_section(&mut sections)?;
        page.extend(
            format!(".SH \"{}\"\n", command.get_bin_name().unwrap_or_default().to_uppercase()).bytes(),
        );
        page.extend(String::from_utf8_lossy(&sections).replace(".SH ", ".SS ").bytes());
        describe_each(command, page)?;
    }
    Ok(())
}
