//! The program that serves a plugin: its own, or our Python host.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::Manifest;
use crate::config::Env;
use crate::failure::{Result, failure};
use crate::ids::short_digest;
use crate::providers::process::find_program;
use crate::state::{StateDirs, create_private_directory, write_atomically};

const HOST: [(&str, &str); 3] = [
    ("plugin_host.py", include_str!("../../../assets/plugin_host/plugin_host.py")),
    ("plugin_adapter.py", include_str!("../../../assets/plugin_host/plugin_adapter.py")),
    ("plugin_standin.py", include_str!("../../../assets/plugin_host/plugin_standin.py")),
];

/// `env` is all of the process's environment.
pub fn command(manifest: &Manifest, home: &Path, env: &Env) -> Result<Command> {
    let mut command = match manifest.command.split_first() {
        Some((program, arguments)) => {
            let is_path = program.contains('/');
            let mut command =
                Command::new(if is_path { manifest.folder.join(program) } else { program.into() });
            command.args(arguments);
            command
        }
        None => {
            let mut command = Command::new(python(home, env)?);
            command.arg("-B").arg(unpack_host(home)?).arg(&manifest.folder).arg(&manifest.name);
            command
        }
    };
    command.current_dir(&manifest.folder).env_clear().envs(env).env("HERMES_HOME", home);
    Ok(command)
}

/// Hermes's own if it is installed, since a plugin's dependencies are there.
fn python(home: &Path, env: &Env) -> Result<PathBuf> {
    let chosen = env.get("HERMES_PYTHON").filter(|path| !path.is_empty()).map(PathBuf::from);
    let root = home.parent().filter(|parent| parent.ends_with("profiles")).and_then(Path::parent);
    let checkout = root.unwrap_or(home).join("hermes-agent");
    let mut checked_out = ["venv", ".venv"].iter().map(|venv| checkout.join(venv).join("bin/python"));
    chosen
        .or_else(|| interpreter_of(&find_program("hermes", env)?))
        .or_else(|| checked_out.find(|path| path.is_file()))
        .or_else(|| find_program("python3", env))
        .ok_or_else(|| failure!(NeedsSetup, "This plugin needs Python 3. Install it, or set HERMES_PYTHON."))
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = String::new();
    File::open(script).ok()?.take(256).read_to_string(&mut start).ok()?;
    let program = Path::new(start.strip_prefix("#!")?.split_whitespace().next()?);
    (program.file_name()?.to_str()?.starts_with("python") && program.is_file()).then(|| program.into())
}

/// Into a folder named for its content, as two releases may be running at once.
fn unpack_host(home: &Path) -> Result<PathBuf> {
    let digest = short_digest(&HOST.map(|(_, source)| source.as_bytes()));
    let folder = StateDirs::locate(home)?.shared.join(format!("plugin-host-{digest}"));
    for (name, source) in HOST.iter().filter(|(name, _)| !folder.join(name).exists()) {
        create_private_directory(&folder)?;
        write_atomically(&folder.join(name), source.as_bytes(), 0o600)?;
    }
    Ok(folder.join(HOST[0].0))
}
