//! The SQLite file: its schema, and the writing of one batch as one transaction.

use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::{Connection, OpenFlags, params};

use super::{Head, Proposal, Stage, Table};
use crate::call::{Class, Code, Context, Digest, Fault, Json, ProposalId, Result, SessionId, name_of};

const VERSION: i64 = 1;

/// `proposals` only indexes the audit. Its partial indexes leave out successful reads, which are
/// most calls, so that those dirty fewer pages.
const SCHEMA: &str = "
    CREATE TABLE audit (seq INTEGER PRIMARY KEY, proposal INTEGER, hash BLOB NOT NULL, record TEXT NOT NULL) STRICT;
    CREATE INDEX audit_by_proposal ON audit (proposal);
    CREATE TABLE proposals (
        id INTEGER PRIMARY KEY, session INTEGER NOT NULL, tool TEXT NOT NULL, class TEXT NOT NULL,
        stage TEXT NOT NULL, idempotency BLOB
    ) STRICT;
    CREATE INDEX proposals_by_session ON proposals (session);
    CREATE INDEX proposals_by_tool ON proposals (tool) WHERE tool <> 'fs_read';
    CREATE INDEX proposals_by_class ON proposals (class) WHERE class <> 'R0';
    CREATE INDEX proposals_by_stage ON proposals (stage) WHERE stage <> 'succeeded';
    CREATE INDEX proposals_by_key ON proposals (idempotency) WHERE idempotency IS NOT NULL;
    CREATE TABLE documents (shelf TEXT, key TEXT, value TEXT NOT NULL, PRIMARY KEY (shelf, key)) STRICT, WITHOUT ROWID;";

#[derive(Default)]
pub(super) struct Batch {
    pub records: Vec<(Head, Option<ProposalId>, Json)>,
    pub proposals: BTreeMap<ProposalId, Row>,
    /// An absent value removes the document.
    pub documents: BTreeMap<(Table, String), Option<Json>>,
}

pub(super) struct Row {
    session: SessionId,
    tool: String,
    class: Option<Class>,
    stage: Stage,
    idempotency: Option<Digest>,
}

impl Row {
    pub fn of(proposal: &Proposal) -> Self {
        let &Proposal { session, class, stage, idempotency, .. } = proposal;
        Self { session, tool: proposal.tool.clone(), class, stage, idempotency }
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.records.is_empty() && self.proposals.is_empty() && self.documents.is_empty()
    }

    /// Puts a batch that failed in front of this one.
    pub fn put_back(&mut self, failed: Self) {
        let later = std::mem::replace(self, failed);
        self.records.extend(later.records);
        self.proposals.extend(later.proposals);
        self.documents.extend(later.documents);
    }
}

pub(super) struct Store(Connection);

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let connection = Connection::open(path)?;
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;",
            )?;
            if version(&connection)? == 0 {
                connection.execute_batch(&format!("BEGIN; {SCHEMA} PRAGMA user_version = {VERSION}; COMMIT;"))?;
            }
            Ok::<_, rusqlite::Error>(Self(connection))
        };
        open().or_fault(Code::StoreFailed, path.display())
    }

    pub fn write(&self, batch: &Batch) -> Result<()> {
        let written = self.transact(batch);
        if !self.0.is_autocommit() {
            // The first error is the one to report. If this fails too, so will the next BEGIN.
            let _ = self.0.execute_batch("ROLLBACK");
        }
        written.or_fault(Code::StoreFailed, "cannot write the ledger")
    }

    pub fn drop_up_to(&self, seq: i64) -> Result<()> {
        let sql = format!(
            "BEGIN; DELETE FROM proposals WHERE id IN (SELECT proposal FROM audit WHERE seq <= {seq});
             DELETE FROM audit WHERE seq <= {seq}; COMMIT; VACUUM;"
        );
        self.0.execute_batch(&sql).or_fault(Code::StoreFailed, "cannot remove the archived records")
    }

    fn transact(&self, batch: &Batch) -> rusqlite::Result<()> {
        self.0.prepare_cached("BEGIN IMMEDIATE")?.execute([])?;
        let mut insert = self.0.prepare_cached("INSERT INTO audit VALUES (?, ?, ?, ?)")?;
        for (head, proposal, record) in &batch.records {
            insert.execute(params![head.seq, proposal.map(|id| id.0), head.hash.0, record.text()])?;
        }
        for (id, row) in &batch.proposals {
            let (class, key) = (name_of(&row.class), row.idempotency.map(|digest| digest.0));
            self.0
                .prepare_cached("INSERT INTO proposals VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET stage = excluded.stage")?
                .execute(params![id.0, row.session.0, row.tool, class, name_of(&row.stage), key])?;
        }
        for ((table, key), value) in &batch.documents {
            match value {
                Some(value) => self.0.prepare_cached("REPLACE INTO documents VALUES (?, ?, ?)")?.execute(params![
                    name_of(table),
                    key,
                    value.text()
                ])?,
                None => self
                    .0
                    .prepare_cached("DELETE FROM documents WHERE shelf = ? AND key = ?")?
                    .execute(params![name_of(table), key])?,
            };
        }
        self.0.prepare_cached("COMMIT")?.execute([]).map(drop)
    }
}

fn version(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

/// Opens the file without the right to write it, and refuses a schema newer than ours.
pub(super) fn open_read_only(path: &Path) -> Result<Connection> {
    let place = path.display();
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags).or_fault(Code::StoreFailed, &place)?;
    match version(&connection).or_fault(Code::StoreFailed, &place)? {
        ..=VERSION => Ok(connection),
        newer => Err(Fault::new(
            Code::StoreFailed,
            format!(
                "{place} has schema version {newer}, which is newer than this grantgate's {VERSION}. It is untouched: upgrade grantgate."
            ),
        )),
    }
}

pub(super) fn check_version(path: &Path) -> Result<()> {
    if path.exists() { open_read_only(path).map(drop) } else { Ok(()) }
}
