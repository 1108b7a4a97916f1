//! What a command may ask of the network: GET and HEAD, with no body and no credential, from the
//! hosts in its grant, up to a size. Stored secrets are added on the way out and scrubbed on the way back.
//! An upstream server may ask anything of its hosts, and is given no secret here.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::body::{Body, Bytes};
use hyper::body::{Body as _, Incoming};
use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderValue, LOCATION};
use hyper::{Method, Request, Response};
use parking_lot::Mutex;
use url::Url;

use super::{Client, Endpoint, HOP_BY_HOP, SECRET_SPAN, attach, causes, is_reserved};
use crate::call::{Code, Context, Destination, Digest, Fault, Result};
use crate::executor::secrets::{Detector, Vault};
use crate::executor::workspace::View;
use crate::policy::Limit;

/// How many refused hosts, and how many faults, a result names.
const MAX_NAMED: usize = 16;
const MAX_REDIRECTS_KEPT: usize = 1 << 16;

pub struct Relay {
    pub hosts: Vec<Endpoint>,
    pub client: Arc<Client>,
    /// Absent for an upstream server.
    view: Option<View>,
    vault: Arc<Vault>,
    /// Absent without hosts or services, where nothing is sent.
    detector: Option<Detector>,
    /// The stored secrets that the grant was bound to, by name and place.
    pub secrets: Vec<String>,
    /// Where servers sent the command. Such a URL is often signed, and then looks like a credential.
    redirects: Mutex<HashSet<Digest>>,
    record: Arc<Record>,
}

#[derive(Default)]
struct Record {
    refused: Mutex<BTreeSet<Endpoint>>,
    faults: Mutex<BTreeSet<String>>,
    bytes: AtomicU64,
    limit: u64,
}

impl Relay {
    pub fn new(
        hosts: Vec<Endpoint>,
        client: Arc<Client>,
        vault: &Arc<Vault>,
        detector: Option<Detector>,
        view: &View,
    ) -> Self {
        let mut secrets = Vec::new();
        for secret in vault.list() {
            // A place is a host, or a URL's prefix.
            let is_reached = |place: &&String| {
                let site = place.split_once("://").and_then(|(_, rest)| rest.split('/').next()).unwrap_or(place);
                hosts.iter().flat_map(Endpoint::urls).any(|url| Destination::url(&url).matches(site))
            };
            secrets.extend(secret.hosts.iter().filter(is_reached).map(|place| format!("{} for {place}", secret.name)));
        }
        Self {
            secrets,
            detector,
            record: Record { limit: view.policy.bytes(Limit::DownloadMib), ..Record::default() }.into(),
            redirects: Mutex::default(),
            view: Some(view.clone()),
            vault: vault.clone(),
            hosts,
            client,
        }
    }

    pub fn for_server(hosts: Vec<Endpoint>, client: Arc<Client>, vault: Arc<Vault>) -> Self {
        let record = Record { limit: u64::MAX, ..Record::default() }.into();
        let redirects = Mutex::default();
        Self { hosts, client, view: None, vault, detector: None, secrets: Vec::new(), redirects, record }
    }

    /// The kind of credential that some bytes hold.
    pub fn credential_in(&self, bytes: &[u8]) -> Option<String> {
        self.detector.as_ref()?.find(bytes)
    }

    /// The hosts that the command asked for and its grant lacks.
    pub fn refused(&self) -> BTreeSet<Endpoint> {
        self.record.refused.lock().clone()
    }

    /// All else that went wrong.
    pub fn faults(&self) -> BTreeSet<String> {
        self.record.faults.lock().clone()
    }

    pub(super) fn note(&self, fault: Fault) {
        if fault.code != Code::Forbidden {
            self.record.note(&fault);
        }
    }

    pub(super) fn admit(&self, url: &Url) -> Result<()> {
        if self.hosts.iter().any(|host| host.serves(url)) {
            return self.client.check(url);
        }
        let mut refused = self.record.refused.lock();
        if refused.len() < MAX_NAMED {
            refused.extend(Endpoint::parse(url.authority().rsplit('@').next().unwrap_or_default()));
        }
        Err(Fault::new(Code::Forbidden, "this host is not among the command's `hosts`"))
    }

