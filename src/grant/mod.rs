//! Grants: one-block Biscuits, each good for one call.
//!
//! [`Authority::mint`] takes a [`Permit`], so nothing is signed that the gate did not allow. Only
//! [`Presented::verify`] builds a [`Verified`], which the ledger needs in order to spend a grant.

use std::time::{Duration, SystemTime};

use biscuit_auth::builder::{self, Algorithm, Fact, Term};
use biscuit_auth::macros::{block, policy};
use biscuit_auth::{AuthorizerBuilder, AuthorizerLimits, Biscuit, KeyPair, PublicKey};

use crate::call::{Binding, Code, Context, Deadline, Digest, Fault, ProposalId, Result, Timestamp, random};
use crate::gate::Permit;

/// Why a grant that is genuine no longer fits its call.
pub const STATE_CHANGED: &str = "what the call would touch has changed since it was granted. Propose it again";

/// Longer than any grant of ours, and short enough to refuse before decoding.
const MAX_TOKEN_BYTES: usize = 1 << 20;

/// The library's default of 1 ms refuses valid tokens on a busy machine.
const LIMITS: AuthorizerLimits =
    AuthorizerLimits { max_facts: 100, max_iterations: 10, max_time: Duration::from_secs(10) };

/// Holds the key that signs grants.
pub struct Authority {
    keys: KeyPair,
    public: PublicKey,
}

#[derive(Clone)]
pub struct Grant {
    pub token: String,
    pub nonce: Digest,
    pub deadline: Deadline,
}

/// A token that this broker signed, not yet compared with a call.
pub struct Presented {
    proposal: ProposalId,
    nonce: Digest,
    binding: Binding,
}

/// A prepared call, and proof that a grant was signed for exactly that.
pub struct Verified<Prepared> {
    nonce: Digest,
    prepared: Prepared,
}

impl Authority {
    pub fn new(seed: &[u8; 32]) -> Result<Self> {
        let keys = KeyPair::from_bytes(seed, Algorithm::Ed25519.into()).or_fault(Code::StoreFailed, "the grant key")?;
        Ok(Self { public: keys.public(), keys })
    }

    pub fn public_key(&self) -> String {
        self.public.to_bytes_hex()
    }

    pub fn mint(&self, permit: Permit, proposal: ProposalId, lifetime: Duration) -> Result<Grant> {
        let (nonce, deadline) = (Digest(random()?), Deadline::after(lifetime));
        let binding = permit.binding();
        // Values enter as parameters, never as Datalog source.
        let block = block!(
            r#"
            proposal({proposal}); session({session}); tool({tool}); target({target});
            call({call}); state({state}); class({class}); policy({policy}); nonce({nonce});
            check if time($now), $now <= {expires};
            "#,
            proposal = proposal.to_string(),
            session = binding.session.to_string(),
            tool = binding.tool.clone(),
            target = binding.target.clone(),
            call = binding.call.to_string(),
            state = binding.state.to_string(),
            class = format!("{:?}", permit.class()),
            policy = permit.policy().to_string(),
            nonce = nonce.to_string(),
            expires = SystemTime::from(deadline.at),
        );
        let token = Biscuit::builder().merge(block).build(&self.keys).and_then(|biscuit| biscuit.to_base64());
        Ok(Grant { token: token.or_fault(Code::Internal, "cannot sign a grant")?, nonce, deadline })
    }

    /// Checks a token's signature, shape and expiry, and reads what it is good for.
    pub fn read(&self, token: &str, now: Timestamp) -> Result<Presented> {
        let invalid = |why| Fault::refused(Code::GrantInvalid, format!("the grant {why}."));
        if token.len() > MAX_TOKEN_BYTES {
            return Err(invalid("is too long"));
        }
        let biscuit = Biscuit::from_base64(token, self.public).map_err(|_| invalid("was not signed by this broker"))?;
        if biscuit.block_count() != 1 {
            return Err(invalid("has been extended with another block"));
        }
        let mut authorizer = AuthorizerBuilder::new()
            .set_limits(LIMITS)
            .fact(builder::fact("time", &[builder::date(&now.into())]))
            .and_then(|builder| builder.policy(policy!("allow if true")))
            .and_then(|builder| builder.build(&biscuit))
            .map_err(|_| invalid("cannot be read"))?;
        // The expiry is the block's only check.
        authorizer.authorize().map_err(|_| expired())?;
        Presented::from_facts(authorizer.dump().0).ok_or_else(|| invalid("lacks a claim"))
    }
}

pub fn expired() -> Fault {
    Fault::refused(Code::GrantExpired, "the grant has expired. Propose the call again.")
}

impl Presented {
    fn from_facts(facts: Vec<Fact>) -> Option<Self> {
        let claim = |name| match facts.iter().find(|fact| fact.predicate.name == name)?.predicate.terms.as_slice() {
            [Term::Str(text)] => Some(text),
            _ => None,
        };
        Some(Self {
            proposal: claim("proposal")?.parse().ok()?,
            nonce: claim("nonce")?.parse().ok()?,
            binding: Binding {
                session: claim("session")?.parse().ok()?,
                tool: claim("tool")?.clone(),
                target: claim("target")?.clone(),
                call: claim("call")?.parse().ok()?,
                state: claim("state")?.parse().ok()?,
            },
        })
    }

    pub fn proposal(&self) -> ProposalId {
        self.proposal
    }

    pub fn binding(&self) -> &Binding {
        &self.binding
    }

    /// Compares the grant with the call as it was just prepared.
    pub fn verify<Prepared: AsRef<Binding>>(self, prepared: Prepared) -> Result<Verified<Prepared>> {
        let (granted, actual) = (&self.binding, prepared.as_ref());
        if (granted.session, &granted.tool, granted.call) != (actual.session, &actual.tool, actual.call) {
            return Err(mismatch());
        }
        if granted != actual {
            return Err(Fault::refused(Code::GrantSuperseded, format!("{STATE_CHANGED}.")));
        }
        Ok(Verified { nonce: self.nonce, prepared })
    }
}

pub fn void() -> Fault {
    Fault::refused(Code::GrantVoid, "the grant is void.")
}

pub fn mismatch() -> Fault {
    Fault::refused(Code::GrantMismatch, "the grant is for another session, tool or arguments.")
}

impl<Prepared> Verified<Prepared> {
    pub fn nonce(&self) -> Digest {
        self.nonce
    }

    pub fn prepared(&self) -> &Prepared {
        &self.prepared
    }

    pub fn into_prepared(self) -> Prepared {
        self.prepared
    }
}
