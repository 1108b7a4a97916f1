//! Exporting and checking the audit. A home is checked by checking its export, so the two checks
//! are one.

use std::io::BufRead;

use serde::Serialize;

use super::checkpoint::Checkpoint;
use super::{Head, Reader, Signer, next_key};
use crate::call::{Code, Context, Digest, Fault, Result};
use crate::home::{Home, Key};

#[derive(Debug, Default, Serialize)]
pub struct AuditReport {
    pub head: Head,
    /// The records up to this one are in an archive, and were not checked.
    pub archived: i64,
    pub checkpoints: u64,
    /// Records after the last checkpoint. They chain correctly, but nobody has signed them yet.
    pub unsigned_tail: i64,
}

fn mismatch(message: String) -> Fault {
    Fault::new(Code::AuditMismatch, message)
}

/// Gives each record's line in order, and each checkpoint after the record that it signs.
/// Returns the head that the database claims.
pub fn export(home: &Home, mut emit: impl FnMut(&str) -> Result<()>) -> Result<Head> {
    let (reader, mut checkpoints) = (Reader::open(home)?, Checkpoint::all(home)?);
    let (last, mut head, mut checkpoint) = (reader.head()?, Head::default(), checkpoints.next().transpose()?);
    if let Some((start, line)) = checkpoint.take_if(|(first, _)| first.is_archive()) {
        emit(&line)?;
        head = start.head();
        checkpoint = checkpoints.next().transpose()?;
    }
    while head.seq < last.seq {
        let page = reader.records_after(head.seq)?;
        if page.is_empty() {
            break;
        }
        for (stored, record) in page {
            emit(&Head { seq: stored.seq - 1, ..head }.line(&record))?;
            head = stored;
            while let Some((_, line)) = checkpoint.take_if(|(next, _)| next.head().seq <= head.seq) {
                emit(&line)?;
                checkpoint = checkpoints.next().transpose()?;
            }
        }
    }
    checkpoint.map_or(Ok(()), |(_, line)| emit(&line))?;
    Ok(head)
}

pub fn verify_home(home: &Home, kept: Option<Head>) -> Result<AuditReport> {
    if next_key::is_unfinished(home) {
        return Err(Fault::new(
            Code::StoreFailed,
            "a key's rotation was cut short: start the broker, which finishes it",
        ));
    }
    let mut verifier = Verifier::new(&Signer::new(&home.seed(Key::Audit)?)?.public_key(), kept)?;
    let stored = export(home, |line| verifier.feed(line))?;
    if stored != verifier.report.head {
        return Err(mismatch(format!("record {} was edited", stored.seq)));
    }
    match Reader::open(home)?.misfiled_record()? {
        Some(seq) => Err(mismatch(format!("record {seq} is hidden from the log, or filed under another proposal"))),
        None => verifier.finish(),
    }
}

pub fn verify_export(lines: impl BufRead, public_key: &str, kept: Option<Head>) -> Result<AuditReport> {
    let mut verifier = Verifier::new(public_key, kept)?;
    for line in lines.lines() {
        let line = line.or_fault(Code::Io, "cannot read the export")?;
        let line = line.trim_start_matches('\u{feff}').trim();
        if !line.is_empty() {
            verifier.feed(line)?;
        }
    }
    verifier.finish()
}

struct Verifier {
    public_key: Digest,
    /// A head that the operator kept elsewhere, until the chain has passed through it.
    kept: Option<Head>,
    report: AuditReport,
}

impl Verifier {
    fn new(public_key: &str, kept: Option<Head>) -> Result<Self> {
        let public_key = public_key.parse().or_fault(Code::InvalidRequest, "the public key must be 64 hex digits")?;
        Ok(Self { public_key, kept, report: AuditReport::default() })
    }

    fn feed(&mut self, line: &str) -> Result<()> {
        let head = self.report.head;
        if line.starts_with(&head.opening()) {
            self.report.head = Head { seq: head.seq + 1, hash: Digest::of(line) };
            self.report.unsigned_tail += 1;
            self.kept.take_if(|kept| *kept == self.report.head);
            return Ok(());
        }
        let Ok(checkpoint) = serde_json::from_str::<Checkpoint>(line) else {
            return Err(mismatch(format!(
                "the chain breaks after record {}: it was edited, or the next is missing",
                head.seq
            )));
        };
        let (signed, is_start) = (checkpoint.head(), checkpoint.is_archive() && head == Head::default());
        if !checkpoint.verify(&self.public_key.0) {
            Err(mismatch(format!("the checkpoint of record {} is not signed by this key", signed.seq)))
        } else if is_start {
            self.report.head = signed;
            self.report.archived = signed.seq;
            self.kept.take_if(|kept| *kept == signed);
            Ok(())
        } else if signed.seq > head.seq {
            Err(mismatch(format!(
                "the log was cut: it ends at record {}, and record {} was signed",
                head.seq, signed.seq
            )))
        } else if signed != head {
            Err(mismatch(format!("record {} is not the one that was signed", signed.seq)))
        } else {
            self.report.checkpoints += 1;
            self.report.unsigned_tail = 0;
            Ok(())
        }
    }

    fn finish(self) -> Result<AuditReport> {
        match self.kept {
            Some(kept) if kept.seq < self.report.archived => Err(Fault::new(
                Code::InvalidRequest,
                format!("record {} is in an archive: check that head against it, with --file", kept.seq),
            )),
            Some(kept) => {
                Err(mismatch(format!("the log does not pass through the head that you kept, record {}", kept.seq)))
            }
            None if self.report.checkpoints == 0 => Err(mismatch("no checkpoint signs this log".into())),
            None => Ok(self.report),
        }
    }
}
