//! `grantgate mcp` against the reference filesystem server, which checks and records nothing.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::measure::{median, race, ratio, time};
use crate::rig::Rig;

/// A server that has answered `initialize`.
pub struct Server {
    child: Child,
    output: BufReader<ChildStdout>,
    last_id: u64,
}

pub fn run() {
    let toolchains = std::env::var_os("GRANTGATE_TEST_TOOLCHAINS")
        .expect("set GRANTGATE_TEST_TOOLCHAINS to a folder that .ci/toolchains has filled");
    let rig = Rig::start("");
    rig.write("read.txt", (0..128).map(|line| format!("{line:031}\n")).collect::<String>());
    let reference = || {
        let program = Path::new(&toolchains).join("mcp/node_modules/.bin/mcp-server-filesystem");
        Server::start(Command::new(program).arg(rig.ws("")).stderr(Stdio::null()))
    };

    // The servers are stopped outside the timing.
    let start_time = |start: &dyn Fn() -> Server| {
        let mut server = None;
        time(|| server = Some(start()))
    };
    let (ours, theirs) = (0..10).map(|_| (start_time(&|| Server::adapter(&rig)), start_time(&reference))).unzip();
    ratio("start-up, against the reference server", median(ours), median(theirs), "at most 0.1x");

    let (mut adapter, mut reference, args) =
        (Server::adapter(&rig), reference(), json!({ "path": rig.ws("read.txt") }));
    let [ours, theirs] =
        race(3000, [&mut || adapter.call("fs_read", &args), &mut || reference.call("read_text_file", &args)]);
    ratio("4 KiB fs_read, against the reference server", ours, theirs, "at most 1.25x");
}

impl Server {
    pub fn adapter(rig: &Rig) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_grantgate"));
        Self::start(command.arg("mcp").current_dir(rig.ws("")).env("GRANTGATE_HOME", rig.home().path()))
    }

    pub fn start(command: &mut Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { output: BufReader::new(child.stdout.take().unwrap()), child, last_id: 0 };
        let client = json!({ "name": "bench", "version": "1" });
        server.ask("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }));
        server.write(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        server
    }

    /// A call that must succeed.
    pub fn call(&mut self, tool: &str, args: &Value) {
        let result = self.ask("tools/call", json!({ "name": tool, "arguments": args }));
        assert!(result["content"].is_array() && result["isError"] != true, "{result}");
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        self.write(&json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }));
        let mut messages =
            (&mut self.output).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        messages.find(|message| message["id"] == self.last_id).unwrap()["result"].take()
    }

    fn write(&mut self, message: &Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
