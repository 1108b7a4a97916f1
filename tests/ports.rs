//! `ports`: which of a command's ports may appear on the person's loopback.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::thread::JoinHandle;

use crate::support::*;

fn publishing(script: &str, ports: Value) -> Value {
    json!({ "name": "shell", "args": [script], "ports": ports })
}

/// Starts a command that greets each visitor, and ends after so many. It returns once the first has been greeted.
fn publish(agent: &Caller, port: u16, visitors: usize) -> JoinHandle<Value> {
    let script = format!(
        "python3 -c \"import socket\ns = socket.create_server(('127.0.0.1', {port}))\n\
         for _ in range({visitors}): s.accept()[0].sendall(b'hello')\""
    );
    let agent = agent.clone();
    let running = std::thread::spawn(move || agent.call("command_run", publishing(&script, json!([port]))));
    eventually("the port is published", || {
        let mut said = String::new();
        let _ = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| stream.read_to_string(&mut said));
        said == "hello"
    });
    running
}

fn store_secret(world: &World, host: &str) {
    world.operator().post("/v1/secrets", json!({ "name": "api", "value": "Zr8w1Nq5Hc3Ym7Ks", "hosts": [host] })).ok();
}

#[test]
fn a_port_is_published_unasked_with_its_url_and_a_warning() {
    at_each_level("", |world, _| {
        let port = free_port();
        let answer = publish(&world.agent(), port, 1).join().unwrap();
        expect(&answer, "granted R1");
        assert_eq!(answer["result"]["urls"], json!([format!("http://localhost:{port}/")]), "{answer}");
        assert!(answer["result"]["notes"].to_string().contains("runs the agent's code"), "{answer}");
    });
}

#[test]
fn ports_that_cannot_be_published_are_refused_with_the_cause() {
    let world = World::new();
    let agent = world.agent();
    for (ports, cause) in [
        (json!([0]), "0 is not from 1024 to 65535"),
        (json!([80]), "80 is not from 1024 to 65535"),
        (json!([-1]), "-1 is not from"),
        (json!([65536]), "65536 is not from"),
        (json!([61080]), "the sandbox's own"),
        (json!(["3000"]), "expected"),
        (json!((3000..3017).collect::<Vec<_>>()), "up to 16"),
    ] {
        let answer = agent.propose("command_run", &publishing("true", ports));
        expect(&answer, "denied");
        assert!(text(&answer["message"]).contains(cause), "{answer}");
    }
}

#[test]
fn a_confidential_session_publishes_nothing() {
    let world = World::new();
    world.write("confidential/plan.txt", "the plan\n");
    let (agent, args) = (world.agent(), publishing("touch ran", json!([free_port()])));
    let granted = agent.propose("command_run", &args);
    agent.result("fs_read", json!({ "path": "confidential/plan.txt" }));
    expect(&agent.propose("command_run", &args), "denied R1");
    assert_ne!(agent.execute(&granted["grant"], "command_run", &args).status, 200);
    assert!(!world.exists("ran"));
}

