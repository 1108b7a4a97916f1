//! Watchers stand in for walks: what they report must be all that a walk would find, within the kernel's limits
//! and past them.

use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use proptest::prelude::*;
use proptest::strategy::ValueTree;

use crate::support::*;

/// Every name, kind, mode and content that a command and the person both see.
const LISTING: &str = r"find . \( -name .git -o -name '.env*' -o -name '*.key' \) -prune -o -printf '%p %y %m %l\n' \
                        -type f -exec cksum {} + | grep -v '^\. ' | LC_ALL=C sort";

/// `$1` and `$2` are paths, and `$3` is a number.
const ANYONES: &[&str] = &[
    "mkdir -p $(dirname $1); echo $3 > $1",
    "mkdir -p $(dirname $1); echo $3 > $1",
    "mkdir -p $1/new/deep; echo $3 > $1/new/deep/a",
    "echo $3 >> $1",
    "[ -f $1 ] && cp -p $1 $TMPDIR/time && tr 0-9 1-90 < $TMPDIR/time 1<> $1 && touch -r $TMPDIR/time $1",
    "[ -f $1 ] && ln $1 $TMPDIR/second && echo $3 >> $TMPDIR/second; rm $TMPDIR/second",
    "mv -T $1 $2",
    "mv -T $1 $TMPDIR/aside && { mv -T $2 $1; mv -T $TMPDIR/aside $2; }; rm -rf $TMPDIR/aside",
    "rm -r $1",
    "rm -r $1; mkdir $1",
    "[ -L $1 ] || chmod 755 $1",
    "[ -L $1 ] || chmod 700 $1",
    "rm -r $1; ln -s nowhere/$3 $1",
];
/// The one operation of those that no watcher on the workspace can see.
const THROUGH_A_SECOND_NAME: usize = 5;

const PERSONS: &[&str] = &[
    "echo $3 >> linked/one",
    "ln -f linked/one linked/two; echo $3 >> linked/two",
    "echo $3 >> ../outside",
    "echo $3 >> node_modules/lib/index.js",
    "echo TOKEN=secret-$3-secret > .env",
    "rm .env",
];

#[derive(Clone, Debug)]
enum Turn {
    Person(String),
    Lands(String),
    Held(String),
    Restart,
}

fn script(operations: Vec<&'static str>) -> impl Strategy<Value = String> {
    let path = || prop::collection::vec(prop::sample::select(&["a", "b"][..]), 1..4).prop_map(|names| names.join("/"));
    let step = (prop::sample::select(operations), path(), path(), 10..99);
    let step = step.prop_map(|(operation, one, other, number)| format!("set {one} {other} {number}; {operation}\n"));
    prop::collection::vec(step, 1..6).prop_map(|steps| format!("{{ {}}} 2> /dev/null; true", steps.concat()))
}

fn turns() -> impl Strategy<Value = Vec<Turn>> {
    let mut persons = [ANYONES, PERSONS].concat();
    persons.remove(THROUGH_A_SECOND_NAME);
    let turn = prop_oneof![
        8 => script(persons).prop_map(Turn::Person),
        6 => script(ANYONES.into()).prop_map(Turn::Lands),
        4 => script(ANYONES.into()).prop_map(Turn::Held),
        1 => Just(Turn::Restart),
    ];
    prop::collection::vec(turn, 25)
}

fn at_the_copy_level() -> World {
    let mut world = World::stopped();
    world.env.push(("GRANTGATE_SANDBOX".into(), "copy".into()));
    world
}

/// The broker gets a user namespace, which has limits of its own.
fn limit_watches(world: &mut World, watches: usize) {
    let script = format!("echo {watches} > /proc/sys/user/max_inotify_watches; exec \"$@\"");
    world.wrapper = ["unshare", "--map-root-user", "sh", "-ec", &script, "sh"].map(String::from).into();
}

