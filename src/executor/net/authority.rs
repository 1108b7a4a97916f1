//! A certificate for one command's hosts, so that the proxy can see each request's method. Its
//! authority's key is dropped at once, and no key is ever written.

use std::error::Error;
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::Endpoint;

/// The authority's certificate, for the command to trust.
pub struct Authority {
    pub pem: String,
    /// Java takes nothing but a key store.
    pub trust_store: Vec<u8>,
}

/// Gives the proxy's side, and the command's.
pub fn certify(hosts: &[Endpoint]) -> Result<(TlsAcceptor, Authority), Box<dyn Error>> {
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
    Ok((Arc::new(config).into(), Authority { pem: authority.pem(), trust_store: trust_store(authority.der())? }))
}

/// A JKS file with one trusted certificate. Every Java reads that format, and needs no password to.
fn trust_store(certificate: &[u8]) -> Result<Vec<u8>, Box<dyn Error>> {
    const MAGIC: u32 = 0xFEED_FEED;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let mut store = [MAGIC, VERSION, 1, TRUSTED_CERTIFICATE].map(u32::to_be_bytes).concat();
    // Its name, its date and its kind. Each text follows its length.
    store.extend(b"\0\x05proxy");
    store.extend(0_u64.to_be_bytes());
    store.extend(b"\0\x05X.509");
    store.extend(u32::try_from(certificate.len())?.to_be_bytes());
    store.extend(certificate);
    // The check sum, for a program that gives the customary password.
    let password: Vec<_> = "changeit".encode_utf16().flat_map(u16::to_be_bytes).collect();
    let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, b"Mighty Aphrodite".as_slice(), &store].concat());
    store.extend(sum.as_ref());
    Ok(store)
}
