//! Random work by an agent and a person, with crashes. A rewind to any call must give the state at that
//! call, with exactly the person's later edits on top.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::Duration;

use nix::sys::signal::Signal;
use proptest::prelude::*;

use crate::support::*;

/// Both edit these, each in lines of their own. `clashing` has changed the agent's first line of each.
const SHARED: [&str; 2] = ["a.txt", "b.txt"];
const MAX_STEPS: usize = 20;

#[derive(Clone, Debug)]
enum Step {
    Agent(Call),
    /// The broker is killed this many microseconds into the call.
    Killed(Call, u64),
    /// The operator undoes an earlier call, if that still works.
    Undo(usize),
    PersonEdits(usize),
    PersonAdds {
        stages: bool,
    },
}

#[derive(Clone, Debug)]
enum Call {
    Edit(usize, usize),
    Write(usize),
    Delete(usize),
    Move(bool),
    Command(usize),
    Build(usize),
    Commit,
    Switch(&'static str),
    Branch,
    Merge(&'static str),
    Resolve,
    Abort,
    Restore,
}

fn calls() -> impl Strategy<Value = Call> {
    let branch = || prop::sample::select(vec!["main", "clean", "clashing"]);
    prop_oneof![
        4 => (0..2usize, 0..2usize).prop_map(|(file, line)| Call::Edit(file, line)),
        1 => (0..3usize).prop_map(Call::Write),
        1 => (0..3usize).prop_map(Call::Delete),
        1 => any::<bool>().prop_map(Call::Move),
        2 => (0..2usize).prop_map(Call::Command),
        2 => (0..2usize).prop_map(Call::Build),
        4 => Just(Call::Commit),
        2 => branch().prop_map(Call::Switch),
        1 => Just(Call::Branch),
        4 => prop::sample::select(vec!["clean", "clashing"]).prop_map(Call::Merge),
        1 => Just(Call::Resolve),
        1 => Just(Call::Abort),
        1 => Just(Call::Restore),
    ]
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        14 => calls().prop_map(Step::Agent),
        2 => (calls(), 10.0..18.0).prop_map(|(call, power): (_, f64)| Step::Killed(call, power.exp2() as u64)),
        1 => (0..MAX_STEPS).prop_map(Step::Undo),
        4 => (0..2usize).prop_map(Step::PersonEdits),
        1 => any::<bool>().prop_map(|stages| Step::PersonAdds { stages }),
    ];
    prop::collection::vec(step, 12..=MAX_STEPS)
}

impl Call {
    /// `number` makes what it writes differ from all else.
    fn request(&self, number: usize) -> Value {
        let shell = |script: String| ("command_run", json!({ "name": "shell", "args": [script] }));
        let (tool, args) = match *self {
            Self::Edit(file, line) => {
                let old = format!("agent {line}:");
                ("fs_edit", json!({ "path": SHARED[file], "old": old, "new": format!("{old} {number}") }))
            }
            Self::Write(file) => ("fs_write", json!({ "path": format!("src/{file}"), "content": number.to_string() })),
            Self::Delete(file) => ("fs_delete", json!({ "path": format!("src/{file}") })),
            Self::Move(true) => ("fs_move", json!({ "from": "src", "to": "lib" })),
            Self::Move(false) => ("fs_move", json!({ "from": "lib", "to": "src" })),
            Self::Command(file) => shell(format!(
                "sed -i 's/^agent 1:/& {number}/' {}; rm -rf lib; mkdir -p src; echo {number} >> src/0; chmod +x src/0",
                SHARED[file]
            )),
            Self::Build(file) => shell(format!("mkdir -p dist; rm -f dist/1; echo {number} > dist/{file}")),
            Self::Commit => ("git_commit", json!({ "message": format!("commit {number}") })),
            Self::Switch(branch) => ("git_switch", json!({ "branch": branch })),
            Self::Branch => ("git_switch", json!({ "branch": format!("new-{number}"), "create": true })),
            Self::Merge(branch) => ("git_merge", json!({ "revision": branch })),
            Self::Resolve => shell("sed -i '/^<<<<<<</d; /^=======/,/^>>>>>>>/d' *.txt".into()),
            Self::Abort => ("git_merge", json!({ "abort": true })),
            Self::Restore => ("git_restore", json!({ "paths": ["."] })),
        };
        json!({ "tool": tool, "args": args })
    }
}

#[derive(Clone, Debug, PartialEq)]
struct State {
    /// The mode and the contents. A folder has none.
    files: BTreeMap<String, (u32, String)>,
    /// `HEAD`, the branches, and the commit of a merge in progress.
    refs: String,
    index: Vec<String>,
}

impl State {
    fn of(world: &World) -> Self {
        let mut files = BTreeMap::new();
        for path in world.sh("find . -mindepth 1 -name .git -prune -o -printf '%P\\n'").lines() {
            let contents = if world.ws(path).is_dir() { String::new() } else { world.read(path) };
            files.insert(path.into(), (world.mode(path), contents));
        }
        let refs = world.sh("cat .git/HEAD; git for-each-ref refs/heads; cat .git/MERGE_HEAD 2>&1 || :");
        let mut index: Vec<_> = world.git("ls-files --stage").lines().map(String::from).collect();
        index.sort();
        Self { files, refs, index }
    }
}

/// The branch `start` has all that a case begins with.
fn prepare(world: &World) {
    // Git joins conflicts that are three lines apart, and the person's lines must stay out of them.
    let mut lines = String::from("agent 0:\n1\n2\n3\n4\n5\nagent 1:\n6\n7\n8\n9\n");
    for number in 0..MAX_STEPS {
        lines += &format!("person {number}:\n");
    }
    for file in SHARED {
        world.write(file, &lines);
    }
    world.sh("echo dist/ > .gitignore; mkdir src; echo 0 > src/0; echo 1 > src/1; git add -A; git commit -qm base
        git switch -qc clean; echo clean > clean; git add -A; git commit -qm clean; git tag clean-start
        git switch -qc clashing main; sed -i '1s/$/ theirs/' *.txt; git commit -qam theirs; git tag clashing-start
        git switch -q main; sed -i '1s/$/ ours/' a.txt; git commit -qam ours; git tag start");
}

fn reset(world: &World) {
    world.sh("git reset -q --hard; git checkout -qfB main start; git clean -qfdx
        git branch -qf clean clean-start; git branch -qf clashing clashing-start
        git for-each-ref --format='delete %(refname)' 'refs/heads/new-*' | git update-ref --stdin");
}

/// Gives each call that was answered, with what a rewind to it must leave.
fn play(world: &mut World, steps: &[Step], conflicts: &Cell<usize>) -> Vec<(String, State)> {
    let agent = world.agent();
    let mut expected: Vec<(String, State)> = Vec::new();
    for (number, step) in steps.iter().enumerate() {
        match step {
            Step::Agent(call) => {
                let before = State::of(world);
                let answer = agent.post("/v1/calls", call.request(number)).ok();
                assert_eq!(answer["verdict"], "granted", "{answer}");
                if answer["result"]["error"]["code"] == "merge_conflict" {
                    conflicts.set(conflicts.get() + 1);
                }
                expected.push((text(&answer["id"]).into(), before));
            }
            Step::Killed(call, delay) => {
                std::thread::scope(|scope| {
                    scope.spawn(|| agent.try_send("POST", "/v1/calls", &[], &call.request(number).to_string()));
                    std::thread::sleep(Duration::from_micros(*delay));
                    world.signal(Signal::SIGKILL);
                });
                world.start();
            }
            Step::Undo(which) => {
                if let Some((id, _)) = expected.get(which % expected.len().max(1)) {
                    world.cli(&["undo", id]);
                }
            }
            Step::PersonEdits(file) => {
                let edited = |text: &str| text.replace(&format!("person {number}:"), &format!("person {number}: mine"));
                world.write(SHARED[*file], edited(&world.read(SHARED[*file])));
                for (_, state) in &mut expected {
                    let (_, contents) = state.files.get_mut(SHARED[*file]).unwrap();
                    *contents = edited(contents);
                }
            }
            Step::PersonAdds { stages } => {
                let name = format!("mine-{number}");
                world.write(&name, &name);
                let entry =
                    if *stages { world.sh(&format!("git add {name}; git ls-files --stage {name}")) } else { "".into() };
                for (_, state) in &mut expected {
                    state.files.insert(name.clone(), (world.mode(&name), name.clone()));
                    state.index.extend(entry.lines().map(String::from));
                    state.index.sort();
                }
            }
        }
    }
    expected
}

#[test]
fn a_rewind_leaves_exactly_the_persons_edits_on_top_of_the_state_at_that_call() {
    at_each_level("", |world, _| {
        prepare(world);
        let (world, conflicts) = (RefCell::new(world), Cell::new(0));
        let case = |(steps, picks): (Vec<Step>, [prop::sample::Index; 2])| {
            let world = &mut **world.borrow_mut();
            reset(world);
            let expected = play(world, &steps, &conflicts);
            let last = State::of(world);
            // The second rewind has the first, and its undo, to take back too.
            for pick in picks.iter().filter(|_| !expected.is_empty()) {
                let (id, state) = pick.get(&expected);
                let rewound = world.cli(&["rewind", id, "--yes", "--json"]).json();
                assert_eq!(&State::of(world), state, "after a rewind to {id}");
                if *state != last {
                    world.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
                    world.cli(&["undo", text(&rewound["id"])]).ok();
                    assert_eq!(State::of(world), last, "after the undo of a rewind to {id}");
                }
            }
            world.git("fsck --no-dangling");
            Ok(())
        };
        seeded(4).run(&(steps(), any::<[prop::sample::Index; 2]>()), case).unwrap();
        assert!(conflicts.get() > 0);
    });
}
