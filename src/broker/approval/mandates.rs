//! Mandates: the operator's yes in advance. Each use still gets a grant of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Approvals;
use crate::broker::session::Family;
use crate::call::pattern::Index;
use crate::call::{
    Code, Context, Deadline, Destination, Facts, Fault, Json, MandateId, Result, SessionId, Timestamp, count,
};
use crate::executor::LocalPorts;
use crate::gate::SessionFacts;
use crate::ledger::{Ledger, Origin, Table};
use crate::policy::{Policy, Terms};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewMandate {
    pub terms: Terms,
    /// Only for sessions in this folder or below it.
    #[serde(default)]
    pub workspace: Option<PathBuf>,
    #[serde(default)]
    pub extent: Extent,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Extent {
    /// Any number, if absent.
    pub uses: Option<std::num::NonZeroU32>,
    /// Until it is revoked, if absent.
    pub seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Mandate {
    /// Absent for one that stands in the policy.
    pub id: Option<MandateId>,
    #[serde(flatten)]
    pub terms: Terms,
    pub workspace: Option<PathBuf>,
    /// Only for this session and those below it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    pub uses_left: Option<u32>,
    pub expires: Option<Timestamp>,
    pub given: Timestamp,
    pub by: String,
}

impl Extent {
    pub const A_DAY: Self = Self { uses: None, seconds: Some(24 * 3600) };
}

impl Mandate {
    /// How far it reaches, its expiry aside, in plain words.
    pub fn bounds(&self) -> Vec<String> {
        let bounds = [
            self.terms.connect.then(|| "plain TCP".into()),
            self.session.map(|id| format!("in session {id}")),
            self.terms.get_only.then(|| "GET and HEAD only".into()),
            self.terms.method.as_ref().map(|method| format!("{method} only")),
            self.terms.commit.as_ref().map(|id| format!("commit {id}")),
            self.workspace.as_ref().map(|folder| format!("in {}", folder.display())),
            self.uses_left.map(|uses| format!("{} left", count(uses as usize, "use"))),
        ];
        bounds.into_iter().flatten().collect()
    }
}

/// Those in force.
pub(super) struct Mandates {
    all: BTreeMap<MandateId, (Mandate, Option<Deadline>)>,
    index: Index<MandateId>,
    last: MandateId,
    /// Is told of each, so that no job publishes a port that one names.
    ports: Arc<LocalPorts>,
}

impl Mandates {
    pub fn load(ledger: &Ledger, ports: Arc<LocalPorts>) -> Result<Self> {
        let last = ledger.read().get(Table::Setting, "last_mandate")?.unwrap_or_default();
        let mut mandates = Self { all: BTreeMap::new(), index: Index::default(), last, ports };
        for mandate in ledger.read().all(Table::Mandate)? {
            mandates.insert(mandate);
        }
        Ok(mandates)
    }

    fn insert(&mut self, mandate: Mandate) {
        let id = mandate.id.unwrap_or_default();
        for target in &mandate.terms.targets {
            self.index.insert(target, id);
        }
        self.ports.add_mandate(id, &mandate.terms.targets);
        let deadline = mandate.expires.map(|at| Deadline::resume(at, at.since(mandate.given)));
        self.all.insert(id, (mandate, deadline));
    }

    fn covering(&self, place: &Path, root: SessionId, facts: &Facts, destination: &Destination) -> Option<MandateId> {
        self.index.find(destination).copied().find(|id| {
            self.all.get(id).is_some_and(|(mandate, deadline)| {
                mandate.terms.admit(facts, destination)
                    && mandate.session.is_none_or(|session| session == root)
                    && mandate.workspace.as_ref().is_none_or(|folder| place.starts_with(folder))
                    && !deadline.is_some_and(|deadline| deadline.has_passed())
            })
        })
    }

    fn end(&mut self, ledger: &Ledger, id: MandateId, how: &str) -> Option<Mandate> {
        let (mandate, _) = self.all.remove(&id)?;
        for target in &mandate.terms.targets {
            self.index.remove(target, &id);
        }
        self.ports.remove_mandate(id);
        let mut queue = ledger.write();
        queue.remove(Table::Mandate, id);
        queue.event(None, "mandate_ended", format!("{id} {how}"));
        Some(mandate)
    }

    pub fn end_all(
        &mut self,
        ledger: &Ledger,
        ends: impl Fn(&Mandate, Option<Deadline>) -> bool,
        how: &str,
    ) -> Vec<MandateId> {
        let ending = self.all.iter().filter(|(_, (mandate, deadline))| ends(mandate, *deadline));
        let ended: Vec<_> = ending.map(|(id, _)| *id).collect();
        for id in &ended {
            self.end(ledger, *id, how);
        }
        ended
    }
}

impl Approvals {
    pub fn add_mandate(&self, person: &str, request: NewMandate) -> Result<Mandate> {
        let mandate = self.give_mandate(&self.sessions.policy(), person, request, None)?;
        self.sessions.commit().map(|()| mandate)
    }

    /// `session` is the root of the one family that it is for.
    pub(super) fn give_mandate(
        &self,
        policy: &Policy,
        person: &str,
        request: NewMandate,
        session: Option<SessionId>,
    ) -> Result<Mandate> {
        let terms = request.terms.checked().map_err(|why| Fault::new(Code::InvalidRequest, why))?;
        if !policy.declares(&terms.tool) {
            return Err(Fault::new(Code::InvalidRequest, format!("no tool is called `{}`", terms.tool)));
        }
        let real = |folder: PathBuf| folder.canonicalize().or_fault(Code::InvalidWorkspace, folder.display());
        let workspace = request.workspace.map(real).transpose()?;
        let given = Timestamp::now();
        let mut mandates = self.mandates.lock();
        mandates.last.0 += 1;
        let id = mandates.last;
        let mandate = Mandate {
            id: Some(id),
            terms,
            workspace,
            session,
            uses_left: request.extent.uses.map(u32::from),
            expires: request.extent.seconds.map(|seconds| given.after(Duration::from_secs(seconds.into()))),
            given,
            by: person.into(),
        };
        let mut queue = self.ledger.write();
        queue.event(None, "mandate_given", Json::of(&mandate).text());
        queue.put(Table::Mandate, id, &mandate);
        queue.put(Table::Setting, "last_mandate", &id);
        mandates.insert(mandate.clone());
        Ok(mandate)
    }

    /// Those that were given by command, then those in the policy.
    pub fn mandates(&self) -> Vec<Mandate> {
        self.expire_mandates();
        self.end_mandates_of_ended_sessions();
        let mut all: Vec<_> = self.mandates.lock().all.values().map(|(mandate, _)| mandate.clone()).collect();
        for terms in &self.sessions.policy().outward().mandates {
            all.push(Mandate {
                id: None,
                terms: terms.clone(),
                workspace: None,
                session: None,
                uses_left: None,
                expires: None,
                given: Timestamp::default(),
                by: "the policy".into(),
            });
        }
        all
    }

    pub fn revoke_mandate(&self, person: &str, id: MandateId) -> Result<Mandate> {
        let ended = self.mandates.lock().end(&self.ledger, id, &format!("revoked by {person}"));
        let mandate = ended.ok_or_else(|| Fault::new(Code::NotFound, format!("no mandate {id} is in force")))?;
        self.sessions.cancel_jobs_under(&[id]);
        self.sessions.commit().map(|()| mandate)
    }

    pub(in crate::broker) fn expire_mandates(&self) {
        let is_due = |_: &Mandate, deadline: Option<Deadline>| deadline.is_some_and(|due| due.has_passed());
        let ended = self.mandates.lock().end_all(&self.ledger, is_due, "expired");
        self.sessions.cancel_jobs_under(&ended);
    }

    /// They cover nothing any more, since such a session makes no calls.
    fn end_mandates_of_ended_sessions(&self) {
        let mut ended: BTreeSet<_> =
            self.mandates.lock().all.values().filter_map(|(mandate, _)| mandate.session).collect();
        ended.retain(|id| self.sessions.get(*id).is_ok_and(|session| session.has_ended));
        let has_ended = |mandate: &Mandate, _| mandate.session.is_some_and(|id| ended.contains(&id));
        self.mandates.lock().end_all(&self.ledger, has_ended, "ended with its session");
    }

    /// All that the gate is told of a session for one call, with the mandates that cover its aims.
    pub(in crate::broker) fn session_facts(
        &self,
        family: &mut Family,
        id: SessionId,
        origin: Origin,
        call: &Facts,
    ) -> Result<SessionFacts> {
        let mut facts = family.facts_for(id, origin, call)?;
        if call.outward.is_none() && self.mandates.lock().all.is_empty() {
            return Ok(facts);
        }
        facts.provenance = family.provenance(id, call)?;
        let session = family.session(id)?;
        let mandates = self.mandates.lock();
        for (provenance, aim) in facts.provenance.iter_mut().zip(call.aims().iter()) {
            provenance.mandate = mandates.covering(session.place(), session.root, call, aim);
        }
        Ok(facts)
    }

    /// Takes one use of each. Takes none, and says so, if one has ended since the gate looked.
    pub(in crate::broker) fn use_mandates(&self, ids: &BTreeSet<MandateId>) -> bool {
        let mut mandates = self.mandates.lock();
        if !ids.iter().all(|id| mandates.all.contains_key(id)) {
            return false;
        }
        for id in ids {
            let Some((mandate, _)) = mandates.all.get_mut(id) else { continue };
            match &mut mandate.uses_left {
                None => {}
                Some(..=1) => drop(mandates.end(&self.ledger, *id, "used up")),
                Some(left) => {
                    *left -= 1;
                    self.ledger.write().put(Table::Mandate, id, mandate);
                }
            }
        }
        true
    }
}
