//! The objects that declared tools have told each family of: files, events, tickets. What is written
//! to one goes to its readers. They are kept in memory and for a short while, since one that is not
//! known only makes a call ask.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use super::{Broker, State};
use crate::call::{Deadline, Destination, Digest, Json, Label, Result, SessionId};
use crate::ledger::Proposal;
use crate::policy::ResultRule;

/// Someone else may share an object meanwhile.
const FRESH: Duration = Duration::from_secs(600);
const MAX_OBJECTS: usize = 50_000;

pub(super) struct Object {
    /// Its readers, the person aside.
    pub audience: Option<BTreeSet<String>>,
    pub is_named: bool,
    fresh: Deadline,
}

#[derive(Default)]
pub(super) struct Objects(HashMap<Digest, HashMap<SessionId, Object>>);

impl Objects {
    pub fn get(&self, session: SessionId, object: &Destination) -> Option<&Object> {
        self.0.get(&object.key())?.get(&session).filter(|object| !object.fresh.has_passed())
    }

    /// A call is about to act on it, so what any session knows of its readers may no longer hold.
    pub fn forget(&mut self, object: &Destination) {
        self.0.remove(&object.key());
    }
}

/// Objects are marked as files are, under names that no workspace has.
pub(super) fn marked_as(object: &Destination) -> PathBuf {
    let part = |text: &str| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string();
    format!("/@{}/{}", part(&object.kind), part(&object.value)).into()
}

impl Broker {
    /// Notes the objects in a result, and gives the labels that have stuck to them. One that the call
    /// made or changed takes on the session's label, if that is above what its service usually holds.
    pub(super) fn sight(
        &self,
        state: &mut State,
        proposal: &Proposal,
        rule: &ResultRule,
        result: &Json,
        is_told: bool,
    ) -> Result<Label> {
        let keeper = self.keeper_mut(state, proposal.session)?;
        let (keeper, label, policy) = (keeper.id, keeper.course.label.clone(), state.policy.clone());
        let mut marks = Label::default();
        for sighting in rule.sightings(result) {
            if rule.object.as_ref().is_some_and(|rule| rule.made) && label.class > rule.class() {
                self.set_mark(marked_as(&sighting.object), &label);
            }
            marks = marks.join(&self.marks.on(&marked_as(&sighting.object)));
            // The session's label does not cover an object that it saw only through a sanitizer.
            if !is_told {
                continue;
            }
            let words = &self.root_mut(state, proposal.session)?.words;
            let is_own = sighting.owner.is_some_and(|owner| policy.outward().is_me(&Destination::new("", owner)));
            let is_named = is_own && sighting.name.is_some_and(|name| words.quote(&name));
            let others = |readers: BTreeSet<String>| {
                readers.into_iter().filter(|reader| !policy.outward().is_me(&Destination::new("", reader))).collect()
            };
            if state.objects.0.len() >= MAX_OBJECTS {
                state.objects.0.clear();
            }
            let object = Object { audience: sighting.readers.map(others), is_named, fresh: Deadline::after(FRESH) };
            state.objects.0.entry(sighting.object.key()).or_default().insert(keeper, object);
        }
        Ok(marks)
    }
}
