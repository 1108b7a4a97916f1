//! Commands that go on after their caller is answered: their output, their end, and the rights that they keep.

use crate::fetch::store_token;
use crate::support::web::{Page, Web};
use crate::support::{Caller, Value, World, at_each_level, eventually, expect, json, private_key, text};

/// A job that prints `up`, and then sleeps until it is woken.
fn sleeper(world: &World, agent: &Caller) -> String {
    sleeper_with(world, agent, json!({}))
}

fn sleeper_with(world: &World, agent: &Caller, mut args: Value) -> String {
    let before = world.sleepers();
    args["args"] = format!("echo up; {} 600", world.marked_sleep()).into();
    let id = agent.start_job_with(args);
    agent.await_output(&id, "up");
    eventually("it sleeps", || world.sleepers() > before);
    id
}

#[track_caller]
fn assert_cancelled(agent: &Caller, id: &str, why: &str) {
    let page = agent.await_end(id);
    assert!(page["error"]["code"] == "cancelled" && text(&page["notes"][0]).contains(why), "{page}");
}

fn output(agent: &Caller, args: Value) -> String {
    text(&agent.result("job_output", args)["output"]).into()
}

/// All that is unread, page by page.
fn rest(agent: &Caller, id: &Value) -> String {
    std::iter::repeat_with(|| output(agent, json!({ "id": id }))).take_while(|page| !page.is_empty()).collect()
}

#[test]
fn a_job_is_answered_at_its_start_and_stopped_gently_with_its_changes_applied() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let script = "trap 'echo bye; echo saved > state.txt; exit' TERM; echo ready; while :; do sleep 0.05; done";
        let answer = agent.call("command_run", json!({ "args": script, "background": true }));
        expect(&answer, "granted R1");
        assert_eq!(answer["result"], json!({ "id": answer["id"], "running": true, "urls": [] }));
        assert!(answer["stage"] == "running" && text(&answer["message"]).contains("job_output"), "{answer}");
        let id = text(&answer["id"]);

        let page = agent.await_output(id, "^ready$");
        assert_eq!(
            (&page["output"], &page["running"], &page["next_offset"]),
            (&json!("ready\n"), &json!(true), &json!(6))
        );
        let page = agent.stop_job(id);
        assert!(text(&page["output"]).contains("bye\n") && page["error"].is_null(), "{page}");
        assert_eq!(world.read("state.txt"), "saved\n");
        assert_eq!(agent.poll(&answer, 0)["status"], "succeeded");
        world.cli(&["undo", id]).ok();
        assert!(!world.exists("state.txt"));
    });
}

#[test]
fn a_job_that_cannot_start_fails_at_once_and_one_that_ends_gives_its_status() {
    at_each_level("[command.lost]\ndescription = \"x\"\nrun = [\"no-such-program\"]", |world, _| {
        let agent = world.agent();
        agent.fails("command_run", json!({ "name": "lost", "background": true }), "command_failed");
        let id = agent.start_job("echo out; sleep 0.2; echo err >&2; echo made > made.txt; exit 3");
        let page = agent.await_end(&id);
        assert_eq!((&page["output"], &page["exit_code"]), (&json!("out\nerr\n"), &json!(3)), "{page}");
        assert_eq!((&page["error"]["code"], world.read("made.txt").as_str()), (&json!("command_failed"), "made\n"));
        assert_eq!(agent.stop_job(&id)["exit_code"], 3);
    });
}

#[test]
fn a_repeat_under_a_key_gets_the_same_job_and_any_other_starts_one() {
    let world = World::with_policy("[tool.command_run]\nclass = \"R2\"");
    let agent = world.agent();
    let args = json!({ "args": format!("{} 600", world.marked_sleep()), "background": true });
    let request = json!({ "tool": "command_run", "args": args, "idempotency_key": "dev" });
    let asked = agent.post("/v1/calls", request.clone()).ok();
    world.approve(&asked);
    for _ in 0..2 {
        let answer = agent.post("/v1/calls", request.clone()).ok();
        assert_eq!((&answer["result"]["id"], &answer["stage"]), (&asked["id"], &json!("running")), "{answer}");
    }
    let second = agent.propose("command_run", &args);
    world.approve(&second);
    let answer = agent.execute(&agent.poll(&second, 0)["grant"], "command_run", &args).ok();
    assert!(answer["result"]["id"] == second["id"] && second["id"] != asked["id"], "{answer}");
    eventually("both run", || world.sleepers() == 2);
    assert_eq!(world.cli(&["jobs", "--json"]).json().as_array().unwrap().len(), 2);
}

