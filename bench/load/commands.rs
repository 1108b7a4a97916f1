//! Commands in the sandbox, against bubblewrap and against no sandbox at all.

use std::time::Duration;

use serde_json::json;

use crate::measure::{race, race_paced, ratio};
use crate::rig::Rig;

const BUBBLEWRAP: &[&str] =
    &["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "true"];

pub fn run() {
    start_up();
    cargo();
    pytest();
}

fn start_up() {
    let args = json!({ "name": "true" });
    for (files, goal) in [(100, "at most 1.0x"), (100_000, "at most 3x")] {
        let rig = Rig::start("[command.true]\nrun = ['true']");
        rig.fill(files);
        rig.commit();
        rig.write(".env", "TOKEN=secret\n");
        let agent = rig.agent();
        let (mut ours, mut theirs) = (|| drop(agent.call("command_run", &args)), || rig.run(BUBBLEWRAP));
        let [gated, bare] = race(300, [&mut ours, &mut theirs]);
        ratio(&format!("`true` among {files} files, against bubblewrap"), gated, bare, goal);
        let [gated, bare] = race_paced(100, Duration::from_millis(20), [&mut ours, &mut theirs]);
        ratio("the same, with 20 ms between commands", gated, bare, "");
    }
}

fn cargo() {
    let rig = Rig::start("packs = ['rust']");
    rig.write(
        "Cargo.toml",
        "[package]\nname = 'sample'\nedition = '2024'\n[dependencies]\nregex = '1'\nserde_json = '1'\n",
    );
    let module = |n| {
        (0..40)
            .map(|f| {
                format!(
                    "pub fn f{f}(s: &str) -> String {{ format!(\"{{:?}}\", s.split('{}').collect::<Vec<_>>()) }}\n",
                    n % 10
                )
            })
            .collect::<String>()
    };
    (0..30).for_each(|n| rig.write(&format!("src/m{n}.rs"), module(n)));
    let modules: String = (0..30).map(|n| format!("pub mod m{n};\n")).collect();
    let version = std::cell::Cell::new(0);
    let edit = || {
        let body = format!(
            "println!(\"{{:?}} {{}}\", regex::Regex::new(&m0::f0(\"\")), serde_json::json!({}))",
            version.replace(version.get() + 1)
        );
        rig.write("src/main.rs", format!("#![allow(dead_code)]\n{modules}fn main() {{ {body} }}\n"));
    };
    edit();
    rig.write(".gitignore", "target\n");
    let outside = || rig.run(&["cargo", "build", "--offline"]);
    outside();
    rig.commit();
    let (agent, args) = (rig.agent(), json!({ "name": "cargo-build", "args": ["--offline"] }));
    let inside = || drop(agent.call("command_run", &args));
    let [inside, outside] = race(
        20,
        [&mut || [&edit as &dyn Fn(), &inside].iter().for_each(|step| step()), &mut || {
            [&edit as &dyn Fn(), &outside].iter().for_each(|step| step())
        }],
    );
    ratio("an incremental cargo build, against outside", inside, outside, "at most 1.1x");
}

fn pytest() {
    let rig = Rig::start("packs = ['python']");
    let test = |n| format!("def test_{n}(tmp_path):\n    (tmp_path / 'f').write_text(str(sum(range({n} * 1000))))\n");
    (0..10).for_each(|file| rig.write(&format!("tests/test_{file}.py"), (0..20).map(test).collect::<String>()));
    rig.write(".gitignore", "__pycache__\n.pytest_cache\n");
    rig.commit();
    let (agent, args) = (rig.agent(), json!({ "name": "pytest", "args": ["-q"] }));
    let mut outside = || rig.run(&["env", "-u", "PYTHONDONTWRITEBYTECODE", "python3", "-m", "pytest", "-q"]);
    let [inside, outside] = race(20, [&mut || drop(agent.call("command_run", &args)), &mut outside]);
    ratio("pytest with its tree recorded, against outside", inside, outside, "at most 1.1x");
}
