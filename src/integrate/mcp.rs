//! The config that makes each common MCP client start us, with the backend and project pinned.

use serde_json::json;

use crate::client::Client;
use crate::failure::{Result, failed_to, failure};
use crate::protocol::{Action, BackendRow, Target};
use crate::text::quote_all;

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
    env: crate::config::Env,
}

impl Launch {
    pub async fn pin(client: &Client, target: Target) -> Result<Self> {
        let agent = client.clone().into_agent(target.backend);
        let rows: Vec<BackendRow> = agent.call(Action::Backends { check: false, only: None }).await?;
        let backend = rows.into_iter().find(|row| row.default).ok_or_else(|| {
            failure!(
                NeedsSetup,
                "No backend is chosen yet. Run `hermes-sandbox setup`, or give --backend NAME."
            )
        })?;
        // Asking for it by name refuses a mistyped one.
        client.backend(&backend.name).await?;
        let mut arguments = vec!["mcp".into(), "--backend".into(), backend.name];
        if let Some(project) = target.project {
            let project = project.canonicalize().map_err(failed_to("find", &project))?;
            arguments.extend(["--project".into(), project.to_string_lossy().into_owned()]);
        }
        Ok(Self { program: super::program()?, arguments, env: super::pinned_variables(client) })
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
                r#"add {"permissions": {"deny": ["Bash"]}} to .claude/settings.json"#,
            ),
            McpClient::ClaudeDesktop => (
                "Claude Desktop",
                file("claude_desktop_config.json", "mcpServers"),
                "remove any other server or extension that runs commands",
            ),
            McpClient::Codex => {
                ("Codex", command("codex"), "set shell_tool = false under [features] in ~/.codex/config.toml")
            }
            McpClient::Cursor => (
                "Cursor",
                file(".cursor/mcp.json", "mcpServers"),
                "turn off auto-run for the terminal in the agent's settings, and reject its terminal commands",
            ),
            McpClient::Gemini => (
                "Gemini CLI",
                file(".gemini/settings.json", "mcpServers"),
                r#"add {"tools": {"exclude": ["run_shell_command"]}} to the same file"#,
            ),
            McpClient::Vscode => (
                "VS Code",
                file(".vscode/mcp.json", "servers"),
                "untick the terminal and task tools under Configure Tools in the chat view",
            ),
        };
        format!(
            "# {title}: {setup}\n# Its own shell on this machine goes around the sandbox. To turn it off, {host_shell}.\n"
        )
    }
}
