//! The main path: proposed, identified, classified, decided, granted, executed.

use std::path::PathBuf;
use std::sync::atomic::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outside::executor_of;
use super::payloads::Waiting;
use super::{Answer, Broker};
use crate::call::{
    Call, Cancel, Class, Code, Digest, Fault, Json, ProposalId, Result, Secrecy, SessionId, Status, Timestamp,
};
use crate::executor::{Done, Errand, Prepared, Setting};
use crate::gate::{self, Decision, Remedy};
use crate::grant::{self, Presented};
use crate::ledger::{Origin, Outcome, Proposal, Reach, Receipt, Spent, Stage, Step};

const MAX_NAME_BYTES: usize = 256;
const MAX_REASON_BYTES: usize = 8 << 10;
const CONFIDENTIAL: &str = " The session is now confidential. What it writes or commits from now on is hidden from other sessions, and what it sends needs a review: tell the person.";

/// A proposed call.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub tool: String,
    #[serde(default)]
    pub args: Json,
    /// Shown to the person who decides, as the agent's own words. The gate never sees it.
    pub reason: Option<String>,
    /// A repeat with the same key and the same call gets the first answer.
    pub idempotency_key: Option<String>,
}

/// A grant, presented with the call that it was given for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Execution {
    pub grant: String,
    pub tool: String,
    #[serde(default)]
    pub args: Json,
}

/// A request that is within the limits, and who made it.
pub(super) struct Submission {
    pub session: SessionId,
    pub origin: Origin,
    pub call: Call,
    pub reason: Option<String>,
    pub idempotency: Option<Digest>,
    /// Where an undo or a rewind works, which may not be where the session does.
    pub workspace: Option<PathBuf>,
    /// The state that a person was shown. With any other, the call is not even proposed.
    pub shown: Option<Digest>,
}

/// A call that the gate has decided.
struct Judged {
    id: ProposalId,
    prepared: Prepared,
    /// Looking into its targets made the session confidential.
    has_risen: bool,
}

impl Broker {
    /// Judges a call. If it is granted, the answer carries the grant.
    pub fn propose(&self, session: SessionId, request: Request) -> Result<Answer> {
        let submission = request.submit(session)?;
        let _key = self.take_key(&submission)?;
        let Judged { id, has_risen, .. } = self.judge(&submission)?;
        Ok(with_notice(self.answer(id)?, has_risen))
    }

    /// Judges a call and, if it is granted, executes it.
    pub fn call(&self, session: SessionId, request: Request, cancel: &Cancel) -> Result<Answer> {
        let submission = request.submit(session)?;
        let _key = self.take_key(&submission)?;
        self.add_untold(session, self.judge_and_run(&submission, cancel)?)
    }

    /// Executes a call for which the agent holds a grant.
    pub fn execute(&self, session: SessionId, execution: Execution, cancel: &Cancel) -> Result<Answer> {
        let call = Call { tool: execution.tool, args: execution.args };
        if let Some(executor) = executor_of(&self.policy(), &call.tool) {
            return Err(Fault::new(
                Code::Forbidden,
                format!("Nothing ran: hand the grant to the outside executor `{executor}`."),
            ));
        }
        let executed = self.authority.read(&execution.grant, Timestamp::now()).and_then(|presented| {
            if presented.binding().session != session {
                return Err(grant::mismatch());
            }
            let prepared = self.prepare_granted(&presented, &call)?;
            self.run(presented, prepared, cancel)
        });
        self.add_untold(session, self.note_refusal(Some(session), executed)?)
    }

    /// Puts a grant that could not be spent on record.
    pub(super) fn note_refusal(&self, session: Option<SessionId>, executed: Result<Answer>) -> Result<Answer> {
        if let Err(fault) = &executed
            && !self.ledger.is_failing()
        {
            self.ledger.write().event(session, "grant_refused", &fault.message);
            self.commit()?;
        }
        executed
    }

    pub(super) fn judge_and_run(&self, submission: &Submission, cancel: &Cancel) -> Result<Answer> {
        let Judged { id, prepared, has_risen } = self.judge(submission)?;
        let answer = match self.grant_of(id).filter(|_| executor_of(&self.policy(), &submission.call.tool).is_none()) {
            Some(grant) => self.run(self.authority.read(&grant.token, Timestamp::now())?, prepared, cancel)?,
            None => {
                drop(prepared);
                self.answer(id)?
            }
        };
        Ok(with_notice(answer, has_risen))
    }

    pub(super) fn setting_for(&self, submission: &Submission) -> Result<Setting> {
        let setting = self.setting(submission.session)?;
        Ok(Setting { workspace: submission.workspace.clone().unwrap_or(setting.workspace), ..setting })
    }

