//! A plugin's provider. Each of its sandboxes has a process of its own, from `open` to `close`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Plugin;
use super::process::PluginProcess;
use super::sandbox::PluginSandbox;
use crate::config::{Env, Settings, common_fields, secrets};
use crate::failure::{Failure, FailureKind, Result, failure};
use crate::ids::SandboxId;
use crate::provider_api::{
    Check, Context, Description, Handle, Probe, Provider, Resumed, Sandbox, SandboxConfig, SandboxSpec,
    UNLISTED, configured_directory,
};
use crate::providers::common::announce;
use crate::state::locked;

const OPEN_LIMIT: Duration = Duration::from_secs(600);
/// For `check` and `close`, and for cleaning up once stdin has closed.
const CALL_LIMIT: Duration = Duration::from_secs(60);
const SIZES: [&str; 3] = ["container_cpu", "container_memory", "container_disk"];
/// The keys of our handle: the plugin's own handle as JSON, and a mark.
const OWN_HANDLE: &str = "handle";
const PERSISTENT: &str = "persistent";

pub struct PluginProvider {
    pub plugin: Arc<Plugin>,
    /// Its name in the protocol, which lacks any `-plugin` that we add.
    pub own_name: String,
    pub description: Arc<Description>,
}

impl PluginProvider {
    /// With a form's unsaved values too.
    fn environment(&self, settings: &Settings) -> Env {
        let mut env = self.plugin.environment(settings.env());
        let fields = self.description.fields.iter();
        let own = fields.filter(|field| field.is_variable() && !self.plugin.withheld.contains(&field.key));
        env.extend(own.filter_map(|field| Some((field.key.clone(), settings.variable(&field.key)?))));
        env
    }

    async fn start(&self, settings: &Settings, parting: Duration) -> Result<PluginProcess> {
        let (host, names) = self.plugin.start(&self.environment(settings), parting).await?;
        if names.contains(&self.own_name) {
            return Ok(host);
        }
        let (plugin, names) = (&self.plugin.manifest.name, names.join(", "));
        Err(failure!(NeedsSetup, "The plugin {plugin} provides {names}. Choose that backend."))
    }

    /// Makes the sandbox, or attaches to the one that `handle` leads to.
    async fn open(
        &self,
        context: &Context,
        id: &SandboxId,
        mut handle: Handle,
    ) -> Result<(PluginProcess, Handle)> {
        let settings = &context.settings;
        let mut values = Map::new();
        for field in common_fields()
            .iter()
            .filter(|it| !it.is_ours)
            .chain(&self.description.fields)
            .filter(|it| !it.is_variable())
        {
            let typed = settings.find(&field.key).and_then(|found| field.kind.check(&found.value).ok());
            values.extend(typed.map(|value| (field.key.clone(), value)));
        }
        values.insert("container_persistent".into(), handle.contains_key(PERSISTENT).into());
        let params = json!({
            "provider": self.own_name,
            "sandbox": format!("hs-{id}"),
            "cwd": configured_directory(settings)?,
            "settings": values,
            "handle": handle.get(OWN_HANDLE).and_then(|text| serde_json::from_str::<Value>(text).ok()),
        });
        let host = self.start(settings, CALL_LIMIT).await?;
        keep_own_handle(&mut handle, &host.call::<Value>("open", params, OPEN_LIMIT).await?);
        Ok((host, handle))
    }

    async fn connect(&self, context: &Context, id: &SandboxId, handle: Handle) -> Result<Arc<dyn Sandbox>> {
        announce(context, format!("Starting a sandbox on {}", self.description.title));
        let unwanted = self.unwanted(&context.settings)?;
        let (host, mut handle) = self.open(context, id, handle).await?;
        handle.insert(UNLISTED.into(), String::new());
        let host = Arc::new(host);
        locked(&self.plugin.shared.open).insert(id.clone(), host.clone());
        Ok(Arc::new(PluginSandbox { host, handle, unwanted }))
    }

    /// The variables of the plugin's process that a command must not get from it.
    fn unwanted(&self, settings: &Settings) -> Result<Vec<String>> {
        let mut names = self.plugin.secrets.clone();
        if !self.description.is_remote {
            let allowed = secrets::inherited(settings, &names, secrets::Inheritance::LessSecrets)?;
            names.extend(self.environment(settings).into_keys().filter(|name| !allowed.contains_key(name)));
        }
        Ok(names)
    }

