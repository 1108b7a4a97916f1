//! The MCP server: a thin client of the broker, over standard input and output.
//!
//! No rule lives here, and no state but a session's key. All of it runs on one thread, so a call
//! meets no thread switch on its way.

mod call;
mod link;
mod patience;
mod stdio;
mod text;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, SubscriptionFilter,
};
use rmcp::service::{NotificationContext, RequestContext, ServerInitializeError, SubscriptionContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::sync::watch;

use link::Link;
use stdio::Stdio;

use crate::broker::NewSession;
use crate::call::{Code, Context, Json, Result};
use crate::executor::ToolInfo;
use crate::home::Home;

/// How often the broker is asked whether its tools have changed.
const WATCH_TIME: Duration = Duration::from_secs(2);

const INSTRUCTIONS: &str = "Every call is judged before it runs. Ordinary work in the workspace runs at once. \
    A call that needs a person's approval waits for it: if it times out, repeat it unchanged. \
    A result that starts with \"Nothing ran\" says why and what to do. Never try to get round a refusal.";

#[derive(Clone)]
struct Adapter {
    link: Arc<Link>,
    /// The last list of tools, which stands while the broker is down.
    listed: Arc<Mutex<Option<Json>>>,
    /// Closes when the client's input ends.
    input: watch::Receiver<()>,
    /// How long the client waits for a call, if the person has said.
    patience: Option<Duration>,
}

/// Serves one client until its input ends. Calls that bring no ticket go to `shared`.
pub fn serve(home: Home, shared: NewSession, patience_s: Option<u32>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.or_fault(Code::Io, "cannot start")?;
    let served = runtime.block_on(async {
        let (open, input) = watch::channel(());
        let stdio = Stdio::new(open).or_fault(Code::Io, "cannot use standard input and output")?;
        let patience = patience_s.map(|seconds| Duration::from_secs(seconds.into()));
        let adapter = Adapter { link: Link::start(home, shared)?, listed: Arc::default(), input, patience };
        match rmcp::serve_server(adapter, stdio).await {
            Ok(service) => service.waiting().await.map(drop).or_fault(Code::Internal, "the MCP server stopped"),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error).or_fault(Code::InvalidRequest, "the MCP handshake failed"),
        }
    });
    runtime.shutdown_background();
    served
}

impl Adapter {
    async fn client_left(&self) {
        let _ = self.input.clone().changed().await;
    }

    /// The shared session's tools, as MCP lists them.
    async fn tools(&self) -> Result<Json> {
        let tools: Vec<ToolInfo> = self.link.get(&self.link.shared_key().await?, "/v1/tools").await?;
        let listed = tools.into_iter().filter(|tool| tool.executor.is_none()).map(|tool| {
            let (name, description) = (Json::of(&tool.name), Json::of(&tool.description));
            BTreeMap::from([
                ("name", name),
                ("description", description),
                ("inputSchema", with_type(&tool.input_schema)),
            ])
        });
        Ok(Json::of(&listed.collect::<Vec<_>>()))
    }

    /// Returns once the tools differ from those that the client was last given or told of.
    async fn tools_change(&self) {
        loop {
            tokio::time::sleep(WATCH_TIME).await;
            if let Ok(now) = self.tools().await
                && self.listed.lock().replace(now.clone()).is_none_or(|before| before.text() != now.text())
            {
                return;
            }
        }
    }
}

/// The TypeScript SDK rejects the whole list if one schema lacks a `type`.
fn with_type(schema: &Json) -> Json {
    let mut members: BTreeMap<String, Json> = serde_json::from_str(schema.text()).unwrap_or_default();
    if members.contains_key("type") {
        return schema.clone();
    }
    members.insert("type".into(), Json::of("object"));
    Json::of(&members)
}

impl ServerHandler for Adapter {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
            .with_server_info(Implementation::new("grantgate", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.tools().await.or_else(|fault| self.listed.lock().clone().ok_or(fault));
        let tools = tools.map_err(|fault| ErrorData::internal_error(fault.message, None))?;
        *self.listed.lock() = Some(tools.clone());
        Ok(ListToolsResult { meta: Some(stdio::verbatim([("tools", tools)])), ..ListToolsResult::default() })
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        // Dropping the call closes its connection, at which the broker stops what it runs for it.
        tokio::select! {
            biased;
            () = context.ct.cancelled() => Err(ErrorData::internal_error("the call was cancelled", None)),
            result = self.call(&request.name, &context) => Ok(result.unwrap_or_else(text::of_fault).into()),
        }
    }

    /// A client of the older handshake is told of changes unasked.
    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let adapter = self.clone();
        tokio::spawn(async move {
            adapter.tools_change().await;
            while context.peer.notify_tool_list_changed().await.is_ok() {
                adapter.tools_change().await;
            }
        });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        loop {
            tokio::select! {
                () = context.cancelled() => return Ok(()),
                () = self.client_left() => return Ok(()),
                () = self.tools_change() => drop(context.sink().notify_tool_list_changed().await),
            }
        }
    }
}
