//! What an agent is told about its proposal.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Calls;
use crate::call::{Class, Json, ProposalId, Result, Status, Timestamp};
use crate::gate::{Reason, Remedy};
use crate::grant::Grant;
use crate::ledger::{Origin, Proposal, Receipt, Stage};

const CONFIDENTIAL: &str = "The session is now confidential. What it writes or commits from now on is hidden from other sessions, and what it sends needs a review: tell the person.";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Granted,
    Pending,
    Denied,
}

/// A proposal as it now stands and, once it has run, its execution.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Answer {
    pub id: ProposalId,
    pub verdict: Verdict,
    /// The answer in plain words. A refusal starts with "Nothing ran".
    pub message: String,
    pub stage: Stage,
    pub class: Option<Class>,
    pub targets: Vec<String>,
    pub reasons: Vec<Reason>,
    pub remedies: Vec<Remedy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// When the grant, or the wait for a person, ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub receipt: Option<Receipt>,
    /// The call succeeded, but its changes wait for a review as this proposal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held: Option<ProposalId>,
    /// That this call has made the session confidential. `message` says so too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// That the person has taken work of this family back. It comes once, and `message` ends with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

impl Calls {
    /// The answer for a proposal as it now stands.
    pub(super) fn answer(&self, id: ProposalId) -> Result<Answer> {
        let proposal = self.sessions.proposal(id)?;
        if proposal.stage == Stage::Running
            && let Some(job) = self.executor.jobs.running(id).filter(|job| job.is_detached())
        {
            return Ok(Answer::of_job(proposal, &job));
        }
        let grant = self
            .sessions
            .grant_of(id)
            .filter(|grant| Some(grant.nonce) == proposal.nonce && proposal.origin == Origin::Agent);
        let has_kept_result = proposal.idempotency.is_some() && proposal.outcome.is_some();
        let result = if has_kept_result { self.sessions.payloads.result(id) } else { None };
        Ok(Answer::new(proposal, grant, result))
    }
}

impl Answer {
    /// Whether the call is a command that goes on as a job.
    pub fn is_job(&self) -> bool {
        self.stage == Stage::Running && self.result.is_some()
    }

    /// Tells the agent if the call has made its session confidential.
    pub(super) fn noting_rise(mut self, has_risen: bool) -> Self {
        if has_risen {
            self.message = format!("{} {CONFIDENTIAL}", self.message);
            self.warning = Some(CONFIDENTIAL.into());
        }
        self
    }

    pub(super) fn new(proposal: Proposal, grant: Option<Grant>, result: Option<Json>) -> Self {
        let verdict = match proposal.stage {
            Stage::Pending | Stage::Approved => Verdict::Pending,
            Stage::Granted | Stage::Running | Stage::Succeeded | Stage::Failed | Stage::Unknown => Verdict::Granted,
            Stage::Denied | Stage::Expired | Stage::Cancelled | Stage::Superseded | Stage::Void => Verdict::Denied,
        };
        let advice = proposal.remedies.iter().filter(|_| verdict != Verdict::Granted).map(Remedy::advice);
        Self {
            verdict,
            message: std::iter::once(headline(&proposal)).chain(advice).collect::<Vec<_>>().join(" "),
            grant: grant.map(|grant| grant.token),
            status: proposal.outcome.as_ref().map(|outcome| outcome.status),
            receipt: proposal.outcome.as_ref().map(|outcome| Receipt::new(&proposal, outcome)),
            result,
            held: held(&proposal),
            warning: None,
            notice: None,
            id: proposal.id,
            stage: proposal.stage,
            class: proposal.class,
            targets: proposal.targets,
            reasons: proposal.reasons,
            remedies: proposal.remedies,
            expires: proposal.expires,
        }
    }
}

pub(in crate::broker) fn held(proposal: &Proposal) -> Option<ProposalId> {
    let outcome = proposal.outcome.as_ref().filter(|outcome| outcome.status == Status::Succeeded)?;
    outcome.follow_up.filter(|_| outcome.changes.is_empty() && !outcome.has_landed)
}

/// Where a proposal stands, in one or two sentences.
pub(in crate::broker) fn headline(proposal: &Proposal) -> String {
    let id = proposal.id;
    let (rule, cause) = proposal.reasons.first().map_or(("", ""), |reason| (&reason.rule, &reason.message));
    let error = proposal.outcome.as_ref().and_then(|outcome| outcome.error.as_ref()).map_or("", |fault| &fault.message);
    match (proposal.stage, proposal.class) {
        (Stage::Pending, Some(Class::R3)) => {
            format!("Nothing ran: {id} is in safe hold until a person reviews it (R3, rule {rule}). {cause}.")
        }
        (Stage::Pending, _) => {
            format!("Nothing ran: {id} waits for a person's approval (R2, rule {rule}). {cause}.")
        }
        (Stage::Approved, _) => {
            format!("Nothing ran yet: {id} is approved, and runs when the agent repeats the call.")
        }
        (Stage::Granted, _) => "Granted. It has not run yet.".into(),
        (Stage::Running, _) => "It is running.".into(),
        (Stage::Succeeded, _) => match held(proposal) {
            Some(held) => format!("The command ran, but its changes are not applied: they are in safe hold as {held}."),
            None if error.is_empty() => "Done.".into(),
            None => format!("Done, but {error}."),
        },
        (Stage::Failed, _) => format!("It failed: {error}."),
        (Stage::Unknown, _) => {
            format!("The outcome is unknown, so check before you try again: {error}.")
        }
        (Stage::Denied, Some(Class::R4)) => {
            format!("Nothing ran: this is R4, which nobody can approve (rule {rule}). {cause}.")
        }
        (Stage::Denied, _) if proposal.why.as_deref() == Some(cause) => {
            format!("Nothing ran: {cause} (rule {rule}).")
        }
        _ => format!("Nothing ran: {}.", proposal.why.as_deref().unwrap_or_default()),
    }
}
