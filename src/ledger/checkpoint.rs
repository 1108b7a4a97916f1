//! Signed heads of the chain, one a line, in a file outside the database.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use ring::signature::{ED25519, UnparsedPublicKey};
use serde::{Deserialize, Serialize};

use super::{Head, Signer};
use crate::call::{Code, Context, Digest, Json, Result, Timestamp};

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

impl Checkpoint {
    pub fn head(&self) -> Head {
        Head { seq: self.seq, hash: self.hash }
    }

    pub fn verify(mut self, public_key: &[u8]) -> bool {
        let signature = hex::decode(std::mem::take(&mut self.signature)).unwrap_or_default();
        UnparsedPublicKey::new(&ED25519, public_key).verify(Json::of(&self).text().as_bytes(), &signature).is_ok()
    }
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
        let mut checkpoint = Checkpoint {
            hash: head.hash,
            kind: "checkpoint".into(),
            seq: head.seq,
            signature: String::new(),
            time: Timestamp::now(),
        };
        checkpoint.signature = signer.sign(&checkpoint);
        let line = format!("{}\n", Json::of(&checkpoint).text());
        let written = self.file.write_all_at(line.as_bytes(), self.length).and_then(|()| self.file.sync_data());
        written.or_fault(Code::StoreFailed, "cannot write a checkpoint")?;
        self.length += line.len() as u64;
        self.last = Some(head);
        Ok(())
    }
}
