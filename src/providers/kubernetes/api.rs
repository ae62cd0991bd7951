//! Requests to the API server, in plain JSON, and the wording of its refusals.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Method, Request};
use jiff::{SignedDuration, Timestamp};
use kube::client::Connection;
use kube::{Client, Error};
use serde_json::{Value, json};

use super::description::NAMESPACE;
use super::kubeconfig::Target;
use super::status::quoted;
use super::{client, login};
use crate::config::{Settings, stamp};
use crate::failure::{Failure, FailureKind, OrFail, Result, failure};
use crate::http::Route;
use crate::ids::short_digest;
use crate::state::locked;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_TRIES: u32 = 6;
const MOST_CACHED_LOGINS: usize = 16;
/// A credential is not used this close to its end.
const MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// Locked during a login, so that callers who come together log in once.
type Login = tokio::sync::Mutex<Option<(Client, Option<Timestamp>)>>;

#[derive(Clone)]
pub struct Api {
    pub target: Arc<Target>,
    settings: Settings,
    login: Arc<Login>,
}

impl Api {
    /// Callers share a login only if all that it could depend on is the same.
    pub fn new(target: Target, settings: &Settings) -> Self {
        static LOGINS: Mutex<BTreeMap<String, Arc<Login>>> = Mutex::new(BTreeMap::new());
        let (Target { cluster, user, .. }, route) = (&target, Route::of(settings));
        let files = [&cluster.certificate_authority, &user.client_certificate, &user.client_key];
        let stamps = files.map(|path| stamp(path.as_ref()?.as_ref()));
        let mut env = user.exec.as_ref().map(|_| settings.env().clone()).unwrap_or_default();
        env.retain(|name, _| !["PWD", "OLDPWD", "SHLVL", "_"].contains(&name.as_str()));
        let mut inputs =
            json!([cluster, user, stamps, env, route.http_proxy, route.https_proxy, route.no_proxy]);
        inputs.sort_all_objects();
        let mut logins = locked(&LOGINS);
        if logins.len() >= MOST_CACHED_LOGINS {
            logins.retain(|_, login| Arc::strong_count(login) > 1);
        }
        let login = logins.entry(short_digest(&[inputs.to_string().as_bytes()])).or_default().clone();
        Self { target: target.into(), settings: settings.clone(), login }
    }

    /// `path` is under the namespace, unless it starts with `/`. `None` when there is no such object.
    pub async fn get(&self, step: &str, path: &str) -> Result<Option<Value>> {
        self.call_if_there(step, Method::GET, path, None).await
    }

