//! What must not grow with a workspace's size, or with the number of workspaces. Each at both sandbox levels.

use std::time::Duration;

use serde_json::json;

use crate::measure::{race, race_paced, ratio, report, time};
use crate::rig::{Agent, LEVELS, Rig};

/// As an agent leaves while its model thinks.
const PAUSE: Duration = Duration::from_millis(20);

fn repository(files: usize) -> Rig {
    let rig = Rig::start("");
    rig.fill(files);
    rig.commit();
    rig.write(".env", "TOKEN=secret\n");
    rig
}

fn shell(agent: &Agent, script: &str) {
    agent.call("command_run", &json!({ "name": "shell", "args": [script] }));
}

pub fn large() {
    among(30_000);
}

pub fn huge() {
    among(300_000);
}

fn among(files: usize) {
    let mut rigs = [files, 10].map(repository);
    for level in LEVELS {
        rigs.iter_mut().for_each(|rig| rig.restart_at(level));
        let [many, few] = rigs.each_ref().map(Rig::agent);
        report(&format!("{level}: the first command"), format!("{:.1?}", time(|| shell(&many, "true"))), "");
        let [large, small] = race_paced(60, PAUSE, [&mut || shell(&many, "true"), &mut || shell(&few, "true")]);
        ratio(&format!("{level}: `true` among {files} files, against ten"), large, small, "at most 2x");
        let edit = "echo >> pkg0/mod0/file1.rs";
        let [large, small] = race_paced(30, PAUSE, [&mut || shell(&many, edit), &mut || shell(&few, edit)]);
        ratio(&format!("{level}: a command that edits one file, likewise"), large, small, "");
    }
}

pub fn in_the_shell() {
    let mut rig = repository(10_000);
    for level in LEVELS {
        rig.restart_at(level);
        let agent = rig.agent();
        shell(&agent, "true");
        // Git reads a file again while it is as new as the index, outside too.
        std::thread::sleep(Duration::from_millis(1100));
        for script in ["git status", "grep -r needle_ pkg*"] {
            let [inside, outside] =
                race_paced(40, PAUSE, [&mut || shell(&agent, script), &mut || rig.run(&["bash", "-c", script])]);
            ratio(&format!("{level}: `{script}`, against outside"), inside, outside, "at most 1.5x");
        }
    }
}

/// 50,000 commits, each of which changes one of 2,000 files. The first holds `.env`.
fn long_history() -> Rig {
    let rig = Rig::start("");
    let mut stream = String::new();
    for n in 0..50_000 {
        let change = match n {
            0 => "M 644 inline .env\ndata 13\nTOKEN=secret\n".into(),
            1 => "D .env\n".into(),
            _ => format!("M 644 inline mod{}/file{}.rs\ndata 9\n// {n:05}\n", n % 40, n % 2000),
        };
        stream += &format!("commit refs/heads/main\ncommitter B <b@example.com> {n} +0000\ndata 0\n{change}\n");
    }
    rig.write("../stream", stream);
    rig.run(&["sh", "-ec", "git init -qb main; git fast-import --quiet < ../stream; git reset -q --hard"]);
    rig.run(&["sh", "-ec", "git config user.name Bench; git config user.email bench@example.com"]);
    rig
}

pub fn store() {
    let mut rig = long_history();
    for level in LEVELS {
        rig.stop();
        std::fs::remove_dir_all(rig.home().path().join("sandbox")).unwrap();
        rig.restart_at(level);
        let first_command = || {
            let agent = rig.agent_in_worktree();
            time(|| shell(&agent, "true"))
        };
        let first = first_command();
        report(&format!("{level}: the first command, after 50,000 commits"), format!("{first:.1?}"), "once");
        ratio(&format!("{level}: that of the next worktree, against it"), first_command(), first, "");
        rig.run(&["sh", "-ec", "echo >> mod2/file2.rs; git commit -qam more"]);
        ratio(&format!("{level}: the same after a further commit"), first_command(), first, "");
    }
}

/// 20,000 folders, as among installed dependencies, with room for half of their watches.
pub fn watches() {
    let mut rigs = [(); 2].map(|()| Rig::start(""));
    for rig in &rigs {
        (0..20_000).for_each(|n| rig.write(&format!("node_modules/p{}/lib{n}/index.js", n / 20), "\n"));
        rig.fill(1000);
    }
    rigs[0].max_watches = Some(14_000);
    let read = json!({ "path": "pkg0/mod0/file1.rs" });
    for level in LEVELS {
        rigs.iter_mut().for_each(|rig| rig.restart_at(level));
        let [short, watched] = rigs.each_ref().map(Rig::agent);
        let [past, within] =
            race(20, [&mut || drop(short.call("fs_read", &read)), &mut || drop(watched.call("fs_read", &read))]);
        ratio(&format!("{level}: fs_read past the limit, against within"), past, within, "");
        let [past, within] = race(10, [&mut || shell(&short, "true"), &mut || shell(&watched, "true")]);
        ratio(&format!("{level}: `true`, likewise"), past, within, "");
    }
}

pub fn workspaces() {
    let counts = [30, 50, 200];
    let mut rigs = counts.map(|count| {
        let rig = Rig::start("");
        (0..count * 100).for_each(|n| rig.write(&format!("{}/mod{}/file.rs", n / 100, n % 100), "\n"));
        rig
    });
    let read = json!({ "path": "mod0/file.rs" });
    for level in LEVELS {
        rigs.iter_mut().for_each(|rig| rig.restart_at(level));
        let mut readers = [0, 1, 2].map(|place| {
            let agents: Vec<_> = (0..counts[place]).map(|n| rigs[place].agent_in(&n.to_string())).collect();
            agents.iter().for_each(|agent| drop(agent.call("fs_read", &read)));
            let (mut turns, read) = ((0..agents.len()).cycle(), &read);
            move || drop(agents[turns.next().unwrap()].call("fs_read", read))
        });
        let [thirty, fifty, more] = race(600, readers.each_mut().map(|reader| reader as &mut dyn FnMut()));
        ratio(&format!("{level}: fs_read in 50 workspaces, against 30"), fifty, thirty, "at most 1.2x");
        ratio(&format!("{level}: in 200, against 30"), more, thirty, "");
    }
}
