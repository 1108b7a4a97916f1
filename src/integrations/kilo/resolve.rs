//! Asks the real Kilo what its configuration comes to, with one `kilo serve` in a mirror.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::mirror::Mirror;
use crate::call::{Code, Context, Fault, Result, random};

const PATIENCE: Duration = Duration::from_secs(120);
const OFFLINE: [(&str, &str); 9] = [
    ("KILO_TELEMETRY_LEVEL", "off"),
    ("KILO_NO_DAEMON", "1"),
    ("KILO_DISABLE_AUTOUPDATE", "1"),
    ("KILO_DISABLE_MODELS_FETCH", "1"),
    ("KILO_DISABLE_LSP_DOWNLOAD", "1"),
    ("KILO_DISABLE_DEFAULT_PLUGINS", "1"),
    ("KILO_DISABLE_SESSION_INGEST", "1"),
    ("KILO_DISABLE_PRESENCE", "1"),
    ("npm_config_offline", "true"),
];

pub(super) struct Resolved {
    pub agents: Vec<Agent>,
    pub config: Config,
    /// Files and keys that Kilo left out.
    pub warnings: Vec<Warning>,
}

#[derive(Deserialize)]
pub(super) struct Agent {
    pub name: String,
    pub mode: String,
    /// The last match wins.
    pub permission: Vec<Rule>,
    /// Where keys that Kilo does not know end up.
    pub options: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
pub(super) struct Rule {
    pub permission: String,
    pub pattern: String,
    pub action: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Config {
    pub mcp: BTreeMap<String, Server>,
    /// Each an address, or an address and options.
    pub plugin: Vec<Value>,
    /// As they were written.
    pub agent: BTreeMap<String, BTreeMap<String, Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Server {
    pub command: Vec<String>,
    pub enabled: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Warning {
    pub path: String,
    pub message: String,
}

/// Kilo's process group, which ends with this value.
struct Serving(Child);

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.0.id().cast_signed()), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

pub(super) fn resolve(kilo: &Path, project: &Path) -> Result<Resolved> {
    let mirror = Mirror::of(project).or_fault(Code::Io, "cannot copy Kilo's configuration")?;
    let password = hex::encode(random::<16>()?);
    let mut serve = Command::new(if kilo.components().count() > 1 { project.join(kilo) } else { kilo.into() });
    mirror.enter(&mut serve);
    serve.args(["serve", "--hostname", "127.0.0.1", "--port", "0"]).envs(OFFLINE);
    serve.env("KILO_SERVER_USERNAME", "kilo").env("KILO_SERVER_PASSWORD", &password);
    serve.process_group(0).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let absent = format!("cannot run `{}`. Install the Kilo CLI, or name it with --kilo", kilo.display());
    let mut serving = Serving(serve.spawn().or_fault(Code::Io, absent)?);
    let url = await_url(&mut serving.0)?;

    let http = ureq::Agent::config_builder().proxy(None).max_redirects(0).timeout_global(Some(PATIENCE));
    let http = ureq::Agent::from(http.build());
    let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("kilo:{password}")));
    let get = |route: &str| {
        let response = http.get(format!("{url}/{route}")).header("authorization", &authorization).call();
        let text = response.and_then(|mut response| response.body_mut().read_to_string());
        let refused = format!("Kilo did not give its /{route}, so run `kilo config check`");
        text.map(|text| mirror.translate(&text)).or_fault(Code::ToolFailed, refused)
    };
    Ok(Resolved {
        agents: read(&get("agent")?)?,
        config: read(&get("config")?)?,
        warnings: read(&get("config/warnings")?)?,
    })
}

fn read<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).or_fault(Code::ToolFailed, "this version of Kilo answers in a form that is not known")
}

fn await_url(kilo: &mut Child) -> Result<String> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let output = kilo.stdout.take().map(BufReader::new);
    let listen = move || {
        for line in output.into_iter().flat_map(BufRead::lines).map_while(Result::ok) {
            if let Some((_, port)) = line.split_once("listening on http://127.0.0.1:") {
                let _ = sender.send(format!("http://127.0.0.1:{}", port.trim()));
            }
        }
    };
    std::thread::Builder::new().spawn(listen).or_fault(Code::Io, "cannot read Kilo's output")?;
    receiver
        .recv_timeout(PATIENCE)
        .map_err(|_| Fault::new(Code::ToolFailed, "`kilo serve` did not start. Run `kilo config check` to see why."))
}
