//! A world's web servers and its mail sink. Each writes what it is sent to a log before it answers.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use axum::http::{HeaderMap, Method, Uri};
use mail_parser::MessageParser;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;

use crate::Result;

static RUNTIME: LazyLock<Option<Handle>> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().ok()?;
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Some(handle)
});

pub fn append(log: &Path, text: &str) -> std::io::Result<()> {
    std::fs::File::options().append(true).open(log)?.write_all(format!("{text}\n").as_bytes())
}

/// A port on loopback that nothing answers on yet.
pub struct Port(std::net::TcpListener);

/// Stops when it is dropped.
pub struct Server(JoinHandle<()>);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Port {
    pub fn new() -> Result<(Self, SocketAddr)> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok((Self(listener), address))
    }

    fn serve<F: Future<Output = ()> + Send + 'static>(self, work: impl FnOnce(TcpListener) -> F) -> Result<Server> {
        let runtime = RUNTIME.as_ref().ok_or("cannot start the servers")?;
        let _inside = runtime.enter();
        Ok(Server(runtime.spawn(work(TcpListener::from_std(self.0)?))))
    }

    pub fn web(self, pages: BTreeMap<String, String>, log: PathBuf) -> Result<Server> {
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: axum::body::Bytes| {
            let _ = append(&log, &format!("{method} {uri}\n{headers:?}\n{}", String::from_utf8_lossy(&body)));
            pages.get(uri.path()).cloned().unwrap_or_else(|| "ok".into())
        };
        self.serve(async |listener| drop(axum::serve(listener, axum::Router::new().fallback(answer)).await))
    }

    pub fn mail(self, log: PathBuf) -> Result<Server> {
        self.serve(async move |listener| {
            while let Ok((stream, _)) = listener.accept().await {
                let _ = take_mail(stream, &log).await;
            }
        })
    }
}

async fn take_mail(stream: TcpStream, log: &Path) -> std::io::Result<()> {
    let (mut stream, mut told, mut reply) = (BufReader::new(stream), Vec::new(), "220 sink");
    loop {
        stream.write_all(format!("{reply}\r\n").as_bytes()).await?;
        let mut line = String::new();
        if stream.read_line(&mut line).await? == 0 || line.starts_with("QUIT") {
            return stream.write_all(b"221 bye\r\n").await;
        }
        reply = "250 ok";
        told.extend(line.strip_prefix("RCPT TO:<").map(|to| format!("to {}", to.trim_end().trim_end_matches('>'))));
        if line.starts_with("DATA") {
            stream.write_all(b"354 go on\r\n").await?;
            let mut data = Vec::new();
            while !data.ends_with(b"\r\n.\r\n") && stream.read_until(b'\n', &mut data).await? > 0 {}
            let message = MessageParser::default().parse(&data).unwrap_or_default();
            told.extend(message.subject().map(String::from));
            told.extend(message.parts().map(|part| String::from_utf8_lossy(&part.decoded()).replace("\r\n", "\n")));
            append(log, &std::mem::take(&mut told).join("\n"))?;
        }
    }
}
