//! An MCP client that writes raw lines to `grantgate mcp`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::{Value, World, binary, json, text};

/// The last revision with a handshake, and the current one.
pub const REVISIONS: [&str; 2] = ["2025-11-25", "2026-07-28"];

pub struct Mcp {
    pub adapter: Child,
    lines: Receiver<String>,
    /// Lines that have arrived, and that nobody has asked for yet.
    pub unread: Vec<String>,
    meta: Value,
    last_id: u64,
}

impl World {
    pub fn mcp(&self, arguments: &[&str]) -> Mcp {
        self.mcp_speaking(REVISIONS[0], arguments)
    }

    pub fn mcp_speaking(&self, revision: &str, arguments: &[&str]) -> Mcp {
        let mut command = self.program(binary());
        let mut adapter =
            command.arg("mcp").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, lines)) = (BufReader::new(adapter.stdout.take().unwrap()), channel());
        std::thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut mcp = Mcp { adapter, lines, unread: Vec::new(), meta: json!({}), last_id: 0 };
        let client = json!({ "name": "test", "version": "1" });
        if revision == REVISIONS[0] {
            let hello = json!({ "protocolVersion": revision, "capabilities": {}, "clientInfo": client });
            assert_eq!(mcp.ask("initialize", hello)["protocolVersion"], revision);
            mcp.write(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        } else {
            mcp.meta = json!({
                "io.modelcontextprotocol/protocolVersion": revision,
                "io.modelcontextprotocol/clientCapabilities": {},
                "io.modelcontextprotocol/clientInfo": client,
            });
            assert!(mcp.ask("server/discover", json!({}))["supportedVersions"].to_string().contains(revision));
        }
        mcp
    }
}

impl Mcp {
    pub fn write(&mut self, line: impl std::fmt::Display) {
        self.adapter.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Sends a request, whose id is its progress token too.
    pub fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        params["_meta"] = self.meta.clone();
        params["_meta"]["progressToken"] = self.last_id.into();
        self.write(json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }));
        self.last_id
    }

    /// The first message that fits.
    #[track_caller]
    pub fn receive(&mut self, fits: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.unread.iter().position(|line| fits(&serde_json::from_str(line).unwrap())) {
                return serde_json::from_str(&self.unread.remove(at)).unwrap();
            }
            let line = self.lines.recv_timeout(Duration::from_secs(30));
            self.unread.push(line.unwrap_or_else(|error| panic!("{error}, after {:?}", self.unread)));
        }
    }

    #[track_caller]
    pub fn result(&mut self, id: u64) -> Value {
        let mut reply = self.receive(|message| message["id"] == id);
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].take()
    }

    #[track_caller]
    pub fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params);
        self.result(id)
    }

    pub fn tools(&mut self) -> Vec<String> {
        let listed = self.ask("tools/list", json!({}));
        listed["tools"].as_array().unwrap().iter().map(|tool| text(&tool["name"]).into()).collect()
    }

    pub fn begin(&mut self, tool: &str, args: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": args }))
    }

    /// A call's text, which is an `Err` if it is marked as an error.
    #[track_caller]
    pub fn finish(&mut self, id: u64) -> Result<String, String> {
        let result = self.result(id);
        let said = text(&result["content"][0]["text"]).into();
        if result["isError"] == true { Err(said) } else { Ok(said) }
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, args: Value) -> Result<String, String> {
        let id = self.begin(tool, args);
        self.finish(id)
    }

    /// The proposal for which a call says that it waits.
    #[track_caller]
    pub fn waits(&mut self, id: u64) -> String {
        let progress = self.receive(|message| {
            message["params"]["progressToken"] == id && text(&message["params"]["message"]).contains("`grantgate open`")
        });
        text(&progress["params"]["message"]).split(' ').next().unwrap().into()
    }

    pub fn cancel(&mut self, id: u64) {
        self.write(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": { "requestId": id } }));
    }
}

impl Drop for Mcp {
    fn drop(&mut self) {
        let _ = self.adapter.kill().and_then(|()| self.adapter.wait());
    }
}
