//! Runs a kubeconfig's login program. `kube` would do so in the daemon's environment, with no time limit.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecAuthCluster, ExecConfig, ExecInteractiveMode};
use serde_json::{Value, json};
use tokio::process::Command;

use super::kubeconfig::Target;
use crate::config::Env;
use crate::failure::{OrFail, Result, bail, failed_to, failure};
use crate::providers::process::{exit_code, find_program};
use crate::text::{clipped, span, visible};

/// Long enough to log in through a browser.
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// A user whose credentials need no program, and when they expire.
pub async fn log_in(target: &Target, env: &Env) -> Result<(AuthInfo, Option<Timestamp>)> {
    let mut user = target.user.clone();
    if let Some(provider) = user.auth_provider.as_ref().filter(|provider| provider.name != "oidc") {
        bail!(
            NeedsSetup,
            "The auth-provider `{}` in your kubeconfig is not supported. Change to its exec login.",
            visible(&provider.name)
        );
    }
    // As for `kubectl`, a token outranks the program.
    let Some(exec) = user.exec.take().filter(|_| user.token.is_none() && user.token_file.is_none()) else {
        return Ok((user, None));
    };
    let status = run(&exec, target, env).await?;
    let encoded = |key: &str| status[key].as_str().map(|pem| BASE64_STANDARD.encode(pem));
    user.token = status["token"].as_str().map(Into::into);
    match encoded("clientCertificateData").zip(encoded("clientKeyData")) {
        Some((certificate, key)) => {
            (user.client_certificate_data, user.client_key_data) = (Some(certificate), Some(key.into()));
        }
        None if user.token.is_some() => {}
        None => bail!(
            NeedsSetup,
            "The login program `{}` gave no credential. Try it with `kubectl`.",
            name(&exec)
        ),
    }
    Ok((user, status["expirationTimestamp"].as_str().and_then(|time| time.parse().ok())))
}

pub fn program(exec: &ExecConfig, env: &Env) -> Result<PathBuf> {
    find_program(exec.command.as_deref().unwrap_or_default(), env).ok_or_else(|| {
        let advice = exec.install_hint.as_deref().map_or("Install it, or add it to PATH.".into(), one_line);
        failure!(NeedsSetup, "Your kubeconfig's login program `{}` was not found. {advice}", name(exec))
    })
}

/// The `status` of the ExecCredential that it prints.
async fn run(exec: &ExecConfig, target: &Target, env: &Env) -> Result<Value> {
    let name = name(exec);
    if exec.interactive_mode == Some(ExecInteractiveMode::Always) {
        bail!(
            NeedsSetup,
            "The login program `{name}` needs a terminal. Set its interactiveMode to IfAvailable."
        );
    }
    let mut request =
        json!({"apiVersion": exec.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    if exec.provide_cluster_info {
        let cluster =
            ExecAuthCluster::try_from(&target.cluster).or_fail("read the cluster's certificate authority")?;
        request["spec"]["cluster"] = json!(cluster);
    }
    let program = program(exec, env)?;
    let own =
        exec.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value")));
    let mut command = Command::new(&program);
    command.args(exec.args.iter().flatten()).env_clear().envs(env).envs(own);
    command.env("KUBERNETES_EXEC_INFO", request.to_string()).stdin(Stdio::null()).kill_on_drop(true);
    let Ok(output) = tokio::time::timeout(TIME_LIMIT, command.output()).await else {
        bail!(
            NeedsSetup,
            "The login program `{name}` gave no answer in {}. Log in with `kubectl`, then try again.",
            span(TIME_LIMIT)
        );
    };
    let output = output.map_err(failed_to("start", &program))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        let cause = said.trim().lines().last().map_or(format!("code {}", exit_code(output.status)), one_line);
        bail!(
            NeedsSetup,
            "The login program `{name}` failed ({cause}). Log in with `kubectl`, then try again."
        );
    }
    let reply: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    Ok(reply["status"].clone())
}

fn name(exec: &ExecConfig) -> String {
    visible(exec.command.as_deref().unwrap_or_default()).into()
}

fn one_line(text: &str) -> String {
    clipped(&visible(&text.split_whitespace().collect::<Vec<_>>().join(" ")), 300)
}
