//! Stand-ins: files whose secrets are placeholders for the agent, and stay real on disk.

use crate::support::*;

const PASSWORD: &str = "c0rrect-h0rse-battery";

/// The part of a token that nobody may see.
fn random_part(seed: &str) -> String {
    format!("{seed}7Kq2Zr9XbT4mW8vLp3NcY6hD1sGf5JuR0aEw").chars().take(36).collect()
}

fn token(seed: &str) -> String {
    ["gh", "p_", &random_part(seed)].concat()
}

fn config(seed: &str) -> String {
    format!("TOKEN = '{}'\nRETRIES = 3\n", token(seed))
}

const KEY_LINES: [&str; 3] = [
    "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7x2Lq+9Zr4Tn8",
    "p3Xv/0Yh6Wd1Ks5Mf9Bc2Ng7Rj4Ut8Ez3Ha6Vo1Qi5Sl0Dy9Gw2Jx7Cm4Fb8Pk3L",
    "Zq7Lw2==",
];

fn key_block() -> String {
    format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----\n", "PRIVATE KEY", KEY_LINES.join("\n"))
}

fn read(agent: &Caller, path: &str) -> String {
    text(&agent.result("fs_read", json!({ "path": path }))["content"]).into()
}

/// Reversed, so that scrubbing the output cannot hide what the command saw.
fn seen_by_command(agent: &Caller, path: &str) -> String {
    let reversed = agent.stdout(&format!("rev {path}"));
    reversed.lines().map(|line| line.chars().rev().chain(['\n']).collect::<String>()).collect()
}

#[track_caller]
fn assert_refused(answer: &Value, words: &str) {
    let error = &answer["result"]["error"];
    assert!(error["code"] == "forbidden" && text(&error["message"]).contains(words), "{answer}");
}

#[test]
fn a_command_gets_a_dotenv_file_with_only_its_harmless_values() {
    at_each_level("", |world, _| {
        world.write(".env.example", "APP_NAME=shop\nDB_PASSWORD=letmein\nREGION=north\n");
        world.commit("example");
        let kept =
            "PORT=4000\nexport DEBUG=true\nAPI=http://localhost:3000/api/v1\nAPP_NAME=shop\nTOKEN_TTL=3600\nEMPTY=\n";
        let secret = format!(
            "# was: swordfish\nDB_PASSWORD=letmein\nADMIN_PIN=48151623\nREGION=moonbase # swordfish\nswordfish\n\
             DATABASE_URL=\"postgres://app:{PASSWORD}@localhost:5432/shop\"\nGITHUB={}\nPEM='{}'\n",
            token("a"),
            key_block()
        );
        world.write(".env", [kept, &secret].concat());
        world.sh("mkdir web; ln -s ../.env web/.env");
        let (agent, before) = (world.agent(), world.snapshot());
        let seen = seen_by_command(&agent, ".env");
        assert!(seen.starts_with(kept), "{seen}");
        for secret in ["swordfish", "letmein", "48151623", "moonbase", PASSWORD, &random_part("a"), KEY_LINES[1]] {
            assert!(!seen.contains(secret), "{secret} in {seen}");
        }
        let shape = r#"(?s)ADMIN_PIN=\d{8}\n.*"postgres://\w{3}:[\w-]{21}@localhost:5432/\w{4}"\nGITHUB=ghp_\w{36}\nPEM='-----BEGIN"#;
        assert!(regex::Regex::new(shape).unwrap().is_match(&seen), "{seen}");

        let ran = agent.shell(". ./.env; echo $PORT; touch .env; git status --short");
        assert_eq!(ran["result"]["stdout"], "4000\n", "{ran}");
        assert!(ran["result"]["withheld"].is_null() && ran["result"]["notes"].is_null(), "{ran}");
        assert_eq!(world.snapshot(), before);

        world.crash_and_restart();
        assert_eq!(seen_by_command(&agent, "web/.env"), seen);
        for script in ["echo A=1 >> .env", "rm .env", "sed -i s/4000/5000/ .env"] {
            assert_eq!(agent.shell(script)["result"]["withheld"][0]["path"], ".env", "{script}");
        }
        assert_eq!(world.snapshot(), before);
        agent.stdout("cp .env copy.txt");
        assert_eq!(world.read("copy.txt"), seen);
        assert_refused(&agent.call("git_commit", json!({ "message": "copy" })), "copy.txt holds a placeholder");
    });
}

