//! The ports of this machine that a policy, a variable or a client's settings name. Nothing here looks a name up.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;
use toml::Value;
use url::{Host, Url};

use super::Policy;

/// These tables tell of a command's own loopback.
const INSIDE_THE_SANDBOX: [&str; 2] = ["command", "sandbox"];

static LOOPBACK: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(?i-u)(?:\blocalhost\b\.?|\b127(?:\.\d{1,3}){3}|\b0\.0\.0\.0|\[::1?\])(?::(\d{1,5}))?").ok()
});

static ENDPOINTS: LazyLock<Option<KnownEndpoints>> =
    LazyLock::new(|| toml::from_str(include_str!("../../risk-classes/endpoints.toml")).ok());

static SETTING: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(&ENDPOINTS.as_ref()?.models.setting).ok());

/// `risk-classes/endpoints.toml` explains each.
#[derive(Deserialize)]
pub struct KnownEndpoints {
    pub engines: Engines,
    pub models: Models,
}

#[derive(Deserialize)]
pub struct Engines {
    pub ports: Vec<u16>,
    pub variables: Vec<String>,
}

#[derive(Deserialize)]
pub struct Models {
    pub ports: Vec<u16>,
    pub variables: Vec<String>,
    pub home_files: Vec<String>,
    pub workspace_files: Vec<String>,
    setting: String,
}

impl KnownEndpoints {
    /// Absent if the built-in file is damaged.
    pub fn built_in() -> Option<&'static Self> {
        ENDPOINTS.as_ref()
    }

    /// The ports that a variable gives to an engine or a model.
    pub fn ports_in_variable(&self, name: &str, value: &str) -> Vec<u16> {
        if self.engines.variables.iter().any(|known| known == name) {
            let address = value.trim().strip_prefix("tcp://").or(value.trim().strip_prefix("http://")).unwrap_or(value);
            let authority = address.split('/').next().unwrap_or_default();
            authority.rsplit_once(':').and_then(|(_, port)| port.trim().parse().ok()).into_iter().collect()
        } else if self.models.variables.iter().any(|known| known == name) {
            // Ollama takes `:PORT` for this machine.
            loopback_ports(&value.strip_prefix(':').map_or_else(|| value.into(), |port| format!("localhost:{port}")))
        } else {
            Vec::new()
        }
    }

    /// The ports of the models in a client's settings.
    pub fn ports_in_settings(&self, text: &str) -> Vec<u16> {
        // Most settings name no local address, and then no pattern needs to be compiled.
        if !may_name_loopback(text) {
            return Vec::new();
        }
        let settings = SETTING.iter().flat_map(|setting| setting.find_iter(text));
        settings.flat_map(|setting| loopback_ports(setting.as_str())).collect()
    }
}

fn may_name_loopback(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    ["localhost", "127.", "0.0.0.0", "[::"].iter().any(|sign| text.contains(sign))
}

/// The port of each loopback address in a text. An address with none stands for 80 and 443.
pub fn loopback_ports(text: &str) -> Vec<u16> {
    let mut ports = Vec::new();
    if !may_name_loopback(text) {
        return ports;
    }
    for address in LOOPBACK.iter().flat_map(|pattern| pattern.captures_iter(text)) {
        match address.get(1) {
            Some(port) => ports.extend(port.as_str().parse::<u16>()),
            None => ports.extend([80, 443]),
        }
    }
    ports
}

impl Policy {
    /// The ports on this machine that it names anywhere, as an endpoint, a server, a target or a contract's condition.
    pub fn named_ports(&self) -> &BTreeSet<u16> {
        self.named_ports.get_or_init(|| {
            let mut ports = BTreeSet::new();
            for source in self.sources.iter().filter(|source| may_name_loopback(&source.text)) {
                let document: toml::Table = toml::from_str(&source.text).unwrap_or_default();
                for (_, value) in document.iter().filter(|(key, _)| !INSIDE_THE_SANDBOX.contains(&key.as_str())) {
                    add_ports(value, &mut ports);
                }
            }
            ports.extend(self.network().private.iter().flat_map(|endpoint| ports_of_private(endpoint)));
            if let Some(mail) = self.outward.mail.as_ref().filter(|mail| mail.is_local()) {
                ports.insert(mail.port());
            }
            ports
        })
    }
}

fn add_ports(value: &Value, ports: &mut BTreeSet<u16>) {
    match value {
        Value::String(text) => ports.extend(loopback_ports(text)),
        Value::Array(values) => values.iter().for_each(|value| add_ports(value, ports)),
        Value::Table(table) => table.values().for_each(|value| add_ports(value, ports)),
        _ => {}
    }
}

/// A name in `network.private` may have any address, so it may be this machine's.
fn ports_of_private(endpoint: &str) -> Vec<u16> {
    let urls = ["http", "https"].into_iter().filter_map(|scheme| Url::parse(&format!("{scheme}://{endpoint}")).ok());
    let may_be_here = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        _ => true,
    };
    urls.filter(may_be_here).filter_map(|url| url.port_or_known_default()).collect()
}
