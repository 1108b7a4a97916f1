//! What a contract says about a tool's result: its label, and the objects that it tells of.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::spanned::{SpannedStrings, with_readers};
use crate::call::{Destination, Json, Label, Secrecy, Trust, check_name};

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResultRule {
    /// Untrusted, unless it is stated.
    pub trust: Option<Trust>,
    /// Internal, unless it is stated.
    pub class: Option<Secrecy>,
    /// Who may read every result.
    #[schemars(with = "Option<Vec<String>>")]
    pub readers: Option<SpannedStrings>,
    /// Arguments whose one value may read it, each with its type.
    pub readers_from_args: BTreeMap<String, String>,
    /// Where its items are. The result itself, or each entry if it is a list, by default.
    pub items: String,
    /// Fields of an item whose values may read that item.
    pub readers_from: Vec<String>,
    /// The type of those values and of an object's owner, if they are no addresses.
    pub reader_type: Option<String>,
    /// Fields of an item that only the service writes. A result with nothing else in it is trusted.
    pub trusted: Vec<String>,
    /// Each item is an object that later calls can name.
    pub object: Option<ObjectRule>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ObjectRule {
    #[serde(rename = "type")]
    pub kind: String,
    /// The field with its id.
    pub id: String,
    /// The field by which a person would name it.
    pub name: Option<String>,
    /// The field with its owner. Anyone can give an object a name, so only the person's own are named by it.
    pub owner: Option<String>,
    /// The call made it.
    #[serde(default)]
    pub made: bool,
}

/// An object, as a result tells of it.
pub struct Sighting {
    pub object: Destination,
    pub name: Option<String>,
    pub owner: Option<String>,
    /// Absent if the contract does not say who can read it.
    pub readers: Option<BTreeSet<String>>,
}

impl ResultRule {
    /// A value is never a pattern, whatever it holds.
    fn reader(&self, value: &Json) -> String {
        let text = value.scalar().unwrap_or_else(|| value.text().into()).replace('*', "∗");
        match &self.reader_type {
            Some(kind) if kind != Destination::EMAIL => Destination::new(kind, text).as_reader(),
            _ if text.contains('@') => text.to_lowercase(),
            // Or else it could give itself a type.
            _ => text.replace(':', "∶"),
        }
    }

    fn readers_of(&self, item: &Json) -> BTreeSet<String> {
        self.readers_from.iter().flat_map(|path| item.select(path)).map(|value| self.reader(&value)).collect()
    }

    /// Whether something but a count or a flag stands beside the items, which their readers say nothing of.
    fn has_more(&self, result: &Json) -> bool {
        let (above, name) = self.items.rsplit_once('.').unwrap_or(("", &self.items));
        let is_data = |value: &Json| value.text().starts_with(['"', '[', '{']) && value.text().len() > 2;
        let mut beside = result.select(above).into_iter().flat_map(|holder| holder.members());
        !matches!(name, "" | "*") && beside.any(|(other, value)| other != name && is_data(&value))
    }

    pub fn class(&self) -> Secrecy {
        self.class.unwrap_or(Secrecy::Internal)
    }

    /// The highest label that a call's result can have.
    pub fn worst(&self, args: &Json) -> Label {
        let mut label =
            with_readers(Label::of(self.trust.unwrap_or(Trust::Untrusted), self.class()), self.readers.as_ref());
        let reader = |(path, kind): (&String, &String)| match &args.select(path)[..] {
            [only] => Some(Destination::parse(kind, &only.scalar().filter(|text| !text.contains('*'))?)?.as_reader()),
            _ => None,
        };
        label.readers.iter_mut().for_each(|readers| readers.extend(self.readers_from_args.iter().filter_map(reader)));
        label
    }

    /// The lowest, before the result is known.
    pub fn least(&self, worst: &Label) -> Label {
        Label {
            trust: if self.trusted.is_empty() { worst.trust } else { Trust::Trusted },
            readers: worst.readers.clone().filter(|_| self.readers_from.is_empty()),
            class: worst.class,
        }
    }

    pub fn label(&self, worst: &Label, result: &Json) -> Label {
        let items = result.select(&self.items);
        // That a search found nothing can be a secret too.
        if items.is_empty() || self.has_more(result) {
            return worst.clone();
        }
        let of_item = |item: &Json| {
            let mut label = worst.clone();
            label.readers.iter_mut().for_each(|readers| readers.extend(self.readers_of(item)));
            let is_trusted = |path: &str| {
                self.trusted.iter().any(|field| {
                    path.strip_prefix(field.as_str()).is_some_and(|rest| {
                        rest.is_empty()
                            || rest.starts_with('[')
                                && rest.bytes().all(|byte| byte.is_ascii_digit() || b"[]".contains(&byte))
                    })
                })
            };
            let is_harmless = |(path, value): &(String, String)| {
                matches!(value.as_str(), "" | "null" | "[]" | "{}") && check_name(path).is_ok() || is_trusted(path)
            };
            if !self.trusted.is_empty()
                && self.items.is_empty()
                && item.leaves("").is_ok_and(|all| all.iter().all(is_harmless))
            {
                label.trust = Trust::Trusted;
            }
            label
        };
        items.iter().map(of_item).fold(self.least(worst), |all, label| all.join(&label))
    }

    pub fn sightings(&self, result: &Json) -> Vec<Sighting> {
        let Some(rule) = &self.object else { return Vec::new() };
        let sighting = |item: &Json| {
            let field = |path: &str| item.select(path).first().and_then(Json::scalar);
            // A short form of the object may leave out some who can read it.
            let members = item.members();
            let is_whole = self
                .readers_from
                .iter()
                .filter_map(|path| path.split('.').next())
                .all(|name| name.starts_with('*') || members.contains_key(name));
            let readers = Some(self.readers_of(item)).filter(|readers| is_whole && !readers.is_empty());
            Some(Sighting {
                object: Destination::new(&rule.kind, field(&rule.id)?),
                name: rule.name.as_deref().and_then(field),
                owner: rule.owner.as_deref().and_then(|path| Some(self.reader(item.select(path).first()?))),
                readers,
            })
        };
        result.select(&self.items).iter().filter_map(sighting).collect()
    }
}
