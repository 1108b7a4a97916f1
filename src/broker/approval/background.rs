//! What a reviewer is told besides the call: where each destination came from, and what the session has read.

use super::Approvals;
use crate::broker::session::Note;
use crate::call::{Class, Destination, Facts, ProposalId, Result};
use crate::gate::{Provenance, SessionFacts};

impl Approvals {
    pub(in crate::broker) fn background(
        &self,
        session: &SessionFacts,
        facts: &Facts,
        class: Option<Class>,
    ) -> Result<Vec<Note>> {
        let (reading, sources) = self.sessions.with_family(session.session, |family| {
            let root = family.root()?;
            let sources: Vec<_> = root.history.sources.iter().map(|source| source.what.clone()).collect();
            Ok((root.reading.clone(), sources))
        })?;
        let mut notes = Vec::new();
        let destinations = facts.outward.iter().flat_map(|outward| &outward.destinations);
        for (destination, provenance) in destinations.zip(&session.provenance) {
            let mut text =
                self.origin_of(destination, provenance, reading.first_sight(destination), reading.is_whole)?;
            if class == Some(Class::R2) && destination.service.is_some() && provenance.mandate.is_none() {
                text += &format!(
                    " Your approval also lets this session's later commands connect to it, for up to a day. \
                     `grantgate mandate add --connect {}` would let every session.",
                    destination.value
                );
            }
            notes.push(Note { about: destination.value.clone(), text });
        }
        if !reading.recent.is_empty() {
            notes.push(Note { about: "Lately read".into(), text: Vec::from(reading.recent).join(", ") });
        }
        let from = if sources.is_empty() { String::new() } else { format!(", from {}", sources.join("; ")) };
        notes.push(Note { about: "Label".into(), text: format!("{}{from}", session.label) });
        Ok(notes)
    }

    fn origin_of(
        &self,
        destination: &Destination,
        provenance: &Provenance,
        sight: Option<ProposalId>,
        knows_all_reading: bool,
    ) -> Result<String> {
        let is_contact = self.sessions.policy().outward().clearance(destination).is_some();
        Ok(match sight {
            _ if provenance.named => "You named it in your request.".into(),
            _ if destination.configured || is_contact => "It is in your configuration.".into(),
            _ if provenance.approved => "It was approved earlier in this session.".into(),
            None if knows_all_reading && destination.names().any(|name| name.contains('.')) => {
                "It is not in your request, nor plainly in anything that the session has read.".into()
            }
            None => "It is not in your request. Where it came from is not known.".into(),
            Some(id) => {
                let source = self.sessions.proposal(id)?;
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