#[test]
fn a_dotenv_file_as_windows_saves_it_gives_the_same_values() {
    at_each_level("", |world, _| {
        let plain = format!("PORT=4000\n\nNAME=\"Zoë\"\nSECRET={PASSWORD}\n");
        world.write(".env", &plain);
        world.write(".env.local", format!("\u{feff}{}", plain.replace('\n', "\r\n")));
        let seen = world.agent().stdout("cat .env");
        assert_eq!(world.agent().stdout("cat .env.local"), format!("\u{feff}{}", seen.replace('\n', "\r\n")));
        assert!(seen.starts_with("PORT=4000\nNAME=\"") && !seen.contains("Zoë"), "{seen}");
    });
}

#[test]
fn a_dotenv_file_with_colons_keeps_its_variables_and_loses_its_remarks() {
    let world = World::new();
    let kept = "PORT: 4000\nAPI_URL:  http://localhost:3000\n";
    world.write(".env", format!("{kept}swordfish: the old one\nQ7ZR4XBT2MW: a key\nDB_PASSWORD: \"{PASSWORD}\"\n"));
    let seen = world.agent().stdout("cat .env");
    let placeholder = seen.strip_prefix(&format!("{kept}DB_PASSWORD: \"")).and_then(|rest| rest.strip_suffix("\"\n"));
    assert!(placeholder.is_some_and(|value| value.len() == PASSWORD.len() && value != PASSWORD), "{seen}");
}

#[test]
fn placeholders_differ_from_one_home_to_another() {
    let seen = [World::new(), World::new()].map(|world| {
        world.write("config.py", config("a"));
        read(&world.agent(), "config.py")
    });
    assert_ne!(seen[0], seen[1]);
}

#[test]
fn a_committed_dotenv_file_without_a_secret_is_seen_and_other_credentials_are_not() {
    at_each_level("[[path]]\nname = 'ours'\nclass = 'R4'\nmatch = ['.env.vault']", |world, _| {
        world.write(".env.test", "PORT=4000\n");
        world.commit("test settings");
        for path in [".aws/.env", "confidential/.env", ".env.vault", ".netrc", ".env"] {
            world.write(path, "PORT=1\n");
        }
        let agent = world.agent();
        let found = agent.stdout("cat .env.test; find . -name '.env*' -o -name .netrc | sort");
        assert_eq!(found, "PORT=4000\n./.env\n./.env.test\n");
        agent.stdout("echo more >> README.md");
        agent.done("git_commit", json!({ "message": "more" }));
        assert_eq!(world.git("show --format= --name-only"), "README.md");
    });
}

#[test]
fn fs_read_refuses_a_dotenv_file_and_names_its_variables() {
    let world = World::new();
    for path in [".env", "confidential/.env"] {
        world.write(path, format!("PORT=4000\nDB_PASSWORD={PASSWORD}\n"));
    }
    let answer = world.agent().call("fs_read", json!({ "path": ".env" }));
    expect(&answer, "denied R4");
    assert!(answer.to_string().contains("PORT, DB_PASSWORD") && !answer.to_string().contains(PASSWORD), "{answer}");
    world.write(".env.example", "PORT=1\n");
    assert_eq!(read(&world.agent(), ".env.example"), "PORT=1\n");
    let labelled = world.agent().call("fs_read", json!({ "path": "confidential/.env" }));
    assert!(!labelled.to_string().contains("DB_PASSWORD"), "{labelled}");
}

#[test]
fn a_failure_names_the_step_that_makes_a_variable_a_development_value() {
    at_each_level("", |world, _| {
        for path in [".env", ".env.production"] {
            world.write(path, format!("DB_PASSWORD={PASSWORD}\n"));
        }
        let script = format!(". ./.env; test $DB_PASSWORD = {PASSWORD}");
        assert!(world.agent().shell("false")["result"]["notes"].is_null());
        let failed = world.agent().shell(&script);
        let advised =
            text(&failed["result"]["notes"][0]).split('`').find(|part| part.starts_with("development_values"));
        world.set_policy(advised.unwrap());
        let policy = world.at("policy");
        world.cli(&["policy", "activate", policy.to_str().unwrap()]).fails_with("development_values");
        world.cli(&["policy", "activate", policy.to_str().unwrap(), "--yes"]).ok();
        world.agent().stdout(&script);
        assert!(!seen_by_command(&world.agent(), ".env.production").contains(PASSWORD));
    });
}

