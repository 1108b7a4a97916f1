//! The approval page, as its script fetches it.

use std::time::Instant;

use grantgate::broker::{Link, Who};
use serde_json::{Value, json};

use crate::measure::{median, report};
use crate::rig::Rig;

/// A login to the page.
pub struct Page {
    agent: ureq::Agent,
    base: String,
    headers: [(&'static str, String); 3],
}

impl Page {
    pub fn open(rig: &Rig) -> Self {
        let (operator, agent): (_, ureq::Agent) =
            (rig.operator(), ureq::Agent::config_builder().proxy(None).build().into());
        let link: Link = operator.post("/v1/links", &Who::default()).unwrap();
        let (host, code) = link.url.trim_start_matches("http://").split_once("/#login=").unwrap();
        let login = agent.post(format!("{}/page/login", operator.url())).header("host", host);
        let mut reply = login.send(json!({ "code": code }).to_string()).unwrap();
        let cookie = reply.headers()["set-cookie"].to_str().unwrap().to_owned();
        let body: Value = serde_json::from_reader(reply.body_mut().as_reader()).unwrap();
        let token = body["token"].as_str().unwrap();
        let headers = [("host", host.into()), ("cookie", cookie), ("x-grantgate-page", token.into())];
        Self { agent, base: format!("{}/page/{token}", operator.url()), headers }
    }

    fn send(&self, method: &str, view: &str, body: String) -> String {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}/{view}", self.base));
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        self.agent.run(request.body(body).unwrap()).unwrap().body_mut().read_to_string().unwrap()
    }

    pub fn get(&self, view: &str) -> String {
        self.send("GET", view, String::new())
    }

    fn pulse(&self, query: &str) -> Value {
        serde_json::from_str(&self.get(&format!("pulse{query}"))).unwrap()
    }
}

pub fn run() {
    let rig = Rig::start("[tool.fs_write]\nclass = 'R2'");
    let (page, agent) = (Page::open(&rig), rig.agent());
    for lines in [20, 100_000] {
        let (mut appears, mut wakes) = (Vec::new(), Vec::new());
        for round in 0..20 {
            let call = json!({ "tool": "fs_write", "args": { "path": "a", "content": format!("line {round}\n").repeat(lines) } });
            let seen = format!("?seen={}", page.pulse("")["version"].as_str().unwrap());
            std::thread::scope(|scope| {
                let started = Instant::now();
                let waiting = scope.spawn(|| {
                    let asked: Value = agent.0.post("/v1/proposals", &call).unwrap();
                    let path = format!("/v1/proposals/{}?wait=30", asked["id"].as_str().unwrap());
                    assert_eq!(agent.0.get::<Value>(&path).unwrap()["verdict"], "granted");
                });
                let id = page.pulse(&seen)["pending"][0][0].as_str().unwrap().to_owned();
                let card = page.get(&format!("card?id={id}"));
                appears.push(started.elapsed());
                let digest = card.split_once("digest&quot;:&quot;").unwrap().1.split_at(64).0;
                let started = Instant::now();
                page.send("POST", "act", json!({ "action": "approve", "id": id, "digest": digest }).to_string());
                waiting.join().unwrap();
                wakes.push(started.elapsed());
            });
        }
        report(
            &format!("from a proposal of {lines} lines to its card"),
            format!("{:.1?}", median(appears)),
            "at most 100 ms",
        );
        report("from the decision to the agent's grant", format!("{:.1?}", median(wakes)), "at most 100 ms");
    }
}
