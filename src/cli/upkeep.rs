//! `rotate` and `audit archive`. They work on the home itself.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::context::Context;
use super::output::Exit;
use crate::call::{Code, Context as _, Fault, Result, name_of};
use crate::home::{Home, Key};
use crate::ledger;

/// The home, for as long as the file is open and no broker runs.
fn claim(context: &Context) -> Result<(Home, File)> {
    if context.home.running_at().is_some() {
        return Err(Fault::new(Code::AlreadyExists, "stop the broker first: this needs its home alone"));
    }
    ledger::Reader::open(&context.home).and_then(|_| context.home.claim())
}

pub(super) fn rotate(context: &Context, key: Key) -> Result<Exit> {
    let (home, _claim) = claim(context)?;
    ledger::rotate(&home, key)?;
    Ok(context.out.show(&key, |key| vec![format!("The {} key is new.", name_of(key))]))
}

pub(super) fn archive(context: &Context, file: &Path, age: Duration) -> Result<Exit> {
    let ((home, _claim), file) = (claim(context)?, std::path::absolute(file).or_fault(Code::Io, file.display())?);
    let head =
        ledger::archive(&home, &file, SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH).into())?;
    Ok(context.out.show(&head, |head| vec![format!("The records up to {} are now in {}.", head.seq, file.display())]))
}

/// For a command that would seem to cover every call.
pub(super) fn mention_archive(context: &Context) {
    if let Ok(Some(last)) = ledger::Reader::open(&context.home).and_then(|reader| reader.last_archived()) {
        context.out.remark(&[format!("The calls up to {last} are in an archive, and are left out.")]);
    }
}
