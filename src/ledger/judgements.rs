//! The gate's judgements, streamed from the audit. The four records of one are written together, and
//! are parsed only on demand, since most judgements of a long log are like an earlier one.

use memchr::memmem::Finder;
use serde::Deserialize;

use super::{Origin, Stage, store};
use crate::call::{Class, Code, Context, Digest, Facts, Fault, ProposalId, Result};
use crate::gate::{Reason, Remedy, SessionFacts};
use crate::home::Home;

const DAMAGED: &str = "the ledger is damaged: run `grantgate audit verify`";
const UNREADABLE: &str = "cannot read the ledger";

/// Follows `"call":"` in the facts: the call's digest, then the state's.
const DIGESTS_BYTES: usize = 64 + r#"","state":""#.len() + 64;

/// The records of one judgement, less what the verdict cannot depend on: times, its id and the digests
/// of the call and its state. Two that are equal had the same input and the same verdict.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct RawJudgement(Vec<u8>);

#[derive(Deserialize)]
pub struct Judgement {
    pub origin: Origin,
    pub workspace: String,
    pub session_facts: SessionFacts,
    pub facts: Facts,
    pub policy: Digest,
    pub class: Option<Class>,
    pub reasons: Vec<Reason>,
    pub decision: Stage,
    #[serde(default)]
    pub remedies: Vec<Remedy>,
}

impl RawJudgement {
    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn parse(&self) -> Result<Judgement> {
        serde_json::from_slice(&self.0).or_fault(Code::StoreFailed, DAMAGED)
    }
}

/// A quote inside a JSON string is escaped, so these match nothing but the members themselves.
struct Members {
    step: Finder<'static>,
    origin: Finder<'static>,
    idempotency: Finder<'static>,
    call: Finder<'static>,
    expires: Finder<'static>,
}

fn split<'a>(text: &'a [u8], at: &Finder) -> Option<(&'a [u8], &'a [u8])> {
    let (before, rest) = text.split_at_checked(at.find(text)?)?;
    Some((before, rest.get(at.needle().len()..)?))
}

fn before<'a>(text: &'a [u8], at: &Finder) -> &'a [u8] {
    split(text, at).map_or(text, |(before, _)| before)
}

impl Members {
    /// Joins a record's members to those before it, as one object. Says whether that is complete.
    fn add(&self, record: &[u8], RawJudgement(text): &mut RawJudgement) -> Option<bool> {
        let (_, rest) = split(record, &self.step)?;
        let (step, rest) = rest.split_at_checked(memchr::memchr(b'"', rest)?)?;
        let members = rest.strip_prefix(b"\"")?.strip_suffix(b"}")?;
        match step {
            b"proposed" => {
                text.clear();
                text.extend_from_slice(br#"{"origin":"#);
                text.extend_from_slice(before(split(members, &self.origin)?.1, &self.idempotency));
            }
            b"identified" => text.extend_from_slice(members),
            b"classified" => {
                let (head, digests) = split(members, &self.call)?;
                text.extend_from_slice(head);
                text.extend_from_slice(digests.get(DIGESTS_BYTES..)?.strip_prefix(b"\"")?);
            }
            // A person's decision comes later, when no judgement is under way.
            b"decided" if !text.is_empty() => {
                text.extend_from_slice(before(members, &self.expires));
                text.push(b'}');
                return Some(true);
            }
            _ => {}
        }
        Some(false)
    }
}

/// Visits every judgement, oldest first. It needs no running broker.
pub fn judgements(home: &Home, mut visit: impl FnMut(ProposalId, &RawJudgement) -> Result<()>) -> Result<()> {
    let members = Members {
        step: Finder::new(r#","step":""#),
        origin: Finder::new(r#","origin":"#),
        idempotency: Finder::new(r#","idempotency":"#),
        call: Finder::new(r#","call":""#),
        expires: Finder::new(r#","expires":"#),
    };
    let connection = store::open_read_only(&home.ledger())?;
    let sql = "SELECT record, proposal FROM audit ORDER BY seq";
    let mut query = connection.prepare(sql).or_fault(Code::StoreFailed, UNREADABLE)?;
    let mut rows = query.query([]).or_fault(Code::StoreFailed, UNREADABLE)?;
    let mut judgement = RawJudgement::default();
    while let Some(row) = rows.next().or_fault(Code::StoreFailed, UNREADABLE)? {
        let record = row.get_ref(0).ok().and_then(|value| value.as_bytes().ok());
        match record.and_then(|record| members.add(record, &mut judgement)) {
            Some(false) => {}
            Some(true) => {
                visit(ProposalId(row.get(1).or_fault(Code::StoreFailed, UNREADABLE)?), &judgement)?;
                judgement.0.clear();
            }
            None => return Err(Fault::new(Code::StoreFailed, DAMAGED)),
        }
    }
    Ok(())
}
