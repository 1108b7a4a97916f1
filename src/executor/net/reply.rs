//! A whole reply, within limits of size and time, and its body as text.

use std::io::{self, Read};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use regex::{Captures, Regex};
use reqwest::Request;
use reqwest::header::HeaderMap;
use tokio::time::timeout_at;

use super::{Client, Failure, causes, wait};
use crate::call::{Cancel, Code, Fault};
use crate::ledger::EffectToken;

const TOO_SLOW: &str = "the time ran out (the policy's limits.fetch_seconds)";
/// Wide enough that a paragraph or a link stays on one line.
const WIDTH: usize = 1000;
/// Parsing takes time by the square of the depth, and rendering takes stack.
const PARSE_TIME: Duration = Duration::from_secs(5);
const MAX_DEPTH: usize = 200;

/// A page's tree takes about 1 KiB for each tag, so one with more is rendered in pieces, cut before a block.
const PIECE_TAGS: usize = 100_000;
const NEXT_PIECE: &str = "\n(The page goes on, and its links are numbered afresh.)\n\n";
static BLOCK_TAG: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"(?i)<(?:p|br|div|li|h[1-6])[\s>]").ok());

/// Captures the slash of an end tag, and the name.
static TABLE_TAG: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r#"(?i)<(/)?(table|tr|td|th)(?:\s(?:"[^"]*"|'[^']*'|[^>])*)?>"#).ok());

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Why the body is not whole.
    pub cut: Option<String>,
}

/// Once the status has come the outcome is known, so a body that breaks off is no failure.
pub fn exchange(
    _: &EffectToken,
    client: Arc<Client>,
    request: Request,
    limit: usize,
    deadline: Instant,
    cancel: &Cancel,
) -> Result<Reply, Failure> {
    let unsure = |fault| Failure { fault, may_have_arrived: true };
    let work = async move {
        let sent = timeout_at(deadline.into(), client.send(request)).await;
        let mut response = sent.map_err(|_| unsure(Fault::new(Code::TimedOut, TOO_SLOW)))??;
        let mut body = Vec::new();
        let cut = loop {
            match timeout_at(deadline.into(), response.chunk()).await {
                Ok(Ok(Some(chunk))) => body.extend_from_slice(&chunk),
                Ok(Ok(None)) => break None,
                Ok(Err(error)) => break Some(causes(error)),
                Err(_) => break Some(TOO_SLOW.into()),
            }
            if body.len() > limit {
                body.truncate(limit);
                break Some(format!("it has more than {} MiB (the policy's limits.fetch_mib)", limit >> 20));
            }
        };
        let cut = cut.map(|why| format!("The reply is cut short: {why}."));
        Ok(Reply { status: response.status().as_u16(), headers: response.headers().clone(), body, cut })
    };
    wait(work, cancel).map_err(unsure)?
}

/// `kind` is the reply's `Content-Type`.
pub fn readable(body: &[u8], kind: &str) -> String {
    let kind = kind.to_lowercase();
    let label = kind.split(';').find_map(|part| part.trim().strip_prefix("charset="));
    let encoding = label.and_then(|label| encoding_rs::Encoding::for_label(label.trim_matches('"').as_bytes()));
    let (text, _, is_malformed) = encoding.unwrap_or(encoding_rs::UTF_8).decode(body);
    let is_binary = || text.contains('\0') || text.matches('\u{FFFD}').count() > body.len() / 8;
    if (is_malformed || !kind.starts_with("text/")) && is_binary() {
        return format!("({} bytes of binary data are not shown)", body.len());
    }
    let is_html = kind.starts_with("text/html") || kind.starts_with("application/xhtml");
    is_html.then(|| render(&text)).flatten().unwrap_or_else(|| text.into_owned())
}

/// Absent for a page that is too tangled, which is then shown as it is.
fn render(html: &str) -> Option<String> {
    // Many pages use tables for layout, which no drawn table survives. So each row becomes a line.
    let html = TABLE_TAG.as_ref()?.replace_all(html, |tag: &Captures| {
        match (tag.get(1).is_some(), tag.get(2).map(|name| name.as_str().to_lowercase()).as_deref()) {
            (_, Some("table")) | (false, Some("tr")) => "<br>",
            (false, _) => " | ",
            (true, _) => "",
        }
    });
    let config = html2text::config::plain().no_link_wrapping().allow_width_overflow();

    let mut rest = html.as_ref();
    let mut text = String::new();
    let deadline = Instant::now() + PARSE_TIME;
    while !rest.is_empty() {
        let mut tags = memchr::memchr_iter(b'<', rest.as_bytes());
        let [soonest, latest] = [PIECE_TAGS, PIECE_TAGS / 2].map(|more| tags.nth(more).unwrap_or(rest.len()));
        let end = BLOCK_TAG.as_ref()?.find_at(rest.get(..latest)?, soonest).map_or(latest, |tag| tag.start());
        let piece;
        (piece, rest) = rest.split_at_checked(end)?;
        let dom = config.parse_html(Until(piece.as_bytes(), deadline)).ok()?;
        let mut level = vec![dom.document.clone()];
        for _ in 0..MAX_DEPTH {
            level = level.iter().flat_map(|node| node.children.borrow().clone()).collect();
        }
        let tree = level.is_empty().then(|| config.dom_to_render_tree(&dom).ok())??;
        text += &config.render_to_string(tree, WIDTH).ok()?;
        text.extend((!rest.is_empty()).then_some(NEXT_PIECE));
    }
    Some(text)
}

struct Until<'a>(&'a [u8], Instant);

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() < self.1 { self.0.read(buffer) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}
