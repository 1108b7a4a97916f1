//! What commands are lent of the person's downloads, and what they are not, at each sandbox level.

use crate::support::*;

/// Makes files in the person's home, each of which holds its own name.
fn download(world: &World, paths: &[&str]) {
    for path in paths {
        write(&world.at("user").join(path), format!("{}\n", path.rsplit('/').next().unwrap()));
    }
}

#[test]
fn a_command_runs_the_persons_browser_and_downloads_another_beside_it() {
    at_each_level("", |world, _| {
        download(world, &[".cache/ms-playwright/chromium-1/old", ".cache/ms-playwright/mcp-chrome-1/Cookies"]);
        let (agent, theirs) = (world.agent(), world.at("user/.cache/ms-playwright"));
        let script = "cd ~/.cache/ms-playwright; mkdir chromium-2; echo own > chromium-2/new; cat */*
                      ! echo x > chromium-1/old && ! cat $(dirname $(realpath chromium-1))/mcp-chrome-1/Cookies";
        assert_eq!(agent.stdout(script), "old\nown\n");
        assert!(!theirs.join("chromium-2").exists());

        download(world, &[".cache/ms-playwright/firefox-1/later"]);
        std::fs::remove_dir_all(theirs.join("chromium-1")).unwrap();
        let script = "cd ~/.cache/ms-playwright; mkdir chromium-1; cat */*";
        assert_eq!(world.agent().stdout(script), "own\nlater\n");
        agent.stdout("rm -r ~/.cache/ms-playwright");
        assert_eq!(agent.stdout("cat ~/.cache/ms-playwright/*/*"), "later\n");
    });
}

#[test]
fn what_a_command_has_downloaded_is_there_for_the_next_session() {
    at_each_level("", |world, _| {
        let caches = "{~/.npm,~/.bun/install/cache,~/.m2/wrapper,$YARN_GLOBAL_FOLDER,$pnpm_config_store_dir}";
        world.agent().stdout(&format!("echo kept | tee {caches}/package"));
        assert_eq!(world.agent().stdout(&format!("cat {caches}/package")), "kept\n".repeat(5));
        assert_eq!(world.sh("find ~ -name package"), "");
    });
}

#[test]
fn crates_are_lent_to_a_rust_project_alone_and_without_a_clones_address() {
    at_each_level("", |world, _| {
        let files = ["registry/src/r/a-1/lib.rs", "git/checkouts/b/1/main.rs", "git/db/b/HEAD", "git/db/b/config"];
        download(world, &files.map(|file| &*format!(".cargo/{file}").leak()));
        let agent = world.agent();
        let script = "cd ~/.cargo; cat registry/src/*/*/* git/checkouts/*/*/* git/db/*/* 2>/dev/null
                      cat $(realpath git/checkouts/b/1)/../../../db/b/config 2>/dev/null; :";
        assert_eq!(agent.stdout(script), "");
        world.write("services/api/Cargo.toml", "");
        assert_eq!(agent.stdout(script), "lib.rs\nmain.rs\nHEAD\n");
    });
}

#[test]
fn only_the_archives_that_a_project_names_are_copied_and_a_name_leads_nowhere_else() {
    at_each_level("", |world, _| {
        download(world, &[".yarn/berry/cache/a.zip", ".yarn/berry/cache/b.zip", "go/pkg/mod/cache/@v/v1.info", "key"]);
        download(world, &["go/pkg/mod/cache/download/x.test/!a/@v/v1.info"]);
        world.sh("ln -s ~/key ~/.yarn/berry/cache/c.zip");
        world.write(".pnp.cjs", "'../user/.yarn/berry/cache/a.zip/' '../user/.yarn/berry/cache/c.zip/'");
        world.write("go.sum", "\u{feff}\r\nx.test/A v1 h1:\r\n.. v1 h1:\r\n*/* v1 h1:\r\n");
        let script = "cat ../user/.yarn/berry/cache/*; cd ~/go; find pkg/ -type f";
        assert_eq!(world.agent().stdout(script), "a.zip\npkg/mod/cache/download/x.test/!a/@v/v1.info\n");
    });
}

