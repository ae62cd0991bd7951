//! An MCP server on stdio. Every tool is a request to the daemon, and none of them decides an approval.

mod arguments;
mod call;
mod changes;
mod code;
mod commands;
mod files;
mod instructions;
mod jobs;
mod plain;
mod rounds;
mod tools;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListPromptsResult, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion, ServerCapabilities,
    ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::client::Client;
use crate::failure::{OrFail, Result};
use crate::ids::random_hex;
use crate::protocol::{self, Action, Target};
use crate::state::locked;

/// Far above what any tool takes, so that the tool can name its own limit.
const LONGEST_MESSAGE: usize = 1 << 30;

/// What all calls share.
struct Server {
    /// The pinned project, and the session of calls that name none.
    target: Target,
    backends_used: Mutex<BTreeSet<String>>,
    jobs: jobs::Jobs,
}

struct Handler {
    client: Client,
    server: Arc<Server>,
    instructions: String,
    rounds: rounds::Rounds,
}

/// Serves until the client leaves. `target` is what the person pinned on our command line.
pub async fn serve(client: Client, mut target: Target) -> Result<()> {
    let client = client.into_agent(target.backend.take());
    target.session = Some(format!("mcp-{}", random_hex(2)));
    let instructions = instructions::of(&client, &target).await;
    let server = Arc::new(Server { target, backends_used: Mutex::default(), jobs: jobs::Jobs::default() });
    let handler = Handler {
        client: client.clone(),
        server: server.clone(),
        instructions,
        rounds: rounds::Rounds::default(),
    };
    // Each read of stdin is a hop to another thread.
    let input = tokio::io::BufReader::with_capacity(1 << 20, tokio::io::stdin());
    let transport =
        AsyncRwTransport::new_server(input, tokio::io::stdout()).with_max_line_length(LONGEST_MESSAGE);
    let running = match handler.serve(transport).await {
        // A client may only ask what we offer, and leave.
        Err(ServerInitializeError::ConnectionClosed(_)) => return Ok(()),
        greeted => greeted.or_fail("greet the MCP client")?,
    };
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
        let _ = client.call_if_running::<()>(Action::CloseSession { target }).await;
    }
    Ok(())
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("hermes-sandbox", protocol::RELEASE))
            .with_instructions(&self.instructions)
    }

    /// The library may come to know a revision that asks its user in yet another way.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(ProtocolVersion::known_up_to(&ProtocolVersion::V_2026_07_28))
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
        let begin = |name, arguments| {
            let mut client = self.client.clone();
            if let Some(info) = context.client_info() {
                client.caller.name = format!("{:.60} (MCP)", info.name);
            }
            let elicitation = context.client_capabilities().and_then(|offered| offered.elicitation);
            client.caller.can_ask = elicitation.is_some_and(|modes| modes.supports_form());
            let ((sender, questions), doing) =
                (tokio::sync::mpsc::unbounded_channel(), Arc::new(Mutex::new("Starting".to_owned())));
            let call = call::ToolCall {
                server: self.server.clone(),
                client,
                questions: sender,
                doing: doing.clone(),
            };
            rounds::Begun { result: Box::pin(tools::call(call, name, arguments)), questions, doing }
        };
        self.rounds.serve(request, &context, begin).await
    }

    // We offer none of these, but some clients ask all the same, and give up on an error.
    async fn list_prompts(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::default())
    }

    async fn list_resources(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        Ok(ListResourcesResult::default())
    }

    async fn list_resource_templates(
        &self,
        _page: Option<PaginatedRequestParams>,
        _context: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        Ok(ListResourceTemplatesResult::default())
    }
}
