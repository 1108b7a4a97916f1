//! A web server on loopback, with or without TLS, that records each request.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::NamedTempFile;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned, crypto};

use super::json;

pub struct Web {
    /// `127.0.0.1:PORT`.
    pub host: String,
    /// The authority that signed its certificate, if it speaks TLS.
    ca: Option<NamedTempFile>,
    site: Arc<Site>,
}

struct Site {
    handler: Box<dyn Fn(&Request) -> Page + Send + Sync>,
    requests: Mutex<Vec<Request>>,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With its query.
    pub path: String,
    /// By their names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Page {
    /// 0 hangs up without an answer.
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Page {
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

impl Web {
    pub fn http(handler: impl Fn(&Request) -> Page + Send + Sync + 'static) -> Self {
        Self::start(None, handler)
    }

    /// Its certificate is for `127.0.0.1` and `localhost`.
    pub fn https(handler: impl Fn(&Request) -> Page + Send + Sync + 'static) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let names = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from)).unwrap();
        let key = KeyPair::generate().unwrap();
        let chain = vec![names.signed_by(&key, &authority).unwrap().der().clone()];
        #[expect(deprecated, reason = "ring is the one crypto library that we link")]
        let tls = ServerConfig::builder_with_provider(crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key.serialize_der().try_into().unwrap());
        let ca = NamedTempFile::new().unwrap();
        std::fs::write(&ca, authority.pem()).unwrap();
        let mut web = Self::start(Some(tls.unwrap().into()), handler);
        web.ca = Some(ca);
        web
    }

    fn start(tls: Option<Arc<ServerConfig>>, handler: impl Fn(&Request) -> Page + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap().to_string();
        let site = Arc::new(Site { handler: Box::new(handler), requests: Mutex::default() });
        let weak = Arc::downgrade(&site);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| weak.strong_count() > 0) {
                let (tls, site) = (tls.clone(), weak.clone());
                std::thread::spawn(move || match tls {
                    Some(tls) => serve(StreamOwned::new(ServerConnection::new(tls).unwrap(), stream), &site),
                    None => serve(stream, &site),
                });
            }
        });
        Self { host, ca: None, site }
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}{path}", if self.ca.is_some() { "https" } else { "http" }, self.host)
    }

    pub fn ca(&self) -> Option<&Path> {
        self.ca.as_ref().map(NamedTempFile::path)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.site.requests.lock().clone()
    }

    /// The `[network]` table of a policy that lets the broker reach these servers, and trusts them.
    pub fn policy(servers: &[&Self]) -> String {
        let hosts: Vec<_> = servers.iter().map(|web| &web.host).collect();
        let authorities: Vec<_> = servers.iter().filter_map(|web| web.ca()).collect();
        format!("[network]\nprivate = {}\nca = {}\n", json!(hosts), json!(authorities))
    }
}

impl Drop for Web {
    fn drop(&mut self) {
        // The listener ends at its first connection after the site has gone.
        self.site = Arc::new(Site { handler: Box::new(|_| Page::new(0, "")), requests: Mutex::default() });
        let _ = TcpStream::connect(&self.host);
    }
}

fn serve(stream: impl Read + Write, site: &Weak<Site>) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = receive(&mut stream)?;
        let Some(site) = site.upgrade() else { return Ok(()) };
        site.requests.lock().push(request.clone());
        let page = (site.handler)(&request);
        if page.status == 0 {
            return Ok(());
        }
        let headers: String = page.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {} -\r\n{headers}content-length: {}\r\n\r\n", page.status, page.body.len());
        let body = if request.method == "HEAD" { &[][..] } else { &page.body };
        stream.get_mut().write_all(&[head.as_bytes(), body].concat())?;
        stream.get_mut().flush()?;
    }
}

fn line(stream: &mut impl BufRead) -> io::Result<String> {
    stream.lines().next().unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
}

fn receive(stream: &mut impl BufRead) -> io::Result<Request> {
    let first = line(stream)?;
    let mut words = first.split(' ').map(String::from);
    let (method, path) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    let mut request = Request { method, path, headers: HashMap::new(), body: Vec::new() };
    while let Some((name, value)) = line(stream)?.split_once(':') {
        request.headers.insert(name.to_lowercase(), value.trim().into());
    }
    let length = request.headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    stream.take(length).read_to_end(&mut request.body)?;
    let mut has_chunks = request.headers.contains_key("transfer-encoding");
    while has_chunks {
        let length = u64::from_str_radix(&line(stream)?, 16).unwrap();
        has_chunks = stream.take(length).read_to_end(&mut request.body)? > 0;
        line(stream)?;
    }
    Ok(request)
}