    pub async fn list(&self, step: &str, path: &str) -> Result<Vec<Value>> {
        let list = self.get(step, path).await?.unwrap_or_default();
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    pub async fn post(&self, step: &str, path: &str, object: &Value) -> Result<Value> {
        let reply = self.call(step, Method::POST, path, Some(object)).await?;
        reply.map_err(|error| self.failure(step, &error))
    }

    /// One that is already gone is no error.
    pub async fn delete(&self, step: &str, path: &str) -> Result<()> {
        self.call_if_there(step, Method::DELETE, path, None).await.map(drop)
    }

    /// Opens a WebSocket to a pod. A refusal that may mean that the pod has ended is of kind `Gone`.
    pub async fn connect(&self, step: &str, path: &str) -> Result<Connection> {
        let request = self.request(Method::GET, path, None)?;
        let reply = self.send(step, |client| {
            let request = request.clone();
            async move { client.connect(request).await }
        });
        reply.await?.map_err(|error| match (code(&error), self.failure(step, &error)) {
            (Some(400 | 404 | 500), failure) => Failure { kind: FailureKind::Gone, ..failure },
            (_, failure) => failure,
        })
    }

    async fn call_if_there(
        &self,
        step: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Option<Value>> {
        match self.call(step, method, path, body).await? {
            Ok(object) => Ok(Some(object)),
            // A bare 404 comes from something that is not the API server, and proves nothing gone.
            Err(Error::Api(status)) if status.reason == "NotFound" => Ok(None),
            Err(error) => Err(self.failure(step, &error)),
        }
    }

    async fn call(
        &self,
        step: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Result<Value, Error>> {
        let request = self.request(method, path, body)?;
        let reply =
            self.send(step, |client| {
                let request = request.clone();
                async move {
                    serde_json::from_str(&client.request_text(request).await?).map_err(Error::SerdeError)
                }
            });
        reply.await
    }

    fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Request<Vec<u8>>> {
        let path = match path.starts_with('/') {
            true => path.into(),
            false => format!("/api/v1/namespaces/{}/{path}", self.target.namespace),
        };
        (Request::builder().method(method).uri(path))
            .header("content-type", "application/json")
            .header("user-agent", concat!("hermes-sandbox/", env!("CARGO_PKG_VERSION")))
            .body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())
            .or_fail("make a request to the cluster")
    }

    /// Repeats only what the server says that it did not carry out.
    async fn send<T, F>(&self, step: &str, attempt: impl Fn(Client) -> F) -> Result<Result<T, Error>>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut tries = 1;
        loop {
            let Ok(reply) = tokio::time::timeout(TIME_LIMIT, attempt(self.client().await?)).await else {
                return Err(self.unreachable(step, "it did not answer in time"));
            };
            match &reply {
                Err(Error::Api(status)) if status.code == 401 && tries == 1 => {
                    *self.login.lock().await = None
                }
                // Pods that are made together conflict over their namespace's quota.
                Err(Error::Api(status))
                    if (status.code == 429 || status.reason == "Conflict") && tries < MOST_TRIES =>
                {
                    tokio::time::sleep(Duration::from_millis(100 << tries)).await;
                }
                _ => return Ok(reply),
            }
            tries += 1;
        }
    }

    /// Logs in if need be.
    pub async fn client(&self) -> Result<Client> {
        let mut login = self.login.lock().await;
        let is_fresh = |expiry: &Option<Timestamp>| {
            expiry.is_none_or(|end| end.duration_since(Timestamp::now()) > MARGIN)
        };
        if let Some((client, _)) = login.as_ref().filter(|(_, expiry)| is_fresh(expiry)) {
            return Ok(client.clone());
        }
        // The file may hold a newer credential by now.
        let newer = Target::of_handle(&self.settings, &self.target.handle());
        let target =
            newer.as_ref().ok().filter(|it| it.context == self.target.context).unwrap_or(&self.target);
        let (user, expiry) = login::log_in(target, self.settings.env()).await?;
        let client = client::build(target, user, &Route::of(&self.settings))?;
        *login = Some((client.clone(), expiry));
        Ok(client)
    }

    /// `step` completes "Could not …".
    fn failure(&self, step: &str, error: &Error) -> Failure {
        let Error::Api(status) = error else {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
            return self.unreachable(step, &causes.last().map(ToString::to_string).unwrap_or_default());
        };
        let said = quoted(&status.message);
        let (kind, advice) = match status.code {
            401 => (FailureKind::NeedsSetup, "Log in to the cluster again.".into()),
            403 if said.contains("exceeded quota") => (
                FailureKind::Quota,
                "Remove a sandbox, or lower container_cpu, container_memory or container_disk.".into(),
            ),
            403 if said.contains(" cannot ") => (
                FailureKind::NeedsSetup,
                format!("Check {NAMESPACE}, or ask for the role in docs/kubernetes.md."),
            ),
            404 if said.starts_with("namespaces ") => {
                (FailureKind::NeedsSetup, format!("Create it, or correct {NAMESPACE}."))
            }
            400 | 403 | 422 if step.starts_with("create") => {
                (FailureKind::NeedsSetup, "Change the backend's settings or its pod template to suit.".into())
            }
            _ => (FailureKind::Unavailable, "Try again, or check the cluster with `kubectl`.".to_owned()),
        };
        Failure::of(kind, format!("Could not {step}: {said}. {advice}"))
    }

    fn unreachable(&self, step: &str, cause: &str) -> Failure {
        let (server, cause) = (&self.target.server, quoted(cause));
        failure!(
            Unavailable,
            "Could not {step} at {server}: {cause}. Check your network and your kubeconfig."
        )
    }
}

fn code(error: &Error) -> Option<u16> {
    if let Error::Api(status) = error { Some(status.code) } else { None }
}