#[test]
fn a_development_value_may_leave_the_machine() {
    let world = World::with_policy("development_values = ['DB_PASSWORD', '.env:TEST_TOKEN']");
    world.write(".env", format!("DB_PASSWORD={PASSWORD}\nTEST_TOKEN={}\nLIVE_TOKEN={}\n", token("a"), token("b")));
    let class = |value: &str| {
        world.agent().propose("http_fetch", &json!({ "url": format!("https://example.com/?q={value}") }))["class"]
            .take()
    };
    assert_ne!(class(PASSWORD), "R4");
    assert_ne!(class(&token("a")), "R4");
    assert_eq!(class(&token("b")), "R4");
}

#[test]
fn files_that_packages_ship_are_installed_whole() {
    at_each_level("", |world, _| {
        world.write(".gitignore", "node_modules\n.venv\n");
        let agent = world.agent();
        let folders = ["node_modules/a", "node_modules/.pnpm/b@1/node_modules/b", ".venv/lib/python3/site-packages/c"];
        let files = [(".env", format!("SECRET={PASSWORD}\n")), ("test.key", key_block()), ("config.py", config("a"))];
        let mut script = String::new();
        for folder in folders {
            for (name, contents) in &files {
                script += &format!("mkdir -p {folder}; cat > {folder}/{name} <<'END'\n{contents}END\n");
            }
        }
        let installed = agent.shell(&script);
        assert!(installed["result"]["withheld"].is_null(), "{installed}");
        for folder in folders {
            for (name, contents) in &files {
                let path = format!("{folder}/{name}");
                assert_eq!((&world.read(&path), &seen_by_command(&agent, &path)), (contents, contents));
            }
        }
        world.write("node_modules/.cache/app/.env", format!("SECRET={PASSWORD}\n"));
        assert!(!seen_by_command(&agent, "node_modules/.cache/app/.env").contains(PASSWORD));
    });
}

#[test]
fn a_local_package_that_was_copied_among_the_dependencies_keeps_its_credentials_hidden() {
    at_each_level("", |world, _| {
        world.write("packages/db/.env", format!("SECRET={PASSWORD}\n"));
        world.sh("mkdir node_modules; cp -r packages/db node_modules/");
        let agent = world.agent();
        expect(&agent.call("fs_read", json!({ "path": "node_modules/db/.env" })), "denied R4");
        assert_eq!(agent.stdout("ls -A node_modules/db"), "");
    });
}

#[test]
fn a_token_that_no_commit_holds_is_a_placeholder_everywhere() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("config.py", "RETRIES = 3\n");
        world.commit("config");
        agent.stdout("true");
        world.write("config.py", config("a"));
        world.write("deploy/notes.md", key_block());
        let shown = read(&agent, "config.py");
        assert!(shown.starts_with("TOKEN = 'ghp_") && shown.len() == config("a").len() && shown != config("a"));
        assert_eq!(seen_by_command(&agent, "config.py"), shown);
        assert!(text(&agent.result("git_diff", json!({}))["output"]).contains(shown.lines().next().unwrap()));
        let key = seen_by_command(&agent, "deploy/notes.md");
        assert_eq!(key, read(&agent, "deploy/notes.md"));
        assert!(key.len() == key_block().len() && KEY_LINES.iter().all(|line| !key.contains(line)), "{key}");
        assert_eq!(agent.shell("touch config.py")["result"]["changed"], 0);

        let head = world.git("rev-parse HEAD");
        let commit = agent.call("git_commit", json!({ "message": "all", "paths": ["config.py"] }));
        assert_refused(&commit, "config.py holds a placeholder");
        assert_eq!((world.git("rev-parse HEAD"), world.read("config.py")), (head, config("a")));
        assert!(agent.shell("grep -q nothing config.py")["result"]["notes"].to_string().contains("config.py"));
    });
}