#[test]
fn a_pattern_is_found_despite_colours_and_across_reads_and_only_once() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let pause = format!("{} 600 2>&-", world.marked_sleep());
        let script = format!(
            r"exec 2>&-; printf '\033[32mLocal\033[0m: htt'; {pause}; printf 'p://x:\033[1m80\033[22m/\r\n'; seq 30000; echo end; {pause}"
        );
        let id = agent.start_job(&script);
        agent.await_output(&id, "Local: htt");
        eventually("it pauses", || world.sleepers() == 1);
        world.wake_sleepers();
        assert!(text(&agent.await_output(&id, "Local: http://x:80/$")["output"]).starts_with("p://x"));

        let page = agent.await_output(&id, "^end$");
        assert!(
            text(&page["output"]).ends_with("30000\nend\n") && text(&page["notes"][0]).contains("pass offset="),
            "{page}"
        );
        let again = agent.result("job_output", json!({ "id": id, "until": "end", "wait_s": 0 }));
        assert_eq!((&again["matched"], &again["output"]), (&json!(false), &json!("")));
        assert_eq!(output(&agent, json!({ "id": id, "offset": -4 })), "end\n");
        agent.fails("job_output", json!({ "id": id, "offset": 1 << 30 }), "invalid_arguments");
        expect(&agent.call("job_output", json!({ "id": id, "until": "(" })), "denied");
    });
}

#[test]
fn the_middle_of_a_finished_commands_output_can_be_paged_up_to_the_limit() {
    at_each_level("[limits]\nlog_mib = 1", |world, _| {
        let agent = world.agent();
        let ran = agent.shell("seq 40000; printf 'é%.0s' $(seq 30000); pwd");
        assert!(
            text(&ran["result"]["notes"][0]).contains(&format!("job_output with id {}", text(&ran["id"]))),
            "{ran}"
        );
        let numbers = |last: u32| (1..=last).map(|number| format!("{number}\n")).collect::<String>();
        assert!(
            rest(&agent, &ran["id"])
                == format!("{}{}{}\n", numbers(40000), "é".repeat(30000), world.at("ws").display())
        );

        let ran = agent.shell("seq 400000");
        let first = agent.result("job_output", json!({ "id": ran["id"] }));
        assert!(first["notes"].to_string().contains("log_mib"), "{}", first["notes"]);
        let kept = text(&first["output"]).to_owned() + &rest(&agent, &ran["id"]);
        assert!(kept.len() == 1 << 20 && numbers(400_000).ends_with(&kept));
    });
}

#[test]
fn no_offset_and_no_pause_lets_a_key_be_read_in_pieces() {
    at_each_level("", |world, _| {
        let body = "Zq7Rk2Vx9Lm4Tb8Wn3Hc6Yd1Pf5Gs0Ja7Ke2";
        let line = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC";
        world.write("notes.txt", format!("ghp_{body}\n"));
        world.write("key.txt", private_key());
        world.commit("keys");
        let agent = world.agent();
        let pause = format!("{} 600", world.marked_sleep());
        let id = agent.start_job(&format!(
            "exec 2>&-; head -c 24 notes.txt; {pause}; tail -c +25 notes.txt; head -c 45 key.txt; {pause} 1; tail -c +46 key.txt"
        ));
        let mut read = String::new();
        for before_pause in ["", "BEGIN"] {
            if !before_pause.is_empty() {
                read += text(&agent.await_output(&id, before_pause)["output"]);
            }
            eventually("it pauses", || world.sleepers() == 1);
            read += &rest(&agent, &json!(id));
            world.wake_sleepers();
        }
        read += text(&agent.await_end(&id)["output"]);
        assert_eq!(read.len(), 41 + private_key().len(), "{read}");
        read += &output(&agent, json!({ "id": id, "offset": 20 }));
        for piece in [&body[..12], &body[24..], &line[..12], &line[20..]] {
            assert!(!read.contains(piece), "{read}");
        }
    });
}

