//! A folder as one encrypted file: a tar archive in the age format, which the stock tools open too.
//! Both directions stream, and nothing counts as decrypted until the file's last block is authentic.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;

use age::secrecy::SecretString;
use age::stream::StreamReader;
use age::{DecryptError, Decryptor, Encryptor, IdentityFile, Recipient, scrypt};

use crate::call::{Code, Context, Fault, Result};
use crate::home::write_durably_with;

/// The stock tool's cost for a passphrase, which takes 256 MiB, and the most that it accepts. The library
/// would go by this machine's speed, and a slower machine might then refuse the backup.
const WORK_FACTOR: u8 = 18;
const MAX_WORK_FACTOR: u8 = 22;

pub enum EncryptionKey {
    Passphrase(SecretString),
    Recipients(Vec<Box<dyn Recipient>>),
}

pub enum DecryptionKey {
    Passphrase(SecretString),
    /// The text of an identity file.
    Identities(String),
}

/// A file whose header has been read.
pub struct Encrypted(Decryptor<BufReader<File>>);

/// A file whose key was right.
pub(super) struct Unlocked(StreamReader<BufReader<File>>);

pub(super) fn encrypt(folder: &Path, key: EncryptionKey, file: &Path) -> Result<()> {
    let encryptor = match key {
        EncryptionKey::Passphrase(passphrase) => {
            let mut recipient = scrypt::Recipient::new(passphrase);
            recipient.set_work_factor(WORK_FACTOR);
            Encryptor::with_recipients(std::iter::once(&recipient as _))
        }
        EncryptionKey::Recipients(recipients) => Encryptor::with_recipients(recipients.iter().map(Box::as_ref)),
    };
    let encryptor = encryptor.or_fault(Code::InvalidRequest, "cannot encrypt")?;
    let written = write_durably_with(file, |file| {
        let mut archive = tar::Builder::new(encryptor.wrap_output(file)?);
        archive.sparse(false);
        archive.append_dir_all(".", folder)?;
        archive.into_inner()?.finish().map(drop)
    });
    written.or_fault(Code::Io, format_args!("cannot write {}", file.display()))
}

fn damaged(cause: impl std::fmt::Display) -> Fault {
    Fault::new(Code::InvalidRequest, format!("nothing was restored: the backup is cut short or damaged ({cause})"))
}

impl Encrypted {
    pub(super) fn open(file: &Path) -> Result<Self> {
        let file = File::open(file).or_fault(Code::Io, file.display())?;
        Decryptor::new_buffered(BufReader::new(file)).map(Self).map_err(damaged)
    }

    pub fn takes_passphrase(&self) -> bool {
        self.0.is_scrypt()
    }

    pub(super) fn unlock(self, key: DecryptionKey) -> Result<Unlocked> {
        let (decrypted, wrong) = match key {
            DecryptionKey::Passphrase(passphrase) => {
                let mut identity = scrypt::Identity::new(passphrase);
                identity.set_max_work_factor(MAX_WORK_FACTOR);
                (self.0.decrypt(std::iter::once(&identity as _)), "the passphrase is wrong")
            }
            DecryptionKey::Identities(text) => {
                let unfit = "the identity file";
                let file = IdentityFile::from_buffer(text.as_bytes()).or_fault(Code::InvalidRequest, unfit)?;
                let identities = file.into_identities().or_fault(Code::InvalidRequest, unfit)?;
                let decrypted = self.0.decrypt(identities.iter().map(|identity| identity.as_ref() as _));
                (decrypted, "the backup is not encrypted to this identity")
            }
        };
        match decrypted {
            Ok(stream) => Ok(Unlocked(stream)),
            Err(DecryptError::DecryptionFailed | DecryptError::KeyDecryptionFailed | DecryptError::NoMatchingKeys) => {
                Err(Fault::new(Code::Forbidden, format!("nothing was restored: {wrong}")))
            }
            Err(error) => Err(damaged(error)),
        }
    }
}

impl Unlocked {
    pub fn unpack(self, folder: &Path) -> Result<()> {
        let mut archive = tar::Archive::new(self.0);
        let unpack = || {
            for entry in archive.entries()? {
                let mut entry = entry?;
                // Anyone who knows a recipient can make such a file, so it gets to make no link.
                if entry.header().entry_type().is_file() {
                    entry.unpack_in(folder)?;
                }
            }
            io::copy(&mut archive.into_inner(), &mut io::sink())
        };
        match unpack() {
            Ok(_) => Ok(()),
            Err(error) if matches!(error.kind(), io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof) => {
                Err(damaged(error))
            }
            Err(error) => Err(Fault::new(Code::Io, format!("nothing was restored: {error}: {}", error.kind()))),
        }
    }
}
