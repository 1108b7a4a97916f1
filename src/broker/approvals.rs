//! A person's decision on a pending proposal. It is bound to what was shown, and counts once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pipeline::Submission;
use super::review::{gravest_target, shown_digest};
use super::{Answer, Assertion, Broker, Extent, NewMandate, OPERATOR};
use crate::call::{
    Cancel, Class, Code, Deadline, Digest, Facts, Fault, Json, Manner, ProposalId, Result, name_of, visible,
};
use crate::gate::Remedy;
use crate::ledger::{Origin, Proposal, Stage, Step};
use crate::policy::{Limit, Terms};

const MAX_NOTE_BYTES: usize = 4 << 10;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// For R3: the target that the review asks for, typed back.
    pub confirm: Option<String>,
    /// The digest of the review that the person saw.
    pub digest: Option<Digest>,
    /// For R2: also give a mandate for the same tool and targets, in the same workspace.
    pub allow: Option<Extent>,
    /// Who approves. Needed for R3 where two or more people are enrolled.
    pub person: Option<String>,
    /// For R3: the signature of that person's passkey over `digest`.
    pub assertion: Option<Assertion>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Denial {
    /// Passed on to the agent.
    pub note: Option<String>,
    /// Who denies.
    pub person: Option<String>,
}

impl Broker {
    pub fn approve(&self, id: ProposalId, approval: &Approval) -> Result<Answer> {
        let proposal = self.require_pending(id)?;
        if approval.digest.is_some_and(|digest| digest != shown_digest(&proposal)) {
            return Err(Fault::new(Code::NotPending, format!("{id} is not the call that was shown")));
        }
        let person = &self.decider(approval.person.as_deref(), proposal.class == Some(Class::R3))?;
        let signature =
            if proposal.class == Some(Class::R3) { self.check_review(&proposal, person, approval)? } else { None };
        let setting = self.setting(proposal.session)?;
        if let Some(why) = &setting.standing.hold {
            return Err(Fault::new(Code::OnHold, format!("nothing can be approved during a hold ({why})")));
        }
        let call = self.payloads.waiting(id)?.call;
        let prepared = self.prepare(&setting, &call, proposal.origin)?;

        let mut state = self.state.lock();
        if let Err(fault) = self.judge_again(&mut state, id, Stage::Pending, &prepared) {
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
        let so_far = state.open_mut(id)?.proposal.clone();
        let is_enough = state.approvals_needed(&so_far) == 1;
        if so_far.approvers.contains(person) && state.people.enrolled.len() > 1 {
            return Err(Fault::new(
                Code::ConfirmationRequired,
                format!("{person} has approved {id}: it needs a second person"),
            ));
        }
        let deadline = Deadline::after(state.policy.seconds(Limit::ApprovalSeconds));
        let open = state.open_mut(id)?;
        open.deadline = if is_enough { Some(deadline) } else { open.deadline };
        let approved = Step::Decided {
            decision: if is_enough { Stage::Approved } else { Stage::Pending },
            by: person.into(),
            note: None,
            remedies: if is_enough { Vec::new() } else { so_far.remedies },
            expires: open.deadline.map(|deadline| deadline.at),
            signature,
        };
        self.ledger.write().step(&mut open.proposal, approved);
        let approved = open.proposal.clone();
        self.changed.notify_all();
        self.inbox_changed.notify_all();
        drop(state);
        if proposal.origin != Origin::Agent && is_enough {
            // No agent will come to collect what the broker proposed itself.
            return self
                .judge_and_run(&Submission::internal(proposal.session, proposal.origin, call), &Cancel::default());
        }
        drop(prepared);
        self.commit().map(|()| Answer::new(approved, None, None))
    }

    /// Who makes a decision. Only an R3 approval needs to know which of several people.
    fn decider(&self, name: Option<&str>, must_be_known: bool) -> Result<String> {
        match self.state.lock().people.resolve(name) {
            Err(_) if name.is_none() && !must_be_known => Ok(OPERATOR.into()),
            person => person,
        }
    }

    /// An R3 approval types a target back, and is signed if the person has a passkey.
    fn check_review(&self, proposal: &Proposal, person: &str, approval: &Approval) -> Result<Option<String>> {
        let (id, required) = (proposal.id, |message| Err(Fault::new(Code::ConfirmationRequired, message)));
        let target = gravest_target(proposal).map_or("", String::as_str);
        if !approval.confirm.as_ref().is_some_and(|typed| typed == target || *typed == visible(target)) {
            return required(format!("{id} is R3, so its target must be typed back: {target}"));
        }
        let passkey = self.state.lock().people.enrolled.get(person).and_then(|person| person.passkey.clone());
        match (passkey, &approval.assertion) {
            (None, _) => Ok(None),
            (Some(passkey), Some(assertion))
                if passkey.verifies(assertion, shown_digest(proposal), self.page_host(), &self.page_origin()) =>
            {
                Ok(Some(Json::of(assertion).text().into()))
            }
            _ => required(format!("{person}'s passkey must sign this, on the page: run `grantgate open`")),
        }
    }

    /// An approval that has not been used yet can be taken back this way too.
    pub fn deny(&self, id: ProposalId, denial: Denial) -> Result<Answer> {
        let person = &self.decider(denial.person.as_deref(), false)?;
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
            signature: None,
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

    pub(super) fn require_pending(&self, id: ProposalId) -> Result<Proposal> {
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
    let method = facts.outward.as_ref().and_then(|outward| outward.method.clone()).filter(|_| !get_only);
    Ok(Terms { tool: facts.tool.clone(), targets, get_only, method, commit: None })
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
