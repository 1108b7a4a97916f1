//! Mandates: the operator's yes in advance. Each use still gets a grant of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Broker, Session, State};
use crate::call::pattern::Index;
use crate::call::{Code, Context, Deadline, Destination, Facts, Fault, Json, MandateId, Result, Timestamp, count};
use crate::ledger::Shelf;
use crate::policy::Terms;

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
#[derive(Default)]
pub(super) struct Mandates {
    all: BTreeMap<MandateId, (Mandate, Option<Deadline>)>,
    index: Index<MandateId>,
    last: MandateId,
}

impl Mandates {
    pub fn new(stored: Vec<Mandate>, last: MandateId) -> Self {
        let mut mandates = Self { last, ..Self::default() };
        stored.into_iter().for_each(|mandate| mandates.insert(mandate));
        mandates
    }

    fn insert(&mut self, mandate: Mandate) {
        let id = mandate.id.unwrap_or_default();
        mandate.terms.targets.iter().for_each(|target| self.index.insert(target, id));
        let deadline = mandate.expires.map(|at| Deadline::resume(at, at.since(mandate.given)));
        self.all.insert(id, (mandate, deadline));
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn covering(&self, session: &Session, facts: &Facts, destination: &Destination) -> Option<MandateId> {
        let place = session.place();
        self.index.find(destination).copied().find(|id| {
            self.all.get(id).is_some_and(|(mandate, deadline)| {
                mandate.terms.admit(facts)
                    && mandate.workspace.as_ref().is_none_or(|folder| place.starts_with(folder))
                    && !deadline.is_some_and(|deadline| deadline.has_passed())
            })
        })
    }
}

impl Broker {
    pub fn add_mandate(&self, person: &str, request: NewMandate) -> Result<Mandate> {
        let mandate = self.give_mandate(&mut self.state.lock(), person, request)?;
        self.commit().map(|()| mandate)
    }

    pub(super) fn give_mandate(&self, state: &mut State, person: &str, request: NewMandate) -> Result<Mandate> {
        let terms = request.terms.checked().map_err(|why| Fault::new(Code::InvalidRequest, why))?;
        if !state.policy.declares(&terms.tool) {
            return Err(Fault::new(Code::InvalidRequest, format!("no tool is called `{}`", terms.tool)));
        }
        let real = |folder: PathBuf| folder.canonicalize().or_fault(Code::InvalidWorkspace, folder.display());
        let (id, given) = (MandateId(state.mandates.last.0 + 1), Timestamp::now());
        let mandate = Mandate {
            id: Some(id),
            terms,
            workspace: request.workspace.map(real).transpose()?,
            uses_left: request.extent.uses.map(u32::from),
            expires: request.extent.seconds.map(|seconds| given.after(Duration::from_secs(seconds.into()))),
            given,
            by: person.into(),
        };
        let mut queue = self.ledger.write();
        queue.event(None, "mandate_given", Json::of(&mandate).text());
        queue.put(Shelf::Mandate, id, &mandate);
        queue.put(Shelf::Setting, "last_mandate", &id);
        state.mandates.last = id;
        state.mandates.insert(mandate.clone());
        Ok(mandate)
    }

    /// Those that were given by command, then those in the policy.
    pub fn mandates(&self) -> Vec<Mandate> {
        let mut state = self.state.lock();
        self.expire_mandates(&mut state);
        let standing = state.policy.outward().mandates.iter().map(|terms| Mandate {
            id: None,
            terms: terms.clone(),
            workspace: None,
            uses_left: None,
            expires: None,
            given: Timestamp::default(),
            by: "the policy".into(),
        });
        state.mandates.all.values().map(|(mandate, _)| mandate.clone()).chain(standing).collect()
    }

    pub fn revoke_mandate(&self, person: &str, id: MandateId) -> Result<Mandate> {
        let ended = self.end_mandate(&mut self.state.lock(), id, &format!("revoked by {person}"));
        let mandate = ended.ok_or_else(|| Fault::new(Code::NotFound, format!("no mandate {id} is in force")))?;
        self.commit().map(|()| mandate)
    }

    pub(super) fn use_mandate(&self, state: &mut State, id: MandateId) {
        let Some((mandate, _)) = state.mandates.all.get_mut(&id) else { return };
        match &mut mandate.uses_left {
            None => {}
            Some(..=1) => drop(self.end_mandate(state, id, "used up")),
            Some(left) => {
                *left -= 1;
                self.ledger.write().put(Shelf::Mandate, id, mandate);
            }
        }
    }

    pub(super) fn revoke_mandates_of(&self, state: &mut State, person: &str) {
        let theirs = state.mandates.all.iter().filter(|(_, (mandate, _))| mandate.by == person);
        for id in theirs.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.end_mandate(state, id, "ended with its giver's enrolment");
        }
    }

    pub(super) fn expire_mandates(&self, state: &mut State) {
        let due = state.mandates.all.iter().filter(|(_, (_, deadline))| deadline.is_some_and(|due| due.has_passed()));
        for id in due.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.end_mandate(state, id, "expired");
        }
    }

    fn end_mandate(&self, state: &mut State, id: MandateId, how: &str) -> Option<Mandate> {
        let (mandate, _) = state.mandates.all.remove(&id)?;
        mandate.terms.targets.iter().for_each(|target| state.mandates.index.remove(target, &id));
        let mut queue = self.ledger.write();
        queue.remove(Shelf::Mandate, id);
        queue.event(None, "mandate_ended", format!("{id} {how}"));
        Some(mandate)
    }
}
