//! Taking back a stretch of a family's work as one transaction. The person sees a plan first, and only
//! that plan runs. Labels, marks and budgets are left alone: what was read stays read.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::request::Submission;
use super::{Answer, Calls, UndoRequest};
use crate::broker::session::{OpenProposal, Session};
use crate::call::{Call, Class, Code, Digest, Effect, Fault, Json, Preview, ProposalId, Result, SessionId, Status};
use crate::executor::{Chain, Rewind, TakenBack, built_in_effect};
use crate::ledger::{Origin, Proposal, Stage};

/// How long a running call gets to stop.
const STOP_TIME: Duration = Duration::from_secs(20);

/// What a rewind would do.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RewindPlan {
    /// The calls whose changes are taken back, newest first.
    pub calls: Vec<ProposalId>,
    pub preview: Preview,
    /// Why the rewind itself could not be undone.
    pub irreversible: Option<String>,
    /// Calls whose effect lies outside the workspace, and stays.
    pub not_recalled: Vec<CallInBrief>,
    /// Calls that run or wait, and held changes. The rewind ends them.
    pub ended: Vec<CallInBrief>,
    /// To pass back, so that only this plan runs.
    pub digest: Digest,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CallInBrief {
    pub id: ProposalId,
    pub tool: String,
    pub targets: Vec<String>,
    pub stage: Stage,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RewindRequest {
    /// The digest of the plan that the person saw.
    pub digest: Digest,
    /// A folder in the workspace, which is needed only if the workspace has been moved.
    pub workspace: Option<PathBuf>,
}

/// The work that a person named.
struct Stretch {
    name: String,
    session: Session,
    members: Vec<SessionId>,
    /// Absent if it is all of the members' work.
    first: Option<ProposalId>,
}

/// What was done in a stretch, newest first.
#[derive(Default)]
struct Work {
    entries: Vec<TakenBack>,
    not_recalled: Vec<CallInBrief>,
}

impl Calls {
    /// `name` is the id of a call or of a session.
    pub fn plan_rewind(&self, name: &str, request: &UndoRequest) -> Result<RewindPlan> {
        let stretch = self.stretch(name)?;
        let chain = Chain::default();
        let _lock = self.executor.lock_workspace(&chain, &stretch.session.workspace)?;
        let Work { entries, not_recalled } = self.work_in(&stretch)?;
        // A job has an entry for each of its parts.
        let mut named = HashSet::new();
        let calls = entries.iter().map(|taken| taken.call).filter(|call| named.insert(*call)).collect();
        let submission = self.rewind_of(&stretch, entries, request.workspace.clone())?;
        let prepared = self.prepare(&self.context_for(&submission)?, &submission.call, submission.origin, &chain)?;
        if let Some(fault) = &prepared.facts.fault {
            return Err(fault.clone());
        }
        if !prepared.is_inspected {
            return Err(Fault::new(Code::Forbidden, "the policy allows no rewind"));
        }
        let ended = self.unfinished(&stretch)?;
        Ok(RewindPlan {
            calls,
            preview: prepared.preview(),
            irreversible: prepared.facts.irreversible.clone(),
            not_recalled,
            ended,
            digest: prepared.facts.state,
        })
    }

    pub fn rewind(&self, person: &str, name: &str, request: RewindRequest) -> Result<Answer> {
        let stretch = self.stretch(name)?;
        let chain = Chain::default();
        self.stop_running_calls(&stretch)?;
        // From here on, no change can land that the entries lack.
        let _lock = self.executor.lock_workspace(&chain, &stretch.session.workspace)?;
        let entries = self.work_in(&stretch)?.entries;
        let submission =
            Submission { shown: Some(request.digest), ..self.rewind_of(&stretch, entries, request.workspace)? };
        self.ledger.write().event(Some(stretch.session.id), "rewind_asked", format!("{} by {person}", stretch.name));
        let answer = self.judge_and_run(&submission, &chain)?;
        if answer.status == Some(Status::Succeeded) {
            let why = format!("{person} rewound the work that it belongs to");
            self.sessions.with_family(stretch.session.id, |family| {
                family.stop_all(|open| stretch.may_grow_by(open), Stage::Void, &why);
                Ok(())
            })?;
        }
        self.sessions.commit().map(|()| answer)
    }

    fn stretch(&self, name: &str) -> Result<Stretch> {
        if let Ok(first) = name.parse::<ProposalId>() {
            let (session, members) = self.sessions.with_relatives(self.sessions.proposal(first)?.session)?;
            return Ok(Stretch { name: first.to_string(), session, members, first: Some(first) });
        }
        let unknown = |_| Fault::new(Code::NotFound, "name a call, such as p12, or a session, such as s3");
        let session = self.sessions.get(name.parse().map_err(unknown)?)?;
        if self.ledger.read().has_archived_since(session.opened)? {
            let message =
                format!("some calls of {} may be in an archive: name the first call to take back", session.id);
            return Err(Fault::new(Code::NotUndoable, message));
        }
        // A child is younger than its parent, so one pass finds every descendant.
        let mut members = vec![session.id];
        for other in self.sessions.all()? {
            if other.parent.is_some_and(|parent| members.contains(&parent)) {
                members.push(other.id);
            }
        }
        Ok(Stretch { name: session.id.to_string(), session, members, first: None })
    }

    fn work_in(&self, stretch: &Stretch) -> Result<Work> {
        self.sessions.commit()?;
        let ended = self.ledger.read().ended_since(&stretch.members, stretch.first)?;
        let mut work = Work::default();
        for proposal in ended {
            let Some(outcome) = &proposal.outcome else { continue };
            // The engine refuses an entry that has left the journal, by the name of its call.
            if outcome.had_entry() || self.executor.has_journalled(proposal.id) {
                let call = if let Origin::Command(command) = proposal.origin { command } else { proposal.id };
                work.entries.push(TakenBack { entry: proposal.id, call });
            } else if reaches_outside(&proposal) {
                work.not_recalled.push(CallInBrief::of(&proposal));
            }
        }
        Ok(work)
    }

    fn rewind_of(&self, stretch: &Stretch, entries: Vec<TakenBack>, hint: Option<PathBuf>) -> Result<Submission> {
        let workspace = self.executor.workspace_now(&stretch.session.workspace, &entries, hint.as_deref())?;
        let call = Call { tool: Rewind::TOOL.into(), args: Json::of(&Rewind { to: stretch.name.clone(), entries }) };
        Ok(Submission { workspace, ..Submission::internal(stretch.session.id, Origin::Operator, call) })
    }

    /// A command that ran on would land what it made of the files as they were before the rewind.
    fn stop_running_calls(&self, stretch: &Stretch) -> Result<()> {
        let until = Instant::now() + STOP_TIME;
        let session = stretch.session.id;
        let is_running = |open: &&OpenProposal| open.proposal.stage == Stage::Running && stretch.may_grow_by(open);
        loop {
            let first = self.sessions.with_family(session, |family| {
                family
                    .open_proposals()
                    .filter(is_running)
                    .for_each(|open| open.cancel.set_because("the person rewound the work"));
                Ok(family.open_proposals().find(is_running).map(|open| open.proposal.id))
            })?;
            let Some(first) = first else { return Ok(()) };
            if Instant::now() >= until || self.sessions.is_stopping() {
                let message =
                    format!("{first} is still running, so nothing was changed: `grantgate hold {session}` first");
                return Err(Fault::new(Code::Clash, message));
            }
            self.sessions.wait_until(session, until, |family| family.stage_of(first).is_none())?;
        }
    }

    fn unfinished(&self, stretch: &Stretch) -> Result<Vec<CallInBrief>> {
        self.sessions.with_family(stretch.session.id, |family| {
            let unfinished = family.open_proposals().filter(|open| stretch.may_grow_by(open));
            Ok(unfinished.map(|open| CallInBrief::of(&open.proposal)).collect())
        })
    }
}

impl Stretch {
    /// Whether a call could still add to this work. A read adds nothing, and an outside executor cannot be stopped.
    fn may_grow_by(&self, open: &OpenProposal) -> bool {
        let proposal = &open.proposal;
        let is_within = proposal.stage == Stage::Running || self.first.is_none_or(|first| proposal.id >= first);
        let may_change = proposal.class != Some(Class::R0) && proposal.origin != Origin::Operator;
        is_within && may_change && open.redeemer.is_none() && self.members.contains(&proposal.session)
    }
}

impl CallInBrief {
    fn of(proposal: &Proposal) -> Self {
        Self { id: proposal.id, tool: proposal.tool.clone(), targets: proposal.targets.clone(), stage: proposal.stage }
    }
}

/// Whether a call that ran was outward, or a declared tool's. Even one that failed may have done a part.
fn reaches_outside(proposal: &Proposal) -> bool {
    matches!(proposal.origin, Origin::Agent | Origin::Redirect(_))
        && built_in_effect(&proposal.tool).is_none_or(|effect| effect == Effect::Outward)
}