#[test]
fn what_a_running_command_printed_after_a_secret_came_into_sight_never_leaves() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let script = "echo before; while ! cat secrets.pem 2>/dev/null; do sleep 0.01; done; sleep 600";
        let answer =
            agent.post("/v1/calls", json!({ "tool": "command_run", "args": { "args": script }, "patience_s": 0 })).ok();
        let id = text(&answer["id"]);
        agent.result("job_output", json!({ "id": id, "offset": 0, "until": "before" }));
        world.write("secrets.pem", "swordfish\n".to_owned() + &private_key());
        let page = agent.result("job_output", json!({ "id": id, "offset": 0, "until": "swordfish", "wait_s": 1 }));
        assert_eq!(page["output"], "before\n", "{page}");
        agent.stop_job(id);
        assert_eq!(output(&agent, json!({ "id": id, "offset": 0 })), "before\n");
    });
}

#[test]
fn only_its_own_session_follows_a_job_and_a_role_that_runs_commands_can() {
    let world = World::with_policy("[role.runner]\ntools = [\"command_run\"]");
    let (agent, other) = (world.session(json!({ "role": "runner" })), world.agent());
    let id = sleeper(&world, &agent);
    for tool in ["job_output", "job_stop"] {
        other.fails(tool, json!({ "id": id }), "not_found");
        expect(&world.session(json!({ "role": "reviewer" })).call(tool, json!({ "id": id })), "denied R0");
    }
    assert_eq!(world.sleepers(), 1);
    agent.stop_job(&id);
    assert_eq!(world.sleepers(), 0);
}

#[test]
fn jobs_are_limited_in_number_and_in_lifetime() {
    let world = World::with_policy("[limits]\njobs_per_session = 1\njobs = 2\njob_seconds = 300");
    let agents = [world.agent(), world.agent(), world.agent()];
    let job = json!({ "args": "true", "background": true });
    let id = sleeper(&world, &agents[0]);
    assert!(agents[0].fails("command_run", job.clone(), "limit_reached").contains(&id));
    assert_eq!(agents[0].stdout("echo still"), "still\n");
    sleeper(&world, &agents[1]);
    assert!(agents[2].fails("command_run", job, "limit_reached").contains("limits.jobs "));
    agents[0].stop_job(&id);

    expect(&agents[2].call("command_run", json!({ "args": "true", "background": true, "timeout_s": 301 })), "denied");
    let id = agents[2].start_job_with(json!({ "args": "echo kept > kept.txt; sleep 600", "timeout_s": 1 }));
    assert_eq!(agents[2].await_end(&id)["error"]["code"], "timed_out");
    assert_eq!(world.read("kept.txt"), "kept\n");
}

#[test]
fn tests_that_were_stopped_have_not_passed() {
    let world = World::with_policy("[command.check]\ndescription = \"x\"\nrun = [\"sleep\", \"600\"]\ntests = ''");
    let agent = world.agent();
    let id = agent.start_job_with(json!({ "name": "check" }));
    assert!(agent.stop_job(&id)["tests_passed"].is_null());
}

#[test]
fn a_command_that_outlasts_its_client_becomes_a_job_and_progress_shows_its_last_line() {
    at_each_level("", |world, _| {
        let mut mcp = world.mcp(&["--patience", "5"]);
        let script = format!(
            r"echo one; printf '\033[1m10%%\r50%%\033[0m\n'; {} 600; echo two > two.txt; echo two",
            world.marked_sleep()
        );
        let call = mcp.begin("command_run", json!({ "args": script }));
        mcp.receive(|message| message["params"]["message"] == "50%");
        let said = mcp.finish(call).unwrap();
        assert!(said.contains("goes on as the job") && said.contains("one\n"), "{said}");
        let id = world.cli(&["jobs", "--json"]).json()[0]["id"].take();
        world.wake_sleepers();
        let said = mcp.call("job_output", json!({ "id": id, "wait_s": 60 })).unwrap();
        assert!(said.contains("ended with status 0") && said.contains("\ntwo") && !said.contains("one\n"), "{said}");
        assert_eq!(world.read("two.txt"), "two\n");
    });
}

