//! A person's passkey: enrolling it, and requiring its signature.

use super::{Assertion, Identity, Passkey, Person};
use crate::call::{Code, Digest, Fault, Json, Result};

impl Identity {
    /// A login cannot replace a passkey, or a stolen one could.
    pub fn enrol_passkey(&self, name: &str, passkey: Passkey) -> Result<()> {
        if !passkey.is_valid() {
            return Err(Fault::new(Code::InvalidRequest, "the passkey is neither an ES256 nor an Ed25519 key"));
        }
        let mut people = self.people.lock();
        if people.enrolled.get(name).is_none_or(|person| person.passkey.is_some()) {
            return Err(Fault::new(Code::Forbidden, "only an enrolled person who has no passkey can add one"));
        }
        let detail = format!("{name} {}", passkey.public_key);
        self.keep_person(&mut people, Person { name: name.into(), passkey: Some(passkey) });
        drop(people);
        self.ledger.record(None, "passkey_enrolled", detail)
    }

    /// A person who has a passkey must have signed the digest. Gives that signature, for the audit.
    pub(in crate::broker) fn check_signature(
        &self,
        person: &str,
        assertion: Option<&Assertion>,
        digest: Digest,
    ) -> Result<Option<String>> {
        let passkey = self.people.lock().enrolled.get(person).and_then(|person| person.passkey.clone());
        let Some(passkey) = passkey else { return Ok(None) };
        match assertion {
            Some(assertion) if passkey.verifies(assertion, digest, self.page_host(), &self.page_origin()) => {
                Ok(Some(Json::of(assertion).text().into()))
            }
            _ => {
                let message = format!("{person}'s passkey must sign this, on the page: run `grantgate open`");
                Err(Fault::new(Code::ConfirmationRequired, message))
            }
        }
    }
}
