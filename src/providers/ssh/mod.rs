//! `ssh`: an account on another machine.
//!
//! Its files are the user's and are never ours to remove. A sandbox there is only a mark and any mirrored project in
//! `~/.hermes-sandbox`, and the processes that carry its id, which `assets/ssh-host.sh` looks after.

mod address;
mod algorithms;
mod connection;
mod environment;
mod host;
mod known_hosts;
mod link;
mod login;
mod login_node;
mod options;
mod patterns;
mod pool;
mod revoked;
mod unsupported;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use connection::Connection;
use host::SshHost;
pub use login_node::LoginNode;
use pool::Pool;
pub use pool::directory_on_host;

use super::common::{secret, text};
use crate::config::{Env, Field, FieldKind, Settings};
use crate::failure::{Result, bail, failure};
use crate::ids::{SandboxId, short_digest};
use crate::provider_api::{
    Abilities, Check, Context, Description, Found, Handle, Isolation, Probe, Provider, Resumed, Sandbox,
    SandboxConfig, SandboxSpec, SandboxState, Stream,
};

const PASSWORD: &str = "TERMINAL_SSH_PASSWORD";
const JUMP_PASSWORD: &str = "TERMINAL_SSH_JUMP_PASSWORD";
const PASSPHRASE: &str = "TERMINAL_SSH_KEY_PASSPHRASE";

static SCRIPT: LazyLock<String> =
    LazyLock::new(|| crate::text::compact_script(include_str!("../../../assets/ssh-host.sh")));

static DESCRIPTION: LazyLock<Arc<Description>> = LazyLock::new(|| {
    let port = FieldKind::Integer { least: 1, most: 65535 };
    Arc::new(Description {
        name: "ssh".into(),
        title: "SSH".into(),
        best_for: "a lab server or cluster that you can already log in to".into(),
        warning: Some("Commands can do all that your account on that host can.".into()),
        setup_instructions: vec!["If `ssh myhost` works for you, give `myhost` as the host.".into()],
        isolation: Isolation::RemoteHost,
        is_remote: true,
        // Not ~/.hermes, where the host may have a Hermes Agent of its own.
        cache_path_base: Some("~/.hermes-sandbox/hermes".into()),
        strip_env_keys: [PASSWORD, JUMP_PASSWORD, PASSPHRASE].map(Into::into).into(),
        session_isolated_when_nonpersistent: true,
        abilities: Abilities { streaming: true, pty: true, project: false },
        fields: vec![
            text("ssh_host", "Host", "A name, an address, or an alias from ~/.ssh/config.").required(),
            text("ssh_user", "User", "Leave empty for the one that `ssh` would use."),
            Field::new("ssh_port", "Port", port, "With 22, an alias's own port applies.").default_to("22"),
            text("ssh_key", "Key file", "Leave empty for your agent and your usual keys."),
            secret(PASSPHRASE, "Key passphrase", "For a locked key that is not in your agent."),
            secret(PASSWORD, "Password", "For a host that takes no key."),
            secret(JUMP_PASSWORD, "Jump password", "For a ProxyJump host that takes no key.").advanced(),
            text("ssh_password_from", "Password variable", "The one in .env with this host's password.")
                .advanced(),
            text("ssh_shell", "Shell", "Runs the commands. Unset, it is bash, or else sh.").advanced(),
        ],
        typical_latency_ms: Some(25.0),
        cost: "your host".into(),
        persistence: "yes".into(),
        ..Description::default()
    })
});

pub struct Ssh;

#[async_trait]
impl Provider for Ssh {
    fn describe(&self) -> Arc<Description> {
        DESCRIPTION.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        let probe = || {
            let address = SshHost::address(settings)?;
            if let Some(key) = SshHost::own_key(settings)?.filter(|key| key.is_absolute() && !key.is_file()) {
                bail!(NeedsSetup, "There is no key at {}. Correct ssh_key.", key.display());
            }
            Ok(Probe::ready(address.user.map(|user| user + "@").unwrap_or_default() + &address.host))
        };
        probe().unwrap_or_else(Probe::from)
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        let mut checks = Vec::new();
        let shell = async {
            let host = SshHost::destination(&context.settings)?;
            tell_what_is_left_out(&host, context)?;
            let connection = Connection::open(&host, &*context.person, &mut checks).await?;
            let pool = Arc::new(Pool::new(&context.settings, Vec::new(), Some(connection))?);
            let (executor, _) = crate::executor::connect(pool, context).await?;
            Ok(format!("starts in {}", executor.greeting().directory))
        };
        let shell = shell.await;
        if checks.iter().all(|check| check.result.is_ok()) {
            checks.push(Check::new(if checks.is_empty() { "Settings" } else { "Shell" }, shell));
        }
        checks
    }