    fn take_host(&self, id: &SandboxId) -> Option<Arc<PluginProcess>> {
        locked(&self.plugin.shared.open).remove(id).filter(|host| host.is_alive())
    }

    /// A sandbox whose process is gone is opened again first, as only the plugin can reach it.
    async fn close(&self, context: &Context, id: &SandboxId, old: &Handle, remove: bool) -> Result<Handle> {
        let (host, mut handle) = match self.take_host(id) {
            Some(host) => (host, old.clone()),
            None => self.open(context, id, old.clone()).await.map(|(host, it)| (Arc::new(host), it))?,
        };
        let answer: Value = host.call("close", json!({"remove": remove}), CALL_LIMIT).await?;
        if let Some(notice) = answer["notice"].as_str() {
            context.person.notice(host.quote(notice));
        }
        keep_own_handle(&mut handle, &answer);
        Ok(handle)
    }
}

fn keep_own_handle(handle: &mut Handle, answer: &Value) {
    handle.extend(answer.get(OWN_HANDLE).map(|own| (OWN_HANDLE.to_owned(), own.to_string())));
}

#[async_trait]
impl Provider for PluginProvider {
    fn describe(&self) -> Arc<Description> {
        self.description.clone()
    }

    async fn probe(&self, settings: &Settings) -> Probe {
        self.plugin.probe(&self.own_name, self.environment(settings)).await.unwrap_or_else(Probe::from)
    }

    async fn check(&self, context: &Context) -> Vec<Check> {
        #[derive(Deserialize)]
        struct Row {
            ok: bool,
            label: String,
            #[serde(default)]
            detail: String,
        }
        let asking = async {
            let host = self.start(&context.settings, Duration::ZERO).await?;
            let rows: Vec<Row> = host.call("check", json!({"provider": self.own_name}), CALL_LIMIT).await?;
            let check = |row: Row| {
                let detail = host.quote(&row.detail);
                let result = if row.ok { Ok(detail) } else { Err(failure!(NeedsSetup, "{detail}")) };
                Check::new(&host.quote(&row.label), result)
            };
            Ok::<Vec<Check>, Failure>(rows.into_iter().map(check).collect())
        };
        asking.await.unwrap_or_else(|failure| vec![Check::new("plugin", Err(failure))])
    }

    fn plan(&self, settings: &Settings, _project: Option<&Path>) -> Result<SandboxConfig> {
        let mut shape = BTreeMap::new();
        for key in SIZES.into_iter().filter(|_| self.description.is_container) {
            shape.insert(key.into(), settings.number(key)?.unwrap_or_default().to_string());
        }
        let endpoint = self.plugin.manifest.endpoint();
        Ok(SandboxConfig { endpoint, shape, network: true, ..SandboxConfig::default() })
    }

    async fn create(&self, context: &Context, spec: &SandboxSpec) -> Result<Arc<dyn Sandbox>> {
        let mark = spec.persistent.then(|| (PERSISTENT.to_owned(), String::new()));
        self.connect(context, &spec.id, mark.into_iter().collect()).await
    }

    async fn resume(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Resumed {
        if !spec.persistent {
            return Ok(None);
        }
        if let Some(lost) = self.take_host(&spec.id) {
            // It has already said that its sandbox is gone, so it may well fail to close it.
            let _ = lost.call::<Value>("close", json!({"remove": false}), CALL_LIMIT).await;
        }
        self.connect(context, &spec.id, handle.clone()).await.map(Some)
    }

    async fn stop(&self, context: &Context, spec: &SandboxSpec, handle: &Handle) -> Result<Handle> {
        self.close(context, &spec.id, handle, false).await
    }

    async fn destroy(&self, context: &Context, id: &SandboxId, handle: &Handle) -> Result<()> {
        match self.close(context, id, handle, true).await {
            Err(failure) if failure.kind == FailureKind::Gone => {
                context.person.notice(format!("{failure} Look for hs-{id} at its vendor."));
                Ok(())
            }
            closed => closed.map(drop),
        }
    }
}
