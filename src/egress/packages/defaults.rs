//! Asks package managers and their indexes for the addresses that no setting names, and remembers them.

use std::collections::{BTreeMap, HashMap};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

use super::settings::addresses_in;
use crate::config::Env;
use crate::http::Route;
use crate::ids::short_digest;
use crate::state::{StateDirs, Store, locked};

const FORMAT_VERSION: u32 = 1;
const DEADLINE: Duration = Duration::from_secs(15);
const MOST_REMEMBERED: usize = 200;

/// Addresses, by a digest of the program and of what it was asked.
type Stored = BTreeMap<String, Vec<String>>;
type Addresses = Shared<BoxFuture<'static, Vec<String>>>;

/// What programs have said, which takes them up to a second.
pub struct Defaults {
    store: Arc<Store<Stored>>,
    asked: Mutex<HashMap<String, Addresses>>,
}

impl Defaults {
    pub fn new(places: &StateDirs) -> Self {
        Self {
            store: Store::new(places.host.join("packages.json"), FORMAT_VERSION).into(),
            asked: Mutex::default(),
        }
    }

    pub(super) fn recall(
        &self,
        question: &str,
        is_stored: bool,
        asking: BoxFuture<'static, Vec<String>>,
    ) -> Addresses {
        let (key, store) = (short_digest(&[question.as_bytes()]), self.store.clone());
        let mut asked = locked(&self.asked);
        let entry = asked.entry(key.clone()).or_insert_with(|| {
            if let Some(known) = store.read().ok().and_then(|mut all| all.remove(&key)) {
                return std::future::ready(known).boxed().shared();
            }
            // It is seen through even if another answers first.
            let asking = tokio::spawn(async move {
                let found = tokio::time::timeout(DEADLINE, asking).await.unwrap_or_default();
                if is_stored && !found.is_empty() {
                    let _ = store.update(|all| {
                        if all.len() >= MOST_REMEMBERED {
                            all.clear();
                        }
                        all.insert(key, found.clone());
                    });
                }
                found
            });
            asking.map(Result::unwrap_or_default).boxed().shared()
        });
        entry.clone()
    }
}

pub async fn printed_by(script: &'static str, env: Env) -> Vec<String> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", script]).env_clear().envs(env).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
    let printed = shell.output().await.map(|output| output.stdout).unwrap_or_default();
    addresses_in(&String::from_utf8_lossy(&printed)).collect()
}

pub async fn downloads_of(index: String, route: Route) -> Vec<String> {
    let asking = async {
        let answer =
            route.client().ok()?.get(format!("{}/config.json", index.trim_end_matches('/'))).send().await;
        Some(addresses_in(answer.ok()?.json::<serde_json::Value>().await.ok()?["dl"].as_str()?).collect())
    };
    asking.await.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn version_1_of_the_stored_defaults_opens() {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/stored/packages-v1.json");
        let stored = Store::<Stored>::new(fixture, FORMAT_VERSION).read().unwrap();
        assert_eq!(stored["0123456789ab"][1], "https://files.example.com");
    }
}