/// The model is a plain folder in which everything that should land is done directly.
fn compare_with_a_plain_folder(cases: u32, make: impl Fn() -> World) {
    let mut runner = seeded(cases);
    // A case takes seconds, so a failing one is not shrunk.
    for _ in 0..runner.config().cases {
        let turns = turns().new_tree(&mut runner).unwrap().current();
        let mut world = make();
        world.sh("mkdir -p a/a a/b b linked node_modules/lib ../tmp ../plain; echo 10 > a/a/a; echo 11 > a/b/a
                  echo 12 > b/a; echo 13 > linked/one; echo 14 > node_modules/lib/index.js; echo 15 > ../outside
                  ln ../outside linked/out; cp -a ../outside ../ws ../plain");
        world.start();
        let directly = |world: &World, folder: &str, script: &str| {
            world.sh(&format!("set +e; TMPDIR={}; cd {folder}; {script}", world.at("tmp").display()))
        };
        for turn in &turns {
            eprintln!("{turn:?}");
            match turn {
                Turn::Person(script) => drop([".", "../plain/ws"].map(|folder| directly(&world, folder, script))),
                Turn::Lands(script) => {
                    directly(&world, "../plain/ws", script);
                    let agent = world.agent();
                    let held = agent.shell(script)["result"]["held"].take();
                    if !held.is_null() {
                        world.approve(&agent.poll(&held, 0));
                    }
                }
                Turn::Held(script) => {
                    let ran = world.agent().shell(&format!("{script}; ln -s /etc/passwd out"));
                    assert_eq!(ran["result"]["held"]["class"], "R3", "{ran}");
                    // The copy still holds the change when the next turn begins.
                    continue;
                }
                Turn::Restart => world.crash_and_restart(),
            }
            let expected = directly(&world, "../plain/ws", LISTING);
            assert_eq!(world.sh(LISTING), expected, "the workspace");
            let seen = world.agent().stdout(&format!("{LISTING}; ! grep -s secret .env && ls .env* 2> /dev/null; :"));
            let dotenv = if world.exists(".env") { ".env\n" } else { "" };
            assert_eq!(seen, expected + dotenv, "the copy");
        }
    }
}

#[test]
fn a_copy_stays_in_step_whatever_the_person_and_commands_do_in_turn() {
    compare_with_a_plain_folder(2, at_the_copy_level);
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn a_copy_stays_in_step_with_few_watches_or_none() {
    for watches in [0, 6, 20] {
        compare_with_a_plain_folder(1, || {
            let mut world = at_the_copy_level();
            limit_watches(&mut world, watches);
            world
        });
    }
}

/// Tells whether anyone opens a folder or its files.
struct Openings(Inotify);

impl Openings {
    fn of(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
        for folder in folders {
            inotify.add_watch(&folder, AddWatchFlags::IN_OPEN).unwrap();
        }
        Self(inotify)
    }

    /// The names of those opened since the last call. A folder itself has none.
    fn take(&self) -> Vec<String> {
        let events = std::iter::from_fn(|| self.0.read_events().ok()).flatten();
        events.map(|event| event.name.unwrap_or_default().into_string().unwrap()).collect()
    }

    fn take_files(&self) -> Vec<String> {
        self.take().into_iter().filter(|name| !name.is_empty()).collect()
    }
}

fn in_copy(world: &World, path: &str) -> PathBuf {
    let pattern = format!("{}/*/copy0/fs{}", world.home("sandbox").display(), world.ws(path).display());
    glob::glob(&pattern).unwrap().flatten().next().unwrap()
}

/// The first round of pruning measures the copies, which opens their folders.
fn start_and_await_pruning(world: &mut World) {
    write(&world.home("sandbox/0/workspace"), world.at("gone").to_str().unwrap());
    world.sh("chmod 700 ../home; touch -d 2020-01-01 ../home/sandbox/0/workspace");
    world.start();
    eventually("the broker has pruned", || !world.home("sandbox/0").exists());
}

#[test]
fn a_command_opens_nothing_that_has_not_changed() {
    let mut world = at_the_copy_level();
    world.sh("mkdir -p still/deep busy; echo 1 > still/deep/file; echo TOKEN=secret > .env");
    start_and_await_pruning(&mut world);
    let agent = world.agent();
    agent.stdout("true");
    let openings = Openings::of([world.ws("still/deep"), in_copy(&world, "still/deep")]);
    world.sh("echo edit > README.md; mkdir -p busy/new; echo 2 > busy/new/file");
    assert_eq!(agent.stdout("cat README.md busy/new/file; mv busy/new busy/newer; echo 3 > still/other"), "edit\n2\n");
    assert_eq!(agent.stdout("cat busy/newer/file still/other"), "2\n3\n");
    assert_eq!(openings.take(), [""; 0]);
    agent.stdout("cat still/deep/file");
    assert_eq!(openings.take(), ["file"]);
}

#[test]
fn more_changes_than_the_kernel_queues_arrive_on_both_sides() {
    let mut world = at_the_copy_level();
    world.sh("mkdir late; echo 1 > late/persons; echo 1 > late/commands; touch one two");
    world.start();
    let agent = world.agent();
    agent.stdout("true");
    let flood = "perl -e 'open Q, q(/proc/sys/fs/inotify/max_queued_events); $n = <Q> || 16384;
                          open A, q(>>one); open B, q(>>two); for (0..$n) { syswrite A, 1; syswrite B, 1 }'";
    world.sh(&format!("{flood}; echo 2 > late/persons; mkdir late/new; echo 2 > late/new/file"));
    assert_eq!(agent.stdout(&format!("cat late/persons late/new/file; {flood}; echo 3 > late/commands")), "2\n2\n");
    assert_eq!(world.read("late/commands"), "3\n");
    // Nobody reads the copy's queue between commands.
    world.sh(&format!("cd {}; {flood}; echo 4 > late/commands", in_copy(&world, "").display()));
    world.write("late/new/file", "5\n");
    assert_eq!(agent.stdout("cat late/commands late/new/file"), "3\n5\n");
}

#[test]
#[ignore = "needs Python"]
fn a_write_through_a_map_arrives_on_both_sides() {
    let mut world = at_the_copy_level();
    world.write("data", "0000");
    world.start();
    let agent = world.agent();
    let map = "import mmap, sys; file = open('data', 'r+b'); data = mmap.mmap(file.fileno(), 0)";
    agent.stdout(&format!("python3 -c \"{map}; data[0:1] = b'1'\""));
    assert_eq!(world.read("data"), "1000");

    let writes = format!(
        "{map}; file.truncate(4)\nfor place in 1, 2: data[place] = 50; print(flush=True); sys.stdin.readline()"
    );
    let mut python = world.program("python3");
    let piped = std::process::Stdio::piped;
    let mut writer = python.args(["-c", &writes]).stdin(piped()).stdout(piped()).spawn().unwrap();
    for expected in ["1200", "1220"] {
        writer.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!(agent.stdout("cat data"), expected);
        writer.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }
    assert!(writer.wait().unwrap().success());
}

#[test]
fn a_write_that_raises_no_event_in_the_workspace_reaches_the_copy_after_a_while() {
    let mut world = at_the_copy_level();
    world.set_policy("[limits]\nspare_seconds = 1");
    world.start();
    let agent = world.agent();
    agent.stdout("true");
    world.sh("ln README.md ../elsewhere; echo more >> ../elsewhere");
    eventually("the copy has it", || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        agent.stdout("cat README.md") == "hello\nmore\n"
    });
    world.sh("echo again >> ../elsewhere");
    assert_eq!(agent.stdout("cat README.md"), "hello\nmore\nagain\n");
}

#[test]
fn after_a_restart_a_copy_is_kept_but_not_what_only_looks_the_same() {
    let mut world = at_the_copy_level();
    world.sh("mkdir one two still; echo 1 > one/file; echo 2 > two/file; echo 3 > still/file; echo 4 > held
              touch -d 2020-01-01 one/file two/file held");
    world.start();
    let script = "echo 5 > held; touch -d 2020-01-01 held; ln -s /etc/passwd out";
    assert_eq!(world.agent().shell(script)["result"]["held"]["class"], "R3");
    let kept = std::fs::File::open(in_copy(&world, "still/file")).unwrap();
    world.stop();
    world.sh("mv one aside; mv two one; mv aside two");
    world.start();
    assert_eq!(world.agent().stdout("cat one/file two/file still/file held; ls out || :"), "2\n1\n3\n4\n");
    assert_eq!(kept.metadata().unwrap().nlink(), 1);
}

#[test]
fn a_file_leaves_the_copy_when_it_is_masked_and_returns_when_it_is_not() {
    let mut world = at_the_copy_level();
    world.sh("mkdir folder; echo plain > folder/file; echo plain > notes");
    world.start();
    let agent = world.agent();
    let read = || agent.stdout("cat folder/file notes 2> /dev/null; :");
    assert_eq!(read(), "plain\nplain\n");
    // No event names `notes` when it gains a protected name, or `folder/file` when its folder is closed.
    world.sh("ln notes notes.confidential; chmod 300 folder");
    assert_eq!(read(), "");
    world.sh("rm notes.confidential; chmod 700 folder");
    assert_eq!(read(), "plain\nplain\n");
}

#[test]
fn git_status_in_a_copy_reads_no_unchanged_file_and_misses_no_change() {
    for options in ["", "--object-format=sha256 && git config index.version 4"] {
        let mut world = at_the_copy_level();
        world.sh(&format!(
            "rm -rf .git; git init -q {options}; mkdir src; for n in $(seq 100 199); do echo $n > src/$n; done
             touch -d 2020-01-01 README.md src/*"
        ));
        world.commit("files");
        world.start();
        let agent = world.agent();
        agent.stdout("true");
        let openings = Openings::of([in_copy(&world, "src")]);
        eventually("git reads none", || {
            agent.stdout("git status --short").is_empty() && openings.take_files().is_empty()
        });
        // Each keeps its size and its time.
        world.sh("echo 999 > src/100; touch -d 2020-01-01 src/100");
        let status = agent.stdout("mv src/101 src/102; cp -p src/103 src/104; git status --short; git fsck 2>&1");
        assert_eq!(status, " M src/100\n D src/101\n M src/102\n M src/104\n");
    }
}

#[test]
fn none_of_fifty_workspaces_is_walked_twice() {
    let world = World::new();
    let folders: Vec<_> = (0..50).map(|number| world.at(&format!("project{number}"))).collect();
    folders.iter().for_each(|folder| ["file", "src/main.rs"].iter().for_each(|name| write(&folder.join(name), "")));
    let agents: Vec<_> = folders.iter().map(|folder| world.session(json!({ "workspace": folder }))).collect();
    let openings = Openings::of(folders.iter().map(|folder| folder.join("src")));
    let read_each = || agents.iter().for_each(|agent| drop(agent.done("fs_read", json!({ "path": "file" }))));
    read_each();
    assert_eq!(openings.take().len(), 50);
    read_each();
    assert_eq!(openings.take().len(), 0);
}

#[test]
#[ignore = "needs `unshare`, which Ubuntu 24.04 restricts; .ci/run runs it"]
fn past_the_limit_on_watches_secrets_stay_hidden_and_doctor_names_the_setting() {
    at_each_level("[limits]\nforbidden_attempts = 100", |world, _| {
        world.stop();
        world.sh("for n in $(seq 40); do mkdir -p $n/deep; echo plain > $n/deep/file; done");
        limit_watches(world, 12);
        world.start();
        let agent = world.agent();
        assert_eq!(agent.stdout("cat */deep/file | wc -l"), "40\n");
        let report = world.cli(&["doctor"]).ok();
        assert!(report.contains("user.max_inotify_watches is 12") && report.contains("sudo sysctl"), "{report}");

        let openings = Openings::of((1..=40).map(|number| world.ws(&format!("{number}/deep"))));
        eventually("a read lists no folder", || {
            agent.done("fs_read", json!({ "path": "README.md" }));
            openings.take().is_empty()
        });
        let key = private_key();
        world.sh(&format!("for n in $(seq 40); do printf %s '{key}' > $n/deep/file; done"));
        assert_eq!(agent.stdout("grep -rl MIIEvQIBADANBgkqhkiG9w0BAQEFAASC [0-9]* | wc -l"), "0\n");
        world.sh("for n in $(seq 40); do echo plain > $n/deep/file; ln -s file $n/deep/.env; done");
        assert_eq!(agent.stdout("grep -rl plain [0-9]* | wc -l; seq 500000").lines().next(), Some("0"));
        for number in 1..=40 {
            expect(&agent.call("fs_read", json!({ "path": format!("{number}/deep/file") })), "denied R4");
        }
    });
}
