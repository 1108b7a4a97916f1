//! What a job shares with its session's later commands, and with nobody else. Each test runs at both levels.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use nix::sys::signal::Signal;

use crate::support::*;

/// `serve` answers each connection, once the client has finished sending, with all that it sent.
const PRELUDE: &str = "
import errno, os, signal, sys, threading, time
from socket import *
def outcome(attempt):
    try: return attempt() or 'ok'
    except OSError as error: return errno.errorcode[error.errno]
def serve(server):
    def run():
        while True:
            with server.accept()[0] as far: far.sendall(far.makefile('rb').read())
    threading.Thread(target=run, daemon=True).start()
    return server.getsockname()
def unix(name):
    server = socket(AF_UNIX); server.bind(name); server.listen(); return server
def echo(family, address):
    with socket(family) as near:
        near.settimeout(20); near.connect(address); near.sendall(b'hi'); near.shutdown(SHUT_WR)
        return near.recv(9).decode()
";

fn python(script: &str) -> Value {
    json!({ "name": "shell", "args": [format!("exec python3 -u - <<'END'{PRELUDE}{script}\nEND")] })
}

#[track_caller]
fn run(agent: &Caller, script: &str) -> String {
    text(&agent.result("command_run", python(script))["stdout"]).into()
}

/// Gives the job's id, and its output up to the line `ready`.
#[track_caller]
fn start(agent: &Caller, script: &str, ports: &[u16]) -> (String, String) {
    let mut args = python(script);
    args["ports"] = json!(ports);
    let id = agent.start_job_with(args);
    let output = wait_for(agent, &id, "ready");
    (id, output)
}

#[track_caller]
fn wait_for(agent: &Caller, id: &str, words: &str) -> String {
    let result = agent.await_output(id, words);
    text(&result["output"]).split_once(words).unwrap_or_else(|| panic!("{result}")).0.into()
}

#[test]
fn a_command_is_told_what_it_left_running() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let result = agent.result("command_run", json!({ "name": "shell", "args": ["sleep 600 & echo started"] }));
        let note = text(&result["notes"][0]);
        assert!(note.contains("(sleep), and they were ended") && note.contains("`background`"), "{result}");
        let result = agent.result("command_run", json!({ "name": "shell", "args": ["sleep 0 & wait"] }));
        assert!(result["notes"].is_null(), "{result}");
    });
}

#[test]
fn a_jobs_ports_and_sockets_are_reached_by_its_session_and_by_no_other() {
    at_each_level("", |world, _| {
        let job = r#"
places = [(AF_INET, serve(create_server(('', 0)))), (AF_INET6, serve(create_server(('::1', 0), family=AF_INET6)))]
places += [(AF_UNIX, serve(unix(name))) for name in ['app.sock', os.environ['TMPDIR'] + '/app.sock', b'\0' + os.urandom(8)]]
udp = socket(type=SOCK_DGRAM); udp.bind(('127.0.0.1', 0))
print(f'places, udp = {[(int(family), place) for family, place in places]}, {udp.getsockname()}\nready')
while True: udp.sendto(*udp.recvfrom(9))
"#;
        let client = "
print({outcome(lambda: echo(*place)) for place in places} - {'ENOENT'})
near = socket(type=SOCK_DGRAM); near.sendto(b'hi', udp)
";
        let agent = world.agent();
        let (_, places) = start(&agent, job, &[]);
        let own = run(
            &agent,
            &format!("{places}{client}near.settimeout(20); print(near.recv(9), os.path.exists('app.sock'))"),
        );
        assert_eq!(own, "{'hi'}\nb'hi' True\n");

        let stranger = world.session(json!({ "name": "other" }));
        start(&stranger, "print('ready'); time.sleep(600)", &[]);
        let last = "time.sleep(0.2); near.setblocking(False); print(outcome(lambda: near.recv(9)))";
        assert_eq!(run(&stranger, &format!("{places}{client}{last}")), "{'ECONNREFUSED'}\nEAGAIN\n");
    });
}

#[test]
fn a_job_reaches_a_later_command_and_neither_reaches_the_host() {
    at_each_level("", |world, _| {
        let host = TcpListener::bind("127.0.0.1:0").unwrap();
        host.set_nonblocking(true).unwrap();
        let to_host = format!("outcome(lambda: echo(AF_INET, ('127.0.0.1', {})))", host.local_addr().unwrap().port());
        let job = format!(
            "
server = unix('job.sock'); print('ready')
far = server.accept()[0]; port = int(far.recv(9))
far.sendall(' '.join([echo(AF_INET, ('127.0.0.1', port)), echo(AF_UNIX, 'command.sock'), {to_host}]).encode())
time.sleep(600)"
        );
        let command = format!(
            "
port = serve(create_server(('127.0.0.1', 0)))[1]; serve(unix('command.sock'))
near = socket(AF_UNIX); near.connect('job.sock'); near.settimeout(20); near.sendall(str(port).encode())
print(near.recv(99).decode(), {to_host})"
        );
        let agent = world.agent();
        start(&agent, &job, &[]);
        assert_eq!(run(&agent, &command), "hi hi ECONNREFUSED ECONNREFUSED\n");
        assert!(host.accept().is_err());
    });
}