#[test]
fn a_hold_a_new_policy_and_the_sessions_end_each_end_a_job() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let id = sleeper(world, &agent);
        world.cli(&["hold", "--reason", "look"]).ok();
        assert_cancelled(&agent, &id, "a hold");
        assert_eq!((world.sleepers(), output(&agent, json!({ "id": id, "offset": 0 })).as_str()), (0, "up\n"));
        agent.stop_job(&id);
        world.cli(&["resume"]).ok();

        let id = sleeper(world, &agent);
        world.set_policy("[limits]\njobs = 3");
        world.cli(&["policy", "activate", "../policy", "--yes"]).ok();
        assert_cancelled(&agent, &id, "a new policy");

        sleeper(world, &agent);
        world.cli(&["session", "end", &agent.session]).ok();
        eventually("no process is left", || world.sleepers() == 0);
    });
}

#[test]
fn a_rise_of_the_label_ends_the_familys_jobs_and_its_commands_that_have_network() {
    let web = Web::http(|_| Page::new(200, ""));
    at_each_level(&Web::policy(&[&web]), |world, _| {
        world.write("confidential/plan.txt", "the plan");
        world.cli(&["mandate", "add", "--download", &web.host]).ok();
        let (agent, other) = (world.agent(), world.agent());
        let (id, others) = (sleeper(world, &agent), sleeper(world, &other));
        let (caller, args) =
            (agent.clone(), json!({ "args": format!("{} 600", world.marked_sleep()), "hosts": web.host }));
        let download = std::thread::spawn(move || caller.fails("command_run", args, "cancelled"));
        eventually("all three run", || world.sleepers() == 3);

        let child = world.session(json!({ "parent": agent.session }));
        child.done("fs_read", json!({ "path": "confidential/plan.txt" }));
        assert_cancelled(&agent, &id, "label has risen");
        assert!(download.join().unwrap().contains("label has risen"));
        assert_eq!(
            (world.sleepers(), &other.result("job_output", json!({ "id": others }))["running"]),
            (1, &json!(true))
        );

        let id = sleeper(world, &agent);
        agent.done("fs_read", json!({ "path": "confidential/plan.txt" }));
        assert!(agent.stop_job(&id)["error"].is_null());
    });
}

#[test]
fn a_job_ends_with_the_mandate_or_the_secret_that_it_uses() {
    let web = Web::https(|_| Page::new(200, ""));
    let world = World::with_policy(&Web::policy(&[&web]));
    let (agent, hosts) = (world.agent(), json!({ "hosts": web.host }));
    let cover =
        |more: &[&str]| world.cli(&[&["mandate", "add", "--download", &web.host, "--json"], more].concat()).json();
    let plain = sleeper(&world, &agent);

    let mandate = cover(&[]);
    let id = sleeper_with(&world, &agent, hosts.clone());
    world.cli(&["mandate", "revoke", text(&mandate["id"])]).ok();
    assert_cancelled(&agent, &id, "the mandate m1");

    cover(&["--for", "4s"]);
    let id = agent.start_job_with(json!({ "args": "sleep 600", "hosts": web.host }));
    assert_cancelled(&agent, &id, "the mandate m2");

    cover(&["--uses", "1"]);
    store_token(&world, &web);
    let id = sleeper_with(&world, &agent, hosts);
    world.cli(&["secret", "remove", "token"]).ok();
    assert_cancelled(&agent, &id, "the stored secret `token`");
    assert!(agent.stop_job(&plain)["error"].is_null());
}

#[test]
fn after_a_stop_or_a_crash_no_process_is_left_and_job_output_says_what_happened() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let id = sleeper(world, &agent);
        world.stop();
        assert_eq!(world.sleepers(), 0);
        world.start();
        assert_cancelled(&agent, &id, "the broker was stopped");

        let id = sleeper(world, &agent);
        world.crash_and_restart();
        eventually("no process is left", || world.sleepers() == 0);
        assert!(text(&agent.await_end(&id)["notes"][0]).contains("the broker stopped while it ran"));
        assert_eq!(agent.poll(&json!({ "id": id }), 0)["stage"], "unknown");
        world.agent().fails("job_output", json!({ "id": id }), "not_found");
    });
}

