//! How one policy differs from another. The merged files are compared key by key, and a difference
//! widens unless it is listed here as plainly narrower. So a key that this file never heard of widens.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use super::{BUILT_IN_TOOLS, Policy};
use crate::call::{Class, Secrecy};

/// One setting that differs. Values are TOML.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Amendment {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
    pub widens: bool,
}

/// What a later file adds or replaces as a whole.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    section: String,
    name: Option<String>,
    /// For an entry of a list that files add to, its text.
    entry: Option<String>,
}

#[derive(Default)]
struct Settings(BTreeMap<Slot, Value>);

impl Settings {
    fn of(policy: &Policy) -> Self {
        let mut settings = Self::default();
        for (section, value) in policy.sources.iter().flat_map(|source| source.parse::<Table>()).flatten() {
            settings.lay(&section, value);
        }
        settings
    }

    /// Merges as compiling does.
    fn lay(&mut self, section: &str, value: Value) {
        match (section, value) {
            // Their files are among the sources.
            ("packs", _) => {}
            ("workspace" | "mail", whole) => self.set(section, None, whole),
            ("path" | "target", Value::Array(rules)) => {
                for rule in rules {
                    let name = rule.get("name").and_then(Value::as_str).map(String::from);
                    // The two kinds share their names.
                    for section in ["path", "target"] {
                        self.0.remove(&Slot { section: section.into(), name: name.clone(), entry: None });
                    }
                    self.set(section, name, rule);
                }
            }
            (_, Value::Table(members)) => {
                for (name, member) in members {
                    match (section, member) {
                        ("sandbox", Value::Table(variables)) => self.lay(&format!("sandbox.{name}"), variables.into()),
                        ("sandbox" | "network", list @ Value::Array(_)) => self.lay(&format!("{section}.{name}"), list),
                        ("command", rule) if rule.get("remove") == Some(&true.into()) => {
                            self.0.remove(&Slot { section: section.into(), name: Some(name), entry: None });
                        }
                        (_, member) => self.set(section, Some(name), member),
                    }
                }
            }
            (_, Value::Array(entries)) => {
                let slot = |entry: &Value| Slot { section: section.into(), name: None, entry: Some(entry.to_string()) };
                self.0.extend(entries.into_iter().map(|entry| (slot(&entry), entry)));
            }
            (_, plain) => self.set(section, None, plain),
        }
    }

    fn set(&mut self, section: &str, name: Option<String>, value: Value) {
        self.0.insert(Slot { section: section.into(), name, entry: None }, value);
    }
}

impl Policy {
    /// All that differs from an older policy.
    pub fn amendments_to(&self, older: &Self) -> Vec<Amendment> {
        let (old, new) = (Settings::of(older).0, Settings::of(self).0);
        let slots: BTreeSet<_> = old.keys().chain(new.keys()).filter(|slot| old.get(slot) != new.get(slot)).collect();
        slots.into_iter().flat_map(|slot| slot.compare(old.get(slot), new.get(slot))).collect()
    }
}

impl Slot {
    fn compare(&self, old: Option<&Value>, new: Option<&Value>) -> Vec<Amendment> {
        let key = self.name.as_ref().map_or_else(|| self.section.clone(), |name| format!("{}.{name}", self.section));
        let amendment = |key, old: Option<&Value>, new: Option<&Value>, narrows: bool| Amendment {
            key,
            old: old.map(Value::to_string),
            new: new.map(Value::to_string),
            widens: !narrows,
        };
        // A built-in tool with no rule is one with an empty rule.
        let empty = Value::Table(Table::new());
        let absent = self.is_built_in_tool().then_some(&empty);
        match (old.or(absent), new.or(absent)) {
            (Some(Value::Table(old)), Some(Value::Table(new))) => {
                let fields: BTreeSet<_> = old.keys().chain(new.keys()).collect();
                let fields = fields.into_iter().map(|field| (field, old.get(field), new.get(field)));
                fields
                    .filter(|(_, old, new)| old != new)
                    .map(|(field, old, new)| {
                        amendment(format!("{key}.{field}"), old, new, self.narrows_field(field, old, new))
                    })
                    .collect()
            }
            _ => vec![amendment(key, old, new, self.narrows(old, new))],
        }
    }

    fn is_built_in_tool(&self) -> bool {
        self.section == "tool" && self.name.as_deref().is_some_and(|name| BUILT_IN_TOOLS.contains(&name))
    }

    fn narrows(&self, old: Option<&Value>, new: Option<&Value>) -> bool {
        match (self.section.as_str(), old, new) {
            ("worktree_only", ..) => is_set(new) || !is_set(old),
            // A smaller journal takes less back.
            ("limits", ..) if self.name.as_deref().is_some_and(|name| name.starts_with("journal_")) => {
                is_lower(new, old)
            }
            ("limits", ..) => is_lower(old, new),
            ("path" | "target" | "budget", None, _) => true,
            // A server's tool would stay, without its contract.
            ("tool", Some(rule), None) => rule.get("executor").is_some(),
            (
                "mandate" | "contact" | "me" | "fixtures" | "development_values" | "build_folders" | "command" | "role"
                | "server" | "sanitizer" | "mail" | "network.private" | "network.ca" | "sandbox.read"
                | "sandbox.caches" | "sandbox.settings" | "sandbox.env",
                _,
                None,
            ) => true,
            _ => false,
        }
    }

    fn narrows_field(&self, field: &str, old: Option<&Value>, new: Option<&Value>) -> bool {
        let class = |value: Option<&Value>| value.and_then(|value| value.clone().try_into::<Class>().ok());
        let label = |value: Option<&Value>| value.and_then(|value| value.clone().try_into::<Secrecy>().ok());
        match (self.section.as_str(), field) {
            ("path" | "target", "why") | ("tool" | "command", "description") => true,
            ("tool", "class") if !self.is_built_in_tool() => {
                class(new).unwrap_or(Class::R2) >= class(old).unwrap_or(Class::R2)
            }
            ("path" | "target" | "tool", "class") => class(new) >= class(old),
            ("path", "label") => label(new) >= label(old),
            ("tool", "deny") | ("role", "green") => is_set(new) || !is_set(old),
            ("tool", "grant_named" | "grant_private") => !is_set(new),
            ("path" | "target", "match") | ("tool", "requires" | "excludes" | "when") => is_within(old, new),
            ("path" | "target", "except") | ("role", "tools" | "starts") | ("server", "write_unjudged") => {
                is_within(new, old)
            }
            ("role", "read" | "write") => old.is_none() || new.is_some() && is_within(new, old),
            ("budget", "limit") => is_lower(old, new),
            _ => false,
        }
    }
}

fn is_set(value: Option<&Value>) -> bool {
    value.and_then(Value::as_bool) == Some(true)
}

fn is_lower(old: Option<&Value>, new: Option<&Value>) -> bool {
    let number = |value: Option<&Value>| value?.as_float().or(value?.as_integer().map(|whole| whole as f64));
    number(old).zip(number(new)).is_some_and(|(old, new)| new <= old)
}

/// Whether each entry of one list is in another. An absent list is empty.
fn is_within(some: Option<&Value>, all: Option<&Value>) -> bool {
    let entries = |list: Option<&Value>| -> BTreeSet<_> {
        list.and_then(Value::as_array).into_iter().flatten().map(Value::to_string).collect()
    };
    entries(some).is_subset(&entries(all))
}
