//! A certificate for one command's hosts, so that the proxy can see each request's method. Its
//! authority's key is dropped at once, and no key is ever written.

use std::error::Error;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::Endpoint;

/// Gives the proxy's side, and the authority's certificate in PEM for the command to trust.
pub fn certify(hosts: &[Endpoint]) -> Result<(TlsAcceptor, String), Box<dyn Error>> {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "grantgate download proxy");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    // Python checks strictly, and wants the usages and the authority's identifier spelt out.
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut names: Vec<_> = hosts.iter().map(|endpoint| endpoint.host.to_string().replace(['[', ']'], "")).collect();
    // Through a tunnel, npm looks for this name when the host is a bare address.
    names.push("localhost".into());
    let mut site = CertificateParams::new(names)?;
    let key = KeyPair::generate()?;
    site.use_authority_key_identifier_extension = true;
    site.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let chain = vec![site.signed_by(&key, &authority)?.der().clone()];
    let config = ServerConfig::builder_with_provider(super::crypto().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key.serialize_der().try_into()?)?;
    Ok((Arc::new(config).into(), authority.pem()))
}
