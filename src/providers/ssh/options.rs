//! What the user's OpenSSH configuration says about a host. `ssh -G` is asked, as only it reads `Match` and
//! `Include` rightly, and its answer is kept until one of the files that it read changes.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use russh::keys::ssh_key::public::KeyData;

use super::address::Address;
use crate::config::{Env, Stamp, stamp};
use crate::failure::{OrFail, Result, bail};
use crate::state::locked;

const SYSTEM_CONFIG: &str = "/etc/ssh/ssh_config";
/// `Match exec` runs the user's own commands, which may hang.
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

/// Values by lower-case keyword. The first of each is the one in force.
#[derive(Default)]
pub struct Options {
    values: Vec<(String, String)>,
    /// The user has a configuration, but there is no `ssh` to read it.
    pub is_unread: bool,
    sources: Vec<(PathBuf, Option<Stamp>)>,
}

impl Options {
    pub fn of(address: &Address, home: &Path, env: &Env) -> Result<Arc<Self>> {
        type Cache = HashMap<(Address, PathBuf, Option<String>), Arc<Options>>;
        static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

        let key = (address.clone(), home.to_owned(), env.get("PATH").cloned());
        let cached = locked(&CACHE).get(&key).cloned();
        if let Some(options) = cached
            && options.sources.iter().all(|(path, then)| stamp(path) == *then)
        {
            return Ok(options);
        }
        let options = Arc::new(Self::read(address, home, env)?);
        locked(&CACHE).insert(key, options.clone());
        Ok(options)
    }

    pub fn all(&self, keyword: &str) -> impl Iterator<Item = &str> {
        self.values.iter().filter(move |(key, _)| key == keyword).map(|(_, value)| value.as_str())
    }

    pub fn text(&self, keyword: &str) -> Option<&str> {
        self.all(keyword).next().filter(|value| *value != "none")
    }

    pub fn flag(&self, keyword: &str) -> Option<bool> {
        self.text(keyword).map(|value| !matches!(value, "no" | "false" | "off"))
    }

    /// Whether a list with commas has `name`. With no `ssh` to give the list, anything is on it.
    pub fn allows(&self, keyword: &str, name: &str) -> bool {
        self.text(keyword).is_none_or(|list| list.split(',').any(|listed| listed == name))
    }

    /// Zero counts as unset.
    pub fn number(&self, keyword: &str) -> Option<u32> {
        self.text(keyword)?.parse().ok().filter(|number| *number > 0)
    }

    pub fn is_too_short(&self, key: &KeyData) -> bool {
        key.rsa().zip(self.number("requiredrsasize")).is_some_and(|(key, least)| key.key_size() < least)
    }

    fn read(address: &Address, home: &Path, env: &Env) -> Result<Self> {
        let config = home.join(".ssh/config");
        let mut options = Self::default();
        options.watch(&config);
        let (has_succeeded, answer, log) = match ask_ssh(address, &config, env) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                options.values.extend(address.user.clone().map(|user| ("user".into(), user)));
                options.values.extend(address.port.map(|port| ("port".into(), port.to_string())));
                options.is_unread = config.exists();
                return Ok(options);
            }
            other => other.or_fail("ask `ssh -G` about your SSH configuration")?,
        };
        if !has_succeeded {
            let is_complaint = |line: &&str| !line.starts_with("debug") && !line.starts_with("OpenSSH");
            let error = log.lines().find(is_complaint).unwrap_or("`ssh -G` failed");
            bail!(NeedsSetup, "Mend your SSH configuration: {error}.");
        }
        // The first file is our own, which only includes the others.
        let mut files =
            log.lines().filter_map(|line| line.strip_prefix("debug1: Reading configuration data "));
        let own = files.next();
        for file in files.filter(|file| Some(*file) != own).map(Path::new) {
            options.watch(file);
            // A new file may come to match an `Include` pattern.
            options.watch(file.parent().unwrap_or(file));
        }
        let pairs = answer.lines().filter_map(|line| line.split_once(' '));
        // OpenSSH before 8.5 has `PubkeyAcceptedKeyTypes`.
        let renamed = |key: &str| key.replace("acceptedkeytypes", "acceptedalgorithms");
        options.values = pairs.map(|(key, value)| (renamed(key), value.into())).collect();
        // `ssh` takes `~` from the account and not from HOME, so its expansions are undone.
        if let Some(account) = options.text("controlpath").map(|account| format!("{account}/.ssh/")) {
            for (key, value) in &mut options.values {
                if matches!(key.as_str(), "userknownhostsfile" | "identityagent" | "revokedhostkeys") {
                    *value = format!(" {value}").replace(&format!(" {account}"), " ~/.ssh/").trim().into();
                }
            }
        }
        Ok(options)
    }

    fn watch(&mut self, path: &Path) {
        if self.sources.iter().all(|(watched, _)| watched != path) {
            self.sources.push((path.to_owned(), stamp(path)));
        }
    }
}

/// Whether it succeeded, its stdout and its stderr.
fn ask_ssh(address: &Address, config: &Path, env: &Env) -> io::Result<(bool, String, String)> {
    // `-F` alone would leave out the system's file.
    let mut both = tempfile::NamedTempFile::new().map_err(io::Error::other)?;
    writeln!(both, "Include \"{}\"\nInclude {SYSTEM_CONFIG}", config.display())?;
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = Command::new("ssh");
    // `-v` names the files that it reads, and `%d` shows where it takes the home to be.
    command.args(["-G", "-v", "-T", "-o", "ControlPath=%d", "-F"]).arg(both.path());
    command.args(address.user.iter().flat_map(|user| ["-l", user]));
    command.args(address.port.map(|port| format!("-p{port}"))).args(["--", &address.host]);
    command.env_clear().envs(env);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let (mut child, start) = (command.spawn()?, Instant::now());
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        if start.elapsed() > ANSWER_LIMIT {
            child.kill().and_then(|()| child.wait())?;
            return Err(io::ErrorKind::TimedOut.into());
        }
        std::thread::sleep(Duration::from_millis(1));
    };
    let text = |mut file: fs::File| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .map(|_| String::from_utf8_lossy(&bytes).into())
    };
    Ok((status.success(), text(stdout)?, text(stderr)?))
}
