//! `secret set`, `list` and `remove`.

use std::io::IsTerminal;
use std::path::PathBuf;

use super::context::Context;
use super::output::{Exit, table};
use crate::call::{Code, Context as _, Result};
use crate::client::segment;
use crate::executor::{NewSecret, SecretInfo};

#[derive(clap::Subcommand)]
pub enum SecretCommand {
    /// Store a token or a password, read from standard input. The agent never sees it.
    Set {
        name: String,
        /// A host or a URL prefix that it is sent to. Repeat it for more.
        #[arg(long = "host", value_name = "HOST")]
        hosts: Vec<String>,
        /// The header, with {} for the value. By default, "Authorization: Bearer {}".
        #[arg(long)]
        header: Option<String>,
        /// Read the value from this file.
        #[arg(long, value_name = "FILE")]
        from: Option<PathBuf>,
    },
    /// The stored secrets, without their values.
    List,
    /// Remove a secret.
    Remove { name: String },
}

impl SecretCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let operator = context.operator()?;
        let secrets: Vec<SecretInfo> = match self {
            Self::List => operator.get("/v1/secrets")?,
            Self::Remove { name } => operator.delete(&format!("/v1/secrets/{}", segment(&name)))?,
            Self::Set { name, hosts, header, from } => {
                let text = match from {
                    Some(file) => std::fs::read_to_string(file),
                    None if std::io::stdin().is_terminal() => rpassword::prompt_password("Value (not shown): "),
                    None => std::io::read_to_string(std::io::stdin()),
                };
                let text = text.or_fault(Code::Io, "cannot read the value")?;
                let value = text.trim_start_matches('\u{feff}').trim().into();
                operator.post("/v1/secrets", &NewSecret { name, value, hosts, header })?
            }
        };
        let row = |secret: &SecretInfo| match secret.hosts.is_empty() {
            true => [secret.name.clone(), "for the policy to name".into(), String::new()],
            false => [secret.name.clone(), secret.hosts.join(", "), secret.header.clone()],
        };
        Ok(context.out.show(&secrets, |secrets| table(secrets.iter().map(row))))
    }
}