#[test]
fn the_copy_of_poetrys_environment_has_no_token_that_the_person_added_to_its_activation() {
    at_each_level("", |world, _| {
        world.write("pyproject.toml", "");
        world.sh(r#"tag=$(python3 -c 'import base64, hashlib, os
print(base64.urlsafe_b64encode(hashlib.sha256(os.getcwdb()).digest())[:8].decode())')
            venv=~/.cache/pypoetry/virtualenvs/a-$tag-py3; mkdir -p $venv/bin $venv/lib/python3/site-packages
            printf 'export MODE=test\nexport API_TOKEN=swordfish\n' > $venv/bin/activate"#);
        assert_eq!(world.agent().stdout("cat ~/.cache/pypoetry/virtualenvs/*/bin/activate"), "export MODE=test\n");
    });
}

#[test]
fn a_link_that_a_command_leaves_in_its_caches_is_never_followed_from_outside() {
    at_each_level("", |world, _| {
        download(world, &["private/key"]);
        let (agent, private) = (world.agent(), world.at("user/private").display().to_string());
        agent.stdout(&format!(
            "cd $(dirname $(realpath ~/.npm)); mkdir -p .yarn .local/share/pnpm; mv .yarn .local .cache/; mkdir -p .local/share/pnpm .yarn
             for name in .cache/ms-playwright .yarn/berry .local/share/pnpm/store; do ln -s {private} $name; done"
        ));
        download(world, &[".cache/ms-playwright/chromium-1/chrome", ".yarn/berry/cache/a.zip"]);
        world.write(".pnp.cjs", "/cache/a.zip");
        let script = "cat $YARN_GLOBAL_FOLDER/{key,cache/*} $pnpm_config_store_dir/key ~/.cache/ms-playwright/*/*; :";
        assert_eq!(agent.stdout(script), "a.zip\nchrome\n");
        assert_eq!(world.sh("ls ~/private"), "key\n");
    });
}

#[test]
fn no_recorded_path_of_a_store_opens_a_folder_or_breaks_commands() {
    at_each_level("", |world, _| {
        download(world, &["private/key"]);
        world.write("pnpm-lock.yaml", "");
        let own = ["user/private", "user", "user/.cache", "user/.npmrc/x", "home/sandbox", "", "ws/../user"];
        let own = own.map(|path| world.at(path).display().to_string());
        let system = ["/usr", "/usr/none", "/bin/x", "/etc/passwd", "/proc/1", "/tmp", "/", "/a\0", &"/a".repeat(3000)];
        for path in own.iter().map(String::as_str).chain(system) {
            world.write("node_modules/.modules.yaml", format!("storeDir: {path}/v11\n"));
            let script = "cd $pnpm_config_store_dir && ! cat key private/key && echo x > made && cat made";
            assert_eq!(world.agent().stdout(script), "x\n", "{path}");
        }
        assert_eq!(world.sh("find ~ -name made; ls -A"), ".git\nREADME.md\nnode_modules\npnpm-lock.yaml\n");
    });
}

#[test]
fn no_variable_lends_the_home_or_a_folder_that_the_agent_chose() {
    let policy = "[sandbox.store.any]\nfrom = ['$STORE']\nto = '.cache/any'\nread = ['.']\nlink = ['*']";
    at_each_level(policy, |world, _| {
        download(world, &["key", "store/package", "private/key", ".ssh/key"]);
        world.sh("ln -s ~/private chosen");
        let cases =
            [("user/store", "package\n"), ("user", ""), ("", ""), ("ws/chosen", ""), ("user/.ssh", ""), ("home", "")];
        for (store, seen) in cases {
            let agent = world.session(json!({ "env": { "STORE": world.at(store) } }));
            assert_eq!(agent.stdout("cat ~/.cache/any/* ~/.cache/any/*/* 2>/dev/null; :"), seen, "{store}");
        }
    });
}

#[test]
fn a_login_that_spans_lines_stays_out_of_a_commands_settings() {
    at_each_level("", |world, _| {
        let login = "<password>\r\n  swordfish\r\n</password>";
        write(&world.at("user/.m2/settings.xml"), format!("<servers>{login}</servers><mirrors/>"));
        write(&world.at("user/.m2/toolchains.xml"), login);
        assert_eq!(world.agent().stdout("cat ~/.m2/*.xml"), "<mirrors/>");
    });
}

#[test]
fn settings_keep_their_registries_and_lose_logins_in_inline_tables() {
    at_each_level("", |world, _| {
        let bun = r#"registry = { url = "https://a.test", token = "swordfish" }
b = { username = "me", password = 'swordfish', url = "https://b.test" }
"#;
        let cargo = r#"c = { token = "swordfish", index = "https://c.test" }
API_TOKEN = { force = true, value = "swordfish" }
LEVEL = { value = "debug" }
"#;
        let mise = "LOGIN = { value = 'swordfish', redact = true }\nGH_TOKEN = { value = 'swordfish' }\nnode = '26'\n";
        for (name, text) in [(".bunfig.toml", bun), (".cargo/config.toml", cargo), (".config/mise/config.toml", mise)] {
            write(&world.at("user").join(name), text);
        }
        write(&world.at("user/.npmrc"), b"; caf\xe9\nregistry=https://d.test\n");
        let seen = world.agent().stdout("cd; cat .bunfig.toml .cargo/config.toml .config/mise/config.toml .npmrc");
        let kept = ["{ url = \"https://a.test\" }", "b.test", "c.test", "debug", "node = '26'", "d.test"];
        assert!(!seen.contains("swordfish") && kept.iter().all(|text| seen.contains(text)), "{seen}");
    });
}

#[test]
fn a_variable_from_which_settings_take_a_token_is_set_and_empty() {
    at_each_level("", |world, _| {
        write(&world.at("user/.npmrc"), "//a.test/:_authToken=${NPM_TOKEN}\r\nregistry=${REGISTRY}\r\n");
        world.write(".yarnrc.yml", "npmAuthToken: \"${GITHUB_PAT}\"\n");
        let agent = world.session(json!({ "env": { "NPM_TOKEN": "swordfish" } }));
        assert_eq!(agent.stdout("echo [${NPM_TOKEN-unset}] [${GITHUB_PAT-unset}] ${REGISTRY-unset}"), "[] [] unset\n");
    });
}

#[test]
fn a_login_while_a_command_runs_does_not_reach_the_agent_and_a_harmless_change_stops_nothing() {
    let mut world = World::stopped();
    world.env.push(("GRANTGATE_SANDBOX".into(), "copy".into()));
    world.start();
    let (agent, file) = (world.agent(), world.at("user/.npmrc"));
    write(&file, "fund=false\n");
    let while_it_runs = |new: &str| {
        let wait = format!("until grep -v fund {} > ~/kept; do sleep 0.01; done", file.display());
        let script = format!("{} 600 > /dev/null 2>&1 & {wait}; kill $!; cat ~/kept", world.marked_sleep());
        std::thread::scope(|scope| {
            let running = scope.spawn(|| agent.shell(&script));
            eventually("it runs", || world.sleepers() == 1);
            write(&file, new);
            running.join().unwrap()
        })
    };
    let answer = while_it_runs("audit=false\n");
    assert_eq!(answer["result"]["stdout"], "audit=false\n", "{answer}");
    write(&file, "fund=false\n");
    let answer = while_it_runs("//a.test/:_authToken=swordfish\n");
    assert!(answer["result"]["error"]["code"] == "clash" && !answer.to_string().contains("swordfish"), "{answer}");
    assert_eq!(agent.stdout(&format!("cat ~/kept {} 2> /dev/null; :", file.display())), "");
}

#[test]
fn a_file_that_a_command_writes_names_the_persons_folders_and_none_of_the_brokers() {
    at_each_level("", |world, _| {
        let script = "echo $PWD/a $HOME/b $TMPDIR/c $pnpm_config_store_dir > paths; ln -s $PWD/d link";
        world.agent().stdout(script);
        let [workspace, home] = ["ws", "user"].map(|folder| world.at(folder).display().to_string());
        assert_eq!(world.read("paths"), format!("{workspace}/a {home}/b /tmp/c {home}/.local/share/pnpm/store\n"));
        assert_eq!(world.sh("readlink link"), format!("{workspace}/d\n"));

        world.write(".venv/lib/a.pth", format!("{workspace}/src {workspace}2 /other{workspace}"));
        let script = "read own next other < .venv/lib/a.pth; [ $own = $PWD/src ] && echo ${#next} ${#other}";
        assert_eq!(world.agent().stdout(script), format!("{} {}\n", workspace.len() + 1, workspace.len() + 6));
    });
}

#[test]
fn a_tool_that_looks_for_settings_above_the_workspace_meets_none_that_it_cannot_read() {
    at_each_level("", |world, _| {
        world.stop();
        world.env.push(("GRANTGATE_HOME".into(), world.at("user/.local/state/grantgate").display().to_string()));
        write(&world.at("user/.npmrc"), "//registry.test/:_authToken=swordfish\n");
        download(world, &["package.json", ".yarnrc", ".cargo/config.toml"]);
        world.start();
        // As Node's programs look, and as cargo does.
        world.write(
            "look.py",
            "import os, pathlib
for folder in pathlib.Path.cwd().parents:
    for file in [folder / '.npmrc', folder / 'package.json']:
        if os.access(file, os.F_OK): assert 'swordfish' not in file.read_text()
    for file in [folder / '.yarnrc', folder / '.cargo/config.toml']:
        if file.exists(): file.read_text()
print('done')",
        );
        assert_eq!(world.agent().stdout("python3 look.py"), "done\n");
    });
}

#[test]
fn a_store_that_leaves_its_folder_or_has_a_broken_expression_is_no_valid_policy() {
    let world = World::stopped();
    for (line, complaint) in [("read = ['../x']", "relative path"), ("names = '('", "unclosed group")] {
        world.set_policy(&format!("[sandbox.store.x]\nfrom = ['~/x']\nto = '.cache/x'\n{line}"));
        world.cli(&["policy", "check", world.at("policy").to_str().unwrap()]).fails_with(complaint);
    }
}
