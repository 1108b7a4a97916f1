//! Passkeys (WebAuthn). One signs the digest of the review that its owner approves.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::signature::{ECDSA_P256_SHA256_ASN1, ED25519, UnparsedPublicKey, VerificationAlgorithm};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::call::Digest;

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

    pub(super) fn is_valid(&self) -> bool {
        self.key().is_some() && self.id.len() <= 2048
    }

    pub(super) fn verifies(&self, assertion: &Assertion, digest: Digest, host: &str, origin: &str) -> bool {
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
