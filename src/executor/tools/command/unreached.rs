//! What a command wanted to reach, and whether `hosts` or `connect` would get it there. A program dials
//! loopback without the proxy, so mostly only its complaint shows this. These are guesses, and decide nothing.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::LazyLock;

use regex::Regex;

use crate::executor::net::{Endpoint, NamedPorts, Relay, Service};

const MAX_NAMED: usize = 4;

/// How clients say that they found no server, or one that speaks only HTTP.
const NO_SERVER: &[&str] = &[
    "refused",
    "not connect",
    "n't connect",
    "failed to connect",
    "unable to connect",
    "connect call failed",
    "can't reach",
    "error 111",
    "invalid response to ssl",
    ".s.pgsql.",
];

/// `localhost:5432`, `('127.0.0.1', 5432)`, `"localhost" (::1), port 5432`, or PostgreSQL's Unix socket.
static LOOPBACK_PORT: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let host = r#"(?:localhost|127\.0\.0\.1|::1)[\]"')]*(?::|/|,? port[ =]|, )"#;
    Regex::new(&format!(r"(?:{host}|/\.s\.pgsql\.)([0-9]{{2,5}})(?:[^0-9.]|\.[^0-9]|\.?$)")).ok()
});

#[derive(Default)]
pub struct Unreached {
    /// To add to `hosts`.
    pub hosts: BTreeSet<String>,
    /// On loopback.
    pub ports: BTreeSet<u16>,
    /// Services elsewhere that the policy lists.
    remote: BTreeSet<String>,
}

impl Unreached {
    /// For a command that has not failed, only what it complains of: a browser tries many hosts that it does not need.
    pub fn named_in(output: &str, relay: &Relay) -> Self {
        let output = output.to_lowercase();
        let hosts = relay.refused().iter().map(Endpoint::to_string).filter(|host| output.contains(host)).collect();
        Self { hosts, ports: refused_ports_in(&output), ..Self::default() }
    }

    /// `refused` has the addresses that the sandbox saw it dial in vain.
    pub fn of_failure(output: &str, refused: &[SocketAddr], relay: &Relay) -> Self {
        let mut found = Self { hosts: relay.refused().iter().map(Endpoint::to_string).collect(), ..Self::default() };
        let output = output.to_lowercase();
        // Cargo names the address on one line, and what it wanted there on others.
        let is_download = output.contains("download") || output.contains("registry");
        let is_http = |line: &str| is_download || line.contains("http") || line.contains("curl");
        let lines_naming = |port: u16| {
            let forms = [":", "port ", "port="].map(|lead| format!("{lead}{port}"));
            output.lines().filter(move |line| forms.iter().any(|form| line.contains(form)))
        };

        let mut ports = refused_ports_in(&output);
        // A test may dial a closed port on purpose, and fail for another reason.
        let has_complained = output.contains("connect") || output.contains("refused");
        ports.extend(refused.iter().filter(|to| has_complained && to.ip().is_loopback()).map(SocketAddr::port));
        for listed in relay.client.private() {
            let local = listed.on_loopback();
            for port in local.iter().map(SocketAddr::port) {
                // A registry on loopback is for `hosts`, which adds its stored secret.
                if has_complained && lines_naming(port).any(is_http) {
                    ports.remove(&port);
                    if !relay.hosts.contains(&listed) {
                        found.hosts.insert(listed.to_string());
                    }
                }
            }
            let name = listed.host.to_string();
            let is_named = |line: &str| line.contains(&name) && !is_http(line);
            if local.is_empty() && listed.port.is_some() && output.lines().any(is_named) {
                found.remote.insert(listed.to_string());
            }
        }
        Self { ports, ..found }
    }

    /// To add to `connect`, which has `connected` already.
    pub fn services(&self, connected: &[Service], forbidden: &NamedPorts) -> BTreeSet<String> {
        let ports = self.ports.iter().filter(|port| !forbidden.contains_key(port)).take(MAX_NAMED);
        let wanted = ports.map(|port| format!("localhost:{port}")).chain(self.remote.iter().cloned());
        wanted
            .filter(|wanted| !self.hosts.contains(wanted) && connected.iter().all(|had| had.to_string() != *wanted))
            .collect()
    }
}

/// The loopback ports in the lines that tell of a refusal. `output` is in lower case.
fn refused_ports_in(output: &str) -> BTreeSet<u16> {
    let refusals = output.lines().filter(|line| NO_SERVER.iter().any(|sign| line.contains(sign)));
    let found = refusals.flat_map(|line| LOOPBACK_PORT.iter().flat_map(move |pattern| pattern.captures_iter(line)));
    found.filter_map(|found| found.get(1)?.as_str().parse().ok()).collect()
}
