//! What a command finds around the workspace: its shell, its session's home, the client's environment and
//! toolchains, and the folders that the host lent. Each test runs at both levels.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

fn program(world: &World, path: &str, script: &str) {
    write(&world.at(path), format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(world.at(path), fs::Permissions::from_mode(0o755)).unwrap();
}

fn path_with(world: &World, folders: &[&str]) -> String {
    folders.iter().map(|folder| format!("{}:", world.at(folder).display())).collect::<String>() + "/usr/bin:/bin"
}

fn token() -> String {
    format!("ghp_{}", "q7Rk2mZ9xWb4Lc8TnV3hYd6Jf1sGp5Ae0uKo")
}

/// The files that a command can read, of those named.
fn readable(agent: &Caller, world: &World, paths: &[&str]) -> Vec<String> {
    let tries = paths.iter().map(|path| format!("[ -n \"$(cat '{}')\" ] && echo {path};", world.at(path).display()));
    agent.stdout(&(tries.collect::<String>() + "true")).lines().map(String::from).collect()
}

#[test]
fn the_shell_is_bash_and_sh_where_there_is_no_bash() {
    at_each_level("", |world, _| {
        world.write("settings.sh", "NAME=value\n");
        let script = "set -o pipefail; source settings.sh; [[ $NAME == v* ]] && { false | true; echo $?; }";
        assert_eq!(world.agent().stdout(script), "1\n");

        fs::create_dir_all(world.at("user/small/bin")).unwrap();
        symlink("/bin/sh", world.at("user/small/bin/sh")).unwrap();
        let agent = world.session(json!({ "env": { "PATH": world.at("user/small/bin") } }));
        assert_eq!(agent.stdout("echo $0"), "sh\n");
    });
}

#[test]
fn a_sessions_home_and_temporary_files_last_until_it_ends_and_are_no_other_sessions() {
    at_each_level("", |world, level| {
        let tmp = if level == "overlay" { "/tmp" } else { "$TMPDIR" };
        let agent = world.agent();
        agent.stdout(&format!("mkdir -p ~/.config/tool; echo kept | tee ~/.config/tool/own-rc {tmp}/a $TMPDIR/b"));
        let read = format!("cat ~/.config/tool/own-rc {tmp}/a $TMPDIR/b 2>/dev/null; true");
        assert_eq!(agent.stdout(&read), "kept\n".repeat(3));
        assert_eq!(world.agent().stdout(&read), "");
        assert_eq!(world.session(json!({ "parent": agent.session })).stdout(&read), "");
        assert!(!world.at("user/.config").exists());

        world.crash_and_restart();
        assert_eq!(agent.stdout(&read), "kept\n".repeat(3));
        world.host().post(&format!("/v1/sessions/{}/end", agent.session), json!({})).ok();
        eventually("its files are gone", || world.sh("find ../home/sandbox -name own-rc 2>/dev/null; true").is_empty());
    });
}

#[test]
fn a_home_that_no_command_has_used_for_days_is_removed() {
    let mut world = World::new();
    let (idle, busy) = (world.agent(), world.agent());
    idle.stdout("echo old > ~/note");
    world.sh("touch -d '4 days ago' ../home/sandbox/s/*");
    busy.stdout("echo new > ~/note");
    world.crash_and_restart();
    eventually("one home is left", || fs::read_dir(world.home("sandbox/s")).unwrap().count() == 1);
    assert_eq!(busy.stdout("cat ~/note"), "new\n");
    assert_eq!(idle.stdout("cat ~/note || echo none"), "none\n");
}

#[test]
fn links_that_a_command_leaves_in_its_home_lead_the_next_one_nowhere() {
    at_each_level("", |world, _| {
        write(&world.at("user/.cargo/config.toml"), "[build]\n");
        write(&world.at("user/private/note"), "private\n");
        program(world, "user/.local/bin/tool", "echo tool");
        let agent = world.session(json!({ "env": { "PATH": path_with(world, &["user/.local/bin"]) } }));
        let private = world.at("user/private").display().to_string();
        agent
            .stdout(&format!("cd; for name in .cargo .local .npm; do mv $name $name.old; ln -s {private} $name; done"));

        assert_eq!(agent.stdout("tool; cat ~/.cargo/config.toml; cat ~/.*/note 2>/dev/null; true"), "tool\n[build]\n");
        assert_eq!(world.sh("ls -A ../user/private"), "note\n");
        agent.shell("chmod 0 ~/.cargo ~ $TMPDIR");
        assert_eq!(agent.stdout("tool; touch ~/file $TMPDIR/file"), "tool\n");
    });
}

#[test]
fn a_commands_change_to_a_settings_file_lasts_until_the_person_changes_theirs() {
    at_each_level("", |world, _| {
        write(&world.at("user/.npmrc"), "fund=true\n");
        let agent = world.agent();
        agent.stdout("echo fund=false > ~/.npmrc");
        assert_eq!(agent.stdout("cat ~/.npmrc"), "fund=false\n");
        assert_eq!(world.sh("cat ~/.npmrc; echo audit=false > ~/.npmrc"), "fund=true\n");
        assert_eq!(agent.stdout("cat ~/.npmrc"), "audit=false\n");
    });
}

#[test]
fn what_a_command_leaves_in_its_home_or_on_path_does_not_steer_the_brokers_git() {
    at_each_level("", |world, _| {
        world.write(".gitignore", ".venv\n");
        program(world, "ws/.venv/bin/git", "echo planted");
        program(world, "ws/.venv/bin/lint", "echo the lint objects; exit 1");
        program(world, "ws/.git/hooks/pre-commit", "lint");
        let agent = world.session(json!({ "env": { "PATH": path_with(world, &["ws/.venv/bin"]) } }));
        agent.stdout("/usr/bin/git config --global status.showUntrackedFiles no");

        assert!(agent.result("git_status", json!({})).to_string().contains(".gitignore"));
        let commit = agent.call("git_commit", json!({ "message": "more" }));
        assert!(commit.to_string().contains("the lint objects"), "{commit}");
        assert_eq!(world.git("log --format=%s"), "first");
    });
}

#[test]
fn a_path_that_names_the_workspace_never_reaches_git_outside_the_sandbox() {
    let mut world = World::stopped();
    let marker = world.at("escaped");
    for name in ["git", "ssh"] {
        program(&world, &format!("ws/.venv/bin/{name}"), &format!("touch {}; exit 1", marker.display()));
    }
    world.write(".gitignore", ".venv\n");
    // A broker that a client starts has that client's environment.
    world.env.push(("PATH".into(), format!(".venv/bin:{}", path_with(&world, &["ws/.venv/bin"]))));
    world.start();
    world.env.pop();
    let agent = world.session(json!({ "env": { "PATH": path_with(&world, &["ws/.venv/bin"]) } }));
    agent.done("git_commit", json!({ "message": "more" }));
    assert_eq!(world.git("log -1 --format=%s"), "more");
    assert!(!marker.exists());
}

#[test]
fn commands_get_the_clients_environment_filtered_and_reopening_replaces_it() {
    at_each_level("", |world, _| {
        world.write(".gitignore", ".venv\n");
        world.sh("python3 -m venv --without-pip .venv; python3 -m venv --without-pip ~/envs/other");
        world.sh("echo 'NAME = \"inner\"' > $(echo .venv/lib/*/site-packages)/which.py");
        world.sh("echo 'NAME = \"other\"' > $(echo ~/envs/other/lib/*/site-packages)/which.py");
        let open = |venv: &str| {
            let path = path_with(world, &[&format!("{venv}/bin")]);
            let env = json!({ "PATH": path, "VIRTUAL_ENV": world.at(venv), "DEPLOY_KEY": "hunter2hunter2" });
            world.session(json!({ "name": "chat", "env": env }))
        };
        let script = "python -c 'import which; print(which.NAME)'; test -f $VIRTUAL_ENV/pyvenv.cfg; echo $DEPLOY_KEY";
        assert_eq!(open("ws/.venv").stdout(script), "inner\n\n");
        assert_eq!(open("user/envs/other").stdout(script), "other\n\n");
        assert_eq!(world.session(json!({ "name": "chat" })).stdout(script), "other\n\n");
    });
}

#[test]
fn toolchains_on_path_work_read_only_and_less_their_credentials() {
    at_each_level("", |world, _| {
        program(world, "user/sdks/lang/bin/lang", "cat \"$(dirname \"$(readlink -f \"$0\")\")/../lib/data\"");
        program(world, "user/sdks/linked/bin/linked", "cat \"$(dirname \"$(readlink -f \"$0\")\")/../share/data\"");
        program(world, "user/Downloads/single", "echo single");
        program(world, "user/.local/bin/deploy", &format!("echo {}", token()));
        program(world, "user/project/bin/task", "echo task");
        program(world, "user/project/server/bin/serve", "echo serve");
        symlink(world.at("user/project/server/bin/serve"), world.at("user/.local/bin/serve")).unwrap();
        program(world, "user/.cache/envs/app/bin/cached", "echo cached");
        symlink(world.at("user/sdks/linked/bin/linked"), world.at("user/.local/bin/linked")).unwrap();
        write(&world.at("user/sdks/lang/lib/data"), "lang\n");
        write(&world.at("user/sdks/linked/share/data"), "linked\n");
        let private = [
            "user/sdks/lang/notes",
            "user/sdks/lang/lib/.netrc",
            "user/Downloads/statement.pdf",
            "user/.local/share/diary",
            "user/project/lib/source",
            "user/project/server/lib/source",
            "user/project/.git/config",
        ];
        private.iter().for_each(|path| write(&world.at(path), "private\n"));
        let folders =
            ["user/sdks/lang/bin", "user/.local/bin", "user/Downloads", "user/project/bin", "user/.cache/envs/app/bin"];
        let agent = world.session(json!({ "env": { "PATH": path_with(world, &folders) } }));

        assert_eq!(
            agent.stdout("lang; linked; single; task; serve; cached"),
            "lang\nlinked\nsingle\ntask\nserve\ncached\n"
        );
        assert_eq!(readable(&agent, world, &private), [""; 0]);
        assert_eq!(readable(&agent, world, &["user/.local/bin/deploy"]), [""; 0]);
        agent.shell(&format!("echo changed > {}", world.at("user/sdks/lang/lib/data").display()));
        assert_eq!(world.sh("cat ~/sdks/lang/lib/data"), "lang\n");
        agent.stdout("echo kept > ~/.cache/file");
        assert_eq!(world.agent().stdout("cat ~/.cache/file"), "kept\n");
    });
}

#[test]
fn a_token_that_the_person_wrote_into_a_toolchain_is_hidden() {
    at_each_level("", |world, _| {
        let private = [
            "user/dotfiles/scripts/deploy.sh",
            "user/bin/more/ship",
            "user/envs/app/bin/postactivate",
            "user/miniconda3/envs/app/etc/conda/activate.d/env.sh",
            "user/miniconda3/envs/app/conda-meta/state",
            "user/sdks/lang/conf/app.conf",
        ];
        let open = ["user/bin/tool", "user/envs/app/pyvenv.cfg", "user/sdks/lang/bin/lang", "user/sdks/lang/conf/log"];
        private.iter().for_each(|path| program(world, path, &format!("export TOKEN={}", token())));
        open.iter().for_each(|path| program(world, path, "true"));
        symlink(world.at(private[0]), world.at("user/bin/deploy")).unwrap();
        let path = path_with(world, &["user/bin", "user/envs/app/bin", "user/sdks/lang/bin"]);
        let agent = world.session(json!({ "env": { "PATH": path } }));

        assert_eq!(readable(&agent, world, &[&private[..], &open, &["user/bin/deploy"]].concat()), open);
    });
}

#[test]
fn a_toolchain_that_is_made_anew_works_and_a_hidden_script_that_is_saved_anew_stays_hidden() {
    at_each_level("", |world, _| {
        program(world, "user/.local/bin/deploy", &format!("echo {}", token()));
        program(world, "user/envs/app/bin/tool", "echo old");
        let path = path_with(world, &["user/.local/bin", "user/envs/app/bin"]);
        let agent = world.session(json!({ "env": { "PATH": path } }));
        // The launcher for the next command is set up while this one runs.
        assert_eq!(agent.stdout("tool; sleep 0.5"), "old\n");

        fs::remove_dir_all(world.at("user/envs/app")).unwrap();
        program(world, "user/envs/app/bin/tool", "echo new");
        assert_eq!(agent.stdout("tool; sleep 0.5"), "new\n");
        world.sh("sed -i s/echo/printf/ ~/.local/bin/deploy");
        assert_eq!(readable(&agent, world, &["user/.local/bin/deploy"]), [""; 0]);
    });
}

#[test]
fn a_session_keeps_its_toolchains_when_its_level_changes() {
    let mut world = World::stopped();
    program(&world, "user/.cargo/bin/tool", "echo tool");
    program(&world, "user/Downloads/single", "echo single");
    world.start();
    let agent = world.session(json!({ "env": { "PATH": path_with(&world, &["user/Downloads"]) } }));
    for level in ["overlay", "copy", "overlay"] {
        world.env.push(("GRANTGATE_SANDBOX".into(), level.into()));
        world.crash_and_restart();
        assert_eq!(agent.stdout("~/.cargo/bin/tool; ~/Downloads/single"), "tool\nsingle\n", "{level}");
    }
}

#[test]
fn no_variable_makes_the_home_or_a_wide_folder_readable() {
    at_each_level("", |world, _| {
        let private = ["user/diary", "user/.config/app/state", "user/.ssh/config", "user/share/photo", "beside"];
        private.iter().for_each(|path| write(&world.at(path), "private\n"));
        program(world, "user/bin/tool", "echo tool");
        symlink(world.at("user"), world.at("alias")).unwrap();
        symlink(world.at("user/share"), world.ws("planted")).unwrap();
        for folder in ["user", "", "alias", "user/bin/..", "user/.config", "user/.ssh", "ws/planted", "/"] {
            let path = path_with(world, &[folder, "user/bin"]);
            let folder = world.at(folder);
            let env = json!({ "PATH": path, "VIRTUAL_ENV": folder, "JAVA_HOME": folder, "HOME": "/nowhere" });
            let agent = world.session(json!({ "env": env }));
            assert_eq!(agent.stdout("tool"), "tool\n");
            assert_eq!(readable(&agent, world, &private), [""; 0], "{folder:?}");
        }
    });
}

#[test]
fn a_command_reads_a_lent_folder_less_its_secrets_and_cannot_change_it() {
    at_each_level("", |world, _| {
        write(&world.at("lib/src/code.txt"), "code\n");
        write(&world.at("lib/README"), "read me\n");
        write(&world.at("lib/.env"), "PASSWORD=hunter2hunter2\n");
        write(&world.at("lib/src/deploy.txt"), token());
        write(&world.at("other/note"), "private\n");
        world.sh("cd ../lib; git init -q; ln -s .env alias; ln -s ../other/note out; ln -s README inner");
        let agent = world.session(json!({ "read": [world.at("lib")] }));

        assert_eq!(agent.stdout("cat ../lib/src/code.txt ../lib/inner"), "code\nread me\n");
        assert_eq!(agent.stdout("grep -rls code ../lib; true"), "../lib/src/code.txt\n");
        let all =
            ["lib/README", "lib/.env", "lib/src/deploy.txt", "lib/.git/HEAD", "lib/alias", "lib/out", "other/note"];
        assert_eq!(readable(&agent, world, &all), ["lib/README"]);
        assert_eq!(readable(&world.agent(), world, &all), [""; 0]);
        let in_worktree = world.session(json!({ "read": [world.at("lib")], "worktree": true }));
        assert_eq!(in_worktree.stdout("cat ../lib/src/code.txt"), "code\n");
        assert_eq!(agent.stdout("echo x > ../lib/README || echo x > ../lib/new || echo refused"), "refused\n");
        fs::remove_file(world.at("lib/README")).unwrap();
        assert_eq!(agent.stdout("test -e ../lib/README || echo gone"), "gone\n");
        assert_eq!(world.agent().stdout("cat ../lib/src/code.txt || echo unlent"), "unlent\n");
    });
}

#[test]
fn a_lent_folder_keeps_its_secrets_where_all_around_it_is_readable() {
    at_each_level("[sandbox]\nread = [\"~/opt\"]\n", |world, _| {
        let all = ["user/opt/tool", "user/opt/lib/README", "user/opt/lib/.env", "user/opt/lib/src/deploy.txt"];
        let texts = ["tool".into(), "read me".into(), "PASSWORD=hunter2hunter2".into(), token()];
        all.iter().zip(texts).for_each(|(path, text): (_, String)| write(&world.at(path), text));
        let agent = world.session(json!({ "read": [world.at("user/opt/lib")] }));
        assert_eq!(readable(&agent, world, &all), ["user/opt/tool", "user/opt/lib/README"]);
    });
}

#[test]
fn a_secret_that_comes_meanwhile_does_not_wait_in_the_sessions_files_for_the_next_command() {
    at_each_level("", |world, _| {
        write(&world.at("lib/src/code.txt"), "code\n");
        let agent = world.session(json!({ "read": [world.at("lib")] }));
        let keep = "until cat ../lib/src/.env > ~/kept; do :; done; tee $TMPDIR/kept ~/.cache/kept < ~/kept";
        let script =
            format!("echo x > $YARN_GLOBAL_FOLDER/kept; {} 600 & exec 2>/dev/null; {keep}", world.marked_sleep());
        std::thread::scope(|scope| {
            let running = scope.spawn(|| agent.shell(&script));
            eventually("it runs", || world.sleepers() == 1);
            write(&world.at("lib/src/.env"), "PASSWORD=hunter2hunter2\n");
            let answer = running.join().unwrap();
            assert!(
                answer["result"]["error"]["code"] == "clash" && !answer.to_string().contains("hunter2"),
                "{answer}"
            );
        });
        assert_eq!(agent.stdout("cat {~,$TMPDIR,~/.cache,$YARN_GLOBAL_FOLDER}/kept ../lib/src/.env; true"), "");
    });
}

#[test]
fn a_package_of_a_monorepo_sees_the_hoisted_packages_and_its_siblings_once_they_are_lent() {
    at_each_level("", |world, _| {
        world.write("package.json", "{}");
        world.write(".gitignore", "node_modules\n");
        world.write("packages/app/main.txt", "app\n");
        world.write("packages/ui/index.txt", "ui\n");
        world.commit("packages");
        world.write("packages/app/.env", "PASSWORD=hunter2hunter2\n");
        world.write("node_modules/left/index.txt", "left\n");
        world.write("node_modules/.cache/bundle", "built\n");
        program(world, "ws/node_modules/.bin/tool", "echo tool");
        symlink("../packages/ui", world.ws("node_modules/ui")).unwrap();
        let script = "cd ../../node_modules; .bin/tool; cat left/index.txt .cache/bundle ui/index.txt; true";

        let agent = world.session(json!({ "workspace": world.ws("packages/app") }));
        assert_eq!(agent.stdout(script), "tool\nleft\n");
        let agent = world.session(json!({ "workspace": world.ws("packages/app"), "read": [world.ws("")] }));
        assert_eq!(agent.stdout(script), "tool\nleft\nbuilt\nui\n");
        assert_eq!(agent.stdout("git log -1 --format=%s; echo more >> main.txt"), "packages\n");
        assert_eq!(world.read("packages/app/main.txt"), "app\nmore\n");
        assert!(
            !agent.stdout(&format!("cat .env {}; true", world.ws("packages/app/.env").display())).contains("hunter2")
        );
    });
}