/// Only verdicts: nothing is run, so nothing listens.
#[test]
fn a_port_that_anything_names_is_never_published() {
    let mut world = World::stopped();
    world.set_policy(
        r#"
        network.private = ["localhost:4001", "app.test:4002", "192.0.2.1:3001"]
        network.proxy = "http://127.0.0.1:4003"
        sandbox.set.BASE_URL = "http://localhost:3002"
        mail = { host = "::1", port = 4004, security = "none", from = "me@example.com" }
        server.notes.url = "http://[::1]:4005/mcp"
        mandate = [{ tool = "http_fetch", targets = ["http://localhost:4006/api/*"] }]
        "#,
    );
    world.env.push(("OLLAMA_HOST".into(), ":4007".into()));
    world.start();
    world.cli(&["mandate", "add", "--connect", "localhost:4008"]).ok();
    store_secret(&world, "127.0.0.1:4009");
    write(&world.at("user/.codex/config.toml"), "[model_providers.own]\r\nbase_url = 'http://localhost:4011/v1'\r\n");
    world.write("opencode.json", r#"{ "provider": { "own": { "options": { "baseURL": "http://127.0.0.1:4012" } } } }"#);
    world.write(".claude/settings.json", r#"{ "permissions": { "allow": ["Bash(curl http://localhost:3003)"] } }"#);
    let agent = world.session(json!({ "env": { "ANTHROPIC_BASE_URL": "http://me:pw@localhost:4010/v1" } }));
    let own: u16 = world.url().rsplit(':').next().unwrap().parse().unwrap();
    let verdict = |port: u16| agent.propose("command_run", &publishing("true", json!([3000, port])));
    for (ports, owner) in [
        (&[4001, 4002, 4003, 4004, 4005, 4006][..], "the policy"),
        (&[4007, 4010, 4011, 4012, 11434], "a model's endpoint"),
        (&[4008], "a mandate"),
        (&[4009], "a stored secret"),
        (&[2375], "a container engine"),
        (&[own], "the broker"),
    ] {
        for port in ports {
            let answer = verdict(*port);
            expect(&answer, "denied R1");
            assert!(
                text(&answer["message"]).contains(&format!("{port} cannot be published, since {owner}")),
                "{answer}"
            );
        }
    }
    world.cli(&["mandate", "revoke", "m1"]).ok();
    for port in [3001, 3002, 3003, 4008] {
        expect(&verdict(port), "granted R1");
    }
}

#[test]
fn a_command_cannot_take_a_named_port_of_the_machine_at_the_copy_level() {
    at_each_level("", |world, level| {
        let port = free_port();
        store_secret(world, &format!("localhost:{port}"));
        let bound = world.agent().shell(&format!("python3 -c \"import socket; socket.create_server(('', {port}))\""));
        assert_eq!(bound["status"], if level == "copy" { "failed" } else { "succeeded" }, "{bound}");
    });
}

#[test]
fn a_command_is_stopped_when_its_published_port_comes_to_be_named() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        for owner in ["a mandate", "a stored secret", "the policy"] {
            let port = free_port();
            let (running, host) = (publish(&agent, port, 100), format!("localhost:{port}"));
            let visit = json!({ "name": "shell", "args": ["true"], "connect": host });
            expect(&world.agent().propose("command_run", &visit), "denied");
            match owner {
                "a mandate" => drop(world.cli(&["mandate", "add", "http_fetch", &host]).ok()),
                "a stored secret" => store_secret(world, &host),
                _ => {
                    world.set_policy(&format!("network.private = ['{host}']"));
                    world.cli(&["policy", "activate", world.at("policy").to_str().unwrap(), "--yes"]).ok();
                }
            }
            let answer = running.join().unwrap();
            assert!(text(&answer["message"]).contains(&format!("{owner} now names port {port}")), "{answer}");
            TcpListener::bind(("127.0.0.1", port)).expect("the port is free again");
        }
    });
}

/// A browser sends cookies to every port of a host, so the page must not rest on its host's name alone.
#[test]
fn a_published_page_gets_nothing_from_the_approval_page_or_the_api() {
    let world = World::new();
    let link = url::Url::parse(text(&world.operator().post("/v1/links", json!({})).ok()["url"])).unwrap();
    let (host, code) = (link.authority(), link.fragment().unwrap().rsplit('=').next().unwrap());
    let browser = world.caller("");
    let request = browser.agent.post(format!("{}/page/login", world.url())).header("host", host);
    let mut login = request.send(json!({ "code": code }).to_string()).unwrap();
    let token: Value = serde_json::from_str(&login.body_mut().read_to_string().unwrap()).unwrap();
    let (token, set_cookie) = (text(&token["token"]), login.headers()["set-cookie"].to_str().unwrap());
    // It is sent only to a path that no other origin knows, and no script reads it.
    assert!(set_cookie.contains(&format!("Path=/page/{token}/; HttpOnly")) && !set_cookie.contains("Domain"));

    let cookie = set_cookie.split(';').next().unwrap();
    let inbox = |more: &[(&str, &str)]| {
        browser.send(
            "GET",
            &format!("/page/{token}/inbox"),
            &[&[("host", host), ("cookie", cookie)], more].concat(),
            "",
        )
    };
    assert_eq!(inbox(&[("x-grantgate-page", token)]).status, 200);
    assert_eq!(inbox(&[]).status, 401);
    for published in ["http://localhost:5173".into(), format!("http://{}:5173", link.host_str().unwrap())] {
        inbox(&[("x-grantgate-page", token), ("origin", &published)]).problem(403, "foreign_origin");
        world.operator().send("GET", "/v1/mandates", &[("origin", &published)], "").problem(403, "foreign_origin");
    }
}
