//! Signed heads of the chain, one a line, in a file outside the database.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::{Head, Signer};
use crate::call::{Code, Context, Digest, Fault, Json, Result, Timestamp};
use crate::home::{Home, Key};

/// Longer than two lines.
const TAIL_BYTES: u64 = 1024;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Checkpoint {
    hash: Digest,
    kind: String,
    seq: i64,
    #[serde(skip_serializing_if = "String::is_empty")]
    signature: String,
    time: Timestamp,
}

/// Signs the head of the chain.
pub(super) const CHECKPOINT: &str = "checkpoint";
/// Signs that the records up to it were moved to an archive, so the log may start there.
pub(super) const ARCHIVE: &str = "archive";

impl Checkpoint {
    /// A signed line, with its line break.
    pub fn line(kind: &str, head: Head, signer: &Signer) -> String {
        let mut checkpoint = Self {
            hash: head.hash,
            kind: kind.into(),
            seq: head.seq,
            signature: String::new(),
            time: Timestamp::now(),
        };
        checkpoint.signature = signer.sign(&checkpoint);
        format!("{}\n", Json::of(&checkpoint).text())
    }

    /// The lines of a home's file, each with what it says.
    pub fn all(home: &Home) -> Result<impl Iterator<Item = Result<(Self, String)>> + use<>> {
        let unreadable = "cannot read the checkpoints";
        // A checkpoint is written after its records. Those that come later than now are left out.
        let file = File::open(home.checkpoints()).or_fault(Code::AuditMismatch, unreadable)?;
        let length = file.metadata().or_fault(Code::AuditMismatch, unreadable)?.len();
        let mut file = BufReader::new(file.take(length));
        Ok(std::iter::from_fn(move || {
            let mut line = String::new();
            let read = file.read_line(&mut line).or_fault(Code::AuditMismatch, unreadable);
            // A last line that a crash tore was never relied on.
            (read.is_err() || line.pop() == Some('\n')).then(|| {
                read?;
                Ok((serde_json::from_str(&line).or_fault(Code::AuditMismatch, "a checkpoint is damaged")?, line))
            })
        }))
    }

    pub fn is_archive(&self) -> bool {
        self.kind == ARCHIVE
    }

    pub fn time(&self) -> Timestamp {
        self.time
    }

    pub fn head(&self) -> Head {
        Head { seq: self.seq, hash: self.hash }
    }

    pub fn verify(mut self, public_key: &[u8]) -> bool {
        let signature = hex::decode(std::mem::take(&mut self.signature)).unwrap_or_default();
        UnparsedPublicKey::new(&ED25519, public_key).verify(Json::of(&self).text().as_bytes(), &signature).is_ok()
    }
}

/// One checkpoint by another key would keep the log from ever verifying again.
pub(super) fn require_signer(home: &Home, signer: &Signer) -> Result<()> {
    let key = hex::decode(signer.public_key()).unwrap_or_default();
    // More than one, since a forged checkpoint is for `audit verify` to report.
    let first = Checkpoint::all(home).into_iter().flatten().take(3).flatten();
    if first.map(|(checkpoint, _)| checkpoint.verify(&key)).max() == Some(false) {
        let file = home.key_file(Key::Audit);
        let message =
            format!("{} did not sign this log: put back the key from after the last rotation", file.display());
        return Err(Fault::new(Code::StoreFailed, message));
    }
    Ok(())
}

pub(super) struct Checkpoints {
    file: File,
    /// The end of the last whole line. A line torn by a crash or a full disk is written over.
    length: u64,
    last: Option<Head>,
}

impl Checkpoints {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let mut file =
                File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(path)?;
            let start = file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
            let mut tail = Vec::new();
            file.read_to_end(&mut tail)?;
            tail.truncate(memchr::memrchr(b'\n', &tail).map_or(0, |end| end + 1));
            let last_line = tail.rsplit(|byte| *byte == b'\n').nth(1).unwrap_or_default();
            let last = serde_json::from_slice::<Checkpoint>(last_line).ok().map(|checkpoint| checkpoint.head());
            io::Result::Ok(Self { file, length: start + tail.len() as u64, last })
        };
        open().or_fault(Code::StoreFailed, path.display())
    }

    pub fn last(&self) -> Option<Head> {
        self.last
    }

    /// Signs nothing at or below the last checkpoint, so a log that was cut stays visibly cut.
    pub fn sign(&mut self, head: Head, signer: &Signer) -> Result<()> {
        if head.seq <= self.last.map_or(0, |last| last.seq) {
            return Ok(());
        }
        let line = Checkpoint::line(CHECKPOINT, head, signer);
        let written = self.file.write_all_at(line.as_bytes(), self.length).and_then(|()| self.file.sync_data());
        written.or_fault(Code::StoreFailed, "cannot write a checkpoint")?;
        self.length += line.len() as u64;
        self.last = Some(head);
        Ok(())
    }
}
