//! The people who decide, and their logins to the page. Logins live in memory: whoever takes the
//! port while the broker is down could be sent one, so none outlasts the broker.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Identity, Passkey};
use crate::call::{Code, Deadline, Digest, Fault, Result, check_name, random};
use crate::ledger::Table;

/// Who decides while nobody is enrolled.
pub const OPERATOR: &str = "the operator";
const LINK_TIME: Duration = Duration::from_secs(300);
const LOGIN_TIME: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Person {
    pub name: String,
    pub passkey: Option<Passkey>,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Who {
    /// Needed where two or more people are enrolled.
    pub person: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Link {
    pub person: String,
    /// Good once, for five minutes.
    pub url: String,
}

/// Both halves are needed. Scripts cannot read the one, and no other port is given the other.
pub struct Login {
    pub cookie: String,
    pub token: String,
}

#[derive(Default)]
pub(super) struct People {
    pub enrolled: BTreeMap<String, Person>,
    changes: u64,
    /// By the digest of a link's code, or of a login's two halves.
    entries: BTreeMap<Digest, (String, Deadline)>,
}

impl People {
    pub fn new(enrolled: Vec<Person>) -> Self {
        Self { enrolled: enrolled.into_iter().map(|person| (person.name.clone(), person)).collect(), ..Self::default() }
    }

    /// Whom a name, or none, stands for.
    fn resolve(&self, name: Option<&str>) -> Result<String> {
        let mut names = self.enrolled.keys();
        match (name.filter(|name| *name != OPERATOR), names.next(), names.next()) {
            (Some(name), ..) if self.enrolled.contains_key(name) => Ok(name.into()),
            (Some(_), ..) => Err(Fault::new(Code::NotFound, "nobody of that name is enrolled")),
            (None, only, None) => Ok(only.map_or(OPERATOR, String::as_str).into()),
            (None, ..) => {
                Err(Fault::new(Code::InvalidRequest, "several people are enrolled: say who you are, with `--as NAME`"))
            }
        }
    }

    fn admit(&mut self, key: Digest, person: String, time: Duration) {
        self.entries.retain(|_, (_, deadline)| !deadline.has_passed());
        self.entries.insert(key, (person, Deadline::after(time)));
    }

    fn behind(&self, key: Digest) -> Result<String> {
        let entry = self.entries.get(&key).filter(|(_, deadline)| !deadline.has_passed());
        let refused = || Fault::new(Code::Unauthenticated, "run `grantgate open` for a new link");
        entry.map(|(person, _)| person.clone()).ok_or_else(refused)
    }
}

impl Login {
    fn key(&self) -> Digest {
        Digest::of_value(&(&self.cookie, &self.token))
    }
}

fn secret() -> Result<String> {
    Ok(hex::encode(random::<32>()?))
}

impl Identity {
    pub fn people(&self) -> Vec<Person> {
        self.people.lock().enrolled.values().cloned().collect()
    }

    pub(in crate::broker) fn has_several_people(&self) -> bool {
        self.people.lock().enrolled.len() > 1
    }

    /// Counts enrolments, removals and new passkeys.
    pub(in crate::broker) fn changes_of_people(&self) -> u64 {
        self.people.lock().changes
    }

    pub(in crate::broker) fn person_named(&self, name: Option<&str>) -> Result<String> {
        self.people.lock().resolve(name)
    }

    pub fn enrol(&self, name: String) -> Result<Vec<Person>> {
        check_name(&name).map_err(|why| Fault::new(Code::InvalidRequest, why))?;
        let mut people = self.people.lock();
        if people.enrolled.contains_key(&name) {
            return Err(Fault::new(Code::AlreadyExists, format!("{name} is enrolled already")));
        }
        people.entries.retain(|_, (person, _)| person != OPERATOR);
        self.keep_person(&mut people, Person { name: name.clone(), passkey: None });
        drop(people);
        self.ledger.record(None, "person_enrolled", name).map(|()| self.people())
    }

    pub(super) fn keep_person(&self, people: &mut People, person: Person) {
        self.ledger.write().put(Table::Person, &person.name, &person);
        people.enrolled.insert(person.name.clone(), person);
        people.changes += 1;
        self.inbox.raise();
    }

    /// Ends a person's logins at once. `revoke` then ends what they gave, before the removal is stored.
    pub(in crate::broker) fn remove_person(&self, name: &str, revoke: impl FnOnce()) -> Result<Vec<Person>> {
        let mut people = self.people.lock();
        if people.enrolled.remove(name).is_none() {
            return Err(Fault::new(Code::NotFound, "nobody of that name is enrolled"));
        }
        people.entries.retain(|_, (person, _)| person != name);
        people.changes += 1;
        drop(people);
        self.inbox.raise();
        revoke();
        let people = self.people.lock();
        // They may have been enrolled again meanwhile.
        if !people.enrolled.contains_key(name) {
            self.ledger.write().remove(Table::Person, name);
        }
        drop(people);
        self.ledger.record(None, "person_removed", name.into()).map(|()| self.people())
    }

    /// The page has a host name of its own, so that no other local server shares its cookies.
    pub fn page_host(&self) -> &str {
        &self.credentials.page_host
    }

    pub(super) fn page_origin(&self) -> String {
        let url = self.home.running_at().unwrap_or_default();
        format!("http://{}:{}", self.page_host(), url.rsplit(':').next().unwrap_or_default())
    }

    /// The code stands in the fragment, which a browser sends to no server.
    pub fn link(&self, who: &Who) -> Result<Link> {
        let code = secret()?;
        let origin = self.page_origin();
        let mut people = self.people.lock();
        let person = people.resolve(who.person.as_deref())?;
        people.admit(Digest::of_value(&code), person.clone(), LINK_TIME);
        Ok(Link { person, url: format!("{origin}/#login={code}") })
    }

    pub fn log_in(&self, code: &str) -> Result<Login> {
        let key = Digest::of_value(&code);
        let login = Login { cookie: secret()?, token: secret()? };
        let mut people = self.people.lock();
        let person = people.behind(key)?;
        people.entries.remove(&key);
        people.admit(login.key(), person.clone(), LOGIN_TIME);
        drop(people);
        self.ledger.record(None, "login", person).map(|()| login)
    }

    pub fn logged_in(&self, login: &Login) -> Result<String> {
        self.people.lock().behind(login.key())
    }

    pub fn log_out(&self, login: &Login) {
        self.people.lock().entries.remove(&login.key());
    }
}
