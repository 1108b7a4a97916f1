//! `backup` and `restore`, and where their keys come from. A passphrase is never an argument, since
//! every user of the machine can read those.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use age::secrecy::SecretString;

use super::context::Context;
use super::output::Exit;
use crate::call::{Code, Context as _, Fault, Result, count};
use crate::ledger::{self, DecryptionKey, Encrypted, EncryptionKey};

const VARIABLE: &str = "GRANTGATE_BACKUP_PASSPHRASE";

#[derive(clap::Args)]
pub struct Backup {
    folder: PathBuf,
    /// Take the passphrase from this file's first line, and not from $GRANTGATE_BACKUP_PASSPHRASE or the terminal.
    #[arg(long, value_name = "FILE", group = "key")]
    passphrase_file: Option<PathBuf>,
    /// Encrypt to this public key, as `age-keygen` prints it. Repeat it for more.
    #[arg(long = "recipient", value_name = "age1...", group = "key")]
    recipients: Vec<String>,
    /// Do not encrypt. Whoever reads the folder then has every key and secret.
    #[arg(long, group = "key")]
    plain: bool,
}

#[derive(clap::Args)]
pub struct Restore {
    /// The backup's folder, or the encrypted file in it.
    backup: PathBuf,
    /// Take the passphrase from this file's first line, and not from $GRANTGATE_BACKUP_PASSPHRASE or the terminal.
    #[arg(long, value_name = "FILE", group = "key")]
    passphrase_file: Option<PathBuf>,
    /// A recipient's private key, as `age-keygen` writes it.
    #[arg(long, value_name = "FILE", group = "key")]
    identity: Option<PathBuf>,
}

impl Backup {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let report = ledger::back_up(&context.home, &self.folder, self.key()?)?;
        let advice = if self.plain {
            "It has your keys and secrets, so keep it private."
        } else {
            "It is encrypted, and cannot be restored without its passphrase or identity."
        };
        let records = count(report.head.seq as usize, "record");
        Ok(context
            .out
            .show(&report, |_| vec![format!("{} holds {records}, verified. {advice}", self.folder.display())]))
    }

    fn key(&self) -> Result<Option<EncryptionKey>> {
        if self.plain {
            return Ok(None);
        }
        if !self.recipients.is_empty() {
            let recipients = self.recipients.iter().map(|text| recipient(text.trim())).collect::<Result<_>>()?;
            return Ok(Some(EncryptionKey::Recipients(recipients)));
        }
        let Some(passphrase) = passphrase(self.passphrase_file.as_deref(), prompt_twice)? else {
            return Err(invalid(format!(
                "backups are encrypted now, and no key was given: add --passphrase-file FILE or --recipient age1..., \
                 or set {VARIABLE}. --plain makes an unencrypted backup, as earlier versions did"
            )));
        };
        Ok(Some(EncryptionKey::Passphrase(passphrase)))
    }
}

impl Restore {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let report = ledger::restore(&self.backup, &context.home, |encrypted| self.key(encrypted))?;
        let line = format!("Restored up to record {}. The broker starts on hold.", report.head.seq);
        Ok(context.out.show(&report, |_| vec![line]))
    }

    fn key(&self, encrypted: &Encrypted) -> Result<DecryptionKey> {
        if !encrypted.takes_passphrase() {
            let missing = || invalid("this backup is encrypted to a recipient: add --identity FILE");
            return read_text(self.identity.as_deref().ok_or_else(missing)?).map(DecryptionKey::Identities);
        }
        let passphrase = passphrase(self.passphrase_file.as_deref(), || prompt("Passphrase (not shown): "))?;
        passphrase.map(DecryptionKey::Passphrase).ok_or_else(|| {
            invalid(format!("this backup is encrypted to a passphrase: add --passphrase-file FILE, or set {VARIABLE}"))
        })
    }
}

#[expect(deprecated, reason = "the library prefers post-quantum keys, and `age-keygen` makes X25519 ones by default")]
fn recipient(text: &str) -> Result<Box<dyn age::Recipient>> {
    if let Ok(key) = text.parse::<age::pq::Recipient>() {
        return Ok(Box::new(key));
    }
    match text.parse::<age::x25519::Recipient>() {
        Ok(key) => Ok(Box::new(key)),
        // The error does not repeat the text, which may be a private key given by mistake.
        Err(_) => Err(invalid("a --recipient must be a public key that starts with age1")),
    }
}

/// Absent in a script that gives none.
fn passphrase(file: Option<&Path>, ask: fn() -> Result<String>) -> Result<Option<SecretString>> {
    let passphrase = if let Some(file) = file {
        read_text(file)?.lines().next().unwrap_or_default().to_owned()
    } else if let Some(value) = std::env::var_os(VARIABLE) {
        value.into_string().map_err(|_| invalid(format!("{VARIABLE} is not UTF-8")))?
    } else if std::io::stdin().is_terminal() {
        ask()?
    } else {
        return Ok(None);
    };
    if passphrase.is_empty() {
        return Err(invalid("the passphrase is empty"));
    }
    Ok(Some(passphrase.into()))
}

fn prompt(question: &str) -> Result<String> {
    rpassword::prompt_password(question).or_fault(Code::Io, "cannot read the passphrase")
}

fn prompt_twice() -> Result<String> {
    let passphrase = prompt("Passphrase for the backup (not shown): ")?;
    if passphrase != prompt("The same again: ")? {
        return Err(invalid("the two passphrases differ, so no backup was made"));
    }
    Ok(passphrase)
}

fn read_text(file: &Path) -> Result<String> {
    let text = std::fs::read_to_string(file).or_fault(Code::Io, file.display())?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(Code::InvalidRequest, message.into())
}
