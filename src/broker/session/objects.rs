//! The objects that declared tools have told each family of: files, events, tickets. What is written
//! to one goes to its readers. They are kept in memory and for a short while, since one that is not
//! known only makes a call ask.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use super::Family;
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

    fn insert(&mut self, session: SessionId, name: &Destination, object: Object) {
        if self.0.len() >= MAX_OBJECTS {
            self.0.clear();
        }
        self.0.entry(name.key()).or_default().insert(session, object);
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

impl Family<'_> {
    /// Notes the objects in a result, and gives the labels that have stuck to them. One that the call
    /// made or changed takes on the session's label, if that is above what its service usually holds.
    pub(super) fn note_objects(
        &mut self,
        proposal: &Proposal,
        rule: &ResultRule,
        result: &Json,
        is_told: bool,
    ) -> Result<Label> {
        let policy = &self.rules.policy;
        let is_me = |name: &String| policy.outward().is_me(&Destination::new("", name));
        let label = self.keeper(proposal.session)?.history.label.clone();
        let keeper = self.keeper(proposal.session)?.id;
        let mut marks = Label::default();
        for sighting in rule.sightings(result) {
            if rule.object.as_ref().is_some_and(|rule| rule.made) && label.class > rule.class() {
                self.shared.set_mark(marked_as(&sighting.object), &label);
            }
            marks = marks.join(&self.shared.marks.on(&marked_as(&sighting.object)));
            // The session's label does not cover an object that it saw only through a sanitizer.
            if !is_told {
                continue;
            }
            let messages = &self.root()?.messages;
            let is_named =
                sighting.owner.as_ref().is_some_and(is_me) && sighting.name.is_some_and(|name| messages.quote(&name));
            let audience =
                sighting.readers.map(|readers| readers.into_iter().filter(|reader| !is_me(reader)).collect());
            let object = Object { audience, is_named, fresh: Deadline::after(FRESH) };
            self.shared.objects.lock().insert(keeper, &sighting.object, object);
        }
        Ok(marks)
    }
}