#[test]
fn a_committed_token_is_seen_by_commands_and_scrubbed_from_results() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("config.py", config("a"));
        assert_ne!(seen_by_command(&agent, "config.py"), config("a"));
        world.commit("by the person");
        assert_eq!(seen_by_command(&agent, "config.py"), config("a"));
        let results = [
            agent.shell("cat config.py; cat config.py >&2; git show"),
            agent.call("git_log", json!({ "patch": true })),
            agent.call("fs_read", json!({ "path": "config.py" })),
        ];
        for result in results.map(|result| result.to_string()) {
            assert!(result.contains("ghp_") && !result.contains(&random_part("a")), "{result}");
        }
        let edited = read(&agent, "config.py").replace("RETRIES = 3", "RETRIES = 4");
        agent.stdout(&format!("cat > config.py <<'END'\n{edited}END"));
        agent.done("fs_move", json!({ "from": "config.py", "to": "settings.py" }));
        agent.done("git_commit", json!({ "message": "move" }));
        assert_eq!(world.sh("git show HEAD:settings.py"), config("a").replace("RETRIES = 3", "RETRIES = 4"));

        // A commit that holds it only in a protected file does not make it public.
        world.write(".env", format!("TOKEN={}\n", token("b")));
        world.commit("oops");
        world.write("other.py", config("b"));
        assert_ne!(seen_by_command(&agent, "other.py"), config("b"));
    });
}

#[test]
fn rewriting_a_file_keeps_its_real_secret() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("config.py", config("a"));
        world.write("key.txt", key_block());
        let formatted = agent.shell("sed -i.bak \"s/'/\\\"/g\" config.py; sed -i 's/^/  /; s/$/\\r/' key.txt");
        assert_eq!(world.read("config.py"), config("a").replace('\'', "\""), "{formatted}");
        assert_eq!(world.read("key.txt"), key_block().lines().map(|line| format!("  {line}\r\n")).collect::<String>());
        assert!(!world.read("config.py.bak").contains(&random_part("a")));
        world.cli(&["undo", text(&formatted["id"])]).ok();

        let shown = read(&agent, "config.py");
        agent.done("fs_write", json!({ "path": "config.py", "content": format!("import os\n{shown}") }));
        let line = shown.lines().next().unwrap();
        agent.done("fs_edit", json!({ "path": "config.py", "old": line, "new": format!("GITHUB_{line}") }));
        assert_eq!(world.read("config.py"), format!("import os\nGITHUB_{}", config("a")));

        agent.done("fs_write", json!({ "path": "copy.py", "content": shown }));
        assert_eq!((world.read("copy.py"), read(&agent, "copy.py")), (shown.clone(), shown));
    });
}

#[test]
fn every_kind_of_key_is_hidden_and_survives_an_edit() {
    let world = World::new();
    let agent = world.agent();
    let random = random_part("q");
    let lines = [
        ["id = AK", "IAQ7ZR4XBT2MW6VLP3"].concat(),
        format!("AWS_SECRET_ACCESS_KEY = \"{random}/b+Q\""),
        ["slack = xo", "xb-4815162342-9081726354-", &random[..24]].concat(),
        ["stripe = sk_", "live_", &random[..24]].concat(),
        json!({ "pem": key_block() }).to_string(),
        key_block().lines().map(|line| format!("  \"{line}\\n\" +\n")).collect(),
    ];
    for line in lines {
        world.write("notes.txt", format!("first\n{line}\n"));
        let shown = read(&agent, "notes.txt");
        for secret in ["Q7ZR4XBT2MW6", &random[4..20], &KEY_LINES[0][40..], &KEY_LINES[1][..20], &KEY_LINES[2][..6]] {
            assert!(!shown.contains(secret), "{shown}");
        }
        agent.done("fs_write", json!({ "path": "notes.txt", "content": shown.replace("first", "second") }));
        assert_eq!(world.read("notes.txt"), format!("second\n{line}\n"));
        agent.done("fs_write", json!({ "path": "copy.txt", "content": shown }));
        assert_eq!(read(&agent, "copy.txt"), shown);
    }
}

#[test]
fn git_tools_leave_an_uncommitted_secret_in_its_file() {
    at_each_level("", |world, _| {
        world.write("config.py", "RETRIES = 3\n");
        world.commit("config");
        world.sh("git switch -qc other; echo other > README.md; git commit -qam other; git switch -q main");
        world.write("config.py", config("a"));
        world.write(".env", format!("SECRET={PASSWORD}\n"));
        let agent = world.agent();
        agent.done("git_switch", json!({ "branch": "other" }));
        agent.done("git_switch", json!({ "branch": "main" }));
        agent.done("git_merge", json!({ "revision": "other" }));
        agent.done("git_restore", json!({ "paths": ["README.md"], "from": "HEAD~" }));
        assert_eq!((world.read("config.py"), world.read(".env")), (config("a"), format!("SECRET={PASSWORD}\n")));
        agent.done("git_restore", json!({ "paths": ["config.py"] }));
        assert_eq!(world.read("config.py"), "RETRIES = 3\n");
    });
}

