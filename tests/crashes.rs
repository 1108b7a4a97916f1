//! `kill -9` at random moments, under every kind of work at once.
//!
//! `GRANTGATE_TEST_ROUNDS=1000 cargo test --test all crashes` makes the long run.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::support::smtp::Sink;
use crate::support::*;

const POLICY: &str = "
[limits]
pending_per_session = 100_000
pending = 100_000
[[mandate]]
tool = 'mail_send'
targets = ['*@covered.test']
[[contact]]
match = ['*@asked.test']
[budget.mails]
sum = 'calls'
limit = 1e9
[budget.outward-calls]
sum = 'calls'
limit = 1e9
";
const SET: [&str; 4] = ["set/a", "set/b", "set/c", "set/d"];

#[derive(Default)]
struct Work {
    next: AtomicUsize,
    /// The stage that each answered call was told it had.
    answered: Mutex<BTreeMap<String, Value>>,
}

/// Absent once the broker is gone.
fn post(caller: &Caller, path: &str, body: &Value) -> Option<Value> {
    serde_json::from_str(&caller.try_send("POST", path, &[], &body.to_string())?.text).ok()
}

impl Work {
    fn call(&self, agent: &Caller, request: &Value) -> Option<Value> {
        let answer = post(agent, "/v1/calls", request)?;
        if answer["status"].is_string() {
            self.answered.lock().unwrap().insert(text(&answer["id"]).into(), answer["stage"].clone());
        }
        Some(answer)
    }

    /// One piece of work of one kind. A mail that got no answer is tried again, as an agent would.
    fn step(&self, kind: usize, agent: &Caller, operator: &Caller, unanswered: &mut Option<Value>) -> Option<()> {
        let number = self.next.fetch_add(1, Relaxed);
        let mail = |domain| {
            let args = json!({ "to": format!("m{number}@{domain}"), "subject": "", "body": "" });
            json!({ "tool": "mail_send", "args": args, "idempotency_key": number.to_string() })
        };
        let script = format!("for file in {}; do echo {number} > $file; done", SET.join(" "));
        let request = unanswered.take().unwrap_or_else(|| match kind {
            0 => json!({ "tool": "fs_read", "args": { "path": "README.md" } }),
            1 => json!({ "tool": "fs_write", "args": { "path": format!("files/{number}"), "content": "whole" } }),
            2 => json!({ "tool": "command_run", "args": { "name": "shell", "args": script } }),
            3 => mail("covered.test"),
            _ => mail("asked.test"),
        });
        *unanswered = (kind > 2).then(|| request.clone());
        let answer = self.call(agent, &request)?;
        if answer["verdict"] == "pending" {
            post(operator, &format!("/v1/proposals/{}/approve", text(&answer["id"])), &json!({}))?;
            self.call(agent, &request)?;
        }
        *unanswered = None;
        Some(())
    }
}

fn whole_log(world: &World) -> Vec<Value> {
    let (operator, mut log) = (world.operator(), Vec::<Value>::new());
    loop {
        let before = log.last().map(|oldest| format!("&before={}", text(&oldest["id"]))).unwrap_or_default();
        let Value::Array(page) = operator.get(&format!("/v1/log?limit=1000{before}")).ok() else { panic!() };
        if page.is_empty() {
            return log;
        }
        log.extend(page);
    }
}

#[test]
fn no_crash_repeats_hides_loses_or_halves_anything() {
    let sink = Sink::start();
    let mut world = World::with_policy(&(sink.policy() + POLICY));
    SET.iter().for_each(|file| world.write(file, "start"));
    std::fs::create_dir(world.ws("files")).unwrap();
    let (work, operator) = (Work::default(), world.operator());
    let mut workers: Vec<_> = (0..5).map(|kind| (kind, world.agent(), None)).collect();
    for round in 0..rounds(25) {
        let is_over = AtomicBool::new(false);
        let have_worked = Mutex::new(std::collections::BTreeSet::new());
        std::thread::scope(|scope| {
            for (kind, agent, unanswered) in &mut workers {
                scope.spawn(|| {
                    while !is_over.load(Relaxed) {
                        if work.step(*kind, agent, &operator, unanswered).is_none() {
                            return;
                        }
                        have_worked.lock().unwrap().insert(*kind);
                    }
                });
            }
            // On a busy machine, every kill could come before the first call has ended.
            if round % 8 == 7 {
                eventually("each kind of work has been done", || have_worked.lock().unwrap().len() == 5);
            }
            std::thread::sleep(Duration::from_micros(round * 7919 * 13 % 160_000));
            world.signal(Signal::SIGKILL);
            is_over.store(true, Relaxed);
        });
        world.start();
        assert!(SET.iter().all(|file| world.read(file) == world.read(SET[0])), "half a change in round {round}");
    }

    let log = whole_log(&world);
    let by_id: BTreeMap<_, _> = log.iter().map(|call| (text(&call["id"]), &call["stage"])).collect();
    let answered = work.answered.lock().unwrap();
    for (id, stage) in answered.iter() {
        assert_eq!(by_id.get(id.as_str()), Some(&stage), "the answer to {id} was lost");
    }
    let at = |tool: &'static str, stage: &'static str| {
        log.iter()
            .filter(move |call| call["tool"] == tool && call["stage"] == stage)
            .map(|call| text(&call["targets"][0]).to_owned())
    };
    let mut received: Vec<_> = sink.mails().into_iter().flat_map(|mail| mail.recipients).collect();
    received.sort();
    assert!(received.windows(2).all(|pair| pair[0] != pair[1]), "a mail went twice");
    assert!(
        at("mail_send", "succeeded").all(|to| received.binary_search(&to).is_ok()),
        "a mail that succeeded never came"
    );
    let recorded: std::collections::BTreeSet<_> =
        at("mail_send", "succeeded").chain(at("mail_send", "unknown")).collect();
    assert!(received.iter().all(|to| recorded.contains(to)), "a mail went with no record");
    let mut written: Vec<_> = at("fs_write", "succeeded").map(|path| path + ":whole\n").collect();
    written.sort();
    assert_eq!(world.sh("grep -r '' files | LC_ALL=C sort"), written.concat());
    assert_eq!(world.sh("ls -A set | wc -l"), "4\n");
    assert!(!received.is_empty() && !written.is_empty() && log.iter().any(|call| call["stage"] == "unknown"));
    assert!(log.iter().all(|call| call["stage"] != "running"));
    world.cli(&["audit", "verify"]).ok();
    eprintln!("{} calls, {} answered, {} mails", log.len(), answered.len(), received.len());
}
