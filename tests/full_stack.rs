//! An agent works on the small app in `tests/app`, through MCP alone: vite, a back end under `node --watch`, and
//! the person's PostgreSQL.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::Regex;

use crate::support::mcp::Mcp;
use crate::support::*;

macro_rules! app {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("app/", $name)))),*] };
}

const APP: [(&str, &str); 7] =
    app!["package.json", "index.html", "front.js", "theme.js", "server.js", "vite.config.js", "notes.test.js"];

/// What the person's browser gets. Empty while the server is not up.
fn browse(port: u16, path: &str) -> String {
    let browser: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
    let page = browser.get(format!("http://localhost:{port}{path}")).call();
    page.and_then(|mut page| page.body_mut().read_to_string()).unwrap_or_default()
}

/// The WebSocket on which vite tells the person's browser of edits.
struct HotUpdates(TcpStream);

impl HotUpdates {
    fn open(port: u16) -> Self {
        let mut socket = Self(TcpStream::connect(("127.0.0.1", port)).unwrap());
        socket.0.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let handshake = format!(
            "GET / HTTP/1.1\r\nHost: localhost:{port}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
             Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: vite-hmr\r\nSec-WebSocket-Key: {}\r\n\r\n",
            BASE64_STANDARD.encode([7; 16])
        );
        socket.0.write_all(handshake.as_bytes()).unwrap();
        socket.expect(r#"{"type":"connected"}"#);
        socket
    }

    /// A server's frames are not masked, so their text stands in the stream as it is.
    #[track_caller]
    fn expect(&mut self, words: &str) {
        let (mut received, mut byte) = (Vec::new(), [0]);
        while !received.ends_with(words.as_bytes()) {
            let read = self.0.read_exact(&mut byte);
            assert!(read.is_ok(), "{read:?} before {words}, after {}", String::from_utf8_lossy(&received));
            received.extend(byte);
        }
    }
}

/// The id of the job that an answer tells of.
#[track_caller]
fn job_in(answer: &str) -> String {
    Regex::new(r"\bp[0-9]+\b").unwrap().find(answer).expect(answer).as_str().into()
}

#[track_caller]
fn wait_for(mcp: &mut Mcp, job: &str, words: &str) {
    let output = mcp.call("job_output", json!({ "id": job, "until": words, "wait_s": 25 })).unwrap();
    assert!(output.split_once("output:\n").is_some_and(|(_, output)| output.contains(words)), "{output}");
}

#[test]
#[ignore = "needs the toolchains, PostgreSQL and Chromium that .ci/run installs"]
fn an_agent_runs_edits_sees_and_tests_an_app_with_one_approval() {
    let postgres = Postgres::start();
    let database = format!("localhost:{}", postgres.port);
    at_each_level("development_values = ['.env:DATABASE_URL']", |world, _| {
        let [api_port, web_port] = [free_port(), free_port()];
        APP.iter().for_each(|(name, text)| world.write(name, text));
        world.write(".gitignore", "node_modules\n.env\n");
        world.commit("app");
        world.write(".env", format!("DATABASE_URL={}\nAPI_PORT={api_port}\nWEB_PORT={web_port}\n", postgres.url()));
        world.sh(&format!("cp -r '{}' .", installed("app/node_modules").display()));
        world.env.push(("PATH".into(), format!("{}:/usr/bin:/bin", installed(".nvm/bin").display())));
        let mut mcp = world.mcp(&[]);

        // The first try says what it lacks.
        let refused = mcp.call("command_run", json!({ "args": "node --env-file=.env server.js" })).unwrap_err();
        assert!(refused.contains(&format!("put these in `connect`: {database}.")), "{refused}");
        let call = mcp.begin("command_run", json!({ "args": "npm run api", "background": true, "connect": database }));
        world.cli(&["approve", &mcp.waits(call)]).ok();
        let api = job_in(&mcp.finish(call).unwrap());
        let started =
            mcp.call("command_run", json!({ "args": "npm run web", "background": true, "ports": [web_port] }));
        let (started, url) = (started.unwrap(), format!("http://localhost:{web_port}/"));
        for told in [&started, &world.cli(&["jobs"]).ok()] {
            assert!(told.contains(&url) && told.contains("runs the agent's code"), "{told}");
        }
        let web = job_in(&started);
        wait_for(&mut mcp, &api, "The API listens");
        wait_for(&mut mcp, &web, "ready in");

        assert_eq!(browse(web_port, "/api/notes"), r#"{"greeting":"Hello","notes":[]}"#);
        assert!(
            browse(web_port, "/front.js").contains("theme.js") && browse(web_port, "/theme.js").contains("255, 255")
        );
        let mut updates = HotUpdates::open(web_port);
        mcp.call("fs_edit", json!({ "path": "theme.js", "old": "255, 255, 255", "new": "0, 128, 0" })).unwrap();
        updates.expect(r#""acceptedPath":"/theme.js""#);
        mcp.call("fs_edit", json!({ "path": "server.js", "old": "Hello", "new": "Welcome" })).unwrap();
        eventually("the back end has reloaded", || browse(web_port, "/api/notes").contains("Welcome"));

        let tested = mcp.call("command_run", json!({ "args": "npm test", "connect": database })).unwrap();
        assert!(tested.contains("pass 1"), "{tested}");
        assert_eq!(postgres.query("select body from notes"), "tested\n");

        let script = format!(
            "chromium --headless --no-sandbox --virtual-time-budget=5000 --window-size=500,400 --screenshot=shot.png --dump-dom {url}"
        );
        let page = mcp.call("command_run", json!({ "args": script })).unwrap();
        assert!(page.contains("<main>Welcome: tested</main>"), "{page}");
        let call = mcp.begin("fs_read", json!({ "path": "shot.png" }));
        let shown = BASE64_STANDARD.decode(text(&mcp.result(call)["content"][1]["data"])).unwrap();
        assert_eq!(image::load_from_memory(&shown).unwrap().to_rgb8().get_pixel(250, 150).0, [0, 128, 0]);

        for id in [api, web] {
            mcp.call("job_stop", json!({ "id": id })).unwrap();
        }
        TcpListener::bind(("127.0.0.1", web_port)).expect("the port is free again");
        assert_eq!(world.git("status --short"), "M server.js\n M theme.js\n?? shot.png");
        postgres.query("drop table notes");
    });
}
