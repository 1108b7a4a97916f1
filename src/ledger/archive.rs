//! Moves old records out of the ledger. The archive is an export of the chain's start, and a signed
//! line says where the ledger now begins, so each verifies alone and the two verify as one.

use std::io::{BufReader, BufWriter, Write};
use std::path::Path;

use super::checkpoint::{ARCHIVE, Checkpoint};
use super::{Head, Ledger, Table, export, verify_export, verify_home};
use crate::call::{Code, Context, Fault, Result, Timestamp};
use crate::home::{Home, write_durably, write_durably_with};

/// Archives what was signed before a moment, and gives the last record that went. The home must be claimed.
pub fn archive(home: &Home, file: &Path, before: Timestamp) -> Result<Head> {
    if file.symlink_metadata().is_ok() {
        return Err(Fault::new(Code::AlreadyExists, format!("{} exists", file.display())));
    }
    let ledger = Ledger::open(home)?;
    verify_home(home, None)?;
    let checkpoints: Vec<_> = Checkpoint::all(home)?.collect::<Result<_>>()?;
    let mut cut = None;
    for (checkpoint, _) in
        checkpoints.iter().rev().filter(|(checkpoint, _)| checkpoint.time() <= before && !checkpoint.is_archive())
    {
        if ledger.read().ends_every_trail(checkpoint.head().seq)? {
            cut = Some(checkpoint.head());
            break;
        }
    }
    let cut = cut.ok_or_else(|| Fault::new(Code::NotFound, "no finished record is that old"))?;
    write_start(home, file, cut)?;
    let written = BufReader::new(std::fs::File::open(file).or_fault(Code::Io, file.display())?);
    verify_export(written, &ledger.signer().public_key(), Some(cut))?;

    let last = ledger.read().last_id()?;
    ledger.write().put(Table::Setting, "last_proposal", &last);
    ledger.write().event(None, "archived", format!("up to {cut}, in {}", file.display()));
    ledger.checkpoint()?;
    let mut kept = Checkpoint::line(ARCHIVE, cut, ledger.signer());
    for checkpoint in Checkpoint::all(home)? {
        let (checkpoint, line) = checkpoint?;
        if checkpoint.head().seq > cut.seq {
            kept += &line;
            kept.push('\n');
        }
    }
    // From here on the old rows are passed over, so a crash before they go does no harm.
    write_durably(&home.checkpoints(), kept.as_bytes())?;
    ledger.store.lock().drop_up_to(cut.seq).map(|()| cut)
}

/// The export, up to and including the checkpoint of `cut`.
fn write_start(home: &Home, file: &Path, cut: Head) -> Result<()> {
    let fill = |file: &mut std::fs::File| {
        let (mut out, mut is_past, next) = (BufWriter::new(file), false, cut.opening());
        let exported = export(home, |line| {
            is_past |= line.starts_with(&next);
            if is_past { Ok(()) } else { writeln!(out, "{line}").or_fault(Code::Io, "cannot write") }
        });
        exported.map_err(std::io::Error::other).and_then(|_| out.flush())
    };
    write_durably_with(file, fill).or_fault(Code::Io, file.display())
}
