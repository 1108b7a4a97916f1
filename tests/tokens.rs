//! The life of a grant, with no broker around it.

use std::time::Duration;

use biscuit_auth::builder::{Algorithm, BlockBuilder};
use biscuit_auth::{Biscuit, KeyPair};
use grantgate::call::{Binding, Code, Digest, Facts, ProposalId, SessionId, Timestamp};
use grantgate::gate::SessionFacts;
use grantgate::grant::{Authority, Grant};

use crate::gate::{POLICY, fresh, permit, with, write};

const SEED: [u8; 32] = [1; 32];

struct Prepared(Binding);

impl AsRef<Binding> for Prepared {
    fn as_ref(&self) -> &Binding {
        &self.0
    }
}

fn keys() -> KeyPair {
    KeyPair::from_bytes(&SEED, Algorithm::Ed25519.into()).unwrap()
}

fn minted(target: &str) -> (Authority, Grant, Binding) {
    let facts =
        Facts { call: Digest::of("call"), state: Digest::of("state"), targets: vec![target.into()], ..write("a") };
    let (authority, session) = (Authority::new(&SEED).unwrap(), SessionId(3));
    let grant =
        authority.mint(permit(&SessionFacts { session, ..fresh() }, &facts), ProposalId(9), Duration::from_secs(600));
    (authority, grant.unwrap(), Binding::new(session, &facts))
}

#[test]
fn a_grant_is_good_for_its_own_call_in_its_own_state() {
    let (authority, grant, binding) = minted("a\"); tool(\"other");
    let presented = || authority.read(&grant.token, Timestamp::now()).unwrap();
    assert_eq!((presented().proposal(), presented().binding()), (ProposalId(9), &binding));
    let verified = presented().verify(Prepared(binding.clone())).unwrap();
    assert_eq!((verified.nonce(), &verified.prepared().0), (grant.nonce, &binding));
    assert_ne!(grant.nonce, minted("a").1.nonce);
    let refusal =
        |change: fn(&mut Binding)| presented().verify(Prepared(with(binding.clone(), change))).err().unwrap().code;
    assert_eq!(refusal(|binding| binding.session = SessionId(4)), Code::GrantMismatch);
    assert_eq!(refusal(|binding| binding.tool.push('x')), Code::GrantMismatch);
    assert_eq!(refusal(|binding| binding.call = Digest::of("other")), Code::GrantMismatch);
    assert_eq!(refusal(|binding| binding.state = Digest::of("other")), Code::GrantSuperseded);
    assert_eq!(refusal(|binding| binding.target.push('x')), Code::GrantSuperseded);
}

#[test]
fn a_grant_states_its_class_and_policy_and_expires() {
    let (authority, grant, _) = minted("a");
    assert_eq!(authority.public_key(), keys().public().to_bytes_hex());
    let source = Biscuit::from_base64(&grant.token, keys().public()).unwrap().print_block_source(0).unwrap();
    assert!(source.contains("class(\"R1\")") && source.contains(&format!("policy(\"{}\")", POLICY.digest())));
    assert!(authority.read(&grant.token, grant.deadline.at).is_ok());
    let late = authority.read(&grant.token, grant.deadline.at.after(Duration::from_secs(1)));
    assert_eq!(late.err().unwrap().code, Code::GrantExpired);
}

#[test]
fn a_token_that_is_foreign_extended_incomplete_or_too_long_is_refused() {
    let (authority, grant, _) = minted("a");
    let biscuit = Biscuit::from_base64(&grant.token, keys().public()).unwrap();
    let claims = || Biscuit::builder().code(biscuit.print_block_source(0).unwrap()).unwrap();
    for (token, why) in [
        (claims().build(&KeyPair::new()).unwrap().to_base64().unwrap(), "was not signed"),
        (biscuit.append(BlockBuilder::new()).unwrap().to_base64().unwrap(), "another block"),
        (Biscuit::builder().build(&keys()).unwrap().to_base64().unwrap(), "lacks a claim"),
        ("!".repeat(1 << 20), "was not signed"),
        ("!".repeat((1 << 20) + 1), "too long"),
    ] {
        let fault = authority.read(&token, Timestamp::now()).err().unwrap();
        assert!(fault.code == Code::GrantInvalid && fault.message.contains(why), "{fault}");
    }
}
