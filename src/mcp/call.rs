//! One tool call, from its arguments to its outcome.
//!
//! An approved call runs only when its grant is presented, and only a call that the client still
//! waits for presents one. A cancelled call leaves its proposal open, for a retry to join.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rmcp::RoleServer;
use rmcp::model::{CallToolResult, ProgressNotificationParam};
use rmcp::service::RequestContext;
use serde_json::value::RawValue;

use super::stdio::Arguments;
use super::text::{self, Reply};
use super::{Adapter, patience};
use crate::broker::{Activity, Execution, Request};
use crate::call::{Code, Context, Fault, Json, ProposalId, Refusal, Result};
use crate::ledger::Stage;

/// The argument in which a client's plugin says whose call this is.
const TICKET: &str = "_grantgate";
/// Progress keeps a client from timing out.
const PROGRESS_TIME: Duration = Duration::from_secs(2);
const RUNNING: &str = "Running.";

struct Progress<'a> {
    context: &'a RequestContext<RoleServer>,
    started: Instant,
}

impl Adapter {
    pub(super) async fn call(&self, tool: &str, context: &RequestContext<RoleServer>) -> Result<CallToolResult> {
        let progress = Progress { context, started: Instant::now() };
        let (args, ticket) = take_ticket(context.extensions.get())?;
        let is_shared = ticket.is_none();
        let key = match ticket {
            Some(ticket) => self.link.redeem(ticket).await?,
            None => self.link.shared_key().await?,
        };
        let client = context.client_info().map_or_default(|client| client.name);
        let patience = self.patience.or_else(|| patience::of(&client, context.meta.get_progress_token().is_some()));
        // A wait for a person counts too.
        let seconds_left =
            || patience.map(|time| time.saturating_sub(progress.started.elapsed()).as_secs_f32().round() as u32);
        let request = Request { tool: tool.into(), args, patience_s: seconds_left(), ..Request::default() };
        let proposed = self.running(&key, &progress, self.link.act(&key, "/v1/calls", &request)).await;
        let mut reply: Reply = proposed.map_err(|fault| if is_shared { with_way_on(fault) } else { fault })?;
        loop {
            reply = match (reply.grant.take(), reply.stage) {
                (Some(grant), _) => {
                    let execution =
                        Execution { grant, tool: tool.into(), args: request.args.clone(), patience_s: seconds_left() };
                    match self.running(&key, &progress, self.link.act(&key, "/v1/executions", &execution)).await {
                        // An identical call joined the same proposal, and came first.
                        Err(fault) if fault.code == Code::GrantSpent => self.follow(&key, reply.id).await?,
                        executed => executed?,
                    }
                }
                (None, Stage::Pending) => self.await_person(&key, reply.id, &progress).await?,
                (None, Stage::Running) if !reply.is_job() => {
                    self.running(&key, &progress, self.follow(&key, reply.id)).await?
                }
                (None, _) => return Ok(text::of_reply(&request, &reply)),
            };
        }
    }

    /// Waits for a call. If it is slow, the client is told what the broker is doing.
    async fn running<T>(&self, key: &str, progress: &Progress<'_>, work: impl Future<Output = T>) -> T {
        let describe = || async move {
            let activity: Option<Activity> = self.link.get(key, "/v1/activity").await.ok();
            activity.and_then(|activity| activity.message).unwrap_or_else(|| RUNNING.into())
        };
        progress.during(describe, work).await
    }

    async fn await_person(&self, key: &str, id: ProposalId, progress: &Progress<'_>) -> Result<Reply> {
        let message = format!("{id} waits for a person. To decide, run `grantgate open`.");
        progress.send(&message).await;
        let decided = async {
            loop {
                // The broker collects an approval for whoever waits, and a wait outlives a
                // cancellation. So each is short.
                let reply: Reply = self.link.get(key, &format!("/v1/proposals/{id}?wait=1")).await?;
                if reply.stage != Stage::Pending {
                    return Ok(reply);
                }
            }
        };
        tokio::select! {
            biased;
            () = self.client_left() => Err(Fault::new(Code::Cancelled, message.clone())),
            reply = progress.during(|| std::future::ready(message.clone()), decided) => reply,
        }
    }

    /// The outcome of a proposal that another call is running. The wait is short, since that may become a job.
    async fn follow(&self, key: &str, id: ProposalId) -> Result<Reply> {
        let reply = self.link.get(key, &format!("/v1/proposals/{id}?wait=2")).await;
        reply.or_fault(Code::OutcomeUnknown, format_args!("{id} was running"))
    }
}

impl Progress<'_> {
    async fn send(&self, message: &str) {
        if let Some(token) = self.context.meta.get_progress_token() {
            let mut progress = ProgressNotificationParam::new(token, self.started.elapsed().as_secs_f64());
            progress.message = Some(message.into());
            let _ = self.context.peer.notify_progress(progress).await;
        }
    }

    async fn during<T, M>(&self, describe: impl Fn() -> M, work: impl Future<Output = T>) -> T
    where
        M: Future<Output = String>,
    {
        let report = async {
            loop {
                tokio::time::sleep(PROGRESS_TIME).await;
                if self.context.meta.get_progress_token().is_some() {
                    self.send(&describe().await).await;
                }
            }
        };
        tokio::select! {
            biased;
            done = work => done,
            never = report => never,
        }
    }
}

/// The adapter never replaces an ended session, since the chat still holds what that one read.
fn with_way_on(mut fault: Fault) -> Fault {
    if fault.refusal == Some(Refusal::SessionEnded) {
        fault.message += " Ask the person to restart the client and begin a new chat.";
    }
    fault
}

fn take_ticket(arguments: Option<&Arguments>) -> Result<(Json, Option<String>)> {
    let args = arguments.map_or_else(|| Ok(Json::default()), |arguments| arguments.0.clone())?;
    if !args.text().contains(TICKET) {
        return Ok((args, None));
    }
    let mut members: BTreeMap<String, Box<RawValue>> = args.read()?;
    // What is not a string is a bad ticket like any other.
    let ticket = members.remove(TICKET).map(|value| serde_json::from_str(value.get()).unwrap_or_default());
    Ok((Json::of(&members), ticket))
}