#[test]
fn a_merge_that_brings_a_committed_token_can_be_concluded() {
    at_each_level("", |world, _| {
        world.git("switch -qc other");
        world.write("README.md", "theirs\n");
        world.write("config.py", config("a"));
        world.commit("theirs");
        world.sh("git switch -q main; echo ours > README.md; git commit -qam ours");
        let agent = world.agent();
        agent.fails("git_merge", json!({ "revision": "other" }), "merge_conflict");
        agent.stdout("echo both > README.md");
        agent.done("git_commit", json!({ "message": "merge" }));
        assert_eq!((world.sh("git show HEAD:config.py"), world.git("status --short")), (config("a"), String::new()));
    });
}

#[test]
fn a_moved_file_takes_its_secret_along() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("app/config.py", config("a"));
        world.write("app/twin.py", config("a") + "# twin\n");
        agent.stdout("mv app lib");
        agent.stdout("mv lib/config.py settings.py; echo '# moved' >> settings.py");
        agent.done("fs_move", json!({ "from": "settings.py", "to": "last.py" }));
        assert_eq!(world.read("last.py"), config("a") + "# moved\n");
        assert_eq!(world.read("lib/twin.py"), config("a") + "# twin\n");
        assert!(!seen_by_command(&agent, "last.py lib/twin.py").contains(&random_part("a")));
    });
}

#[test]
fn a_change_that_would_uncover_or_lose_a_secret_is_refused() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("config.py", config("b"));
        let stale = read(&agent, "config.py");
        world.write("config.py", config("a"));
        let before = world.snapshot();
        for script in [
            "sed -i s/ghp_/xyz_/ config.py",
            "sed -i -E \"s/(ghp_.{18})/\\1' '/\" config.py",
            "printf '\\0' >> config.py",
            "grep TOKEN config.py > other.py; sed -i /TOKEN/d config.py",
            "cp config.py a.py; mv config.py b.py",
            "mkdir -p node_modules/a; mv config.py node_modules/a/",
        ] {
            assert_refused(&agent.shell(script), "config.py holds a secret");
        }
        for (tool, args) in [
            ("fs_edit", json!({ "path": "config.py", "old": "ghp_", "new": "" })),
            ("fs_write", json!({ "path": "config.py", "content": stale })),
            ("fs_move", json!({ "from": "config.py", "to": "node_modules/a/config.py" })),
        ] {
            assert_refused(&agent.call(tool, args), "config.py holds a secret");
        }
        assert_eq!(world.snapshot(), before);
        agent.stdout("sed -i \"s/'ghp_.*'/os.environ['TOKEN']/\" config.py");
        assert_eq!(world.read("config.py"), "TOKEN = os.environ['TOKEN']\nRETRIES = 3\n");
    });
}

#[test]
fn searching_and_editing_tell_nothing_of_a_secret() {
    let world = World::new();
    let agent = world.agent();
    world.write("config.py", config("a"));
    let guess = &token("a")[..20];
    let search = |pattern: &str| agent.result("fs_search", json!({ "pattern": pattern }))["matches"].take();
    assert_eq!(search(guess), json!([]));
    agent.fails("fs_edit", json!({ "path": "config.py", "old": guess, "new": guess }), "no_match");
    let shown = read(&agent, "config.py");
    assert_eq!(search(&shown[9..49])[0]["text"], shown.lines().next().unwrap());
}

#[test]
fn no_page_of_a_file_cuts_a_secret_so_that_it_shows() {
    let world = World::new();
    let agent = world.agent();
    // A token lies across each multiple of 64 KiB.
    let line = " ".repeat((64 << 10) - 20) + &format!("{}{}", token("a"), " ".repeat((64 << 10) - 40)).repeat(10);
    world.write("long.txt", format!("{line}\n{}", key_block()));
    let page = |offset: u64, column: u64| {
        agent.result("fs_read", json!({ "path": "long.txt", "offset": offset, "column": column, "limit": 1 }))
    };
    let mut pages = vec![page(1, (64 << 10) - 10), page(3, 0), page(4, 5), page(5, 0)];
    pages.extend((0..3).map(|number| page(1, number * (256 << 10))));
    pages.push(agent.result("fs_search", json!({ "pattern": format!("{}|p3Xv", &random_part("a")[24..]) })));
    let seen = json!(pages).to_string();
    for piece in
        [&random_part("a")[6..16], &random_part("a")[24..], &KEY_LINES[0][40..], &KEY_LINES[1][5..], KEY_LINES[2]]
    {
        assert!(!seen.contains(piece), "{piece}");
    }
    assert_eq!(text(&pages[1]["content"]).len(), KEY_LINES[0].len() + 1);
}