    /// Resolves a call by its names and, only if the gate admits it, looks into its targets.
    pub(super) fn prepare(&self, setting: &Setting, call: &Call, origin: Origin) -> Result<Prepared> {
        let resolved = self.executor.resolve(setting, call, origin);
        let standing = self.standing_for(&mut self.state.lock(), setting.standing.session, origin, &resolved.facts)?;
        Ok(match gate::admit(&setting.policy, &standing, &resolved.facts) {
            Some(admission) => resolved.inspect(&admission),
            None => resolved.refuse(),
        })
    }

    /// Prepares the call that a grant comes with. A grant that cannot be spent starts nothing.
    pub(super) fn prepare_granted(&self, presented: &Presented, call: &Call) -> Result<Prepared> {
        if presented.binding().call != call.digest() {
            return Err(grant::mismatch());
        }
        let id = presented.proposal();
        if self.grant_of(id).is_none() {
            return Err(self.refuse_grant(id, grant::void()));
        }
        self.prepare(&self.setting(presented.binding().session)?, call, Origin::Agent)
    }

    /// The first five steps.
    fn judge(&self, submission: &Submission) -> Result<Judged> {
        if self.ledger.is_failing() {
            self.commit()?;
        }
        let setting = self.setting_for(submission)?;
        let prepared = self.prepare(&setting, &submission.call, submission.origin)?;
        if submission.shown.is_some_and(|shown| !prepared.has_state(shown)) {
            let stale = "the workspace has changed since the plan was shown, so nothing was changed: look again";
            return Err(prepared.facts.fault.clone().unwrap_or_else(|| Fault::new(Code::Clash, stale)));
        }
        let repeated = self.repeated(submission, &prepared)?;
        let id = repeated.unwrap_or_else(|| ProposalId(self.last_proposal.fetch_add(1, Ordering::Relaxed) + 1));
        let mut state = self.state.lock();
        let has_risen = self.raise_to_inspected(&mut state, id, submission, &prepared)?;
        let standing = self.standing_for(&mut state, submission.session, submission.origin, &prepared.facts)?;
        drop(state);
        if repeated.is_some() {
            self.collect(id, &prepared)?;
            return Ok(Judged { id, prepared, has_risen });
        }
        let mut verdict = gate::decide(&setting.policy, &standing, &prepared.facts);
        // The request that met a redirect cannot wait for a person.
        if matches!((&verdict.decision, submission.origin), (Decision::Ask, Origin::Redirect(_))) {
            (verdict.decision, verdict.remedies) = (Decision::Deny, vec![Remedy::ProposeAgain]);
        }
        if matches!(verdict.decision, Decision::Ask) {
            let (call, reason) = (submission.call.clone(), submission.reason.clone());
            let background = self.background(&standing, &prepared.facts)?;
            self.payloads.keep_waiting(id, &Waiting { call, reason, preview: prepared.preview(), background })?;
        }
        let Setting { policy, workspace, .. } = setting;
        let steps = [
            Step::Proposed {
                tool: submission.call.tool.clone(),
                origin: submission.origin,
                idempotency: submission.idempotency,
            },
            Step::Identified { workspace: workspace.display().to_string(), standing },
            Step::Classified {
                class: verdict.class,
                reasons: verdict.reasons,
                policy: policy.digest(),
                facts: Box::new(prepared.facts.clone()),
            },
        ];
        let (decision, grant) = match verdict.decision {
            Decision::Grant(permit) => (Stage::Granted, Some(self.mint(permit, id, &policy)?)),
            Decision::Ask => (Stage::Pending, None),
            Decision::Deny => (Stage::Denied, None),
        };
        self.enter(Proposal::new(id, submission.session), steps, decision, verdict.remedies, grant)?;
        Ok(Judged { id, prepared, has_risen })
    }

    /// Verifies a grant, asks the gate again, and spends it.
    pub(super) fn spend(
        &self,
        presented: Presented,
        prepared: Prepared,
        cancel: &Cancel,
    ) -> Result<(Spent<'_, Prepared>, Proposal)> {
        let id = presented.proposal();
        let spent = presented.verify(prepared).and_then(|verified| {
            let mut state = self.state.lock();
            let permit = self.judge_again(&mut state, id, Stage::Granted, verified.prepared())?;
            // Charges are queued first, so that no commit holds the spend without them.
            let proposal = state.open_mut(id)?.proposal.clone();
            self.charge(&mut state, &proposal, &verified.prepared().facts, permit.charges())?;
            let open = state.open_mut(id)?;
            open.start(cancel);
            open.filter = verified.prepared().filter();
            Ok((self.ledger.spend(verified, permit, &mut open.proposal)?, proposal))
        });
        spent.map_err(|fault| self.refuse_grant(id, fault))
    }

