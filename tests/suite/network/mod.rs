//! A sandbox's network: questions, rules, packages, proxies, secrets and ports.

mod asking;
mod packages;
mod ports;
mod proxies;
mod screens;
mod secrets;
mod settings;
mod walls;
mod world;

use serde_json::Value;

use crate::support::Scratch;

/// An ordinary user with no config at all.
fn jail() -> Scratch {
    Scratch::ordinary().with_rig("jail").without_env("TERMINAL_ENV")
}

fn docker() -> Scratch {
    container("docker").env("TERMINAL_DOCKER_IMAGE", "rig-python")
}

fn podman() -> Scratch {
    container("podman")
}

fn container(rig: &str) -> Scratch {
    let scratch =
        Scratch::new().with_rig(rig).env("TERMINAL_ENV", "docker").without_env("TERMINAL_DOCKER_NETWORK");
    scratch.with_network("")
}

/// Prints a page, or else why not. It is all that the containers' image has.
fn fetch(url: &str) -> String {
    let script = "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode(), end='')";
    format!("python3 -c \"{script}\" {url}")
}

impl Scratch {
    /// Replaces the config with these keys under `hermes_sandbox`. The network asks, unless they say otherwise.
    fn with_network(&self, keys: &str) -> Self {
        let mode = if keys.contains("network:") { "" } else { "network: ask, " };
        self.config(format!("approvals: {{mode: off}}\nhermes_sandbox: {{{mode}{keys}}}"))
    }

    #[track_caller]
    fn result_of(&self, script: &str) -> Value {
        self.exec(&["--json"], script).json()
    }

    /// Each logged connection and how it ended.
    fn connections(&self) -> Vec<String> {
        let entries = self.listing(&["log"]).into_iter().filter(|entry| entry["parent_run_id"].is_string());
        entries
            .map(|it| format!("{} {}", it["command"].as_str().unwrap(), it["status"].as_str().unwrap()))
            .collect()
    }
}