    fn check(&self, url: &Url, request: &Request<Incoming>) -> Result<()> {
        self.admit(url)?;
        let Some(view) = &self.view else { return Ok(()) };
        let refuse = |why: &str| {
            Err(Fault::new(Code::InvalidRequest, format!("a request to {} was refused: {why}", url.authority())))
        };
        if ![Method::GET, Method::HEAD].contains(request.method()) || !request.body().is_end_stream() {
            return refuse("a command can only download, by GET or HEAD with no body");
        }
        if view.is_outdated() {
            return refuse("a file became confidential while the command ran, so run it again");
        }
        let is_servers = self.redirects.lock().contains(&Digest::of(url.as_str().as_bytes()));
        let mut sent = if is_servers { Vec::new() } else { url.as_str().into() };
        for (name, value) in request.headers() {
            sent.extend([b"\n", name.as_str().as_bytes(), b": ", value.as_bytes()].concat());
        }
        match self.credential_in(&sent) {
            Some(kind) => refuse(&format!("it holds a credential ({kind})")),
            None => self.record.count(0),
        }
    }

    pub(super) async fn forward(&self, url: Url, request: Request<Incoming>) -> Result<Response<Body>> {
        self.check(&url, &request)?;
        let mut outgoing = reqwest::Request::new(request.method().clone(), url.clone());
        let passed = request.headers().iter().filter(|(name, _)| !is_reserved(name));
        outgoing.headers_mut().extend(passed.map(|(name, value)| (name.clone(), value.clone())));
        let secrets = if self.secrets.is_empty() { Vec::new() } else { self.vault.for_url(&url) };
        attach(&secrets, outgoing.headers_mut())?;
        let vault = (!secrets.is_empty()).then(|| self.vault.clone());
        let is_get = request.method() == Method::GET;
        *outgoing.body_mut() = Some(request.into_body()).filter(|body| !body.is_end_stream()).map(reqwest::Body::wrap);
        let reply = self.client.send(outgoing).await.map_err(|failure| failure.fault)?;

        let mut headers = HeaderMap::new();
        for (name, value) in reply.headers().iter().filter(|(name, _)| !HOP_BY_HOP.contains(&name.as_str())) {
            if let Ok(value) = HeaderValue::try_from(self.vault.scrub(value.as_bytes())) {
                headers.append(name, value);
            }
        }
        if let Some(next) = headers.get(LOCATION).and_then(|next| url.join(next.to_str().ok()?).ok()) {
            let mut redirects = self.redirects.lock();
            if redirects.len() < MAX_REDIRECTS_KEPT && next.origin() != url.origin() {
                redirects.insert(Digest::of(next.as_str().as_bytes()));
            }
        }
        // Scrubbing can change the length.
        if vault.is_some() && is_get {
            headers.remove(CONTENT_LENGTH);
        }
        let status = reply.status();
        let download = Download { reply: Some(reply), vault, kept: Vec::new(), record: self.record.clone() };
        let mut response = Response::new(Body::from_stream(futures_util::stream::try_unfold(download, Download::next)));
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Ok(response)
    }
}

impl Record {
    fn note(&self, fault: &Fault) {
        let mut faults = self.faults.lock();
        if faults.len() < MAX_NAMED {
            faults.insert(fault.message.clone());
        }
    }

    fn count(&self, bytes: usize) -> Result<()> {
        if self.bytes.fetch_add(bytes as u64, Ordering::Relaxed) + bytes as u64 <= self.limit {
            return Ok(());
        }
        let message = format!("downloads were stopped at {} MiB (the policy's limits.download_mib)", self.limit >> 20);
        Err(Fault::new(Code::LimitReached, message))
    }
}

/// A reply's body on its way to the command.
struct Download {
    /// Absent once it has ended.
    reply: Option<reqwest::Response>,
    /// Present if a secret went out.
    vault: Option<Arc<Vault>>,
    /// The end of what has come, which may be the start of a secret.
    kept: Vec<u8>,
    record: Arc<Record>,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        let piece = self.piece().await.inspect_err(|fault| self.record.note(fault))?;
        Ok(piece.map(|piece| (piece, self)))
    }

    async fn piece(&mut self) -> Result<Option<Bytes>> {
        while let Some(reply) = &mut self.reply {
            let chunk = reply.chunk().await.map_err(causes).or_fault(Code::NetworkFailed, "a download broke off")?;
            self.record.count(chunk.as_ref().map_or(0, Bytes::len))?;
            let Some(vault) = &self.vault else { return Ok(chunk) };
            let Some(chunk) = chunk else {
                self.reply = None;
                return Ok(Some(vault.scrub(&self.kept).into()));
            };
            self.kept.extend_from_slice(&chunk);
            if self.kept.len() >= 4 * SECRET_SPAN {
                let mut ready = vault.scrub(&self.kept);
                self.kept = ready.split_off(ready.len().saturating_sub(SECRET_SPAN));
                return Ok(Some(ready.into()));
            }
        }
        Ok(None)
    }
}
