//! The ledger: durable state, and an audit chain in which each record holds the hash of the last.
//!
//! Writes join a queue in the order in which they were made, and [`Ledger::commit`] returns once
//! everything queued before it is on disk. Callers that arrive together share one sync.

mod archive;
mod backup;
mod checkpoint;
mod encryption;
mod next_key;
mod proposal;
mod reader;
mod receipt;
mod record;
mod replay;
mod rotation;
mod spend;
mod stage;
mod store;
mod verify;

use std::collections::HashMap;

use parking_lot::{Condvar, Mutex, MutexGuard};
use serde::Serialize;

pub use archive::archive;
pub use backup::{back_up, restore};
use checkpoint::Checkpoints;
pub use encryption::{DecryptionKey, Encrypted, EncryptionKey};
pub use proposal::Proposal;
pub use reader::{Filter, Reader};
pub use receipt::{Receipt, Signer};
pub use record::{AuditStep, Head, Origin, Outcome, Reach, Record, Signed};
pub use replay::{Judgement, judgements};
pub use rotation::rotate;
pub use spend::{EffectToken, Spend, Spent};
pub use stage::Stage;
use store::{Batch, Row, Store};
pub use verify::{AuditReport, export, verify_export, verify_home};

use crate::call::{Code, Deadline, Digest, Fault, HomeId, Json, Result, SessionId, Timestamp};
use crate::home::{Home, Key};

/// The setting that holds the home's UUID. It lies in the ledger, so that a backup has it.
const HOME_ID: &str = "home_id";

/// The kinds of state that are stored as JSON under a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Table {
    Setting,
    Policy,
    Session,
    SessionName,
    Mandate,
    Mark,
    Person,
    /// Kept only until the files that it changed are synced.
    JournalEntry,
}

pub struct Ledger {
    home_id: HomeId,
    queue: Mutex<Queue>,
    committed: Condvar,
    store: Mutex<Store>,
    reader: Mutex<Reader>,
    checkpoints: Mutex<Checkpoints>,
    signer: Signer,
    /// The nonces that may still be spent. They are never stored, so a restart voids them all.
    unspent: Mutex<HashMap<Digest, Deadline>>,
}

/// Writes that are not on disk yet. All made under one lock reach the disk together or not at all.
#[derive(Default)]
pub struct Queue {
    batch: Batch,
    head: Head,
    home_id: Option<HomeId>,
    /// Counts batches: the one being filled, and the last one on disk.
    filling: u64,
    durable: u64,
    writing: bool,
    failing: bool,
}

impl Ledger {
    /// Opens the ledger in a home that this process has claimed.
    pub fn open(home: &Home) -> Result<Self> {
        store::check_version(&home.ledger())?;
        next_key::finish(home)?;
        home.make_keys()?;
        let signer = Signer::new(&home.seed(Key::Audit)?)?;
        checkpoint::require_signer(home, &signer)?;
        let store = Store::open(&home.ledger())?;
        let reader = Reader::open(home)?;
        let mut queue = Queue { head: reader.head()?, filling: 1, ..Queue::default() };
        let home_id = match reader.get(Table::Setting, HOME_ID)? {
            Some(id) => id,
            None => {
                // It reaches the disk with the first record that carries it.
                let id = HomeId::generate()?;
                queue.put(Table::Setting, HOME_ID, &id);
                id
            }
        };
        queue.home_id = Some(home_id);
        Ok(Self {
            home_id,
            queue: Mutex::new(queue),
            committed: Condvar::new(),
            store: Mutex::new(store),
            reader: Mutex::new(reader),
            checkpoints: Mutex::new(Checkpoints::open(&home.checkpoints())?),
            signer,
            unspent: Mutex::default(),
        })
    }

    pub fn write(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock()
    }

