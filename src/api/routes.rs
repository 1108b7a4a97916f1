//! Every route of the API.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::guard::Caller::{Agent, Anyone, Executor, Host, Operator};
use super::table::{Input, Routes};
use crate::broker::{
    Activation, Approval, ClearMarks, Delegation, Denial, EndSession, Execution, Hold, Message, Name, NewMandate,
    NewSession, OPERATOR, PolicyFiles, Removal, ReportedOutcome, Request, RewindRequest, Ticket, UndoRequest, Who,
};
use crate::call::{Digest, SessionId};
use crate::executor::NewSecret;
use crate::ledger::Filter;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Wait {
    /// Seconds to wait for a decision or an outcome. At most 120 are waited.
    wait: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Resume {
    /// The whole broker, if absent.
    session: Option<SessionId>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Seen {
    /// Wait, for at most 30 seconds, until the version is another.
    seen: Option<Digest>,
}

pub(super) fn all() -> Routes {
    let mut api = Routes::default();
    for_agents(&mut api);
    for_hosts(&mut api);
    for_executors(&mut api);
    for_operators(&mut api);
    for_rights(&mut api);
    for_servers(&mut api);
    api.route("GET /v1/tools", Anyone, "The tools that can be proposed", |broker, input: Input<Nothing>| {
        input.session().map_or_else(|_| Ok(broker.calls.tools()), |session| broker.calls.tools_for(session))
    });
    api.route("GET /v1/keys", Anyone, "The public keys", |broker, _: Input<Nothing>| Ok(broker.admin.keys()));
    api
}

fn for_agents(api: &mut Routes) {
    api.route("POST /v1/proposals", Agent, "Propose a call", |broker, input: Input<Request>| {
        broker.calls.propose(input.session()?, input.body)
    });
    api.route(
        "GET /v1/proposals/{id}",
        Agent,
        "A proposal as it now stands, with its grant once approved",
        |broker, input: Input<Wait>| {
            broker.calls.wait(
                input.session()?,
                input.id.parse()?,
                Duration::from_secs(input.body.wait.unwrap_or(0).into()),
                &input.cancel,
            )
        },
    );
    api.route(
        "DELETE /v1/proposals/{id}",
        Agent,
        "Withdraw a proposal, or stop its call",
        |broker, input: Input<Nothing>| broker.calls.cancel(input.session()?, input.id.parse()?),
    );
    api.route("GET /v1/activity", Agent, "What the session's commands wait for", |broker, input: Input<Nothing>| {
        broker.calls.activity(input.session()?)
    });
    api.route("POST /v1/executions", Agent, "Spend a grant", |broker, input: Input<Execution>| {
        broker.calls.execute(input.session()?, input.body, &input.cancel)
    });
    api.route(
        "POST /v1/calls",
        Agent,
        "Propose a call and, if it is granted, execute it",
        |broker, input: Input<Request>| broker.calls.call(input.session()?, input.body, &input.cancel),
    );
}

fn for_hosts(api: &mut Routes) {
    api.route(
        "POST /v1/sessions/{id}/delegations",
        Host,
        "Check a child before it starts",
        |broker, input: Input<Delegation>| broker.sessions.delegate(input.id.parse()?, input.body),
    );
    api.route(
        "POST /v1/sessions/{id}/end",
        Host,
        "End a session, and list what it changed",
        |broker, input: Input<EndSession>| broker.sessions.end(input.id.parse()?, &input.body),
    );
    api.route(
        "POST /v1/sessions/{id}/tickets",
        Host,
        "A ticket for one call of a session",
        |broker, input: Input<Nothing>| broker.sessions.issue_ticket(input.id.parse()?),
    );
    api.route("POST /v1/tickets", Host, "The session of a ticket", |broker, input: Input<Ticket>| {
        broker.sessions.take_ticket(&input.body)
    });
    api.route("POST /v1/sessions", Host, "Open or resume a session", |broker, input: Input<NewSession>| {
        broker.sessions.open(input.body)
    });
    api.route(
        "POST /v1/sessions/{id}/messages",
        Host,
        "Pass on what the person typed",
        |broker, input: Input<Message>| broker.sessions.record_message(input.id.parse()?, &input.body),
    );
}

fn for_executors(api: &mut Routes) {
    api.route(
        "POST /v1/redemptions",
        Executor,
        "Spend a grant, before running its call",
        |broker, input: Input<Execution>| broker.calls.redeem(&input.executor()?, input.body),
    );
    api.route(
        "POST /v1/redemptions/{id}/outcome",
        Executor,
        "Report what became of it",
        |broker, input: Input<ReportedOutcome>| broker.calls.report(&input.executor()?, input.id.parse()?, &input.body),
    );
}

fn for_operators(api: &mut Routes) {
    api.route("GET /v1/overview", Operator, "How the broker is doing", |broker, _: Input<Nothing>| {
        broker.admin.overview()
    });
    api.route("GET /v1/sessions", Operator, "Every session", |broker, _: Input<Nothing>| broker.sessions.all());
    api.route(
        "GET /v1/sessions/{id}/diff",
        Operator,
        "All that a session's family changed",
        |broker, input: Input<Nothing>| broker.sessions.diff(input.id.parse()?),
    );
    api.route(
        "POST /v1/sessions/{id}/remove-worktree",
        Operator,
        "Delete a session's worktree",
        |broker, input: Input<Removal>| broker.sessions.remove_worktree(OPERATOR, input.id.parse()?, &input.body),
    );
    api.route("GET /v1/jobs", Operator, "The commands that run in the background", |broker, _: Input<Nothing>| {
        Ok(broker.calls.jobs())
    });
    api.route("POST /v1/jobs/{id}/stop", Operator, "End a job", |broker, input: Input<Nothing>| {
        broker.calls.stop_job(OPERATOR, input.id.parse()?)
    });
    api.route("GET /v1/pending", Operator, "The proposals that wait for a person", |broker, _: Input<Nothing>| {
        broker.approvals.pending()
    });
    api.route("GET /v1/pulse", Operator, "Wait for a change in what is pending", |broker, input: Input<Seen>| {
        Ok(broker.approvals.pulse(input.body.seen, Duration::from_secs(30)))
    });
    api.route("GET /v1/pending/{id}", Operator, "One of them", |broker, input: Input<Nothing>| {
        broker.approvals.review(input.id.parse()?)
    });
    api.route("POST /v1/proposals/{id}/approve", Operator, "Approve a proposal", |broker, input: Input<Approval>| {
        broker.calls.approve(input.id.parse()?, &input.body)
    });
    api.route("POST /v1/proposals/{id}/deny", Operator, "Deny a proposal", |broker, input: Input<Denial>| {
        broker.calls.deny(input.id.parse()?, input.body)
    });
    api.route(
        "POST /v1/proposals/{id}/undo",
        Operator,
        "Take back what a call changed",
        |broker, input: Input<UndoRequest>| broker.calls.undo(OPERATOR, input.id.parse()?, &input.body),
    );
    api.route("GET /v1/proposals/{id}/diff", Operator, "What one call changed", |broker, input: Input<Nothing>| {
        broker.admin.diff_of_call(input.id.parse()?)
    });
    api.route(
        "GET /v1/rewinds/{id}",
        Operator,
        "What a rewind of a call and all later ones, or of a session, would do",
        |broker, input: Input<UndoRequest>| broker.calls.plan_rewind(&input.id, &input.body),
    );
    api.route("POST /v1/rewinds/{id}", Operator, "Run that plan", |broker, input: Input<RewindRequest>| {
        broker.calls.rewind(OPERATOR, &input.id, input.body)
    });
    api.route("GET /v1/log", Operator, "Proposals, newest first", |broker, input: Input<Filter>| {
        broker.admin.log_with_scripts(&input.body)
    });
    api.route(
        "GET /v1/log/{id}",
        Operator,
        "A proposal's six steps in plain words",
        |broker, input: Input<Nothing>| broker.admin.explain(input.id.parse()?),
    );
    api.route("POST /v1/hold", Operator, "Make a session or the broker read-only", |broker, input: Input<Hold>| {
        broker.sessions.hold(OPERATOR, input.body)
    });
    api.route("POST /v1/resume", Operator, "Lift a hold", |broker, input: Input<Resume>| {
        broker.sessions.resume(OPERATOR, input.body.session)
    });
    api.route("POST /v1/checkpoints", Operator, "Sign the head of the audit now", |broker, _: Input<Nothing>| {
        broker.sessions.checkpoint()
    });
}

/// How the operator gives and takes rights.
fn for_rights(api: &mut Routes) {
    api.route(
        "POST /v1/policy/compare",
        Operator,
        "How a policy differs from the active one",
        |broker, input: Input<PolicyFiles>| broker.admin.compare_policy(&input.body),
    );
    api.route("POST /v1/policy", Operator, "Activate a policy", |broker, input: Input<Activation>| {
        broker.admin.activate(OPERATOR, input.body)
    });
    api.route("GET /v1/mandates", Operator, "The mandates in force", |broker, _: Input<Nothing>| {
        Ok(broker.approvals.mandates())
    });
    api.route("POST /v1/mandates", Operator, "Give a mandate", |broker, input: Input<NewMandate>| {
        broker.approvals.add_mandate(OPERATOR, input.body)
    });
    api.route("DELETE /v1/mandates/{id}", Operator, "Revoke a mandate", |broker, input: Input<Nothing>| {
        broker.approvals.revoke_mandate(OPERATOR, input.id.parse()?)
    });
    api.route("GET /v1/secrets", Operator, "The stored secrets, without their values", |broker, _: Input<Nothing>| {
        Ok(broker.admin.secrets())
    });
    api.route("POST /v1/secrets", Operator, "Store a secret", |broker, input: Input<NewSecret>| {
        broker.admin.set_secret(OPERATOR, input.body)
    });
    api.route("DELETE /v1/secrets/{id}", Operator, "Remove a secret", |broker, input: Input<Nothing>| {
        broker.admin.remove_secret(OPERATOR, &input.id)
    });
    api.route("GET /v1/executors", Operator, "The outside executors", |broker, _: Input<Nothing>| {
        Ok(broker.identity.executors())
    });
    api.route("POST /v1/executors", Operator, "Give an outside executor a key", |broker, input: Input<Name>| {
        broker.identity.add_executor(OPERATOR, input.body.name)
    });
    api.route("DELETE /v1/executors/{id}", Operator, "Take its key away", |broker, input: Input<Nothing>| {
        broker.identity.remove_executor(OPERATOR, &input.id)
    });
    api.route("GET /v1/people", Operator, "The people who are enrolled", |broker, _: Input<Nothing>| {
        Ok(broker.identity.people())
    });
    api.route("POST /v1/people", Operator, "Enrol a person", |broker, input: Input<Name>| {
        broker.identity.enrol(input.body.name)
    });
    api.route("DELETE /v1/people/{id}", Operator, "Remove a person", |broker, input: Input<Nothing>| {
        broker.approvals.remove_person(&input.id)
    });
    api.route("POST /v1/links", Operator, "A one-time link to the page", |broker, input: Input<Who>| {
        broker.identity.link(&input.body)
    });
    api.route("GET /v1/marks", Operator, "The labels that have stuck to files", |broker, _: Input<Nothing>| {
        Ok(broker.sessions.marks())
    });
    api.route("POST /v1/marks/clear", Operator, "Take labels off files", |broker, input: Input<ClearMarks>| {
        broker.sessions.clear_marks(OPERATOR, &input.body)
    });
    api.route(
        "POST /v1/sessions/{id}/renew",
        Operator,
        "Give a session its budgets afresh",
        |broker, input: Input<Nothing>| broker.sessions.renew(OPERATOR, input.id.parse()?),
    );
}

fn for_servers(api: &mut Routes) {
    api.route("GET /v1/servers", Operator, "The upstream servers", |broker, _: Input<Nothing>| broker.admin.servers());
    api.route(
        "GET /v1/servers/{id}/tools",
        Operator,
        "The tools that one offers now",
        |broker, input: Input<Nothing>| broker.admin.server_tools(&input.id),
    );
    api.route(
        "GET /v1/servers/{id}/diff",
        Operator,
        "How it departs from its pins",
        |broker, input: Input<Nothing>| broker.admin.server_difference(OPERATOR, &input.id),
    );
    api.route(
        "POST /v1/servers/{id}/accept",
        Operator,
        "Accept that, and lift its suspension",
        |broker, input: Input<Nothing>| broker.admin.accept_server(OPERATOR, &input.id),
    );
}
