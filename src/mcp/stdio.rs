//! One JSON-RPC message a line, on standard input and output.
//!
//! rmcp holds JSON as `serde_json::Value`, which rounds long numbers and keeps the last of two equal
//! keys. This transport carries arguments, schemas and upstream results past it as text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use futures_util::StreamExt;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use rmcp::model::{
    ClientJsonRpcMessage, ClientRequest, JsonRpcMessage, MetaObject, RequestId, ServerJsonRpcMessage, ServerResult,
};
use rmcp::transport::Transport;
use rmcp::{ErrorData, RoleServer};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::AsyncRead;
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio_util::codec::{AnyDelimiterCodec, AnyDelimiterCodecError, FramedRead};

use crate::call::{Code, Json, Result, parse};

const MAX_LINE_BYTES: usize = 32 << 20;
const VERBATIM: &str = "grantgate/verbatim";

type Members = BTreeMap<String, Box<RawValue>>;

/// A call's arguments as the client wrote them, among the request's extensions.
#[derive(Clone)]
pub(super) struct Arguments(pub Result<Json>);

/// A `_meta` that is never sent. Its members are written into the result instead, as they are.
pub(super) fn verbatim(members: impl IntoIterator<Item = (&'static str, Json)>) -> MetaObject {
    let mut meta = MetaObject::default();
    meta.insert(VERBATIM.into(), Json::of(&BTreeMap::from_iter(members)).text().into());
    meta
}

pub(super) struct Stdio {
    lines: FramedRead<Box<dyn AsyncRead + Send + Unpin>, AnyDelimiterCodec>,
    output: File,
    /// Dropped when the input ends.
    open: Option<watch::Sender<()>>,
}

impl Stdio {
    pub fn new(open: watch::Sender<()>) -> io::Result<Self> {
        let input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let about = input.metadata()?;
        // Tokio's `stdin` reads on another thread, so it serves only where polling will not do: for a
        // file, a terminal, or a socket that is the output too.
        let can_poll = about.file_type().is_fifo() || about.file_type().is_socket();
        let input: Box<dyn AsyncRead + Send + Unpin> = if can_poll && about.ino() != output.metadata()?.ino() {
            fcntl(&input, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
            Box::new(pipe::Receiver::from_file_unchecked(input)?)
        } else {
            Box::new(tokio::io::stdin())
        };
        let codec = AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), MAX_LINE_BYTES);
        Ok(Self { lines: FramedRead::new(input, codec), output, open: Some(open) })
    }

    /// This blocks, so no message is ever left half written.
    fn write(&mut self, mut message: ServerJsonRpcMessage) -> io::Result<()> {
        let mut line = match take_verbatim(&mut message) {
            None => serde_json::to_vec(&message)?,
            Some(verbatim) => {
                let mut message: Members = serde_json::from_str(Json::of(&message).text())?;
                if let Some(result) = message.get_mut("result") {
                    let mut members: Members = serde_json::from_str(result.get())?;
                    members.append(&mut serde_json::from_str(&verbatim)?);
                    *result = serde_json::value::to_raw_value(&members)?;
                }
                serde_json::to_vec(&message)?
            }
        };
        line.push(b'\n');
        self.output.write_all(&line)
    }

    fn refuse(&mut self, line: &[u8], why: impl std::fmt::Display) {
        #[derive(Deserialize)]
        struct Identified {
            id: Option<RequestId>,
        }
        let message = format!("Nothing ran: the message cannot be read: {why}.");
        let _ = match serde_json::from_slice(line) {
            Ok(Identified { id: None }) => Ok(()),
            Ok(Identified { id }) => self.write(JsonRpcMessage::error(ErrorData::invalid_request(message, None), id)),
            Err(_) => self.write(JsonRpcMessage::error(ErrorData::parse_error(message, None), None)),
        };
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(&mut self, message: ServerJsonRpcMessage) -> impl Future<Output = io::Result<()>> + Send + 'static {
        std::future::ready(self.write(message))
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            match self.lines.next().await {
                Some(Ok(line)) if line.trim_ascii().is_empty() => {}
                Some(Ok(line)) => match read(&line) {
                    Ok(message) => return Some(message),
                    Err(fault) => self.refuse(&line, fault),
                },
                Some(Err(AnyDelimiterCodecError::MaxChunkLengthExceeded)) => {
                    self.refuse(b"", "it is longer than 32 MiB");
                    // After an error the stream reports one end, and then goes on.
                    self.lines.next().await;
                }
                Some(Err(_)) | None => {
                    self.open.take();
                    return None;
                }
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn read(line: &[u8]) -> Result<ClientJsonRpcMessage> {
    #[derive(Deserialize)]
    struct Call {
        params: Params,
    }
    #[derive(Deserialize)]
    struct Params {
        arguments: Option<Json>,
    }
    let mut message = parse(line, Code::InvalidRequest)?;
    if let JsonRpcMessage::Request(request) = &mut message
        && let ClientRequest::CallToolRequest(call) = &mut request.request
    {
        let arguments = parse(line, Code::InvalidArguments).map(|call: Call| call.params.arguments.unwrap_or_default());
        call.extensions.insert(Arguments(arguments));
    }
    Ok(message)
}

fn take_verbatim(message: &mut ServerJsonRpcMessage) -> Option<String> {
    let JsonRpcMessage::Response(response) = message else { return None };
    let meta = match &mut response.result {
        ServerResult::ListToolsResult(result) => &mut result.meta,
        ServerResult::CallToolResult(result) => &mut result.meta,
        _ => return None,
    };
    let verbatim = meta.as_mut()?.remove(VERBATIM)?;
    meta.take_if(|meta| meta.is_empty());
    serde_json::from_value(verbatim).ok()
}