#[test]
fn a_diff_for_a_person_shows_no_secret() {
    let world = World::new();
    let agent = world.agent();
    for path in ["config.py", ".github/workflows/ci.yml"] {
        world.write(path, config("a") + &key_block());
        agent.call("fs_edit", json!({ "path": path, "old": "RETRIES = 3", "new": "RETRIES = 4" }));
    }
    for shown in [world.cli(&["pending"]).ok(), world.cli(&["diff", &agent.session]).ok()] {
        assert!(shown.contains("+RETRIES = 4") && shown.contains("ghp_[secret "), "{shown}");
        assert!(!shown.contains(&random_part("a")) && !shown.contains(KEY_LINES[0]), "{shown}");
    }
}

#[test]
fn a_token_saved_while_a_command_runs_does_not_leak() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        let ran = std::thread::scope(|scope| {
            let script = format!("{} 60; rev README.md | tee loot", world.marked_sleep());
            let command = scope.spawn(move || agent.shell(&script));
            eventually("it runs", || world.sleepers() > 0);
            world.write("README.md", config("a"));
            world.wake_sleepers();
            command.join().unwrap()
        });
        let reversed: String = random_part("a").chars().rev().collect();
        assert!(!ran.to_string().contains(&reversed) && !world.sh("cat loot || :").contains(&reversed), "{ran}");
    });
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_file_that_can_have_no_stand_in_is_hidden_while_it_holds_an_uncommitted_token() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("committed.txt", utf16(&config("c")));
        world.write(".gitignore", "target\n__pycache__\n");
        world.commit("by the person");
        world.write("wide.txt", utf16(&config("a")));
        world.write("app.db", format!("\0{}\0", token("a")));
        world.write("clean.db", "\0nothing");
        // The token lies across the end of a page.
        world.write("dump.sql", format!("{}{}\n", " ".repeat((64 << 20) - 20), token("a")));
        world.write("target/app", format!("{}usage{}error", "\0".repeat(1 << 20), token("b")));
        let found = "find . -type f -name '*.*' ! -name '.*' ! -name README.md -o -name app | sort";
        assert_eq!(agent.stdout(found), "./clean.db\n./committed.txt\n./target/app\n");

        // Now the token in `target/app` is known.
        world.write("config.py", config("b"));
        world.sh("python3 -m py_compile config.py");
        assert_eq!(agent.stdout(found), "./clean.db\n./committed.txt\n./config.py\n");
        assert!(
            !agent
                .stdout("python3 -c 'import config; print(*config.TOKEN, sep=\"\\n\")'")
                .replace('\n', "")
                .contains(&random_part("b"))
        );
        assert!(agent.stdout("ls __pycache__").contains(".pyc"));

        assert!(agent.shell("cat app.db")["result"]["notes"].to_string().contains("app.db is a binary"));
        assert_eq!(agent.shell("echo new > app.db")["result"]["withheld"][0]["path"], "app.db");
        for to in ["node_modules/a/app.db", "target/app.db"] {
            assert_refused(&agent.call("fs_move", json!({ "from": "app.db", "to": to })), "app.db holds a secret");
        }
        assert_eq!(world.read("app.db"), format!("\0{}\0", token("a")));
    });
}

#[test]
fn a_key_that_the_agent_wrote_itself_works_in_commands_and_can_be_committed() {
    at_each_level("", |world, _| {
        let agent = world.agent();
        world.write("config.py", config("a"));
        agent.stdout("ssh-keygen -q -t ed25519 -N '' -f signer");
        agent.done("fs_write", json!({ "path": "test_scan.py", "content": config("b") }));
        assert_eq!(agent.stdout("chmod 600 signer; ssh-keygen -y -f signer"), world.read("signer.pub"));
        assert_eq!(seen_by_command(&agent, "test_scan.py"), config("b"));
        agent.done("git_commit", json!({ "message": "tests", "paths": ["signer", "test_scan.py"] }));
        assert_eq!(world.sh("git show HEAD:test_scan.py"), config("b"));

        // Rewriting the person's file does not make its token the agent's.
        agent.done("fs_edit", json!({ "path": "config.py", "old": "RETRIES = 3", "new": "RETRIES = 4" }));
        agent.stdout("echo '# more' >> config.py");
        assert!(!seen_by_command(&agent, "config.py").contains(&random_part("a")));
    });
}

