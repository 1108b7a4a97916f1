//! A person's decision on a pending proposal. It is bound to what was shown, and counts once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::review::{gravest_target, shown_digest};
use super::{Approvals, Extent, NewMandate};
use crate::broker::identity::{Assertion, OPERATOR};
use crate::broker::session::Family;
use crate::call::{Class, Code, Deadline, Digest, Facts, Fault, ProposalId, RequestKind, Result, name_of, visible};
use crate::gate::Remedy;
use crate::ledger::{AuditStep, Origin, Proposal, Stage};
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

/// A person whose approval has been checked against the review.
pub(in crate::broker) struct Approver {
    person: String,
    signature: Option<String>,
    /// How far the mandate reaches that they give with it.
    allow: Option<Extent>,
}

impl Approvals {
    /// An approval is for the review that was shown. For R3 it types a target back, and is signed if the
    /// person has a passkey.
    pub(in crate::broker) fn check(&self, proposal: &Proposal, approval: &Approval) -> Result<Approver> {
        let id = proposal.id;
        if approval.digest.is_some_and(|digest| digest != shown_digest(proposal)) {
            return Err(Fault::new(Code::NotPending, format!("{id} is not the call that was shown")));
        }
        if proposal.class != Some(Class::R3) {
            let person = self.person_or_operator(approval.person.as_deref())?;
            return Ok(Approver { person, signature: None, allow: approval.allow });
        }
        let person = self.identity.person_named(approval.person.as_deref())?;
        let target = gravest_target(proposal).map_or("", String::as_str);
        if !approval.confirm.as_ref().is_some_and(|typed| typed == target || *typed == visible(target)) {
            let message = format!("{id} is R3, so its target must be typed back: {target}");
            return Err(Fault::new(Code::ConfirmationRequired, message));
        }
        let signature = self.identity.check_signature(&person, approval.assertion.as_ref(), shown_digest(proposal))?;
        Ok(Approver { person, signature, allow: approval.allow })
    }

    /// Records the approval of a proposal that the gate has just judged again.
    pub(in crate::broker) fn record(
        &self,
        family: &mut Family,
        id: ProposalId,
        approver: Approver,
        facts: &Facts,
    ) -> Result<Proposal> {
        let Approver { person, signature, allow } = approver;
        // They may have been removed while the call was prepared.
        if person != OPERATOR {
            self.identity.person_named(Some(&person))?;
        }
        let policy = &family.rules.policy;
        let proposal = family.open(id)?.proposal.clone();
        if let Some(extent) = allow {
            let workspace = Some(family.session(proposal.session)?.place().clone()).filter(|place| place.is_absolute());
            for terms in terms_like(&proposal, facts)? {
                self.give_mandate(policy, &person, NewMandate { terms, workspace: workspace.clone(), extent }, None)?;
            }
        } else if proposal.class == Some(Class::R2) {
            self.keep_services(family, &proposal, &person, facts)?;
        }
        if proposal.approvers.contains(&person) && self.identity.has_several_people() {
            let message = format!("{person} has approved {id}: it needs a second person");
            return Err(Fault::new(Code::ConfirmationRequired, message));
        }
        let open = family.open(id)?;
        let (decision, remedies) = if self.approvals_needed(&proposal) == 1 {
            open.deadline = Some(Deadline::after(policy.seconds(Limit::ApprovalSeconds)));
            (Stage::Approved, Vec::new())
        } else {
            (Stage::Pending, proposal.remedies)
        };
        let expires = open.deadline.map(|deadline| deadline.at);
        family.add_approval(id, AuditStep::Decided { decision, by: person, note: None, remedies, expires, signature })
    }