    /// Reads what has been committed.
    pub fn read(&self) -> MutexGuard<'_, Reader> {
        self.reader.lock()
    }

    pub fn home_id(&self) -> HomeId {
        self.home_id
    }

    pub fn signer(&self) -> &Signer {
        &self.signer
    }

    /// Whether the last attempt to commit failed.
    pub fn is_failing(&self) -> bool {
        self.queue.lock().failing
    }

    pub fn commit(&self) -> Result<()> {
        let mut queue = self.queue.lock();
        let wanted = queue.filling - u64::from(queue.batch.is_empty());
        while queue.durable < wanted {
            if queue.writing {
                self.committed.wait(&mut queue);
                continue;
            }
            let (batch, number) = (std::mem::take(&mut queue.batch), queue.filling);
            queue.filling += 1;
            queue.writing = true;
            let written = MutexGuard::unlocked(&mut queue, || self.store.lock().write(&batch));
            queue.writing = false;
            queue.failing = written.is_err();
            self.committed.notify_all();
            match written {
                Ok(()) => queue.durable = number,
                Err(fault) => {
                    // Later records chain onto these, so they stay first in line.
                    queue.batch.put_back(batch);
                    return Err(fault);
                }
            }
        }
        Ok(())
    }

    /// Puts an event on record, and on disk.
    pub fn record(&self, session: Option<SessionId>, event: &str, detail: String) -> Result<()> {
        self.write().event(session, event, detail);
        self.commit()
    }

    /// Commits, then signs the head of the chain into the checkpoint file.
    pub fn checkpoint(&self) -> Result<Head> {
        let head = self.queue.lock().head;
        self.commit()?;
        self.checkpoints.lock().sign(head, &self.signer)?;
        Ok(head)
    }

    /// The quick part of `audit verify`: the database still holds what was last signed. Gives the
    /// number of records after that.
    pub fn check_last_checkpoint(&self) -> Result<i64> {
        let (signed, reader) = (self.checkpoints.lock().last(), self.read());
        match (signed, reader.head()?.seq) {
            (None, ..=1) => Ok(0),
            (Some(head), last) if reader.hash_at(head.seq)? == Some(head.hash) => Ok(last - head.seq),
            _ => Err(Fault::new(Code::AuditMismatch, "the audit log does not match its last checkpoint")),
        }
    }
}

impl Queue {
    pub fn head(&self) -> Head {
        self.head
    }

    /// The number of the batch that a write joins now.
    pub fn batch_number(&self) -> u64 {
        self.filling
    }

    pub fn is_durable(&self, batch_number: u64) -> bool {
        batch_number <= self.durable
    }

    /// Adds a step to a proposal's trail.
    pub fn step(&mut self, proposal: &mut Proposal, step: AuditStep) {
        let record =
            Record { time: Timestamp::now(), proposal: Some(proposal.id), session: Some(proposal.session), step };
        self.append(&record);
        proposal.apply(record);
        self.batch.proposals.insert(proposal.id, Row::of(proposal));
    }

    /// Completes the trail of a proposal that will not run.
    pub fn end(&mut self, proposal: &mut Proposal, stage: Stage, why: String) {
        if proposal.nonce.is_none() {
            self.step(proposal, AuditStep::Granted(Reach::NotReached { not_reached: stage, why: why.clone() }));
        }
        self.step(proposal, AuditStep::Executed(Reach::NotReached { not_reached: stage, why }));
    }

    /// Records something that is not a proposal's step, such as a hold.
    pub fn event(&mut self, session: Option<SessionId>, event: &str, detail: impl Into<String>) {
        let step = AuditStep::Event { event: event.into(), detail: detail.into(), home: self.home_id };
        self.append(&Record { time: Timestamp::now(), proposal: None, session, step });
    }

    pub fn put(&mut self, table: Table, key: impl ToString, value: &impl Serialize) {
        self.batch.documents.insert((table, key.to_string()), Some(Json::of(value)));
    }

    pub fn remove(&mut self, table: Table, key: impl ToString) {
        self.batch.documents.insert((table, key.to_string()), None);
    }

    fn append(&mut self, record: &Record) {
        let body = Json::of(record);
        self.head = self.head.next(body.text());
        self.batch.records.push((self.head, record.proposal, body));
    }
}
