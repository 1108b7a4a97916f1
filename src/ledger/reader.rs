//! Queries on what has been committed. A reader cannot write, and needs no running broker.

use std::path::PathBuf;

use rusqlite::types::Value;
use rusqlite::{Connection, Params, Row, params, params_from_iter};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Head, Proposal, Record, Stage, Table, store};
use crate::call::{Class, Code, Context, Digest, Fault, ProposalId, Result, SessionId, Timestamp, name_of};
use crate::home::Home;

const MAX_PAGE: u32 = 1000;

pub struct Reader(Connection);

/// Which proposals to list, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    pub session: Option<SessionId>,
    pub tool: Option<String>,
    pub class: Option<Class>,
    pub stage: Option<Stage>,
    /// Only calls that changed something at or below this absolute path.
    pub path: Option<PathBuf>,
    /// Only proposals older than this one.
    pub before: Option<ProposalId>,
    /// 50 by default, and at most 1,000.
    pub limit: Option<u32>,
}

impl Filter {
    pub fn page_size(&self) -> u32 {
        self.limit.unwrap_or(50).min(MAX_PAGE)
    }
}

impl Reader {
    pub fn open(home: &Home) -> Result<Self> {
        store::open_read_only(&home.ledger()).map(Self)
    }

    fn rows<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        let rows = self.0.prepare_cached(sql).and_then(|mut query| query.query_map(params, read)?.collect());
        rows.or_fault(Code::StoreFailed, "cannot read the ledger")
    }

    fn values<T: DeserializeOwned>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let texts = self.rows(sql, params, |row| row.get::<_, String>(0))?;
        texts
            .iter()
            .map(|text| serde_json::from_str(text).or_fault(Code::StoreFailed, "the ledger is damaged"))
            .collect()
    }

    fn ids(&self, sql: &str, params: impl Params) -> Result<Vec<ProposalId>> {
        self.rows(sql, params, |row| row.get(0).map(ProposalId))
    }

    pub fn head(&self) -> Result<Head> {
        let heads = self.rows("SELECT seq, hash FROM audit ORDER BY seq DESC LIMIT 1", [], head_of)?;
        Ok(heads.first().copied().unwrap_or_default())
    }

    pub(super) fn hash_at(&self, seq: i64) -> Result<Option<Digest>> {
        Ok(self.rows("SELECT seq, hash FROM audit WHERE seq = ?", [seq], head_of)?.pop().map(|head| head.hash))
    }

    /// The next page of the chain, each record with the head that was stored for it.
    pub(super) fn records_after(&self, seq: i64) -> Result<Vec<(Head, String)>> {
        let sql = "SELECT seq, hash, record FROM audit WHERE seq > ? ORDER BY seq LIMIT 512";
        self.rows(sql, [seq], |row| Ok((head_of(row)?, row.get(2)?)))
    }

    /// A record that `log` and `explain` would miss or misplace, because an index was edited.
    pub(super) fn misfiled_record(&self) -> Result<Option<i64>> {
        let sql = "SELECT seq FROM audit WHERE 'p' || proposal IS NOT record ->> 'proposal'
                   OR (proposal IS NOT NULL AND proposal NOT IN (SELECT id FROM proposals)) LIMIT 1";
        Ok(self.rows(sql, [], |row| row.get(0))?.pop())
    }

    pub fn last_id(&self) -> Result<ProposalId> {
        let (listed, archived) = (
            self.ids("SELECT id FROM proposals ORDER BY id DESC LIMIT 1", [])?.pop(),
            self.get(Table::Setting, "last_proposal")?,
        );
        Ok(listed.max(archived).unwrap_or_default())
    }

    /// The newest proposal that has gone to an archive.
    pub fn last_archived(&self) -> Result<Option<ProposalId>> {
        let first_kept = self.ids("SELECT id FROM proposals ORDER BY id LIMIT 1", [])?.pop();
        let last: Option<ProposalId> = self.get(Table::Setting, "last_proposal")?;
        Ok(last.map(|last| first_kept.map_or(last, |first| last.min(ProposalId(first.0 - 1)))).filter(|id| id.0 > 0))
    }

    /// Whether proposals that were made since a moment may have gone to an archive.
    pub fn has_archived_since(&self, moment: Timestamp) -> Result<bool> {
        let first: Option<Record> = self.values("SELECT record FROM audit ORDER BY seq LIMIT 1", [])?.pop();
        Ok(self.last_archived()?.is_some() && first.is_none_or(|first| moment < first.time))
    }

    /// Whether every proposal that has a record up to this one has all its records there.
    pub(super) fn ends_every_trail(&self, seq: i64) -> Result<bool> {
        let sql = "SELECT max(proposal) FROM audit WHERE proposal IS NOT NULL AND +seq <= ?";
        let last: Option<i64> = self.rows(sql, [seq], |row| row.get(0))?.pop().flatten();
        let goes_on =
            self.ids("SELECT proposal FROM audit WHERE seq > ? AND +proposal <= ? LIMIT 1", params![seq, last])?;
        Ok(goes_on.is_empty() && self.open_proposals()?.iter().all(|open| Some(open.id.0) > last))
    }

    /// One consistent copy, on disk when this returns.
    pub(super) fn copy_to(&self, file: &std::path::Path) -> Result<()> {
        self.0.execute("VACUUM INTO ?", [file.to_string_lossy()]).or_fault(Code::StoreFailed, file.display())?;
        std::fs::File::open(file).and_then(|file| file.sync_all()).or_fault(Code::StoreFailed, file.display())
    }

    pub fn trail(&self, id: ProposalId) -> Result<Vec<Record>> {
        self.values("SELECT record FROM audit WHERE proposal = ? ORDER BY seq", [id.0])
    }

    pub fn proposal(&self, id: ProposalId) -> Result<Proposal> {
        let missing = || match self.last_archived() {
            Ok(Some(last)) if id <= last => Fault::new(Code::NotFound, format!("{id} has been moved to an archive")),
            _ => Fault::new(Code::NotFound, format!("there is no proposal {id}")),
        };
        let mut proposal = Proposal::from_trail(self.trail(id)?).ok_or_else(missing)?;
        // A spend is not one of the six steps, so the row alone knows of it until the outcome.
        if proposal.stage == Stage::Granted
            && !self.ids("SELECT id FROM proposals WHERE id = ? AND stage = 'running'", [id.0])?.is_empty()
        {
            proposal.stage = Stage::Running;
        }
        Ok(proposal)
    }

    pub fn with_idempotency(&self, key: Digest) -> Result<Option<ProposalId>> {
        Ok(self.ids("SELECT id FROM proposals WHERE idempotency = ?", [key.0])?.pop())
    }

    pub fn open_proposals(&self) -> Result<Vec<Proposal>> {
        let mut open = Vec::new();
        for stage in Stage::OPEN {
            for id in
                self.ids("SELECT id FROM proposals WHERE stage <> 'succeeded' AND stage = ?", [name_of(&stage)])?
            {
                open.push(self.proposal(id)?);
            }
        }
        Ok(open)
    }

    /// For a `path`, it only leaves out the reads: the broker knows what the others changed.
    pub fn list(&self, filter: &Filter) -> Result<Vec<Proposal>> {
        let mut sql = String::from("SELECT id FROM proposals WHERE id < ?");
        let mut values = vec![Value::Integer(filter.before.map_or(i64::MAX, |id| id.0))];
        if let Some(session) = filter.session {
            sql += " AND session = ?";
            values.push(session.0.into());
        }
        let columns = [
            ("tool", filter.tool.clone(), "fs_read"),
            ("class", filter.class.as_ref().map(name_of), "R0"),
            ("stage", filter.stage.as_ref().map(name_of), "succeeded"),
        ];
        for (column, value, unindexed) in columns {
            let Some(value) = value else { continue };
            // SQLite uses a partial index only if the query repeats its condition.
            if value != unindexed {
                sql += &format!(" AND {column} <> '{unindexed}'");
            }
            sql += &format!(" AND {column} = ?");
            values.push(value.into());
        }
        if filter.path.is_some() {
            sql += " AND class <> 'R0'";
        }
        values.push(filter.page_size().into());
        let ids = self.ids(&(sql + " ORDER BY id DESC LIMIT ?"), params_from_iter(values))?;
        ids.into_iter().map(|id| self.proposal(id)).collect()
    }

    /// The proposals of some sessions, reads aside, that have a record since `first` was made. The one
    /// that ended last comes first, by the chain and not by the clock.
    pub fn ended_since(&self, sessions: &[SessionId], first: Option<ProposalId>) -> Result<Vec<Proposal>> {
        let sql = "SELECT id, (SELECT max(seq) FROM audit WHERE proposal = proposals.id) AS last FROM proposals
                   WHERE session = ? AND +class <> 'R0'
                   AND last >= coalesce((SELECT min(seq) FROM audit WHERE proposal = ?), 0)";
        let mut ends: Vec<(i64, ProposalId)> = Vec::new();
        for session in sessions {
            let params = params![session.0, first.map(|id| id.0)];
            ends.extend(self.rows(sql, params, |row| Ok((row.get(1)?, ProposalId(row.get(0)?))))?);
        }
        ends.sort();
        ends.into_iter().rev().map(|(_, id)| self.proposal(id)).collect()
    }

    /// The proposals that were made for a call's changes while it ran. The one that ended last comes first.
    pub fn parts_of(&self, call: &Proposal) -> Result<Vec<Proposal>> {
        let last = if call.stage.is_open() { "" } else { "AND seq < (SELECT max(seq) FROM audit WHERE proposal = ?1)" };
        let sql = format!(
            "SELECT proposal FROM audit AS part WHERE seq > (SELECT min(seq) FROM audit WHERE proposal = ?1) {last}
             AND +proposal > ?1 AND record ->> '$.origin.command' = 'p' || ?1
             ORDER BY (SELECT max(seq) FROM audit WHERE proposal = part.proposal) DESC"
        );
        self.ids(&sql, [call.id.0])?.into_iter().map(|id| self.proposal(id)).collect()
    }

    pub fn get<T: DeserializeOwned>(&self, table: Table, key: impl ToString) -> Result<Option<T>> {
        let sql = "SELECT value FROM documents WHERE shelf = ? AND key = ?";
        Ok(self.values(sql, params![name_of(&table), key.to_string()])?.pop())
    }

    pub fn all<T: DeserializeOwned>(&self, table: Table) -> Result<Vec<T>> {
        self.values("SELECT value FROM documents WHERE shelf = ?", [name_of(&table)])
    }
}

fn head_of(row: &Row) -> rusqlite::Result<Head> {
    Ok(Head { seq: row.get(0)?, hash: Digest(row.get(1)?) })
}
