//! Passkeys (WebAuthn). One signs the digest of the review that its owner approves.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{ECDSA_P256_SHA256_ASN1, ED25519, UnparsedPublicKey, VerificationAlgorithm};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Identity, Person};
use crate::call::{Code, Digest, Fault, Json, Result};

/// COSE's numbers for the two algorithms.
const ES256: i32 = -7;
const EDDSA: i32 = -8;
/// The authenticator's flags for "a person was present" and "it verified them".
const PRESENT_AND_VERIFIED: u8 = 0b101;

/// Bytes are in hex.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Passkey {
    pub id: String,
    pub algorithm: i32,
    /// A DER SubjectPublicKeyInfo.
    pub public_key: String,
}

/// An authenticator's answer, in hex.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    pub authenticator_data: String,
    pub client_data: String,
    pub signature: String,
}

#[derive(Deserialize)]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
}

impl Passkey {
    /// For both algorithms the key's point ends the structure, after a head of a fixed length.
    fn key(&self) -> Option<UnparsedPublicKey<Vec<u8>>> {
        let der = hex::decode(&self.public_key).ok()?;
        let (algorithm, head): (&dyn VerificationAlgorithm, _) = match (self.algorithm, der.len()) {
            (ES256, 91) => (&ECDSA_P256_SHA256_ASN1, 26),
            (EDDSA, 44) => (&ED25519, 12),
            _ => return None,
        };
        Some(UnparsedPublicKey::new(algorithm, der.get(head..)?.into()))
    }

    fn verifies(&self, assertion: &Assertion, digest: Digest, host: &str, origin: &str) -> bool {
        let check = || {
            let (data, client) =
                (hex::decode(&assertion.authenticator_data).ok()?, hex::decode(&assertion.client_data).ok()?);
            let signed = [&data[..], &Digest::of(&client).0].concat();
            self.key()?.verify(&signed, &hex::decode(&assertion.signature).ok()?).ok()?;
            let client: ClientData = serde_json::from_slice(&client).ok()?;
            let flags = data.strip_prefix(&Digest::of(host).0)?.first()?;
            Some(
                (client.r#type.as_str(), client.origin.as_str()) == ("webauthn.get", origin)
                    && client.challenge == URL_SAFE_NO_PAD.encode(digest.0)
                    && flags & PRESENT_AND_VERIFIED == PRESENT_AND_VERIFIED,
            )
        };
        check() == Some(true)
    }
}

impl Identity {
    /// A login cannot replace a passkey, or a stolen one could.
    pub fn enrol_passkey(&self, name: &str, passkey: Passkey) -> Result<()> {
        if passkey.key().is_none() || passkey.id.len() > 2048 {
            return Err(Fault::new(Code::InvalidRequest, "the passkey is neither an ES256 nor an Ed25519 key"));
        }
        let mut people = self.people.lock();
        if people.enrolled.get(name).is_none_or(|person| person.passkey.is_some()) {
            return Err(Fault::new(Code::Forbidden, "only an enrolled person who has no passkey can add one"));
        }
        let detail = format!("{name} {}", passkey.public_key);
        self.keep_person(&mut people, Person { name: name.into(), passkey: Some(passkey) });
        drop(people);
        self.record("passkey_enrolled", detail)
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
