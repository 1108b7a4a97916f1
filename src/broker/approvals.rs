//! A person's decision on a pending proposal. It is bound to what was shown, and counts once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pipeline::Submission;
use super::{Answer, Broker, Extent, NewMandate};
use crate::call::{Cancel, Class, Code, Deadline, Digest, Facts, Fault, Manner, Preview, ProposalId, Result, name_of};
use crate::gate::Remedy;
use crate::ledger::{Origin, Proposal, Stage, Step};
use crate::policy::{Limit, Terms};

const MAX_NOTE_BYTES: usize = 4 << 10;

/// All that a person needs in order to decide.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    #[serde(flatten)]
    pub proposal: Proposal,
    pub workspace: String,
    pub preview: Preview,
    /// The agent's own words. Nobody has checked them.
    pub reason: Option<String>,
    /// Stands for the call and the state that were shown.
    pub digest: Digest,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// For R3: one of the proposal's targets, typed back.
    pub confirm: Option<String>,
    /// The digest of the review that the person saw.
    pub digest: Option<Digest>,
    /// For R2: also give a mandate for the same tool and targets, in the same workspace.
    pub allow: Option<Extent>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Denial {
    /// Passed on to the agent.
    pub note: Option<String>,
}

impl Broker {
    pub fn pending(&self) -> Result<Vec<Review>> {
        let ids: Vec<_> = self.state.lock().pending().map(|proposal| proposal.id).collect();
        // One that is decided meanwhile drops out.
        ids.into_iter()
            .map(|id| self.review(id))
            .filter(|review| !matches!(review, Err(fault) if fault.code == Code::NotPending))
            .collect()
    }

    pub fn review(&self, id: ProposalId) -> Result<Review> {
        let proposal = self.require_pending(id)?;
        let waiting = self.payloads.waiting(id)?;
        let workspace = self.setting(proposal.session)?.workspace.display().to_string();
        Ok(Review {
            digest: shown_digest(&proposal),
            proposal,
            workspace,
            preview: waiting.preview,
            reason: waiting.reason,
        })
    }

    pub fn approve(&self, id: ProposalId, person: &str, approval: &Approval) -> Result<Answer> {
        let proposal = self.require_pending(id)?;
        if approval.digest.is_some_and(|digest| digest != shown_digest(&proposal)) {
            return Err(Fault::new(Code::NotPending, format!("{id} is not the call that was shown")));
        }
        if proposal.class == Some(Class::R3)
            && !proposal.targets.iter().any(|target| Some(target) == approval.confirm.as_ref())
        {
            let target = proposal.targets.first().map_or("", String::as_str);
            return Err(Fault::new(
                Code::ConfirmationRequired,
                format!("{id} is R3, so its target must be typed back: {target}"),
            ));
        }
        let setting = self.setting(proposal.session)?;
        if let Some(why) = &setting.standing.hold {
            return Err(Fault::new(Code::OnHold, format!("nothing can be approved during a hold ({why})")));
        }
        let call = self.payloads.waiting(id)?.call;
        let prepared = self.executor.prepare(&setting, &call, proposal.origin);

        let mut state = self.state.lock();
        if let Err(fault) = self.judge_again(&mut state, id, Stage::Pending, &prepared.facts) {
            self.end_for(&mut state, id, &fault);
            drop(state);
            return self.require_pending(id).and(Err(fault));
        }
        if let Some(extent) = approval.allow {
            let place = setting.checkout.unwrap_or(setting.workspace);
            let workspace = Some(place).filter(|place| place.is_absolute());
            let terms = terms_like(&proposal, &prepared.facts)?;
            self.give_mandate(&mut state, person, NewMandate { terms, workspace, extent })?;
        }
        let deadline = Deadline::after(state.policy.seconds(Limit::ApprovalSeconds));
        let approved = Step::Decided {
            decision: Stage::Approved,
            by: person.into(),
            note: None,
            remedies: Vec::new(),
            expires: Some(deadline.at),
        };
        let open = state.open_mut(id)?;
        open.deadline = Some(deadline);
        self.ledger.write().step(&mut open.proposal, approved);
        let approved = open.proposal.clone();
        self.changed.notify_all();
        drop(state);
        if proposal.origin != Origin::Agent {
            // No agent will come to collect what the broker proposed itself.
            return self
                .judge_and_run(&Submission::internal(proposal.session, proposal.origin, call), &Cancel::default());
        }
        drop(prepared);
        self.commit().map(|()| Answer::new(approved, None, None))
    }

    /// An approval that has not been used yet can be taken back this way too.
    pub fn deny(&self, id: ProposalId, person: &str, denial: Denial) -> Result<Answer> {
        if denial.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Fault::new(Code::InvalidRequest, "the note is longer than 4 KiB"));
        }
        let why = match denial.note.as_deref().map(str::trim).filter(|note| !note.is_empty()) {
            Some(note) => format!("{person} denied it, saying \"{note}\""),
            None => format!("{person} denied it"),
        };
        let mut state = self.state.lock();
        let Some(open) =
            state.open.get_mut(&id).filter(|open| matches!(open.proposal.stage, Stage::Pending | Stage::Approved))
        else {
            drop(state);
            return Err(not_pending(&self.proposal(id)?));
        };
        let denied = Step::Decided {
            decision: Stage::Denied,
            by: person.into(),
            note: denial.note,
            remedies: vec![Remedy::AskPerson],
            expires: None,
        };
        let mut proposal = open.proposal.clone();
        let mut queue = self.ledger.write();
        queue.step(&mut proposal, denied);
        queue.end(&mut proposal, Stage::Denied, why);
        drop(queue);
        self.forget(&mut state, &proposal);
        drop(state);
        self.answer(id)
    }

    fn require_pending(&self, id: ProposalId) -> Result<Proposal> {
        let proposal = self.proposal(id)?;
        if proposal.stage == Stage::Pending { Ok(proposal) } else { Err(not_pending(&proposal)) }
    }
}

/// The terms that cover calls like this one, and no others.
fn terms_like(proposal: &Proposal, facts: &Facts) -> Result<Terms> {
    let targets: Vec<_> = facts.aims().iter().map(|aim| aim.value.clone()).collect();
    let refuse =
        |why| Err(Fault::new(Code::InvalidRequest, format!("{} can only be approved once: {why}", proposal.id)));
    if proposal.class != Some(Class::R2) || proposal.origin != Origin::Agent {
        return refuse("a mandate covers only an agent's R2 calls");
    }
    if targets.iter().any(|target| target.contains('*')) {
        return refuse("a mandate would read the `*` in its target as a pattern");
    }
    let get_only = facts.outward.as_ref().is_some_and(|outward| outward.manner != Manner::Send);
    Ok(Terms { tool: facts.tool.clone(), targets, get_only, commit: None })
}

fn shown_digest(proposal: &Proposal) -> Digest {
    Digest::of_value(&(proposal.id, proposal.call, proposal.state))
}

fn not_pending(proposal: &Proposal) -> Fault {
    let (id, stage) = (proposal.id, name_of(&proposal.stage));
    let message = match (proposal.class, &proposal.why) {
        (Some(Class::R4), _) => format!("{id} is R4, which nobody can approve"),
        (_, Some(why)) => format!("{id} is {stage}, not pending: {why}"),
        (_, None) => format!("{id} is not pending: its stage is {stage}"),
    };
    Fault::new(Code::NotPending, message)
}
