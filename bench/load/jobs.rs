//! Jobs, and `connect` to a real PostgreSQL. Each at both sandbox levels.

use std::process::Command;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::measure::{median, ratio, report};
use crate::postgres::Postgres;
use crate::rig::{Agent, LEVELS, Rig};

const FILES: usize = 30_000;
const IDLE: Duration = Duration::from_secs(5);
/// As an agent leaves while its model thinks.
const PAUSE: Duration = Duration::from_millis(200);

/// At each file event in `src`, prints what `src/app.js` holds, and the time. 0x82 is IN_MODIFY and IN_MOVED_TO.
const WATCHER: &str = r#"python3 -uc "
import ctypes, os, time
libc = ctypes.CDLL(None)
events = libc.inotify_init()
libc.inotify_add_watch(events, b'src', 0x82)
print('ready')
while os.read(events, 65536): print(open('src/app.js').read().strip(), time.time_ns(), 'end')
""#;

pub fn run() {
    for (sources, kind) in [(FILES / 30, "mostly node_modules"), (FILES, "all source")] {
        let mut rig = project(sources);
        for level in LEVELS {
            rig.restart_at(level);
            let agent = rig.agent();
            // The first command of all indexes the workspace, and at the copy level copies it: `large` measures that.
            agent.call("command_run", &json!({ "name": "shell", "args": ["true"] }));
            start(&agent, &format!("{level}: a job's start, {FILES} files, {kind}"));
            if sources == FILES {
                let job = agent.start_job(WATCHER);
                output_until(&agent, &job, "ready");
                edits(&rig, &agent, &job, level);
                idle(&rig, &agent, &job, level);
            }
        }
    }
}

fn project(sources: usize) -> Rig {
    let rig = Rig::start("");
    rig.fill(sources);
    for n in 0..FILES - sources {
        rig.write(&format!("node_modules/package{}/lib/file{n}.js", n / 20), "export default 1;\n".repeat(10 + n % 50));
    }
    rig.write("src/app.js", "0\n");
    rig.write(".gitignore", "node_modules\n");
    rig.commit();
    rig.write(".env", "TOKEN=secret\n");
    rig
}

fn output_until(agent: &Agent, job: &Value, pattern: &str) -> String {
    let result = agent.call("job_output", &json!({ "id": job, "until": pattern }));
    result["output"].as_str().unwrap().into()
}

fn stop(agent: &Agent, job: &Value) {
    agent.call("job_stop", &json!({ "id": job }));
}

/// From the call until the job's first line has been read. No other job runs, so each makes its view anew.
fn start(agent: &Agent, what: &str) {
    let once = |_| {
        std::thread::sleep(PAUSE);
        let started = Instant::now();
        let job = agent.start_job("echo ready; sleep 600");
        assert!(output_until(agent, &job, "ready").contains("ready"));
        let time = started.elapsed();
        stop(agent, &job);
        time
    };
    let times: Vec<_> = (0..5).map(once).collect();
    let first = times[0];
    report(what, format!("{:.1?}  (the first {first:.1?})", median(times)), "at most 1 s");
}

/// From just before the edit until the job has had a file event and read the new text.
fn edits(rig: &Rig, agent: &Agent, job: &Value, level: &str) {
    let by_agent = |text: &str| drop(agent.call("fs_write", &json!({ "path": "src/app.js", "content": text })));
    let by_person = |text: &str| rig.write("src/app.js", text);
    agent.call("fs_read", &json!({ "path": "src/app.js" }));
    for (who, edit) in [("agent", &by_agent as &dyn Fn(&str)), ("person", &by_person)] {
        let once = |n| {
            std::thread::sleep(PAUSE);
            let (word, started) = (format!("{level}-{who}-{n}"), SystemTime::now());
            edit(&format!("{word}\n"));
            let output = output_until(agent, job, &format!("{word} [0-9]+ end"));
            let seen = output.split_whitespace().skip_while(|other| *other != word).nth(1).expect(&output);
            (UNIX_EPOCH + Duration::from_nanos(seen.parse().unwrap())).duration_since(started).unwrap()
        };
        let times: Vec<_> = (0..20).map(once).collect();
        let worst = times.iter().max().copied().unwrap();
        let figure = format!("{:.1?}  (at worst {worst:.1?})", median(times));
        report(&format!("{level}: the {who}'s edit, until a job sees it"), figure, "at most 100 ms");
    }
}

/// The broker has upkeep of its own, so this is set against the same time with no job.
fn idle(rig: &Rig, agent: &Agent, job: &Value, level: &str) {
    let used = || {
        std::thread::sleep(Duration::from_secs(3));
        let before = rig.cpu_time();
        std::thread::sleep(IDLE);
        rig.cpu_time().saturating_sub(before)
    };
    let with_job = used();
    stop(agent, job);
    let figure = format!("{with_job:.1?}  ({:.1?} with no job)", used());
    report(&format!("{level}: the broker's CPU in {IDLE:?}, with an idle job"), figure, "no more than with none");
}

pub fn queries() {
    let postgres = Postgres::start();
    postgres.query("create table notes as select id, md5(id::text) as body from generate_series(1, 1000) id");
    postgres.query("alter table notes add primary key (id)");
    let service = format!("localhost:{}", postgres.port);
    let mut rig = Rig::start("");
    rig.write("least.sql", "select 1;\n");
    rig.write("row.sql", "select body from notes where id = 500;\n");
    rig.run(&["grantgate", "mandate", "add", "--connect", &service]);
    for level in LEVELS {
        rig.restart_at(level);
        let agent = rig.agent();
        for (file, query) in [("least.sql", "`select 1`"), ("row.sql", "a row by its key")] {
            let script = format!("pgbench -n -t 2000 -f {file} {}", postgres.url());
            let (mut through, mut direct) = (Vec::new(), Vec::new());
            for _ in 0..10 {
                let ran = agent.call("command_run", &json!({ "name": "shell", "args": [script], "connect": service }));
                through.push(latency(ran["stdout"].as_str().unwrap()));
                let ran = Command::new("bash").args(["-c", &script]).current_dir(rig.ws("")).output().unwrap();
                direct.push(latency(&String::from_utf8_lossy(&ran.stdout)));
            }
            let what = format!("{level}: {query}, against direct");
            ratio(&what, median(through), median(direct), "at most 2.5x");
        }
    }
}

/// The time of one query in pgbench's report, which leaves out that of connecting.
fn latency(report: &str) -> Duration {
    let rate = report.lines().find_map(|line| line.strip_prefix("tps = ")?.split(' ').next()).expect(report);
    Duration::from_secs(1).div_f64(rate.parse().unwrap())
}
