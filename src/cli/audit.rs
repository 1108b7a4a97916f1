//! `audit verify` and `audit export`. They read the ledger themselves, so they work when the broker
//! is down, and do not take its word when it is up.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::PathBuf;

use super::context::Context;
use super::output::Exit;
use crate::broker::Hold;
use crate::call::{Code, Context as _, Json, Result, count};
use crate::home::Key;
use crate::ledger::{self, Head, Signer};

#[derive(clap::Subcommand)]
pub enum Audit {
    /// Check the hash chain and the signed checkpoints. A mismatch puts a running broker on hold.
    Verify {
        /// Check this export instead of the ledger.
        #[arg(long, value_name = "EXPORT")]
        file: Option<PathBuf>,
        /// The public key that signed the export. By default, this home's.
        #[arg(long, value_name = "HEX", requires = "file")]
        key: Option<String>,
        /// A head that you kept elsewhere. The log must pass through it.
        #[arg(long, value_name = "SEQ:HASH")]
        head: Option<Head>,
    },
    /// Write the log and its checkpoints to standard output, as JSON Lines.
    Export,
    /// Move old records from the ledger to a file. The broker must be stopped.
    Archive {
        file: PathBuf,
        #[arg(long, value_name = "TIME", default_value = "90d")]
        older_than: humantime::Duration,
    },
    /// Print the public key that verifies exports and receipts.
    Key,
}

impl Audit {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Verify { file, key, head } => verify(context, file, key, head),
            Self::Archive { file, older_than } => super::upkeep::archive(context, &file, older_than.into()),
            Self::Export => export(context),
            Self::Key => Ok(context.out.show(&public_key(context)?, |key| vec![key.clone()])),
        }
    }
}

fn public_key(context: &Context) -> Result<String> {
    Ok(Signer::new(&context.home.seed(Key::Audit)?)?.public_key())
}

fn verify(context: &Context, file: Option<PathBuf>, key: Option<String>, head: Option<Head>) -> Result<Exit> {
    let report = match file {
        Some(file) => {
            let lines = BufReader::new(File::open(&file).or_fault(Code::Io, file.display())?);
            ledger::verify_export(lines, &key.map_or_else(|| public_key(context), Ok)?, head)?
        }
        None => ledger::verify_home(&context.home, head).inspect_err(|fault| {
            let hold = Hold { session: None, reason: Some(fault.message.clone()) };
            if fault.code == Code::AuditMismatch
                && context.operator().and_then(|operator| operator.post::<Hold>("/v1/hold", &hold)).is_ok()
            {
                context.out.remark(&["The broker is now on hold.".into()]);
            }
        })?,
    };
    Ok(context.out.show(&report, |report| {
        let (records, checkpoints) =
            (count(report.head.seq as usize, "record"), count(report.checkpoints as usize, "checkpoint"));
        let mut lines =
            vec![format!("The audit verifies: {records}, {checkpoints}."), format!("Head: {}", report.head)];
        if report.archived > 0 {
            lines.push(format!("The first {} are in an archive, and were not checked.", report.archived));
        }
        if report.unsigned_tail > 0 {
            lines.push(format!("Unsigned tail: the last {}.", count(report.unsigned_tail as usize, "record")));
        }
        lines
    }))
}

fn export(context: &Context) -> Result<Exit> {
    // A running broker signs its head first. If it cannot, the export has an unsigned tail.
    let _ = context.operator().and_then(|operator| operator.post::<Head>("/v1/checkpoints", &Json::default()));
    let (mut out, failed) = (BufWriter::new(io::stdout().lock()), "cannot write the export");
    ledger::export(&context.home, |line| writeln!(out, "{line}").or_fault(Code::Io, failed))?;
    out.flush().or_fault(Code::Io, failed).map(|()| Exit::Success)
}
