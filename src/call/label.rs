//! Labels: how far data can be trusted, how secret it is, and who may read it. Joining two labels
//! gives the lowest that is above both, so a label that is only ever joined only rises.

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Destination, name_of, pattern};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    #[default]
    Trusted,
    /// Someone other than the person may have written it.
    Untrusted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Secrecy {
    #[default]
    Public,
    Internal,
    Confidential,
    /// Never given to an agent, except through a sanitizer.
    Restricted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Label {
    pub trust: Trust,
    pub class: Secrecy,
    /// Who may read it already, as patterns. Absent if anyone may.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub readers: Option<BTreeSet<String>>,
}

impl Label {
    /// Anyone reads what is public. Anything else has no reader until some are named.
    pub fn of(trust: Trust, class: Secrecy) -> Self {
        Self { trust, class, readers: (class > Secrecy::Public).then(BTreeSet::new) }
    }

    pub fn untrusted() -> Self {
        Self::of(Trust::Untrusted, Secrecy::Public)
    }

    pub fn read_by(self, readers: impl IntoIterator<Item = String>) -> Self {
        Self { readers: Some(readers.into_iter().collect()), ..self }
    }

    pub fn is_lowest(&self) -> bool {
        *self == Self::default()
    }

    pub fn join(&self, other: &Self) -> Self {
        let readers = match (&self.readers, &other.readers) {
            (Some(ours), Some(theirs)) => Some(within(ours, theirs).chain(within(theirs, ours)).cloned().collect()),
            (ours, theirs) => ours.as_ref().or(theirs.as_ref()).cloned(),
        };
        Self { trust: self.trust.max(other.trust), class: self.class.max(other.class), readers }
    }

    /// Whether one who holds `other` can be given this without rising.
    pub fn flows_to(&self, other: &Self) -> bool {
        let keeps_readers = match (&self.readers, &other.readers) {
            (Some(ours), Some(theirs)) => within(theirs, ours).count() == theirs.len(),
            (ours, _) => ours.is_none(),
        };
        self.trust <= other.trust && self.class <= other.class && keeps_readers
    }

    pub fn has_reader(&self, destination: &Destination) -> bool {
        self.readers.as_ref().is_none_or(|readers| {
            readers.contains(&destination.as_reader()) || readers.iter().any(|reader| destination.is(reader))
        })
    }
}

/// Those of some readers that others include.
fn within<'a>(some: &'a BTreeSet<String>, others: &'a BTreeSet<String>) -> impl Iterator<Item = &'a String> {
    let wide: Vec<_> = others.iter().filter(|other| other.contains('*')).collect();
    some.iter().filter(move |reader| others.contains(*reader) || wide.iter().any(|wide| pattern::covers(wide, reader)))
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", name_of(&self.trust), name_of(&self.class))?;
        match self.readers.as_ref().filter(|readers| !readers.is_empty()) {
            Some(readers) => write!(f, ", read by {}", readers.iter().cloned().collect::<Vec<_>>().join(", ")),
            None => Ok(()),
        }
    }
}
