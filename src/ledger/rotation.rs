//! Replaces a key, on the record. The newest checkpoint covers the whole chain, so a new audit key signs
//! it afresh and verifies all of it alone. The old key signs its successor, and its checkpoints are kept.

use std::fs;

use super::checkpoint::{ARCHIVE, CHECKPOINT, Checkpoint};
use super::next_key::{finish, staged};
use super::{Ledger, Signer, verify_home};
use crate::call::{Code, Context, Json, Result, name_of, random};
use crate::home::{Home, Key, write_durably};

/// The home must be claimed.
pub fn rotate(home: &Home, key: Key) -> Result<()> {
    let (ledger, seed) = (Ledger::open(home)?, random()?);
    if !matches!(key, Key::Audit) {
        ledger.write().event(None, "key_rotated", name_of(&key));
        return ledger.checkpoint().and_then(|_| write_durably(&home.key_file(key), key.line(&seed).as_bytes()));
    }
    // A new signature must not make an edited log look sound.
    verify_home(home, None)?;
    let (old, new) = (ledger.signer(), Signer::new(&seed)?);
    let mut handover = serde_json::json!({ "kind": "rotation", "new": new.public_key(), "old": old.public_key() });
    let signature = old.sign(&handover);
    handover.as_object_mut().map(|members| members.insert("signature".into(), signature.into()));
    ledger.write().event(None, "key_rotated", Json::of(&handover).text());
    let head = ledger.checkpoint()?;

    let start = Checkpoint::all(home)?.next().transpose()?.filter(|(first, _)| first.is_archive());
    let lines = start
        .iter()
        .map(|(start, _)| Checkpoint::line(ARCHIVE, start.head(), &new))
        .chain([Checkpoint::line(CHECKPOINT, head, &new)]);
    let retired = home.path().join(format!("checkpoints-{:.16}.jsonl", old.public_key()));
    write_durably(&retired, &fs::read(home.checkpoints()).or_fault(Code::StoreFailed, "the checkpoints")?)?;
    let [(checkpoints, _), (key_file, _)] = staged(home);
    write_durably(&checkpoints, lines.collect::<String>().as_bytes())?;
    write_durably(&key_file, key.line(&seed).as_bytes())?;
    finish(home)
}
