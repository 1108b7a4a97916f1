//! The API's principals, errors and limits.

use crate::support::*;

#[test]
fn every_documented_route_needs_its_own_key() {
    let world = World::new();
    let (nobody, agent) = (world.caller(""), world.agent());
    assert_eq!(nobody.get("/healthz").status, 200);
    nobody.get("/v1/openapi.json").problem(401, "unauthenticated");
    let document = agent.get("/v1/openapi.json").ok();
    let mut routes = 0;
    for (path, methods) in document["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let send = |caller: &Caller| caller.send(&method.to_uppercase(), &path.replace("{id}", "p1"), &[], "");
            send(&nobody).problem(401, "unauthenticated");
            send(&world.caller(&agent.key.replace("s1", "s2"))).problem(401, "unauthenticated");
            if text(&operation["description"]).contains(".key") {
                send(&agent).problem(403, "forbidden");
            }
            routes += 1;
        }
    }
    assert!(routes >= 20 && document["components"]["schemas"]["Answer"].is_object());
}

#[test]
fn bad_input_gets_a_stable_code() {
    let world = World::new();
    let agent = world.agent();
    let deep = format!(r#"{{"tool":"fs_read","args":{}{}}}"#, "[".repeat(50_000), "]".repeat(50_000));
    let twice = r#"{"tool":"fs_read","args":{"path":"README.md","path":".env"}}"#;
    for body in [
        "{",
        "[]",
        "{}",
        r#"{"tool":1}"#,
        r#"{"tool":"fs_list","approved":true}"#,
        r#"{"tool":"a","args":"\ud800"}"#,
        twice,
        &deep,
    ] {
        agent.send("POST", "/v1/calls", &[], body).problem(400, "invalid_request");
    }
    agent.get("/v1/proposals/p1?wait=soon").problem(400, "invalid_request");
    agent.get("/v1/proposals/%FF").problem(404, "not_found");
    agent.get("/nowhere").problem(404, "not_found");
    agent.get("/v1/calls").problem(405, "method_not_allowed");
    for workspace in
        [json!("relative"), json!("/"), json!(world.at("absent")), json!(world.home("")), json!(world.ws(".git"))]
    {
        world.host().post("/v1/sessions", json!({ "workspace": workspace })).problem(400, "invalid_workspace");
    }
}

#[test]
fn a_body_past_the_limit_is_refused_before_it_is_sent() {
    use std::io::{Read, Write};
    let world = World::new();
    let address = world.url().replace("http://", "");
    let mut stream = std::net::TcpStream::connect(&address).unwrap();
    let head = format!(
        "POST /v1/calls HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {}\r\nContent-Length: 99999999\r\n\r\n",
        world.agent().key
    );
    stream.write_all(head.as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("too_large"), "{reply}");
}

#[test]
fn one_session_cannot_use_up_the_others_room() {
    let world = World::with_policy("[limits]\nsessions = 2\npending_per_session = 2\nopen_per_session = 4");
    let (greedy, other) = (world.agent(), world.agent());
    world.host().post("/v1/sessions", json!({})).problem(429, "too_many_sessions");
    let held = |n: u32| json!({ "tool": "fs_write", "args": { "path": ".envrc", "content": n.to_string() } });
    let granted = || json!({ "tool": "fs_list" });
    for request in [held(1), held(2), granted(), granted()] {
        greedy.post("/v1/proposals", request).ok();
    }
    greedy.post("/v1/proposals", held(3)).problem(429, "too_many_proposals");
    greedy.post("/v1/proposals", granted()).problem(429, "too_many_proposals");
    expect(&other.post("/v1/proposals", held(3)).ok(), "pending R3");
}

#[test]
fn the_broker_keeps_to_loopback_and_to_its_own_home() {
    let mut world = World::new();
    world.cli(&["serve", "--listen", "127.0.0.1:0"]).fails_with("another broker is running");
    assert_eq!(world.sh("stat -c %a ../home ../home/*.key | sort -u"), "600\n700\n");
    world.signal(nix::sys::signal::Signal::SIGKILL);
    // The endpoint file is still there, and must not be believed.
    world.cli(&["pending"]).fails_with("no broker is running");
    world.cli(&["serve", "--listen", "0.0.0.0:0"]).fails_with("not a loopback address");
}

#[test]
fn sigterm_wakes_those_who_wait_and_leaves_the_log_signed() {
    let mut world = World::new();
    let agent = world.agent();
    let route = format!(
        "/v1/proposals/{}?wait=100",
        text(&agent.call("fs_write", json!({ "path": ".envrc", "content": "" }))["id"])
    );
    let waiting = std::thread::spawn(move || agent.try_send("GET", &route, &[], ""));
    std::thread::sleep(std::time::Duration::from_millis(500));
    world.stop();
    expect(&waiting.join().unwrap().unwrap().ok(), "pending R3");
    assert!(!world.home("endpoint").exists());
    assert_eq!(world.cli(&["audit", "verify", "--json"]).json()["unsigned_tail"], 0);
}
