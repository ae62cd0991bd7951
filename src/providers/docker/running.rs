//! A running container, as the engine holds it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use bollard::query_parameters::EventsOptions;
use futures_util::StreamExt;
use jiff::Timestamp;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use super::api::Api;
use super::capture;
use super::container::Container;
use super::limits::Limits;
use super::user::{Login, PLAIN_KEY, User};
use crate::config::Settings;
use crate::config::network::NETWORK;
use crate::failure::{Failure, Result, failure};
use crate::provider_api::{
    Context, Handle, Launch, Process, Restart, Sandbox, SandboxSpec, Shortage, Transport, mounted_directory,
};
use crate::providers::entry::Entry;

/// An image may have changed between the last look at it and the start of the watch.
const LOOK_BACK_SECONDS: i64 = 10;

pub struct Running {
    container: Container,
    login: Login,
    entry: Entry,
    workdir: Option<String>,
    limits: Limits,
    have_images_changed: Arc<AtomicBool>,
    _watch: AbortOnDropHandle<()>,
}

impl Running {
    /// `details` are the engine's description of the container.
    pub async fn open(
        container: Container,
        details: &Value,
        context: &Context,
        spec: &SandboxSpec,
    ) -> Result<Arc<dyn Sandbox>> {
        let have_images_changed = Arc::new(AtomicBool::new(false));
        let _watch = AbortOnDropHandle::new(tokio::spawn(watch_images(
            container.api.clone(),
            have_images_changed.clone(),
        )));
        let user = User::of(details);
        let capturing = async {
            if spec.plan.shape.contains_key(NETWORK) {
                capture::install(&container, details).await
            } else {
                Ok(())
            }
        };
        let (login, entry, captured) =
            tokio::join!(user.log_in(&container, details, context), Entry::of(context, spec), capturing);
        captured?;
        let workdir =
            mounted_directory(&context.settings, &spec.plan.mounts)?.filter(|_| spec.project.is_none());
        Ok(Arc::new(Self {
            container,
            login: login?,
            entry,
            workdir,
            limits: Limits::default(),
            have_images_changed,
            _watch,
        }))
    }
}

/// Listening spares each run a question to the engine. Without it, a change shows at the next connection.
async fn watch_images(api: Api, have_changed: Arc<AtomicBool>) {
    let options = EventsOptions {
        since: Some((Timestamp::now().as_second() - LOOK_BACK_SECONDS).to_string()),
        until: None,
        filters: Some([("type".into(), vec!["image".into()])].into()),
    };
    let mut events = std::pin::pin!(api.docker.events(Some(options)));
    while let Some(Ok(_)) = events.next().await {
        have_changed.store(true, Ordering::Relaxed);
    }
}

#[async_trait]
impl Sandbox for Running {
    fn transport(&self) -> Transport {
        Transport::Stream
    }

    async fn launch(&self, _: &Context, launch: Launch) -> Result<Process> {
        let Login { account, prefix, more_path, .. } = &self.login;
        let argv = [prefix.clone(), self.entry.wrap(launch.argv, more_path)].concat();
        self.container.exec(Launch { argv, ..launch }, account).await
    }

    fn handle(&self) -> Handle {
        self.container.api.endpoint.handle(&self.container.id)
    }

    fn workdir(&self, _: &Settings) -> Result<Option<String>> {
        Ok(self.workdir.clone())
    }

    async fn explain(&self, failure: Failure) -> Failure {
        match self.container.fate().await {
            Some(fate) => fate,
            None if self.limits.has_killed(&self.container).await == Some(true) => {
                failure!(Gone, "{failure} The sandbox has run out of memory: raise container_memory.")
            }
            None => failure,
        }
    }

    async fn explain_shortage(&self, _: &Context, shortage: Shortage) -> Option<String> {
        self.limits.explain(&self.container, shortage).await
    }

    fn take_news(&self) -> bool {
        self.have_images_changed.swap(false, Ordering::Relaxed)
    }

    async fn refresh(&self, context: &Context, _: &SandboxSpec) -> Result<Option<Restart>> {
        let is_stale = self
            .login
            .was_plain
            .zip(context.settings.flag(PLAIN_KEY).ok())
            .is_some_and(|(was, is)| was != is);
        Ok(is_stale.then(|| Restart { reason: format!("{PLAIN_KEY} has changed."), is_urgent: false }))
    }
}