    /// Starts `ssh -G` only for a host's first run, and after its configuration has changed.
    fn plan(&self, settings: &Settings, _project: Option<&Path>) -> Result<SandboxConfig> {
        let endpoint = SshHost::destination(settings)?.endpoint();
        let mut shape = std::collections::BTreeMap::new();
        for key in ["ssh_shell", "cwd"] {
            shape.extend(settings.text(key)?.map(|value| (key.into(), value)));
        }
        Ok(SandboxConfig { endpoint, shape, network: true, ..SandboxConfig::default() })
    }

    fn given_variables(&self, settings: &Settings) -> Result<Env> {
        let mut given = environment::set(&SshHost::destination(settings)?.options);
        // It is for a terminal, which most runs lack.
        given.remove("TERM");
        Ok(given)
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        tell_what_is_left_out(&SshHost::destination(&context.settings)?, context)?;
        Ok(Arc::new(Pool::new(&context.settings, script(context, "enter", &spec.id)?, None)?))
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, _: &Handle) -> Resumed {
        self.create(context, spec).await.map(Some)
    }

    async fn find(&self, context: &Context) -> Result<Vec<Found>> {
        let listing = manage(context, "list", "").await?;
        // The account's start-up files may print lines of their own.
        let marks = listing.lines().filter_map(|line| line.strip_prefix("sandbox ")?.split_once(' '));
        let found = marks.map(|(id, state)| Found {
            id: id.to_owned().into(),
            state: if state == "running" { SandboxState::Running } else { SandboxState::Stopped },
            handle: Handle::new(),
            is_disposable: !listing.lines().any(|line| line.strip_prefix("mirror ") == Some(id)),
        });
        Ok(found.collect())
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        manage(context, "stop", &spec.id).await.map(|_| handle.clone())
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, _: &Handle) -> Result<()> {
        manage(context, "remove", id).await.map(drop)
    }
}

fn tell_what_is_left_out(host: &SshHost, context: &Context) -> Result<()> {
    let notices = [unsupported::for_runs(&host.options), environment::unsent(host)?];
    notices.into_iter().flatten().for_each(|notice| context.person.notice(notice));
    Ok(())
}

fn script(context: &Context, verb: &str, id: &str) -> Result<Vec<String>> {
    // With the endpoint in it, hosts that share a home do not see each other's marks.
    let endpoint = SshHost::destination(&context.settings)?.endpoint();
    let owner = short_digest(&[context.places.owner.as_bytes(), endpoint.as_bytes()]);
    Ok(["sh", "-c", &SCRIPT, "sh", verb, &owner, id].map(String::from).into())
}

/// Runs one of the script's verbs, and returns what it printed.
async fn manage(context: &Context, verb: &str, id: &str) -> Result<String> {
    let mut process =
        Pool::new(&context.settings, script(context, verb, id)?, None)?.start(context, &[], None).await?;
    let (mut stdout, mut stderr) = (String::new(), String::new());
    let reading = async {
        while let Some(chunk) = process.next().await {
            let text = if chunk.stream == Stream::Stdout { &mut stdout } else { &mut stderr };
            text.push_str(&String::from_utf8_lossy(&chunk.bytes));
        }
    };
    let _ = tokio::time::timeout(std::time::Duration::from_secs(60), reading).await;
    if process.exit_code == Some(0) {
        return Ok(stdout);
    }
    let cause = stderr.lines().last().unwrap_or("no answer");
    Err(failure!(Unavailable, "Could not {verb} sandboxes on the SSH host: {cause}. Try again."))
}
