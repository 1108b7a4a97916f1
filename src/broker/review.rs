//! What a person is shown in order to decide. The page and the terminal both lay out a [`Review`].

use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, State};
use crate::call::{Class, Code, Destination, Digest, Facts, Preview, ProposalId, Result};
use crate::gate::{Standing, Tie};
use crate::ledger::Proposal;

const MAX_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    #[serde(flatten)]
    pub proposal: Proposal,
    pub workspace: String,
    pub preview: Preview,
    /// Where each destination came from, and what the session has read.
    pub background: Vec<Note>,
    /// The agent's own words. Nobody has checked them.
    pub reason: Option<String>,
    /// For R3, the target to type back.
    pub confirm: Option<String>,
    /// How many people must still approve it.
    pub approvals_needed: usize,
    /// Why nothing can be approved now.
    pub hold: Option<String>,
    /// Stands for the call and the state that were shown.
    pub digest: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    pub about: String,
    pub text: String,
}

/// What waits for a person, in brief.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pulse {
    /// Changes whenever a review would.
    pub version: Digest,
    /// Oldest first, each with a number that changes when its review does.
    pub pending: Vec<(ProposalId, u64)>,
    pub hold: Option<String>,
    /// Goes up with each record in the audit.
    pub activity: i64,
}

impl State {
    /// Where two people are enrolled, R3 takes two. So it is never decided by whoever runs the session alone.
    pub fn approvals_needed(&self, proposal: &Proposal) -> usize {
        let takes_two = proposal.class == Some(Class::R3) && self.people.enrolled.len() > 1;
        if takes_two && proposal.approvers.is_empty() { 2 } else { 1 }
    }

    fn inbox(&self) -> (Digest, Vec<(ProposalId, u64)>) {
        let edition = |proposal: &Proposal| {
            let root = self.sessions.get(&proposal.session).and_then(|session| self.sessions.get(&session.root));
            let is_held = self.hold.is_some() || root.is_some_and(|root| root.hold.is_some());
            self.people.changes << 3 | (proposal.approvers.len() as u64) << 1 | u64::from(is_held)
        };
        let pending: Vec<_> = self.pending().map(|proposal| (proposal.id, edition(proposal))).collect();
        (Digest::of_value(&(&pending, &self.hold)), pending)
    }
}

/// The one that the gate objects to, so that typing it back means having seen it.
pub(super) fn gravest_target(proposal: &Proposal) -> Option<&String> {
    let objection = proposal.reasons.first().map_or_else(String::new, |reason| format!(" {} ", reason.message));
    let is_named = |target: &&String| [" ", ","].iter().any(|end| objection.contains(&format!(" {target}{end}")));
    proposal.targets.iter().find(is_named).or(proposal.targets.first())
}

pub(super) fn shown_digest(proposal: &Proposal) -> Digest {
    Digest::of_value(&(proposal.id, proposal.call, proposal.state))
}

impl Broker {
    pub fn pending(&self) -> Result<Vec<Review>> {
        let (_, pending) = self.state.lock().inbox();
        // One that is decided meanwhile drops out.
        let reviews = pending.into_iter().map(|(id, _)| self.review(id));
        reviews.filter(|review| !matches!(review, Err(fault) if fault.code == Code::NotPending)).collect()
    }

    pub fn review(&self, id: ProposalId) -> Result<Review> {
        let proposal = self.require_pending(id)?;
        let (waiting, setting) = (self.payloads.waiting(id)?, self.setting(proposal.session)?);
        let approvals_needed = self.state.lock().approvals_needed(&proposal);
        Ok(Review {
            digest: shown_digest(&proposal),
            confirm: gravest_target(&proposal).filter(|_| proposal.class == Some(Class::R3)).cloned(),
            approvals_needed,
            proposal,
            workspace: setting.workspace.display().to_string(),
            hold: setting.standing.hold,
            preview: waiting.preview,
            background: waiting.background,
            reason: waiting.reason,
        })
    }

    /// Answers once the version is no longer `seen`, or when the time is up.
    pub fn pulse(&self, seen: Option<Digest>, time: Duration) -> Pulse {
        let (until, mut state) = (Instant::now() + time.min(MAX_WAIT), self.state.lock());
        loop {
            let (version, pending) = state.inbox();
            if Some(version) != seen || state.stopping || Instant::now() >= until {
                return Pulse { version, pending, hold: state.hold.clone(), activity: self.ledger.write().head().seq };
            }
            self.inbox_changed.wait_until(&mut state, until);
        }
    }

    pub(super) fn background(&self, standing: &Standing, facts: &Facts) -> Result<Vec<Note>> {
        let note = |about: &str, text| Note { about: about.into(), text };
        let destinations = facts.outward.iter().flat_map(|outward| &outward.destinations);
        let mut state = self.state.lock();
        let root = self.root_mut(&mut state, standing.session)?;
        let sights: Vec<_> = destinations.clone().map(|destination| root.reading.first_sight(destination)).collect();
        let recent: Vec<_> = root.reading.recent.iter().cloned().collect();
        let sources: Vec<_> = root.course.sources.iter().map(|rise| rise.what.clone()).collect();
        let is_whole = root.reading.is_whole;
        drop(state);

        let mut notes = Vec::new();
        for ((destination, tie), sight) in destinations.zip(&standing.ties).zip(sights) {
            notes.push(note(&destination.value, self.origin_of(destination, tie, sight, is_whole)?));
        }
        notes.extend((!recent.is_empty()).then(|| note("Lately read", recent.join(", "))));
        let from = if sources.is_empty() { String::new() } else { format!(", from {}", sources.join("; ")) };
        notes.push(note("Label", format!("{}{from}", standing.label)));
        Ok(notes)
    }

    fn origin_of(
        &self,
        destination: &Destination,
        tie: &Tie,
        sight: Option<ProposalId>,
        is_whole: bool,
    ) -> Result<String> {
        let is_contact = self.policy().outward().clearance(destination).is_some();
        Ok(match sight {
            _ if tie.named => "You named it in your request.".into(),
            _ if destination.configured || is_contact => "It is in your configuration.".into(),
            _ if tie.approved => "It was approved earlier in this session.".into(),
            None if is_whole && destination.names().any(|name| name.contains('.')) => {
                "It is not in your request, nor plainly in anything that the session has read.".into()
            }
            None => "It is not in your request. Where it came from is not known.".into(),
            Some(id) => {
                let source = self.proposal(id)?;
                let kind = match source.tool.as_str() {
                    "http_fetch" => "a fetched page".into(),
                    "fs_read" => "a file".into(),
                    tool => format!("the result of {tool}"),
                };
                format!("It first appeared in {kind} ({}, {id}), not in your request.", source.targets.join(", "))
            }
        })
    }
}
