//! Reads the gate's judgements back from the audit. The first four records of a proposal are written
//! together, so each judgement is a run of consecutive records.

use serde::Deserialize;

use super::{Origin, Stage, store};
use crate::call::{Class, Code, Context, Digest, Facts, Fault, ProposalId, Result};
use crate::gate::{Reason, Remedy, SessionFacts};
use crate::home::Home;

const DAMAGED: &str = "the ledger is damaged: run `grantgate audit verify`";
const UNREADABLE: &str = "cannot read the ledger";

/// What the gate was given for one proposal, and what it answered.
pub struct Judgement {
    pub id: ProposalId,
    pub origin: Origin,
    pub workspace: String,
    pub session_facts: SessionFacts,
    pub facts: Facts,
    pub policy: Digest,
    pub class: Option<Class>,
    pub reasons: Vec<Reason>,
    pub decision: Stage,
    pub remedies: Vec<Remedy>,
}

/// The members of a [`super::Record`] that a judgement needs, whatever its step. serde reads this in one
/// pass, where it would first copy a whole `Record` to find the step.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Members {
    proposal: Option<ProposalId>,
    origin: Option<Origin>,
    workspace: Option<String>,
    #[serde(rename = "standing")]
    session_facts: Option<SessionFacts>,
    facts: Option<Facts>,
    policy: Option<Digest>,
    class: Option<Class>,
    reasons: Vec<Reason>,
    decision: Option<Stage>,
    remedies: Vec<Remedy>,
}

impl Judgement {
    fn from_records(records: Vec<Members>) -> Option<Self> {
        let [proposed, identified, classified, decided] = <[Members; 4]>::try_from(records).ok()?;
        Some(Self {
            id: proposed.proposal?,
            origin: proposed.origin?,
            workspace: identified.workspace?,
            session_facts: identified.session_facts?,
            facts: classified.facts?,
            policy: classified.policy?,
            class: classified.class,
            reasons: classified.reasons,
            decision: decided.decision?,
            remedies: decided.remedies,
        })
    }
}

/// Visits every judgement, oldest first. It needs no running broker.
pub fn judgements(home: &Home, mut visit: impl FnMut(Judgement)) -> Result<()> {
    let connection = store::open_read_only(&home.ledger())?;
    let sql = "SELECT record FROM audit ORDER BY seq";
    let mut query = connection.prepare(sql).or_fault(Code::StoreFailed, UNREADABLE)?;
    let rows = query.query_map([], |row| row.get::<_, String>(0)).or_fault(Code::StoreFailed, UNREADABLE)?;
    let mut records = Vec::new();
    for row in rows {
        let text = row.or_fault(Code::StoreFailed, UNREADABLE)?;
        let record: Members = serde_json::from_str(&text).or_fault(Code::StoreFailed, DAMAGED)?;
        // Events, later steps and a person's decision lie between the runs.
        if records.is_empty() && record.origin.is_none() {
            continue;
        }
        let is_last = record.decision.is_some();
        records.push(record);
        if is_last {
            let judgement = Judgement::from_records(std::mem::take(&mut records));
            visit(judgement.ok_or_else(|| Fault::new(Code::StoreFailed, DAMAGED))?);
        }
    }
    Ok(())
}