#[test]
fn the_person_lists_and_ends_jobs() {
    let world = World::new();
    assert!(world.cli(&["jobs"]).ok().contains("No job"));
    let script = format!("echo made > made.txt; {} 600", world.marked_sleep());
    let started = world
        .cli(&["call", "command_run", &json!({ "args": script, "background": true }).to_string(), "--json"])
        .json();
    let id = text(&started["id"]);
    eventually("it sleeps", || world.sleepers() == 1);
    let listed = world.cli(&["jobs"]).ok();
    assert!(listed.starts_with(&format!("{id}  s1")) && listed.contains("shell: echo made"), "{listed}");
    world.cli(&["undo", id]).fails_with("grantgate jobs stop");

    world.cli(&["jobs", "stop", id]).ok();
    assert_eq!((world.sleepers(), world.read("made.txt").as_str()), (0, "made\n"));
    world.cli(&["jobs", "stop", id]).fails_with("no job");
    assert!(
        world.cli(&["call", "job_output", &json!({ "id": id }).to_string()]).ok().contains("The person stopped it")
    );
    assert!(world.cli(&["diff", id]).ok().contains("+made"));
    assert!(world.cli(&["log", "--path", "made.txt"]).ok().starts_with(id));
}

/// A job that has landed `a.txt` twice and `b.txt` once, each as a part of its own, and sleeps.
fn job_with_parts(world: &World, agent: &Caller) -> String {
    let pause = format!("{} 600", world.marked_sleep());
    let id = agent.start_job(&format!("echo 1 > a.txt; {pause}; echo 2 > a.txt; {pause}; echo b > b.txt; {pause}"));
    for (file, content) in [("a.txt", "1\n"), ("a.txt", "2\n"), ("b.txt", "b\n")] {
        eventually("it lands, and pauses", || {
            world.exists(file) && world.read(file) == content && world.sleepers() == 1
        });
        if file == "a.txt" {
            world.wake_sleepers();
        }
    }
    id
}

#[test]
fn undo_diff_log_and_rewind_cover_all_of_a_jobs_parts() {
    at_each_level("", |world, _| {
        let (agent, before) = (world.agent(), world.snapshot());
        let id = job_with_parts(world, &agent);
        for _running_and_ended in 0..2 {
            let diff = world.cli(&["diff", &id]).ok();
            assert!(diff.contains("+2") && diff.contains("+b") && !diff.contains("\n+1"), "{diff}");
            assert!(world.cli(&["log", "--path", "a.txt"]).ok().contains(&format!("{id} ")));
            assert!(world.cli(&["explain", &id]).ok().contains("came in parts"));
            agent.stop_job(&id);
        }
        let undone = world.cli(&["undo", &id, "--json"]).json();
        assert_eq!((world.snapshot(), &undone["targets"]), (before.clone(), &json!([id])));

        let id = job_with_parts(world, &agent);
        world.cli(&["rewind", &id, "--yes"]).ok();
        assert_cancelled(&agent, &id, "rewound");
        assert_eq!(world.snapshot(), before);

        let agent = world.agent();
        agent.stop_job(&job_with_parts(world, &agent));
        let summary = world.host().post(&format!("/v1/sessions/{}/end", agent.session), json!({})).ok();
        assert_eq!(summary["changes"].as_array().unwrap().len(), 3, "{summary}");
    });
}

#[test]
fn several_parts_of_a_job_wait_at_once_and_each_is_decided_alone_after_a_restart() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let steps = ["one", "two"]
            .map(|name| format!("echo on: push > .github/workflows/{name}.yml; {} 600", world.marked_sleep()));
        agent.start_job(&format!("mkdir -p .github/workflows; {}", steps.join("; ")));
        let pending = |world: &World| world.operator().get("/v1/log?stage=pending").ok().as_array().unwrap().clone();
        eventually("one part waits", || pending(world).len() == 1 && world.sleepers() == 1);
        world.wake_sleepers();
        eventually("two parts wait", || pending(world).len() == 2);

        world.crash_and_restart();
        let [second, first] = pending(world).try_into().unwrap();
        world.cli(&["deny", text(&first["id"])]).ok();
        world.cli(&["approve", text(&second["id"]), "--confirm", text(&second["targets"][0])]).ok();
        assert!(world.exists(".github/workflows/two.yml") && !world.exists(".github/workflows/one.yml"));
        assert_eq!(std::fs::read_dir(world.home("held")).unwrap().count(), 0);
    });
}
