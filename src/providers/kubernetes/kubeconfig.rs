//! Which cluster, user and namespace the caller's kubeconfig leads to.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use kube::config::{AuthInfo, Cluster, Kubeconfig};

use super::description::{CONTEXT, NAMESPACE};
use crate::config::{Settings, expand_tilde};
use crate::failure::{Failure, Result, bail, failure};
use crate::helper::files::read_start;
use crate::http::plain_url;
use crate::provider_api::Handle;
use crate::state::locked;
use crate::text::{some_of, suggestion, visible};

const LARGEST_FILE: u64 = 16 << 20;
const MOST_CACHED_FILES: usize = 32;

#[derive(Clone)]
pub struct Target {
    pub context: String,
    pub namespace: String,
    /// Safe to show and to store.
    pub server: String,
    pub cluster: Cluster,
    pub user: AuthInfo,
}

impl Target {
    pub fn of(settings: &Settings) -> Result<Self> {
        Self::named(settings, settings.text(CONTEXT)?, settings.text(NAMESPACE)?)
    }

    /// Where a sandbox was made, though the current context may have changed since.
    pub fn of_handle(settings: &Settings, handle: &Handle) -> Result<Self> {
        let Some(endpoint) = handle.get("endpoint") else { return Self::of(settings) };
        let recorded =
            || Self::named(settings, handle.get("context").cloned(), handle.get("namespace").cloned());
        let is_there = |target: &Self| target.endpoint() == *endpoint;
        Self::of(settings).ok().filter(is_there).or_else(|| recorded().ok().filter(is_there)).ok_or_else(|| {
            failure!(
                NeedsSetup,
                "The sandbox is at {endpoint}, where your kubeconfig no longer leads. Set {CONTEXT} to a context \
                 that does."
            )
        })
    }

    pub fn endpoint(&self) -> String {
        format!("{}/{}", self.server, self.namespace)
    }

    pub fn handle(&self) -> Handle {
        let entries =
            [("endpoint", &self.endpoint()), ("context", &self.context), ("namespace", &self.namespace)];
        entries.map(|(key, value)| (key.into(), value.clone())).into()
    }

    /// As for `kubectl`, the first file that has a name or a current context decides.
    fn named(settings: &Settings, context: Option<String>, namespace: Option<String>) -> Result<Self> {
        let files = files(settings)?;
        let contexts = || files.iter().flat_map(|file| &file.contexts);
        let current =
            || files.iter().find_map(|file| file.current_context.clone().filter(|it| !it.is_empty()));
        let Some(name) = context.or_else(current) else {
            bail!(NeedsSetup, "Your kubeconfig has no current context. Set {CONTEXT}.");
        };
        let shown = visible(&name);
        let Some(context) = contexts().find(|it| it.name == name).and_then(|it| it.context.as_ref()) else {
            let names: Vec<_> = contexts().map(|it| visible(&it.name)).collect();
            let hint = match suggestion(&name, names.iter().map(AsRef::as_ref)) {
                hint if hint.is_empty() && !names.is_empty() => format!(" It has {}.", some_of(&names, 5)),
                hint => hint,
            };
            bail!(NeedsSetup, "Your kubeconfig has no context `{shown}`.{hint} Correct {CONTEXT}.");
        };
        let lacking = |what: &str| {
            failure!(NeedsSetup, "Your kubeconfig lacks the {what} of the context `{shown}`. Add it.")
        };
        let cluster = files.iter().flat_map(|file| &file.clusters).find(|it| it.name == context.cluster);
        let cluster = cluster.and_then(|it| it.cluster.clone()).ok_or_else(|| lacking("cluster"))?;
        let user = match context.user.as_ref().filter(|user| !user.is_empty()) {
            Some(user) => {
                let found = files.iter().flat_map(|file| &file.auth_infos).find(|it| it.name == *user);
                found.ok_or_else(|| lacking("user"))?.auth_info.clone().unwrap_or_default()
            }
            None => AuthInfo::default(),
        };
        let server = cluster.server.as_deref().ok_or_else(|| lacking("server"))?;
        let server = plain_url(&format!("The server of the context `{shown}`"), server, "https://host:6443")?;
        let namespace = namespace.or_else(|| context.namespace.clone().filter(|it| !it.is_empty()));
        let namespace = namespace.unwrap_or_else(|| "default".into());
        if !namespace.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
            bail!(
                NeedsSetup,
                "`{}` cannot name a namespace. Give {NAMESPACE} only lower-case letters, digits and hyphens.",
                visible(&namespace)
            );
        }
        Ok(Self { context: name, namespace, server, cluster, user })
    }
}

fn files(settings: &Settings) -> Result<Vec<Arc<Kubeconfig>>> {
    let listed = settings.variable("KUBECONFIG").unwrap_or_else(|| "~/.kube/config".into());
    let mut files = Vec::new();
    for path in listed.split(':').filter(|path| !path.is_empty()) {
        let directory = Path::new(settings.env().get("PWD").map_or("/", String::as_str));
        files.extend(read(&directory.join(expand_tilde(path, settings.env())?))?);
    }
    if files.is_empty() {
        bail!(
            NeedsSetup,
            "There is no kubeconfig at {}. Log in to a cluster, or set KUBECONFIG.",
            visible(&listed)
        );
    }
    Ok(files)
}

/// Every run comes here, so a file is parsed only when its content has changed.
fn read(path: &Path) -> Result<Option<Arc<Kubeconfig>>> {
    type Parsed = (Vec<u8>, Arc<Kubeconfig>);
    static FILES: Mutex<BTreeMap<PathBuf, Parsed>> = Mutex::new(BTreeMap::new());
    let content = match read_start(path, LARGEST_FILE) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| Failure::file("read the kubeconfig", path, &error))?,
    };
    let mut files = locked(&FILES);
    if let Some((_, file)) = files.get(path).filter(|(known, _)| *known == content) {
        return Ok(Some(file.clone()));
    }
    // The parser's own message quotes the file, which holds credentials.
    let file = Arc::new(Kubeconfig::read_from(path).map_err(|_| {
        failure!(NeedsSetup, "{} is not a valid kubeconfig. `kubectl config view` says why.", path.display())
    })?);
    if files.len() >= MOST_CACHED_FILES {
        files.clear();
    }
    files.insert(path.into(), (content, file.clone()));
    Ok(Some(file))
}
