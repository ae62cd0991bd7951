//! A host that another provider logs in to, which a key of that provider's names.

use std::sync::Arc;

use async_trait::async_trait;

use super::connection::Connection;
use super::host::SshHost;
use super::pool::Pool;
use super::{JUMP_PASSWORD, PASSPHRASE, PASSWORD};
use crate::config::{BACKENDS, Overrides, Settings, Source};
use crate::failure::{Failure, Result};
use crate::provider_api::{Check, Context, Launch, Process, Sandbox, Transport};

/// What was set for one host, and must not be tried on another.
const OF_ONE_HOST: [&str; 5] = ["ssh_user", "ssh_port", "ssh_key", "ssh_password_from", PASSWORD];

pub struct LoginNode {
    key: &'static str,
    pool: Pool,
}

impl LoginNode {
    /// It connects at its first launch.
    pub fn new(settings: &Settings, key: &'static str) -> Result<Self> {
        Ok(Self { key, pool: Pool::new(settings, Vec::new(), None)? })
    }

    /// Connects now, and adds a row to `checks` for each step.
    pub async fn open(context: &Context, key: &'static str, checks: &mut Vec<Check>) -> Result<Self> {
        let opening = async {
            let host = SshHost::destination(&as_ssh(&context.settings, key)?)?;
            Connection::open(&host, &*context.person, checks).await
        };
        let connection = opening.await.map_err(|failure| naming(key, failure));
        for check in checks {
            check.result = check.result.clone().map_err(|failure| naming(key, failure));
        }
        Ok(Self { key, pool: Pool::new(&context.settings, Vec::new(), Some(connection?))? })
    }

    /// `me@login1`, without asking OpenSSH.
    pub fn label(settings: &Settings, key: &str) -> Result<String> {
        let address = SshHost::address(&as_ssh(settings, key)?).map_err(|failure| naming(key, failure))?;
        Ok(address.user.map(|user| user + "@").unwrap_or_default() + &address.host)
    }

    pub fn endpoint(settings: &Settings, key: &str) -> Result<String> {
        let host = SshHost::destination(&as_ssh(settings, key)?).map_err(|failure| naming(key, failure))?;
        Ok(host.endpoint())
    }
}

#[async_trait]
impl Sandbox for LoginNode {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    async fn launch(&self, context: &Context, launch: Launch) -> Result<Process> {
        let context = Context { settings: as_ssh(&context.settings, self.key)?, ..context.clone() };
        self.pool.launch(&context, launch).await.map_err(|failure| naming(self.key, failure))
    }
}

/// The settings with `key` as `ssh_host`. Where that names another host, only this backend's own `ssh_` keys apply.
fn as_ssh(settings: &Settings, key: &str) -> Result<Settings> {
    let host = settings.text(key)?.unwrap_or_default();
    let is_another = settings.text("ssh_host")?.is_some_and(|other| other != host);
    let is_own = |key: &str| {
        settings.find(key).is_some_and(|it| it.source == Source::Override || it.name.starts_with(BACKENDS))
    };
    let mut overrides = Overrides::from([("ssh_host".into(), host)]);
    for key in OF_ONE_HOST.into_iter().chain([PASSPHRASE, JUMP_PASSWORD]) {
        let applies = !is_another || !OF_ONE_HOST.contains(&key) || is_own(key);
        overrides.insert(key.into(), settings.variable(key).filter(|_| applies).unwrap_or_default());
    }
    Ok(settings.config().settings(settings.backend(), Arc::new(settings.env().clone()), &overrides))
}

fn naming(key: &str, failure: Failure) -> Failure {
    let message = failure.message.replace("ssh_host, ssh_port", key).replace("ssh_host", key);
    Failure { message, ..failure }
}