#[test]
fn a_jobs_service_is_not_reached_by_the_other_commands_of_its_view() {
    at_each_level("", |world, _| {
        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = service.local_addr().unwrap();
        world.cli(&["mandate", "add", "--connect", &address.to_string()]).ok();
        let dial = format!("print(outcome(lambda: create_connection(('127.0.0.1', {})).close()))", address.port());
        let mut job = python(&format!("{dial}; print('ready'); time.sleep(600)"));
        job["connect"] = json!([address]);
        let agent = world.agent();
        let id = agent.start_job_with(job);
        assert_eq!(wait_for(&agent, &id, "ready"), "ok\n");
        service.accept().unwrap();

        assert_eq!(run(&agent, &dial), "ECONNREFUSED\n");
        service.set_nonblocking(true).unwrap();
        assert!(service.accept().is_err());
    });
}

#[test]
fn a_published_port_carries_both_ways_and_closes_with_its_job() {
    at_each_level("", |world, level| {
        let port = free_port();
        let job = format!("serve(create_server(('::1', {port}), family=AF_INET6)); print('ready'); time.sleep(600)");
        let agent = world.agent();
        let (id, _) = start(&agent, &job, &[port]);
        // At the copy level the job's socket is the host's own, in the one family that it bound.
        let hosts = if level == "overlay" { &["::1", "127.0.0.1"][..] } else { &["::1"] };
        let sent = vec![b'x'; 1 << 20];
        for host in hosts {
            let mut stream = TcpStream::connect((*host, port)).unwrap();
            stream.write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap();
            let mut echoed = Vec::new();
            stream.read_to_end(&mut echoed).unwrap();
            assert!(echoed == sent);
        }
        let again = json!({ "args": ["true"], "ports": [port] });
        assert!(agent.fails("command_run", again, "clash").contains("job_stop"));
        agent.stop_job(&id);
        assert!(hosts.iter().all(|host| TcpStream::connect((*host, port)).is_err()));
        start(&agent, &job, &[port]);
    });
}

#[test]
fn nothing_runs_if_a_port_to_publish_is_taken() {
    at_each_level("", |world, _| {
        for address in ["127.0.0.1:0", "[::1]:0"] {
            let taken = TcpListener::bind(address).unwrap();
            let port = taken.local_addr().unwrap().port();
            let args = json!({ "name": "shell", "args": ["touch ran"], "background": true, "ports": [port] });
            let message = world.agent().fails("command_run", args, "clash");
            assert!(message.contains(&format!("port {port} cannot be published")), "{message}");
        }
        assert!(!world.exists("ran"));
    });
}

#[test]
fn a_stopped_job_may_clean_up_and_is_killed_if_it_stays() {
    at_each_level("", |world, _| {
        let job = format!(
            "
def clean_up(*_):
    time.sleep(0.2); os.mkdir('draft'); os.rename('draft', 'saved'); open('saved/state', 'w').write('kept'); os._exit(0)
os.system('trap \"\" TERM; {} 600 &')
if os.fork() == 0: signal.signal(signal.SIGTERM, clean_up); print('ready')
time.sleep(600)",
            world.marked_sleep()
        );
        let agent = world.agent();
        let (id, _) = start(&agent, &job, &[]);
        eventually("the stubborn process runs", || world.sleepers() == 1);
        agent.stop_job(&id);
        assert_eq!((world.sleepers(), world.read("saved/state").as_str()), (0, "kept"));
    });
}

#[test]
fn a_killed_broker_leaves_neither_a_job_nor_its_port() {
    at_each_level("", |world, _| {
        let port = free_port();
        let job = format!(
            "serve(create_server(('', {port}))); os.system('setsid {} 600 &'); print('ready'); time.sleep(600)",
            world.marked_sleep()
        );
        start(&world.agent(), &job, &[port]);
        eventually("its child runs", || world.sleepers() == 1);
        world.signal(Signal::SIGKILL);
        eventually("both are gone", || world.sleepers() == 0 && TcpStream::connect(("127.0.0.1", port)).is_err());
    });
}

#[test]
fn a_limit_holds_for_a_program_that_has_rested() {
    at_each_level("[limits]\nmemory_mib = 128", |world, _| {
        let script = python("time.sleep(2); held = b'x' * (256 << 20); time.sleep(600)");
        assert!(world.agent().fails("command_run", script, "limit_reached").contains("128 MiB of memory"));
    });
}

#[test]
#[ignore = "needs Chromium, which .ci/run installs"]
fn a_browser_in_a_later_command_takes_a_picture_of_a_jobs_page() {
    at_each_level("", |world, _| {
        let job = "
import http.server
server = http.server.ThreadingHTTPServer(('127.0.0.1', 0), http.server.SimpleHTTPRequestHandler)
print(server.server_port, 'ready'); server.serve_forever()";
        let agent = world.agent();
        let (id, port) = start(&agent, job, &[]);
        let browser = format!("chromium --headless --screenshot=page.png http://localhost:{}/README.md", port.trim());
        let notes = agent.shell(&browser)["result"]["notes"].to_string();
        assert!(notes.contains("--no-sandbox"), "{notes}");
        let shot = agent.result("command_run", json!({ "args": [format!("{browser} --no-sandbox")] }));
        assert!(shot["remedies"].is_null(), "{shot}");
        assert!(std::fs::read(world.ws("page.png")).unwrap().starts_with(b"\x89PNG"));
        wait_for(&agent, &id, "GET /README.md");
    });
}
