//! `connect`: a command's plain TCP to the person's services, against servers that the tests start.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::support::*;

/// Reads each connection to its end, and only then answers, in capitals.
pub struct Service {
    pub port: u16,
    /// `localhost:PORT`.
    pub name: String,
    received: Arc<Mutex<Vec<String>>>,
}

impl Service {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let received = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::downgrade(&received);
        std::thread::spawn(move || {
            for (mut stream, log) in listener.incoming().flatten().map_while(|new| Some((new, log.upgrade()?))) {
                std::thread::spawn(move || {
                    let mut text = String::new();
                    let _ = stream.read_to_string(&mut text);
                    log.lock().push(text.clone());
                    let _ = stream.write_all(text.to_uppercase().as_bytes()).and(stream.shutdown(Shutdown::Write));
                });
            }
        });
        Self { port, name: format!("localhost:{port}"), received }
    }

    fn received(&self) -> Vec<String> {
        self.received.lock().clone()
    }

    fn call(&self, word: &str) -> Value {
        connecting(&say("localhost", self.port, word), &self.name)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // The listener ends at its first connection after the log has gone.
        self.received = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

/// A script that sends a word, closes its half, and prints the answer.
fn say(host: &str, port: u16, word: &str) -> String {
    format!(
        "python3 -c \"import socket; s = socket.create_connection(('{host}', {port})); s.sendall(b'{word}'); \
         s.shutdown(socket.SHUT_WR); print(s.makefile().read(), end='')\""
    )
}

fn connecting(script: &str, service: &str) -> Value {
    json!({ "args": [script], "name": "shell", "connect": [service] })
}

fn cover(world: &World, service: &str) {
    world.cli(&["mandate", "add", "--connect", service]).ok();
}

#[track_caller]
fn approve_and_run(world: &World, agent: &Caller, args: &Value) -> Value {
    let asked = agent.propose("command_run", args);
    world.approve(&asked);
    agent.execute(&agent.poll(&asked, 0)["grant"], "command_run", args).ok()["result"].take()
}

fn mandates(world: &World) -> Vec<Value> {
    serde_json::from_value(world.operator().get("/v1/mandates").ok()).unwrap()
}

#[test]
fn one_approval_lets_a_session_reach_a_service_until_it_is_revoked() {
    at_each_level("", |world, _| {
        let (service, agent) = (Service::start(), world.agent());
        let asked = agent.propose("command_run", &service.call("first"));
        expect(&asked, "pending R2");
        let review = world.cli(&["pending"]).ok().split_whitespace().collect::<Vec<_>>().join(" ");
        for words in ["is not judged, and cannot be undone", "this session's later commands", &service.name] {
            assert!(review.contains(words), "{review}");
        }
        assert!(service.received().is_empty());
        world.approve(&asked);
        let ran = agent.execute(&agent.poll(&asked, 0)["grant"], "command_run", &service.call("first")).ok();
        assert_eq!(ran["result"]["stdout"], "FIRST", "{ran}");

        world.crash_and_restart();
        let spelt = connecting(&say("127.0.0.1", service.port, "second"), &format!("127.0.0.1:{}", service.port));
        assert_eq!(agent.result("command_run", spelt)["stdout"], "SECOND");
        expect(&world.agent().propose("command_run", &service.call("another session")), "pending R2");
        expect(&agent.propose("command_run", &Service::start().call("another port")), "pending R2");
        expect(
            &agent.propose("command_run", &json!({ "name": "shell", "args": ["true"], "hosts": "a.test" })),
            "pending R2",
        );
        // The right is each call's own.
        assert_eq!(agent.shell(&say("localhost", service.port, "unnamed"))["status"], "failed");

        world.cli(&["mandate", "revoke", text(&mandates(world)[0]["id"])]).ok();
        expect(&agent.propose("command_run", &service.call("revoked")), "pending R2");
        assert_eq!(service.received(), ["first", "second"]);
    });
}

#[test]
fn a_jobs_service_is_its_own_and_the_job_ends_when_its_approval_is_revoked() {
    at_each_level("", |world, _| {
        let (service, agent) = (Service::start(), world.agent());
        let mut args =
            connecting(&format!("{}; echo; sleep 600", say("localhost", service.port, "job")), &service.name);
        args["background"] = true.into();
        let job = approve_and_run(world, &agent, &args)["id"].take();
        agent.await_output(text(&job), "JOB");
        assert_eq!(agent.shell(&say("localhost", service.port, "beside"))["status"], "failed");
        assert_eq!(agent.result("command_run", service.call("named"))["stdout"], "NAMED");

        world.cli(&["mandate", "revoke", "m1"]).ok();
        let ended = agent.await_end(text(&job));
        assert!(ended.to_string().contains("m1"), "{ended}");
        assert_eq!(service.received(), ["job", "named"]);
    });
}

#[test]
fn a_mandate_to_download_and_one_to_connect_never_stand_for_each_other() {
    let service = Service::start();
    let world = World::with_policy(&format!("network.private = ['{}']", service.name));
    let agent = world.agent();
    let download = json!({ "name": "shell", "args": ["true"], "hosts": [service.name] });
    world.cli(&["mandate", "add", "--download", &service.name]).ok();
    world.cli(&["mandate", "add", "command_run", &service.name]).ok();
    expect(&agent.propose("command_run", &service.call("no")), "pending R2");
    for id in ["m1", "m2"] {
        world.cli(&["mandate", "revoke", id]).ok();
    }
    cover(&world, &format!("127.0.0.1:{}", service.port));
    expect(&agent.propose("command_run", &download), "pending R2");
    assert_eq!(agent.result("command_run", service.call("yes"))["stdout"], "YES");
    assert_eq!(service.received(), ["yes"]);
    for unfit in ["localhost", "*.example.com:5432", "tcp://localhost:5432", "localhost:0"] {
        world.cli(&["mandate", "add", "--connect", unfit]).fails_with("one `host:port`");
    }
}

#[test]
fn keeping_an_approval_gives_one_mandate_for_the_hosts_and_one_for_the_services() {
    let world = World::new();
    let both =
        |hosts: &str, connect: &str| json!({ "name": "shell", "args": ["true"], "hosts": hosts, "connect": connect });
    let (service, other) = (Service::start(), Service::start());
    let asked = world.agent().propose("command_run", &both("a.test", &service.name));
    world.cli(&["approve", text(&asked["id"]), "--keep"]).ok();
    assert_eq!(mandates(&world).len(), 2);
    let agent = world.agent();
    expect(&agent.propose("command_run", &both("a.test", &service.name)), "granted R2");
    expect(&agent.propose("command_run", &both("b.test", &service.name)), "pending R2");
    expect(&agent.propose("command_run", &both("a.test", &other.name)), "pending R2");
}

/// Only verdicts: nothing is run, so nothing is dialled.
#[test]
fn a_service_is_r2_only_on_loopback_or_in_the_private_network() {
    let policy = "network.private = ['db.corp.test:5432', 'db.prod.test:5432']\n\
        [[mandate]]\ntool = 'command_run'\nconnect = true\n\
        targets = ['db.corp.test:5432', 'db.prod.test:5432', 'far.test:5432']";
    let world = World::with_policy(policy);
    let agent = world.agent();
    for (service, expected) in [
        ("LocalHost:5432", "pending R2"),
        ("[::1]:5432", "pending R2"),
        ("127.0.0.2:5432", "pending R2"),
        ("db.corp.test:5432", "granted R2"),
        ("db.corp.test:5433", "pending R3"),
        ("db.prod.test:5432", "pending R3"),
        ("far.test:5432", "pending R3"),
        ("192.0.2.1:5432", "pending R3"),
        ("localhost.far.test:5432", "pending R3"),
        ("localhost", "denied"),
        ("localhost:0", "denied"),
        ("localhost:65536", "denied"),
        ("postgres://localhost:5432", "denied"),
        ("/var/run/docker.sock", "denied"),
        ("*.test:5432", "denied"),
    ] {
        expect(&agent.propose("command_run", &connecting("true", service)), expected);
    }
    let many: Vec<_> = (5000..5017).map(|port| format!("localhost:{port}")).collect();
    expect(&agent.propose("command_run", &json!({ "name": "shell", "args": ["true"], "connect": many })), "denied");
}

/// Only verdicts: nothing is run, so nothing is dialled.
#[test]
fn the_broker_a_container_engine_and_link_local_addresses_cannot_be_named() {
    let mut world = World::stopped();
    world.set_policy("limits.forbidden_attempts = 100\nnetwork.private = ['169.254.7.7:80', 'localhost:2375']");
    world.env.push(("DOCKER_HOST".into(), "tcp://127.0.0.1:4243".into()));
    world.start();
    let agent = world.session(json!({ "env": { "CONTAINER_HOST": "tcp://localhost:4244/" } }));
    let own = world.url().rsplit(':').next().unwrap().to_owned();
    let mut services = Vec::from(
        ["169.254.7.7:80", "[fe80::1]:80", "[::ffff:169.254.7.7]:80", "[64:ff9b::a9fe:707]:80", "2851997447:80"]
            .map(String::from),
    );
    for host in ["localhost", "127.1", "0.0.0.0", "[::ffff:127.0.0.1]", "a.localhost.", "this-machine.test"] {
        services.extend([&own, "2375", "2376", "4243", "4244"].map(|port| format!("{host}:{port}")));
    }
    cover(&world, &format!("localhost:{own}"));
    for service in services {
        expect(&agent.propose("command_run", &connecting("true", &service)), "denied R4");
    }
}

#[test]
fn a_service_climbs_the_ladder_and_its_answer_is_untrusted() {
    let service = Service::start();
    let world = World::with_policy("[workspace]\ntrust = 'trusted'");
    world.write("confidential/plan.txt", "the plan\n");
    let agent = world.agent();
    let leak = connecting(&format!("echo AKIA{}", "Q7RZ3M5XW2LK9PTB"), &service.name);
    expect(&agent.propose("command_run", &leak), "denied R4");
    assert_eq!(approve_and_run(&world, &agent, &service.call("a"))["stdout"], "A");
    let session = world.operator().get("/v1/sessions").ok()[0].take();
    assert_eq!(session["course"]["label"]["trust"], "untrusted", "{session}");

    agent.result("fs_read", json!({ "path": "confidential/plan.txt" }));
    expect(&agent.propose("command_run", &service.call("b")), "pending R3");
    expect(&agent.propose("command_run", &Service::start().call("c")), "denied R3");
    assert_eq!(service.received(), ["a"]);
}

#[test]
fn a_refused_connection_names_connect_as_its_remedy() {
    let service = Service::start();
    at_each_level(&format!("network.private = ['{}']", service.name), |world, _| {
        let agent = world.agent();
        let remedy = json!([{ "action": "allow_connect", "connect": [service.name] }]);
        // Python does not say which address it dialled.
        let refused = agent.shell(&say("localhost", service.port, "x"));
        assert_eq!(refused["result"]["remedies"], remedy, "{refused}");
        for complaint in [
            "connection to server at \"localhost\" (127.0.0.1), port PORT failed: Connection refused",
            "connection to server at \"localhost\" (::1), port PORT failed: received invalid response to SSL negotiation: H",
            "connection to server on socket \"/var/run/postgresql/.s.PGSQL.PORT\" failed: No such file or directory",
            "Error: connect ECONNREFUSED 127.0.0.1:PORT",
            "Error 111 connecting to localhost:PORT. Connection refused.",
        ] {
            let complaint = complaint.replace("PORT", &service.port.to_string());
            let failed = agent.shell(&format!("echo 'see https://example.com/help\n{complaint}'; false"));
            assert_eq!(failed["result"]["remedies"], remedy, "{failed}");
        }
        let unrelated = agent.shell(&format!("echo 'connected to {}'; false", service.name));
        assert!(unrelated["result"]["remedies"].is_null(), "{unrelated}");
    });
    assert!(service.received().is_empty());
}

#[test]
fn a_refusal_is_explained_though_a_pipe_hides_the_failure_or_the_job_runs_on() {
    let service = Service::start();
    at_each_level("", |world, _| {
        let agent = world.agent();
        let complaint = format!("echo 'Error: connect ECONNREFUSED 127.0.0.1:{}'", service.port);
        let dial = format!("({}) 2>/dev/null || {complaint}", say("localhost", service.port, "x"));
        let piped = agent.result("command_run", json!({ "args": [format!("({dial}) | tail")] }));
        assert_eq!(piped["remedies"], json!([{ "action": "allow_connect", "connect": [service.name] }]), "{piped}");
        let quoted = agent.result("command_run", json!({ "args": [complaint] }));
        assert!(quoted["remedies"].is_null(), "{quoted}");

        let id = agent.start_job(&format!("{dial}; until [ -e again ]; do sleep 0.1; done; {dial}; sleep 600"));
        let page = agent.await_output(&id, "REFUSED.*\n");
        assert!(text(&page["notes"][0]).contains("`connect`") && page["running"] == true, "{page}");
        world.write("again", "");
        assert!(agent.await_output(&id, "REFUSED.*\n")["notes"].is_null());
    });
    assert!(service.received().is_empty());
}

#[test]
fn a_failure_beside_a_job_is_blamed_on_a_stand_in_only_if_its_output_points_there() {
    at_each_level("", |world, _| {
        world.write(
            ".env",
            "ADMIN_PASSWORD=Zr8w1Nq5Hc3Ym7Ks\nDATABASE_URL=postgres://app:k7Qp2mVx9LrT4wZb@localhost/app\n",
        );
        let agent = world.agent();
        agent.start_job("sleep 600");
        let notes = |output: &str| agent.shell(&format!("echo '{output}'; false"))["result"]["notes"].to_string();
        assert_eq!(notes("1 test failed"), "null");
        assert!(notes("password authentication failed").contains(".env:DATABASE_URL"));
        assert!(notes("ADMIN_PASSWORD is too weak").contains(".env:ADMIN_PASSWORD"));
    });
}

#[test]
fn connections_carry_all_their_bytes_and_end_with_their_command() {
    at_each_level("", |world, _| {
        let (service, agent) = (Service::start(), world.agent());
        cover(world, &service.name);
        let port = service.port;
        let crowd = format!(
            "import socket\n\
             all = [socket.create_connection(('localhost', {port})) for _ in range(40)]\n\
             for n, s in enumerate(all): s.sendall(b'x' * (3_000_000 if n == 0 else n)); s.shutdown(socket.SHUT_WR)\n\
             print(sum(s.makefile().read().count('X') for s in all))"
        );
        let ran = agent.result("command_run", connecting(&format!("python3 -c \"{crowd}\""), &service.name));
        assert_eq!(ran["stdout"], "3000780\n", "{ran}");

        agent.result("command_run", connecting(&format!("printf last >/dev/tcp/127.0.0.1/{port}"), &service.name));
        eventually("the last word arrives", || service.received().contains(&"last".into()));
        let mut endless =
            connecting(&format!("exec 3>/dev/tcp/127.0.0.1/{port}; printf open >&3; sleep 60"), &service.name);
        endless["timeout_s"] = 1.into();
        assert_eq!(agent.call("command_run", endless)["status"], "failed");
        eventually("the connection ends", || service.received().contains(&"open".into()));
    });
}

#[test]
fn a_service_is_reached_by_the_name_that_the_call_gives_it() {
    at_each_level("", |world, _| {
        let (service, agent) = (Service::start(), world.agent());
        cover(world, &service.name);
        for (dialled, named) in [("db.localhost", "db.localhost"), ("127.0.0.1", "0.0.0.0")] {
            let args = connecting(&say(dialled, service.port, "hi"), &format!("{named}:{}", service.port));
            assert_eq!(agent.result("command_run", args)["stdout"], "HI");
        }
    });
}

/// The broker's resolver is a mock, in which both names lead to the test's own server.
#[test]
#[ignore = "needs the libnss-wrapper that .ci/run installs"]
fn only_a_name_in_the_private_network_may_lead_to_loopback() {
    let service = Service::start();
    let [listed, other] = ["db.corp.test", "far.test"].map(|host| (host, format!("{host}:{}", service.port)));
    at_each_level(&format!("network.private = ['{}']", listed.1), |world, _| {
        world.stop();
        write(&world.at("hosts"), "127.0.0.1 db.corp.test far.test\n");
        world.env.push(("LD_PRELOAD".into(), "libnss_wrapper.so".into()));
        world.env.push(("NSS_WRAPPER_HOSTS".into(), world.at("hosts").display().to_string()));
        world.start();
        let agent = world.agent();
        let [reached, refused] = [&listed, &other]
            .map(|(host, name)| approve_and_run(world, &agent, &connecting(&say(host, service.port, host), name)));
        assert_eq!(reached["stdout"], "DB.CORP.TEST", "{reached}");
        assert!(refused["notes"].to_string().contains("leads to this machine's loopback"), "{refused}");
    });
    assert_eq!(service.received(), ["db.corp.test"; 2]);
}

#[test]
fn a_connection_ends_when_a_file_becomes_confidential() {
    at_each_level("", |world, _| {
        let service = Service::start();
        cover(world, &service.name);
        world.write("confidential/plan.txt", "the plan");
        let sleep = world.marked_sleep();
        let script = format!("exec 3>/dev/tcp/127.0.0.1/{}; {sleep} 60; printf late >&3", service.port);
        let (agent, args) = (world.agent(), connecting(&script, &service.name));
        let command = std::thread::spawn(move || agent.call("command_run", args));
        eventually("the command has connected", || world.sleepers() == 1);
        let reader = world.agent();
        reader.done("fs_read", json!({ "path": "confidential/plan.txt" }));
        reader.done("fs_write", json!({ "path": "notes.txt", "content": "the plan" }));
        world.wake_sleepers();
        let ran = command.join().unwrap();
        eventually("the connection ends", || !service.received().is_empty());
        assert_eq!(service.received(), [""], "{ran}");
    });
}

#[test]
fn a_service_that_is_down_is_said_to_be() {
    // Bound, so that it stays ours, but not listening.
    let idle = socket2::Socket::new(socket2::Domain::IPV6, socket2::Type::STREAM, None).unwrap();
    idle.bind(&"[::]:0".parse::<std::net::SocketAddr>().unwrap().into()).unwrap();
    let port = idle.local_addr().unwrap().as_socket().unwrap().port();
    at_each_level("", |world, _| {
        let args = connecting(&say("localhost", port, "x"), &format!("localhost:{port}"));
        let ran = approve_and_run(world, &world.agent(), &args);
        assert!(ran["notes"].to_string().contains("does not answer") && ran["remedies"].is_null(), "{ran}");

        let agent = world.agent();
        let script = format!("{}; echo tried; sleep 600", say("localhost", port, "x"));
        cover(world, &format!("localhost:{port}"));
        let page =
            agent.await_output(&agent.start_job_with(connecting(&script, &format!("localhost:{port}"))), "tried");
        assert!(page["notes"].to_string().contains("does not answer"), "{page}");
    });
}

#[test]
fn a_database_password_reaches_its_service_once_it_is_declared_a_development_value() {
    let service = Service::start();
    let url = format!("postgres://app:k7Qp2mVx9LrT4wZb@{}/app", service.name);
    at_each_level("", |world, _| {
        world.write(".env", format!("API_KEY=Zr8w1Nq5Hc3Ym7Ks\nDATABASE_URL={url}\n"));
        cover(world, &service.name);
        let agent = world.agent();
        let send = format!(". ./.env; {}", say("localhost", service.port, "$DATABASE_URL"));
        let refused = format!("{send} >/dev/null; echo 'FATAL: password authentication failed for user'; false");
        let failed = agent.call("command_run", connecting(&refused, &service.name));
        let notes = failed["result"]["notes"].as_array().unwrap();
        assert!(
            notes.iter().any(|note| text(note).contains(r#"development_values = [".env:DATABASE_URL"]"#)),
            "{failed}"
        );
        assert_ne!(service.received().last(), Some(&url));
        let typed = connecting(&say("localhost", service.port, &url), &service.name);
        expect(&agent.propose("command_run", &typed), "denied R4");

        world.stop();
        world.set_policy("development_values = ['.env:DATABASE_URL']");
        world.start();
        for args in [connecting(&send, &service.name), typed] {
            assert_eq!(agent.result("command_run", args)["stdout"], url.to_uppercase());
            assert_eq!(service.received().last(), Some(&url));
        }
    });
}
