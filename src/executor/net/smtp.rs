//! Hands one message to the operator's mail server, once.

use std::time::Duration;

use lettre::Message;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{Certificate, SmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;

use crate::call::{Cancel, Code, Context, Fault, Result};
use crate::executor::secrets::Vault;
use crate::ledger::EffectToken;
use crate::policy::{Mail, MailSecurity, Network};

const TIMEOUT: Duration = Duration::from_secs(60);

pub fn send(
    _: &EffectToken,
    server: &Mail,
    network: &Network,
    vault: &Vault,
    message: &Message,
    cancel: &Cancel,
) -> Result<()> {
    // A server's refusal can quote the password.
    let scrubbed =
        |fault: Fault| Fault::new(fault.code, String::from_utf8_lossy(&vault.scrub(fault.message.as_bytes())));
    let mut connection = connect(server, network, vault).map_err(scrubbed)?;
    if cancel.poll() {
        return Err(Fault::new(Code::Cancelled, "the call was cancelled, and nothing was sent"));
    }
    match connection.send(message.envelope(), &message.formatted()) {
        Ok(_) => {
            let _ = connection.quit();
            Ok(())
        }
        Err(error) if error.status().is_some() || error.is_client() => {
            Err(error).or_fault(Code::MailFailed, "the mail server refused it, and nothing was sent").map_err(scrubbed)
        }
        Err(error) => Err(error)
            .or_fault(Code::OutcomeUnknown, "the mail server did not say whether it took the mail")
            .map_err(scrubbed),
    }
}

fn connect(server: &Mail, network: &Network, vault: &Vault) -> Result<SmtpConnection> {
    let failed = format!("nothing was sent, since the mail server {} could not be used", server.host);
    let tls = || {
        let mut builder = TlsParameters::builder(server.host.clone());
        for file in &network.ca {
            let pem = std::fs::read(file).or_fault(Code::MailFailed, file.display())?;
            builder =
                builder.add_root_certificate(Certificate::from_pem(&pem).or_fault(Code::MailFailed, file.display())?);
        }
        builder.build().or_fault(Code::MailFailed, &failed)
    };
    let wrapped = (server.security == MailSecurity::Tls).then(tls).transpose()?;
    let address = (server.host.as_str(), server.port());
    let hello = ClientId::default();
    let mut connection = SmtpConnection::connect(address, Some(TIMEOUT), &hello, wrapped.as_ref(), None)
        .or_fault(Code::MailFailed, &failed)?;
    if server.security == MailSecurity::Starttls {
        connection.starttls(&tls()?, &hello).or_fault(Code::MailFailed, &failed)?;
    }
    if let Some((user, secret)) = server.user.as_ref().zip(server.secret.as_ref()) {
        let credentials = Credentials::new(user.clone(), vault.value(secret)?);
        connection.auth(DEFAULT_MECHANISMS, &credentials).or_fault(Code::MailFailed, &failed)?;
    }
    Ok(connection)
}