    /// A server and each run of the tests need the same database, so its approval lasts for the session. It is a
    /// mandate, so that the person can see it and revoke it.
    fn keep_services(&self, family: &mut Family, proposal: &Proposal, person: &str, facts: &Facts) -> Result<()> {
        let policy = &family.rules.policy;
        let provenance = self.session_facts(family, proposal.session, proposal.origin, facts)?.provenance;
        let mut targets = Vec::new();
        for (aim, provenance) in facts.aims().iter().zip(provenance) {
            if aim.service.is_some() && provenance.mandate.is_none() && !policy.outward().covers(facts, aim) {
                targets.push(aim.value.clone());
            }
        }
        if !targets.is_empty() {
            let terms = Terms { tool: facts.tool.clone(), targets, connect: true, ..Terms::default() };
            let request = NewMandate { terms, workspace: None, extent: Extent::A_DAY };
            self.give_mandate(policy, person, request, Some(family.root()?.id))?;
        }
        Ok(())
    }

    /// Only an R3 approval needs to know which of several people decides.
    fn person_or_operator(&self, name: Option<&str>) -> Result<String> {
        match self.identity.person_named(name) {
            Err(_) if name.is_none() => Ok(OPERATOR.into()),
            person => person,
        }
    }

    pub(in crate::broker) fn deny(&self, id: ProposalId, denial: Denial) -> Result<()> {
        let person = self.person_or_operator(denial.person.as_deref())?;
        if denial.note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Fault::new(Code::InvalidRequest, "the note is longer than 4 KiB"));
        }
        let why = match denial.note.as_deref().map(str::trim).filter(|note| !note.is_empty()) {
            Some(note) => format!("{person} denied it, saying \"{note}\""),
            None => format!("{person} denied it"),
        };
        let step = AuditStep::Decided {
            decision: Stage::Denied,
            by: person,
            note: denial.note,
            remedies: vec![Remedy::AskPerson],
            expires: None,
            signature: None,
        };
        let denied = self.sessions.with_family_of(id, |family| {
            let mut proposal = family.open(id).ok()?.proposal.clone();
            if !matches!(proposal.stage, Stage::Pending | Stage::Approved) {
                return None;
            }
            let mut queue = self.ledger.write();
            queue.step(&mut proposal, step);
            queue.end(&mut proposal, Stage::Denied, why);
            drop(queue);
            family.forget(&proposal);
            Some(())
        });
        match denied {
            Some(()) => Ok(()),
            None => Err(not_pending(&self.sessions.proposal(id)?)),
        }
    }

    pub(in crate::broker) fn require_pending(&self, id: ProposalId) -> Result<Proposal> {
        let proposal = self.sessions.proposal(id)?;
        if proposal.stage == Stage::Pending { Ok(proposal) } else { Err(not_pending(&proposal)) }
    }
}

/// The terms that cover calls like this one, and no others. A command's services and its hosts get one each.
fn terms_like(proposal: &Proposal, facts: &Facts) -> Result<Vec<Terms>> {
    let aims = facts.aims();
    let [targets, services] = [false, true].map(|is_service| {
        aims.iter().filter(|aim| aim.service.is_some() == is_service).map(|aim| aim.value.clone()).collect::<Vec<_>>()
    });
    let refuse =
        |why| Err(Fault::new(Code::InvalidRequest, format!("{} can only be approved once: {why}", proposal.id)));
    if proposal.class != Some(Class::R2) || proposal.origin != Origin::Agent {
        return refuse("a mandate covers only an agent's R2 calls");
    }
    if targets.iter().any(|target| target.contains('*')) {
        return refuse("a mandate would read the `*` in its target as a pattern");
    }
    let get_only = facts.outward.as_ref().is_some_and(|outward| outward.request_kind != RequestKind::Send);
    let method = facts.outward.as_ref().and_then(|outward| outward.method.clone()).filter(|_| !get_only);
    let mut all = Vec::new();
    if !targets.is_empty() || services.is_empty() {
        all.push(Terms { tool: facts.tool.clone(), targets, get_only, method, ..Terms::default() });
    }
    if !services.is_empty() {
        all.push(Terms { tool: facts.tool.clone(), targets: services, connect: true, ..Terms::default() });
    }
    Ok(all)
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
