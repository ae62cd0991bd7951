//! An MCP server on stdio. Every tool is a run through the daemon, and none of them decides an approval.

mod arguments;
mod code;
mod jobs;
mod run;
mod tools;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
    PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::client::Client;
use crate::failure::{OrFail, Result};
use crate::ids::random_hex;
use crate::protocol::{self, Action, Target};
use crate::state::locked;

const INSTRUCTIONS: &str = "Runs shell commands in a sandbox that the user chose and is watching. A dangerous \
    command waits for the user's approval. If one is denied or blocked, do not try another spelling: say what you \
    needed and why.";

struct Server {
    client: Client,
    /// The pinned project, and the session of calls that name none.
    target: Target,
    backends_used: Mutex<BTreeSet<String>>,
    jobs: jobs::Jobs,
}

/// Serves until the client leaves. `target` is what the person pinned on our command line.
pub async fn serve(client: Client, mut target: Target) -> Result<()> {
    let client = client.into_agent(target.backend.take());
    target.session = Some(format!("mcp-{}", random_hex(2)));
    let server =
        Arc::new(Server { client, target, backends_used: Mutex::default(), jobs: jobs::Jobs::default() });
    // Each read of stdin is a hop to another thread.
    let streams = (tokio::io::BufReader::with_capacity(1 << 20, tokio::io::stdin()), tokio::io::stdout());
    let running = server.clone().serve(streams).await.or_fail("greet the MCP client")?;
    let mut ends = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())
        .or_fail("listen for signals")?;
    tokio::select! {
        served = running.waiting() => drop(served.or_fail("serve the MCP client")?),
        _ = ends.recv() => {}
    }
    let used = std::mem::take(&mut *locked(&server.backends_used));
    for backend in used {
        let target = Target { backend: Some(backend), ..server.target.clone() };
        // It may never have been opened there, and nobody is left to tell.
        let _ = server.client.call_if_running::<()>(Action::CloseSession { target }).await;
    }
    Ok(())
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hermes-sandbox", protocol::RELEASE))
            .with_instructions(INSTRUCTIONS)
    }

    /// Later revisions end a call to ask its user something, which would withdraw the waiting approval.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(ProtocolVersion::known_up_to(&ProtocolVersion::V_2025_11_25))
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let call = run::ToolCall::new(self, context);
        let result = tools::call(&call, &request.name, request.arguments.unwrap_or_default().into()).await;
        Ok(result
            .unwrap_or_else(|failure| CallToolResult::error(vec![ContentBlock::text(failure.message)]))
            .into())
    }
}