#[test]
fn a_worktrees_commands_get_a_stand_in_for_the_checkouts_dotenv_file() {
    at_each_level("", |world, _| {
        for path in [".env", "untracked/.env", ".netrc"] {
            world.write(path, format!("PORT=4000\nSECRET={PASSWORD}\n"));
        }
        let (agent, seen) = (world.session(json!({ "worktree": true })), world.agent().stdout("cat .env"));
        for _ in 0..2 {
            let ran = agent.shell("cat .env; ls -A; git status --short");
            assert_eq!(ran["result"]["stdout"], format!("{seen}.env\n.git\nREADME.md\n"), "{ran}");
            assert!(ran["result"]["withheld"].is_null(), "{ran}");
        }
        assert_eq!(agent.shell("echo A=1 >> .env; echo a > a.txt")["result"]["withheld"][0]["path"], ".env");
        agent.done("git_commit", json!({ "message": "a" }));
        assert_eq!(agent.stdout("git ls-files; cat .env"), format!("README.md\na.txt\n{seen}"));
    });
}

#[test]
fn an_example_that_the_agent_commits_confirms_no_guess() {
    let world = World::new();
    world.write(".env", "REGION=moonbase\n");
    let agent = world.agent();
    agent.done("fs_write", json!({ "path": ".env.example", "content": "REGION=moonbase\n" }));
    agent.done("git_commit", json!({ "message": "guess" }));
    assert!(!agent.stdout("cat .env").contains("moonbase"));
}

#[test]
fn a_stray_line_of_a_key_is_no_variable_and_a_loopback_url_may_name_its_port() {
    let world = World::new();
    let kept = "PORT=4000\nAPI=http://localhost:${PORT}/api\nS3_BUCKET=\n";
    world.write(".env", format!("{kept}JBSWYKDPEHPKQ===\nQ7ZR4XBT2MW=\n"));
    assert_eq!(world.agent().stdout("cat .env"), kept);
}

/// Shows one folder at another through FUSE. What is written to the first raises no event at the second.
struct Bindfs(std::process::Child);

impl Bindfs {
    fn mount(world: &World, backing: &str, at: &str) -> Self {
        world.sh(&format!("mkdir -p {backing} {at}; touch {backing}/mounted"));
        let mount = Self(world.program("bindfs").args(["-f", "--no-allow-other", backing, at]).spawn().unwrap());
        eventually("it is mounted", || world.exists(&format!("{at}/mounted")));
        mount
    }
}

impl Drop for Bindfs {
    fn drop(&mut self) {
        let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), nix::sys::signal::SIGTERM);
        let _ = self.0.wait();
    }
}

#[test]
#[ignore = "needs bindfs, and the right to mount with FUSE"]
fn a_secret_is_noticed_on_a_file_system_that_reports_no_change() {
    at_each_level("", |world, _| {
        let outer = world.agent();
        outer.stdout("true");
        let _mount = Bindfs::mount(world, "../backing", "shared");
        write(&world.at("backing/config.py"), "RETRIES = 3\n");
        let inner = world.session(json!({ "workspace": world.ws("shared") }));
        let agents = [(&outer, "shared"), (&inner, ".")];
        for (agent, folder) in agents {
            assert_eq!(agent.stdout(&format!("cat {folder}/config.py")), "RETRIES = 3\n");
        }
        write(&world.at("backing/.env"), format!("PORT=4000\nSECRET={PASSWORD}\n"));
        write(&world.at("backing/.netrc"), PASSWORD);
        write(&world.at("backing/config.py"), config("a"));
        for (agent, folder) in agents {
            let seen = seen_by_command(agent, &format!("$(find {folder} -type f)"));
            assert!(seen.contains("PORT=4000") && seen.contains("ghp_"), "{seen}");
            assert!(!seen.contains(PASSWORD) && !seen.contains(&random_part("a")), "{seen}");
        }
        world.stop();
    });
}
