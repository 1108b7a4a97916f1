//! A proposal's trail in plain words.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Admin;
use crate::broker::call::{headline, held};
use crate::call::{Class, ProposalId, Result, Timestamp, count, name_of};
use crate::ledger::{AuditStep, Origin, Outcome, Proposal, Reach, Receipt, Record, Stage};

const STEPS: [&str; 6] = ["proposed", "identified", "classified", "decided", "granted", "executed"];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    #[serde(flatten)]
    pub proposal: Proposal,
    pub summary: String,
    /// Always six.
    pub steps: Vec<StepText>,
    pub receipt: Option<Receipt>,
    /// What a command ran, without its secrets, for as long as the journal keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// The journal has what it changed.
    #[serde(default)]
    pub is_undoable: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepText {
    pub step: String,
    /// Absent while the step still lies ahead.
    pub time: Option<Timestamp>,
    pub lines: Vec<String>,
}

impl Admin {
    pub fn explain(&self, id: ProposalId) -> Result<Explanation> {
        let proposal = self.sessions.proposal(id)?;
        let mut steps = STEPS.map(|step| StepText { step: step.into(), time: None, lines: Vec::new() });
        for record in self.ledger.read().trail(id)? {
            let (index, lines) = tell(&proposal, &record);
            if let Some(step) = steps.get_mut(index) {
                step.time = Some(record.time);
                step.lines.extend(lines);
            }
        }
        for step in steps.iter_mut().filter(|step| step.time.is_none()) {
            step.lines.push(format!("Not yet: the proposal is {}.", name_of(&proposal.stage)));
        }
        let parts = self.ledger.read().parts_of(&proposal)?;
        if let Some(last) = steps.last_mut().filter(|_| parts.len() > 1 || parts.iter().any(|part| part.part.is_some()))
        {
            let parts: Vec<_> =
                parts.iter().rev().map(|part| format!("{} ({})", part.id, name_of(&part.stage))).collect();
            last.lines.push(format!("Its changes came in parts: {}.", parts.join(", ")));
        }
        let receipt = proposal.outcome.as_ref().map(|outcome| Receipt::new(&proposal, outcome));
        let follow_up =
            held(&proposal).and_then(|id| self.sessions.proposal(id).ok()).filter(|held| !held.stage.is_open());
        let summary = follow_up.map_or_else(
            || headline(&proposal),
            |held| format!("It ran, and its changes were held as {}. {}", held.id, headline(&held)),
        );
        let is_undoable = self.calls.undoable_entries(id).is_ok();
        Ok(Explanation {
            summary,
            proposal,
            steps: steps.into(),
            receipt,
            script: self.executor.script(id),
            is_undoable,
        })
    }
}

/// Which of the six steps a record belongs to, and what it says.
fn tell(proposal: &Proposal, record: &Record) -> (usize, Vec<String>) {
    match &record.step {
        AuditStep::Proposed { tool, origin, .. } => {
            let who = match origin {
                Origin::Agent => "The agent".into(),
                Origin::Operator => "The operator".into(),
                Origin::Command(id) => format!("For what the command {id} changed, the broker"),
                Origin::Redirect(id) => format!("For the redirect that {id} met, the broker"),
            };
            (0, vec![format!("{who} proposed {tool}.")])
        }
        AuditStep::Identified { workspace, session_facts } => {
            let mut lines =
                vec![format!("Session {} ({}), working in {workspace}.", session_facts.session, session_facts.label)];
            lines.extend(session_facts.hold.iter().map(|why| format!("It was on hold ({why}).")));
            lines.extend(proposal.targets.iter().map(|target| format!("Target: {target}")));
            (1, lines)
        }
        AuditStep::Classified { class, reasons, .. } => {
            let mut lines = vec![class.map_or_else(|| "No class applies.".into(), |class| format!("Class {class}."))];
            lines.extend(reasons.iter().map(|reason| format!("Rule {}: {}.", reason.rule, reason.message)));
            (2, lines)
        }
        AuditStep::Decided { decision, by, note, signature, .. } => {
            let mut lines = vec![match (decision, proposal.class) {
                (Stage::Pending, _) if proposal.approvers.contains(by) => {
                    format!("Approved by {by}, the first of two.")
                }
                (Stage::Pending, Some(Class::R3)) => "Held by the gate, until a person reviews it.".into(),
                (Stage::Pending, _) => "The gate asked for a person's approval.".into(),
                (Stage::Granted, _) if proposal.origin == Origin::Operator => {
                    "Granted, since a person asked for it.".into()
                }
                (Stage::Granted, _) => "Granted by the gate, with nobody asked.".into(),
                (Stage::Approved, _) => format!("Approved by {by}."),
                (_, Some(Class::R4)) => "Denied by the gate: no grant exists for R4.".into(),
                _ => format!("Denied by {by}."),
            }];
            lines.extend(signature.iter().map(|_| format!("Signed with {by}'s passkey.")));
            lines.extend(note.iter().map(|note| format!("Note: {note}")));
            (3, lines)
        }
        AuditStep::Granted(Reach::Reached(grant)) => {
            (4, vec![format!("One grant was minted, good until {}.", grant.expires)])
        }
        AuditStep::Granted(Reach::NotReached { why, .. }) => (4, vec![format!("No grant was minted: {why}.")]),
        AuditStep::Executed(Reach::Reached(outcome)) => (5, tell_outcome(outcome)),
        AuditStep::Executed(Reach::NotReached { why, .. }) => (5, vec![format!("Nothing ran: {why}.")]),
        AuditStep::Event { .. } => (STEPS.len(), Vec::new()),
    }
}

fn tell_outcome(outcome: &Outcome) -> Vec<String> {
    const LISTED: usize = 20;
    let cause = outcome.error.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
    let mut lines = vec![format!("Outcome {}{cause}.", name_of(&outcome.status))];
    lines.extend(outcome.follow_up.map(|id| format!("Its changes were judged as {id}.")));
    lines.extend(outcome.tested.iter().map(|tree| format!("The tests passed on tree {tree}.")));
    let changes = outcome.changes.iter().take(LISTED);
    lines
        .extend(changes.map(|change| {
            format!("{} {} (+{} -{})", name_of(&change.kind), change.path, change.added, change.removed)
        }));
    if outcome.changes.len() > LISTED {
        lines.push(format!("The receipt lists all {}.", count(outcome.changes.len(), "change")));
    }
    lines
}
