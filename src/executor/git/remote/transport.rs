//! Runs git against a remote: with the user's credentials, at the address that was judged, with no
//! prompt, and for a limited time.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use percent_encoding::percent_decode_str;

use super::Remote;
use crate::call::{Cancel, Code, Context, Fault, Result, secret};
use crate::executor::git::supervise;
use crate::executor::sandbox::Sandbox;
use crate::executor::secrets::Vault;
use crate::executor::workspace::{Git, Scratch, View};
use crate::policy::Limit;

/// The remote's name in the arguments of [`Remote::exchange`]. No configured remote can have it.
pub const ALIAS: &str = "grantgate:remote";

const SETTINGS: &[(&str, &str)] = &[("credential.interactive", "false"), ("protocol.ext.allow", "never")];
/// The keys of a remote that say how to reach it. The others would widen a push or a fetch.
const REACH: &[&str] = &["proxy", "proxyauthmethod", "receivepack", "uploadpack"];
/// An empty `GIT_ASKPASS` turns git's own asking off, and ssh asks `false` instead of the terminal.
const NO_PROMPTS: &[(&str, &str)] =
    &[("GIT_ASKPASS", ""), ("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force"), ("GCM_INTERACTIVE", "never")];

const MAX_OUTPUT_BYTES: u64 = 16 << 10;

/// What came of one run.
pub struct Exchange {
    pub ending: Result<()>,
    pub stdout: String,
    /// What git and the remote said, without credentials.
    pub messages: String,
    scratch: Scratch,
    /// Git itself speaks to the remote, and not a helper program that leaves no trace.
    is_traced: bool,
}

impl Exchange {
    /// Git traces a packet before it sends it, so what the trace lacks never left.
    pub fn may_have_sent(&self, packet: &str) -> bool {
        let trace = fs::read(self.scratch.path().join("packets"));
        !self.is_traced || trace.map_or(true, |trace| memchr::memmem::find(&trace, packet.as_bytes()).is_some())
    }
}

impl Remote {
    /// An error means that git did not start.
    pub fn exchange(
        &self,
        arguments: &[&str],
        view: &View,
        sandbox: &Sandbox,
        vault: &Vault,
        cancel: &Cancel,
    ) -> Result<Exchange> {
        let scratch = sandbox.scratch()?;
        let file = |name| scratch.path().join(name);
        let settings = self.settings(arguments.first() == Some(&"push"));
        let mut git = configured(self.repository.git(arguments), &settings).into_command()?;
        let mut start = || {
            File::create(file("packets"))?;
            git.envs(NO_PROMPTS.iter().copied()).env("GIT_TRACE_PACKET", file("packets")).process_group(0);
            // Files, since a shared ssh connection would keep a pipe open after git has ended.
            git.stdin(Stdio::null()).stdout(File::create(file("out"))?).stderr(File::create(file("err"))?).spawn()
        };
        let mut git = start().or_fault(Code::GitFailed, "cannot run git")?;
        let failed =
            || Fault::new(Code::NetworkFailed, format!("git failed to work with {}: see `messages`", self.name));
        let ending = supervise(&mut git, &self.name, view.policy.seconds(Limit::CommandSeconds), cancel)
            .and_then(|status| status.success().then_some(()).ok_or_else(failed));
        let read = |name| {
            let mut bytes = Vec::new();
            let _ = File::open(file(name)).and_then(|file| file.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes));
            bytes
        };
        let stdout = String::from_utf8_lossy(&read("out")).into();
        let messages = self.without_credentials(&read("err"), vault);
        let is_own = |scheme| ["ssh", "git", "file", "http", "https"].contains(&scheme);
        let is_traced = self.url.split_once("://").map_or(!self.url.contains("::"), |(scheme, _)| is_own(scheme));
        Ok(Exchange { ending, stdout, messages, scratch, is_traced })
    }

    /// Git rewrites an address once, by the longest rule. So a rule for the whole alias yields the
    /// judged address, which none of the user's rules can then rewrite again.
    fn settings(&self, is_push: bool) -> Vec<(String, String)> {
        let rewrites = ["insteadOf", "pushInsteadOf"].map(|rule| (format!("url.{}.{rule}", self.url), ALIAS.into()));
        let reach = REACH.iter().filter_map(|key| {
            Some((format!("remote.{ALIAS}.{key}"), self.config.get(&format!("remote.{}.{key}", self.name))?.into()))
        });
        // Curl sends a request again if a connection that it reused dies, so a push reuses none.
        let once = [("version", "HTTP/1.1"), ("extraHeader", "Connection: close")]
            .map(|(key, value)| (format!("http.{}.{key}", self.address()), value.into()));
        let once = once.into_iter().filter(|_| is_push && self.url.starts_with("http"));
        SETTINGS
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .chain(rewrites)
            .chain(reach)
            .chain(once)
            .collect()
    }

    pub fn without_credentials(&self, said: &[u8], vault: &Vault) -> String {
        let (address, scrubbed) = (self.address(), vault.scrub(said));
        let text = String::from_utf8_lossy(&scrubbed);
        let mut text = text.replace(&self.url, &address).replace(ALIAS, &self.name);
        let is_hidden = |part: &&str| part.len() > 3 && !address.contains(part);
        for part in self.url.split([':', '/', '@', '?', '&', '=']).filter(is_hidden) {
            text = text.replace(part, "***").replace(percent_decode_str(part).decode_utf8_lossy().as_ref(), "***");
        }
        // Git's hints are about commands that an agent cannot run.
        let is_fit = |line: &&str| !line.starts_with("hint:") && !secret::in_settings(line.as_bytes());
        text.lines().filter(is_fit).map(str::trim_end).collect::<Vec<_>>().join("\n")
    }
}

/// Overrides settings. They go by the environment, where a key may hold any character.
fn configured(mut git: Git, settings: &[(String, String)]) -> Git {
    for (number, (key, value)) in settings.iter().enumerate() {
        git = git.env(&format!("GIT_CONFIG_KEY_{number}"), key).env(&format!("GIT_CONFIG_VALUE_{number}"), value);
    }
    git.env("GIT_CONFIG_COUNT", settings.len().to_string())
}
