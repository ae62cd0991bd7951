//! The config that makes each common MCP client start us, with the backend and project pinned.

use serde_json::json;

use crate::client::Client;
use crate::config::secrets::{Mask, looks_secret};
use crate::config::{Config, Env, FieldKind, common_fields};
use crate::failure::{Result, failed_to, failure};
use crate::protocol::{Action, BackendRow, Target};
use crate::text::quote_all;

/// With the backends' own settings, these decide which engine or service is reached, and by what way. `SSH_AUTH_SOCK`
/// is not among them, as each login has another.
const REACHING_VARIABLES: &str = "DOCKER_HOST DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS \
    DOCKER_TLS_VERIFY DOCKER_API_VERSION HERMES_DOCKER_BINARY CONTAINER_HOST REGISTRY_AUTH_FILE XDG_RUNTIME_DIR \
    XDG_CONFIG_HOME TERMINAL_SCRATCH_DIR APPTAINER_CACHEDIR APPTAINER_TMPDIR APPTAINER_CONFIGDIR \
    SINGULARITY_CACHEDIR SINGULARITY_TMPDIR MODAL_PROFILE MODAL_ENVIRONMENT MODAL_CONFIG_PATH HTTP_PROXY HTTPS_PROXY \
    ALL_PROXY NO_PROXY SSL_CERT_FILE REQUESTS_CA_BUNDLE CURL_CA_BUNDLE KUBECONFIG";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum McpClient {
    ClaudeCode,
    ClaudeDesktop,
    Codex,
    Cursor,
    Gemini,
    Vscode,
}

/// How a client starts us.
pub struct Launch {
    program: String,
    arguments: Vec<String>,
    env: Env,
    /// Variables that are in force here, and may hold a secret.
    left_out: Vec<String>,
}

/// The caller's variables that bear on these backends: those that may be printed, and the names of the rest.
fn variables_in_force(client: &Client, rows: &[BackendRow]) -> Result<(Env, Vec<String>)> {
    let (config, env) = (Config::load(client.home())?, &client.caller.env);
    let fields = rows.iter().flat_map(|row| &row.provider.fields).chain(common_fields());
    let fields: Vec<_> = fields
        .map(|field| {
            let prefix = if field.is_variable() { "" } else { "TERMINAL_" };
            (format!("{prefix}{}", field.key.to_ascii_uppercase()), &field.kind)
        })
        .collect();
    let (mask, mut printed, mut left_out) = (Mask::new(&config, env, &[]), Env::new(), Vec::new());
    for (name, value) in
        env.iter().filter(|(name, value)| !value.is_empty() && !config.dotenv().contains_key(*name))
    {
        let kind = fields.iter().find(|(variable, _)| variable == name).map(|(_, kind)| *kind);
        if kind.is_none() && !REACHING_VARIABLES.split(' ').any(|known| known.eq_ignore_ascii_case(name)) {
            continue;
        }
        let is_ssh = value.starts_with("ssh://");
        let has_login =
            value.split_once('@').is_some_and(|(user, _)| !is_ssh || user.matches(':').count() > 1);
        let is_secret = matches!(kind, Some(FieldKind::Secret | FieldKind::Map))
            || (kind.is_none() && (has_login || looks_secret(name)))
            || mask.apply(value) != *value;
        if is_secret {
            left_out.push(name.clone());
        } else {
            printed.insert(name.clone(), value.clone());
        }
    }
    Ok((printed, left_out))
}

impl Launch {
    pub async fn pin(client: &Client, target: Target) -> Result<Self> {
        let agent = client.clone().into_agent(target.backend);
        let rows: Vec<BackendRow> = agent.call(Action::Backends { check: false, only: None }).await?;
        let (mut env, left_out) = variables_in_force(client, &rows)?;
        env.extend(super::pinned_variables(client));
        let backend = rows.into_iter().find(|row| row.default);
        let backend =
            backend.ok_or_else(|| failure!("The daemon lists no default backend. Give --backend NAME."))?;
        // Asking for it by name refuses a mistyped one.
        client.backend(&backend.name).await?;
        let mut arguments = vec!["mcp".into(), "--backend".into(), backend.name];
        if let Some(project) = target.project {
            let project = project.canonicalize().map_err(failed_to("find", &project))?;
            arguments.extend(["--project".into(), project.to_string_lossy().into_owned()]);
        } else if target.no_project {
            arguments.push("--no-project".into());
        }
        Ok(Self { program: super::program()?, arguments, env, left_out })
    }

    /// The `mcpServers` form that most clients share.
    pub fn as_json(&self, key: &str) -> serde_json::Value {
        json!({key: {"hermes-sandbox": {"command": self.program, "args": self.arguments, "env": self.env}}})
    }

    pub fn instructions(&self, client: McpClient) -> String {
        let file = |place: &str, key: &str| format!("add to {place}\n{:#}", self.as_json(key));
        let command = |name: &str| {
            let mut words = vec![name.to_owned(), "mcp".into(), "add".into(), "hermes-sandbox".into()];
            words.extend(
                self.env.iter().flat_map(|(name, value)| ["--env".into(), format!("{name}={value}")]),
            );
            words.extend(["--".into(), self.program.clone()].into_iter().chain(self.arguments.clone()));
            format!("run\n{}", quote_all(&words))
        };
        let (title, setup, host_shell) = match client {
            McpClient::ClaudeCode => (
                "Claude Code",
                command("claude"),
                r#"add {"permissions": {"deny": ["Bash", "Edit", "Write", "NotebookEdit"]}} to .claude/settings.json. With Bash alone denied, Edit and Write still change this machine's files"#,
            ),
            McpClient::ClaudeDesktop => (
                "Claude Desktop",
                file("claude_desktop_config.json", "mcpServers"),
                "remove any other server or extension that runs commands or writes files",
            ),
            McpClient::Codex => (
                "Codex",
                command("codex"),
                r#"set shell_tool = false under [features] in ~/.codex/config.toml. Its apply_patch still changes this machine's files, unless you also set sandbox_mode = "read-only" at the top, and reject the patches that it asks about"#,
            ),
            McpClient::Cursor => (
                "Cursor",
                file(".cursor/mcp.json", "mcpServers"),
                "turn off auto-run for the terminal in the agent's settings, and reject its terminal commands. Its edits still change this machine's files",
            ),
            McpClient::Gemini => (
                "Gemini CLI",
                file(".gemini/settings.json", "mcpServers"),
                r#"put a [[rule]] with toolName = ["run_shell_command", "write_file", "replace"], decision = "deny" and priority = 100 in ~/.gemini/policies/hermes-sandbox.toml. With the shell alone denied, the other two still change this machine's files"#,
            ),
            McpClient::Vscode => (
                "VS Code",
                file(".vscode/mcp.json", "servers"),
                "untick the terminal, task and edit tools under Configure Tools in the chat view",
            ),
        };
        let secrets = match &self.left_out[..] {
            [] => String::new(),
            names => format!(
                "# Left out, as they may hold secrets: {}. Put them in the .env file of HERMES_HOME.\n",
                names.join(", ")
            ),
        };
        format!(
            "# {title}: {setup}\n{secrets}# Its own shell on this machine goes around the sandbox. To turn it off, {host_shell}.\n"
        )
    }
}
