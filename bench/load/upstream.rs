//! What the gate adds to a call of an upstream server, which this program plays too.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::measure::{race, ratio};
use crate::rig::Rig;

/// The argument that makes this program the server.
pub const SERVE: &str = "upstream-server";

pub fn serve() {
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let result = match request["method"].as_str().unwrap() {
            "initialize" => json!({ "protocolVersion": "2025-11-25" }),
            "tools/list" => json!({ "tools": [{ "name": "read", "inputSchema": { "type": "object" } }] }),
            "tools/call" => json!({ "content": [{ "type": "text", "text": text() }] }),
            _ => continue,
        };
        println!("{}", json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }));
    }
}

fn text() -> String {
    format!("{}\n", "x".repeat(63)).repeat(64)
}

pub fn run() {
    let program = std::env::current_exe().unwrap();
    let server = format!("run = {}\nread = {}", json!([&program, SERVE]), json!([&program]));
    let rig = Rig::start(&format!("[server.peer]\n{server}\n[tool.peer_read]\nclass = 'R0'"));
    rig.write("a.txt", text());
    let (agent, args) = (rig.agent(), json!({ "path": "a.txt" }));

    let mut bare = Command::new(program).arg(SERVE).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (bare.stdin.take().unwrap(), BufReader::new(bare.stdout.take().unwrap()).lines());
    let request =
        format!("{}\n", json!({ "id": 1, "method": "tools/call", "params": { "name": "read", "arguments": args } }));
    let mut direct = || {
        input.write_all(request.as_bytes()).unwrap();
        serde_json::from_str::<Value>(&output.next().unwrap().unwrap()).unwrap();
    };
    let [proxied, direct, read] = race(
        3000,
        [&mut || drop(agent.call("peer_read", &args)), &mut direct, &mut || drop(agent.call("fs_read", &args))],
    );
    ratio("what proxying adds against a 4 KiB fs_read", proxied.saturating_sub(direct), read, "at most 1x");
    drop(input);
    bare.wait().unwrap();
}
