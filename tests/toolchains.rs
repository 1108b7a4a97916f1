//! Real toolchains, installed under the user's home, through the packs.
//!
//! `.ci/toolchains` lays out such a home, and `.ci/run` runs these tests with it.

use crate::support::*;

fn installed() -> String {
    std::env::var("GRANTGATE_TEST_TOOLCHAINS")
        .expect("GRANTGATE_TEST_TOOLCHAINS names the folder that .ci/toolchains made")
}

/// A world whose user has the toolchains, and a token for each registry.
pub fn with_toolchains(policy: &str, test: impl Fn(&mut World)) {
    let installed = installed();
    at_each_level(policy, |world, _| {
        world.stop();
        world.sh(&format!("cd; mkdir .cargo .local; for name in .rustup .cargo/bin .nvm .local/bin; do ln -s '{installed}'/$name $name; done
                           echo 'token = \"swordfish\"' > .cargo/credentials.toml; printf 'fund=false\\n//registry.example/:_authToken=swordfish\\n' > .npmrc"));
        let folders =
            [".cargo/bin", ".nvm/bin", ".local/bin"].map(|folder| world.at("user").join(folder).display().to_string());
        world.env.push(("PATH".into(), format!("{}:/usr/local/bin:/usr/bin:/bin", folders.join(":"))));
        world.start();
        let home = || world.sh("cd; find . -printf '%p %s %T@\\n' | sort");
        let before = home();
        assert_eq!(world.agent().stdout("cat ~/.npmrc ~/.cargo/credentials.toml 2>/dev/null; :"), "fund=false\n");
        test(world);
        assert_eq!(world.sh("cd; find . -printf '%p %s %T@\\n' | sort"), before);
    });
}

#[track_caller]
fn run(agent: &Caller, name: &str, args: &[&str]) -> Value {
    agent.result("command_run", json!({ "name": name, "args": args }))
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn a_rust_project_builds_tests_and_formats() {
    with_toolchains("packs = ['rust']", |world| {
        world.write("Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n");
        world.write("src/lib.rs", "#[test] fn works(){assert!(std::env::temp_dir().is_dir())}");
        let (agent, source) = (world.agent(), world.read("src/lib.rs"));
        assert_eq!(run(&agent, "cargo-build", &[])["changes"][0]["path"], "Cargo.lock");
        assert!(!text(&run(&agent, "cargo-build", &[])["stderr"]).contains("Compiling"));
        assert!(text(&run(&agent, "cargo-test", &[])["stdout"]).contains("1 passed"));
        let formatted = agent.done("command_run", json!({ "name": "cargo-fmt" }));
        assert_ne!(world.read("src/lib.rs"), source);
        world.cli(&["undo", text(&formatted["id"])]).ok();
        assert_eq!(world.read("src/lib.rs"), source);
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn builds_inside_and_outside_each_test_their_own_files() {
    with_toolchains("packs = ['rust']", |world| {
        world.write("Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n");
        world.write(
            "src/lib.rs",
            r#"#[test] fn t() { assert!(std::path::Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/a")).exists()) }"#,
        );
        world.write("a", "");
        let (agent, outside) = (world.agent(), || {
            world.sh("CARGO_HOME=$PWD/../cargo cargo test -q > /dev/null 2>&1 && echo passes || echo fails")
        });
        assert_eq!(outside(), "passes\n");
        run(&agent, "cargo-test", &[]);
        world.sh("rm -r target");
        run(&agent, "cargo-test", &[]);
        world.sh("rm a");
        assert_eq!(outside(), "fails\n");

        let held = agent.shell("echo > src/lib.rs; echo x > AGENTS.md; cargo test");
        assert!(held["held"].is_string(), "{held}");
        agent.fails("command_run", json!({ "name": "cargo-test" }), "command_failed");
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn cargo_rebuilds_what_was_edited_while_it_ran_and_no_dependency() {
    with_toolchains("packs = ['rust']", |world| {
        world.write(".gitignore", "target\n");
        world.write("Cargo.toml", "[package]\nname = 'sample'\nedition = '2024'\n[dependencies]\ndep.path = 'dep'\n");
        world.write("dep/Cargo.toml", "[package]\nname = 'dep'\nedition = '2024'\n");
        world.write("dep/build.rs", "fn main() { println!(\"cargo::rerun-if-changed=build.rs\") }");
        world.write("dep/src/lib.rs", "");
        world.write("src/lib.rs", "mod check; #[test] fn t() { assert!(check::OK) }");
        world.write("src/check.rs", "pub const OK: bool = include!(\"env/ok.txt\");");
        world.write("src/env/ok.txt", "true");
        // The sources are older than the command, as in real work.
        world.sh("find src dep -type f -exec touch -d '1 minute ago' {} +");
        let agent = world.agent();
        let script = format!("cat src/env/ok.txt; {} 60; cargo test", world.marked_sleep());
        std::thread::scope(|scope| {
            scope.spawn(|| agent.shell(&script));
            eventually("the command sleeps", || world.sleepers() == 1);
            world.sh("sed -i s/true/false/ src/env/ok.txt");
            world.wake_sleepers();
        });
        let again = agent.call("command_run", json!({ "name": "cargo-test" }));
        assert!(text(&again["result"]["stdout"]).contains("1 failed"), "{again}");
        assert!(!text(&again["result"]["stderr"]).contains("Compiling dep"), "{again}");
        let third = agent.call("command_run", json!({ "name": "cargo-test" }));
        assert!(!text(&third["result"]["stderr"]).contains("Compiling"), "{third}");
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn a_node_project_installs_and_tests_under_a_small_memory_limit() {
    with_toolchains("packs = ['node']\n[limits]\nmemory_mib = 512", |world| {
        world.write(
            "package.json",
            json!({ "scripts": { "test": "node --test && dep" }, "dependencies": { "dep": "file:dep" } }).to_string(),
        );
        world.write("dep/package.json", json!({ "name": "dep", "version": "1.0.0", "bin": "cli.js" }).to_string());
        world.write("dep/cli.js", "#!/usr/bin/env node\nconsole.log('dep ran')");
        world.write("a.test.js", "require('node:test')('works', () => {})");
        world.write(".gitignore", "node_modules\n");
        let agent = world.agent();
        for _ in 0..2 {
            run(&agent, "npm-install", &[]);
            let tested = run(&agent, "npm-test", &[]);
            assert!(text(&tested["stdout"]).contains("dep ran") && tested["tests_passed"].is_string(), "{tested}");
        }
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn a_python_environment_works_inside_and_outside() {
    with_toolchains("packs = ['python']", |world| {
        let agent = world.agent();
        run(&agent, "venv", &[]);
        for _ in 0..2 {
            assert!(
                agent.stdout(".venv/bin/pip --version && uv pip list").contains(world.ws(".venv").to_str().unwrap())
            );
        }
        assert!(world.sh(".venv/bin/pip --version").contains(world.ws(".venv").to_str().unwrap()));
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn pytest_runs_on_a_dotenv_file_and_never_sees_its_password() {
    let python = format!("{}/python", installed());
    at_each_level(&format!("[sandbox]\nread = ['{python}']"), |world, _| {
        world.write(".env", "export PORT=4000\r\nDB_PASSWORD='swordfish' # local\r\n");
        world.write(
            "test_settings.py",
            "from dotenv import dotenv_values\n\
             def test_port(): assert dotenv_values()['PORT'] == '4000'\n\
             def test_login(): assert dotenv_values()['DB_PASSWORD'][::-1] == 'hsifdrows'\n",
        );
        let ran = world.agent().shell(&format!("{python}/bin/python -m pytest -q"));
        assert!(text(&ran["result"]["stdout"]).contains("1 failed, 1 passed"), "{ran}");
        assert!(ran["result"]["notes"].to_string().contains(".env:DB_PASSWORD"), "{ran}");
        assert!(!ran.to_string().contains("swordfish"), "{ran}");
    });
}