    /// The sixth step: spend, perform, record.
    fn run(&self, presented: Presented, prepared: Prepared, cancel: &Cancel) -> Result<Answer> {
        let (spent, proposal) = self.spend(presented, prepared, cancel)?;
        let (id, session) = (proposal.id, proposal.session);
        let proceed = |origin, call| {
            let answer = self.judge_and_run(&Submission::internal(session, origin, call), cancel)?;
            Ok((self.proposal(answer.id)?, answer.result))
        };
        self.executor.perform(spent, Errand { id, cancel, proceed: &proceed }, |done| self.finish(proposal, done))
    }

    /// Signs the receipt and commits the outcome. Only then does the result leave.
    pub(super) fn finish(&self, mut proposal: Proposal, done: Done) -> Result<Answer> {
        let filter =
            self.state.lock().open.get(&proposal.id).and_then(|open| Some((open.filter.clone()?, open.cancel.clone())));
        let raw = filter.is_some().then(|| done.result.clone());
        let done = match filter {
            Some((filter, cancel)) => filter.result(&self.executor, done, &cancel),
            None => done,
        };
        let Done { status, result, error, changes, sandbox, follow_up, has_landed, tested } = done;
        let sandbox = sandbox.or(self.executor.sandbox().level);
        let mut outcome = Outcome {
            status,
            finished: Timestamp::now(),
            result: Digest::of(result.text()),
            error,
            changes,
            sandbox,
            follow_up,
            has_landed,
            is_journalled: proposal.class != Some(Class::R0) && self.executor.has_journalled(proposal.id),
            tested,
            signature: String::new(),
        };
        outcome.signature = self.ledger.signer().sign(&Receipt::new(&proposal, &outcome));
        let kept = proposal.idempotency.map_or(Ok(()), |_| self.payloads.keep_result(proposal.id, &result));
        let is_read = status == Status::Succeeded && matches!(proposal.tool.as_str(), "fs_read" | "http_fetch");
        let names = super::reading::names_in(&result);
        let class = {
            let mut state = self.state.lock();
            self.root_mut(&mut state, proposal.session)?.reading.add(&proposal, names, is_read);
            self.follow_course(&mut state, &proposal, &outcome, raw.as_ref().unwrap_or(&result), raw.is_none())?;
            if proposal.origin == Origin::Operator && outcome.is_journalled {
                self.add_notice(&mut state, &proposal, &outcome)?;
            }
            self.ledger.write().step(&mut proposal, Step::Executed(Reach::Reached(outcome)));
            self.forget(&mut state, &proposal);
            self.keeper_mut(&mut state, proposal.session)?.course.label.class
        };
        let unrecorded = |fault| {
            Fault::new(
                Code::OutcomeUnknown,
                format!("the call may have run, but its outcome could not be recorded: {fault}"),
            )
        };
        self.commit().and(kept).map_err(unrecorded)?;
        let has_risen = class >= Secrecy::Confidential && class > proposal.label.class;
        Ok(with_notice(Answer::new(proposal, None, Some(result)), has_risen))
    }
}

fn with_notice(mut answer: Answer, has_risen: bool) -> Answer {
    if has_risen {
        answer.message += CONFIDENTIAL;
    }
    answer
}

impl Submission {
    pub fn internal(session: SessionId, origin: Origin, call: Call) -> Self {
        // A stored call is read back in canonical form, and must have the same digest then.
        let args = serde_json::from_str(call.args.text()).unwrap_or(call.args);
        Self {
            session,
            origin,
            call: Call { args, ..call },
            reason: None,
            idempotency: None,
            workspace: None,
            shown: None,
        }
    }
}

impl Request {
    fn submit(self, session: SessionId) -> Result<Submission> {
        let fields = [
            ("tool", Some(&self.tool), MAX_NAME_BYTES),
            ("idempotency_key", self.idempotency_key.as_ref(), MAX_NAME_BYTES),
            ("reason", self.reason.as_ref(), MAX_REASON_BYTES),
        ];
        if let Some((name, _, limit)) =
            fields.iter().find(|(_, text, limit)| text.is_some_and(|text| text.len() > *limit))
        {
            return Err(Fault::new(Code::InvalidRequest, format!("`{name}` is longer than {limit} bytes")));
        }
        let idempotency = self.idempotency_key.map(|key| Digest::of_value(&(session, key)));
        Ok(Submission {
            session,
            origin: Origin::Agent,
            call: Call { tool: self.tool, args: self.args },
            reason: self.reason,
            idempotency,
            workspace: None,
            shown: None,
        })
    }
}
