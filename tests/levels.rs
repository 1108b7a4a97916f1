//! Workspaces that cannot have the overlay level, and what the person and the agent are told of the copy level.

use std::os::unix::fs::{MetadataExt, chown};

use crate::support::*;

const TEAM: u32 = 4242;

fn call(script: &str) -> String {
    let arguments = json!({ "name": "shell", "args": [script] });
    format!(r#""$0" --json call command_run '{arguments}' >> ../answers || :"#)
}

/// Runs steps in a shell that `wrapper` starts, beside a broker. Gives their output, and each call's answer.
fn with_broker(world: &World, wrapper: &[&str], before: &str, steps: &[String]) -> (String, Vec<Value>) {
    let script = format!(
        r#"{before}
        "$0" serve --listen 127.0.0.1:0 2>/dev/null & trap "kill $!; wait" EXIT
        until "$0" call fs_list '{{}}' > /dev/null 2>&1; do kill -0 $!; sleep 0.05; done
        {}"#,
        steps.join("\n")
    );
    let mut shell = world.program(wrapper[0]);
    let ran = Ran::from(shell.args(&wrapper[1..]).args(["sh", "-ec", &script]).arg(binary()).output().unwrap());
    let output = ran.ok();
    let answers = std::fs::read(world.at("answers")).unwrap();
    (output, serde_json::Deserializer::from_slice(&answers).into_iter().map(Result::unwrap).collect())
}

fn outcomes(answers: &[Value]) -> Vec<String> {
    answers
        .iter()
        .map(|answer| format!("{} {}", text(&answer["status"]), text(&answer["receipt"]["sandbox"])))
        .collect()
}

#[test]
#[ignore = "gives files away, so it needs root; .ci/run runs it"]
fn files_that_a_group_shares_can_be_changed_and_keep_their_group() {
    let world = World::stopped();
    world
        .sh("mkdir team; for f in team/mine team/theirs left-by-root; do echo old > $f; done; chown -R 65534:65534 ..");
    chown(world.ws("left-by-root"), Some(0), Some(0)).unwrap();
    world.sh("mv team ..; chown 1:4242 ../team/theirs; chgrp 4242 ../team ../team/mine; chmod -R g+w ../team; chmod g+s ../team");
    let steps = [
        call("cat left-by-root"),
        "mv ../team .".into(),
        call("cd team; echo new | tee -a mine theirs made; mkdir sub; echo new > sub/made"),
        r#""$0" doctor | grep workspace; mv team .."#.into(),
        call("true"),
        r#""$0" doctor | grep -c "copy level" || :"#.into(),
    ];
    let user = ["setpriv", "--reuid=65534", "--regid=65534", "--groups=4242"];
    let (output, answers) = with_broker(&world, &user, "", &steps);
    assert_eq!(outcomes(&answers), ["succeeded overlay", "succeeded copy", "succeeded overlay"], "{answers:?}");
    assert!(output.contains("since team has another owner or group") && output.ends_with("\n0\n"), "{output}");
    assert_eq!(world.sh("cd ../team; cat mine theirs made"), "old\nnew\nold\nnew\nnew\n");
    for name in ["mine", "theirs", "made", "sub", "sub/made"] {
        assert_eq!(world.at("team").join(name).metadata().unwrap().gid(), TEAM, "{name}");
    }
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn what_is_mounted_in_a_workspace_can_be_changed_and_its_mount_point_stays() {
    let world = World::stopped();
    world.sh("mkdir ../data data node_modules; echo old | tee ../data/file ../single; touch single");
    let mounts = "mount --bind ../data data; mount --bind ../single single; mount -t tmpfs none node_modules
        echo old > node_modules/package";
    let steps = [
        call("cat single data/file > seen; echo new >> data/file; mv README.md data"),
        call("rm -rf node_modules; echo new > single; echo new > other"),
        r#"ls -A node_modules; "$0" doctor | grep -o "copy level in .*""#.into(),
    ];
    let (output, answers) = with_broker(&world, &["unshare", "-Urm"], mounts, &steps);
    assert_eq!(outcomes(&answers), ["succeeded copy"; 2], "{answers:?}");
    assert!(output.starts_with("copy level in") && output.contains("mounted at data"), "{output}");
    assert_eq!(world.sh("cat seen ../data/* ../single other"), "old\nold\nhello\nold\nnew\nold\nnew\n");
    assert_eq!(answers[1]["result"]["withheld"].to_string().matches("mount point").count(), 2, "{}", answers[1]);
}

#[test]
fn what_cannot_work_at_the_copy_level_is_named_with_a_cure_that_works() {
    at_each_level("", |world, level| {
        let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let python = |code: &str| format!("python3 -c 'import os; from socket import *; {code}'");
        let bind = |port: u16| python(&format!("socket().bind((\"127.0.0.1\", {port}))"));
        let udp = "udp = socket(AF_INET, SOCK_DGRAM); udp.bind((\"\", 0)); udp.connect(udp.getsockname())";
        let send = |how: &str| format!("echo udp; {}", python(&format!("{udp}; udp.{how}")));
        let unix = |kind: &str| python(&format!("socket(AF_UNIX, {kind})"));
        let agent = world.agent();
        for (script, advice, cure) in [
            ("mktemp -p /tmp".into(), "$TMPDIR", "mktemp -p $TMPDIR".into()),
            (bind(host.local_addr().unwrap().port()), "port 0", bind(0)),
            (send("send(b\"x\")"), "sendmsg", send("sendmsg([b\"x\"])")),
            (unix("SOCK_DGRAM"), "Unix streams", unix("SOCK_STREAM")),
        ] {
            let ran = agent.shell(&script);
            assert_eq!(ran["status"], if level == "copy" { "failed" } else { "succeeded" }, "{ran}");
            let notes = ran["result"]["notes"].to_string();
            assert_eq!(notes.contains(advice) && notes.contains("grantgate doctor"), level == "copy", "{ran}");
            agent.stdout(&cure);
        }
        let notes = |script: &str| agent.shell(script)["result"]["notes"].to_string();
        let dial = python(&format!("create_connection((\"127.0.0.1\", {}))", host.local_addr().unwrap().port()));
        let advice = notes(&dial);
        assert!(advice.contains("`background`") && advice.contains("`connect`"), "{advice}");
        assert!(notes("cat ../lib/file").contains("--read"));
    });
}

#[test]
fn init_tells_of_the_copy_level_once_with_the_step_to_the_overlay_level() {
    let said = |world: &World| {
        let ran = world.program(binary()).args(["init", "--client", "claude"]).output().unwrap();
        assert!(ran.status.success());
        String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap()
    };
    let restricted = said(&World::without_system_call(nix::libc::SYS_unshare));
    assert!(restricted.matches("copy level").count() == 1 && restricted.contains("apparmor_parser"), "{restricted}");
    let mut world = World::stopped();
    assert!(!said(&world).contains("level"));
    world.env.push(("GRANTGATE_SANDBOX".into(), "copy".into()));
    assert!(said(&world).contains("without that variable"));
}
