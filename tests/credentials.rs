//! Credentials as people really store them, and ordinary text that only looks like one.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use grantgate::call::secret::{find_keys, has_key, secret_part, without_credentials, without_keys};
use proptest::prelude::*;
use proptest::strategy::ValueTree;

use crate::support::*;

const MANY_ATTEMPTS: &str = "[limits]\nforbidden_attempts = 1000";

/// Random-looking text, so that no whole token stands in this file.
fn filler(length: usize) -> String {
    "k9Xw2Qm7Zr4Tb8Vn".chars().cycle().take(length).collect()
}

fn hex(length: usize) -> String {
    "9f3a7c1e5b0d".chars().cycle().take(length).collect()
}

fn found(text: &str) -> Vec<&str> {
    find_keys(text.as_bytes()).into_iter().map(|range| &text[range]).collect()
}

fn jwt(claims: Value) -> String {
    let parts = [json!({ "alg": "HS256" }), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string()));
    format!("{}.{}", parts.join("."), filler(43))
}

/// Each holds `swordfish`, or the hex of `hex(32)`.
fn credential_files() -> Vec<(&'static str, String)> {
    let files = [
        (".m2/settings.xml", "<server>\n  <password>swordfish</password>\n</server>"),
        ("ci/settings.xml", "<property><name>Private-Token</name>\n<value>swordfish</value></property>"),
        ("NuGet.Config", r#"<add key="ClearTextPassword" value="swordfish" />"#),
        (".yarnrc", "\"//registry.test/:_authToken\" \"swordfish\"\r\n"),
        (".yarnrc.yml", "npmAuthIdent: me:swordfish"),
        (".envrc", "export DB_PASS=swordfish"),
        ("a/.envrc", "export DB_PASSWORD='a$$swordfish'"),
        ("secrets.toml", "OPENAI_KEY = \"swordfish\""),
        ("a/secrets.toml", "\u{feff}weather = \"k9Xw2Qm7Zr4Tb8VnswordfishL3\""),
        ("config/secrets.yml", "production:\n  secret_key_base: swordfish"),
        ("a/secrets.yml", "password: >-\n  swordfish"),
        ("k8s/secrets.yaml", "kind: Secret\nstringData:\n  dsn: swordfish"),
        ("config/credentials/production.key", "swordfish"),
        ("terraform.tfstate.1735689600.backup", "swordfish"),
        ("pypoetry/auth.toml", "[pypi-token]\npypi = \"swordfish\""),
        ("a/auth.toml", "[http-basic.own]\nusername = \"me\"\npassword = \"swordfish\""),
        ("auth.json", r#"{"github-oauth": {"github.com": "swordfish"}}"#),
        ("token.json", r#"{"refresh_token": "swordfish"}"#),
        ("pip.conf", "[global]\nindex-url = https://swordfish:@host/simple"),
        ("a/pip.conf", "[global]\nindex-url = https://me:$wordfish-swordfish@host/simple"),
        ("b/pip.conf", "[global]\nproxy = me:swordfish@proxy:3128"),
        (".bundle/config", "BUNDLE_GEMS__ACME__TEST: \"me:swordfish\""),
        (".mcp.json", r#"{"args": ["--api-key", "swordfish"]}"#),
        ("kaggle.json", r#"{"username": "me", "key": "swordfish"}"#),
        ("android/key.properties", "storePassword=swordfish"),
        ("rclone.conf", "[box]\npass = swordfish"),
        ("wg0.conf", "[Interface]\nPrivateKey = swordfish"),
        ("signing.jwk", r#"{"kty": "oct", "k": "swordfish"}"#),
        ("me_accessKeys.csv", "Access key ID,Secret access key\nid,swordfish"),
    ];
    let mut files: Vec<_> = files.map(|(path, text)| (path, text.to_owned())).into();
    files.push(("deploy/app.key", hex(32) + "\n"));
    files
}

#[test]
fn a_credential_file_in_its_usual_syntax_is_kept_from_tools_and_commands() {
    at_each_level(MANY_ATTEMPTS, |world, _| {
        let files = credential_files();
        for (path, text) in &files {
            world.write(path, text);
        }
        let agent = world.agent();
        let is_readable = |path: &&str| agent.call("fs_read", json!({ "path": path }))["class"] != "R4";
        let readable: Vec<_> = files.iter().map(|(path, _)| *path).filter(is_readable).collect();
        assert!(readable.is_empty(), "{readable:?}");
        assert_eq!(agent.stdout(&format!("grep -rlsE 'swordfish|{}' .; :", hex(32))), "");
    });
}

#[test]
fn settings_that_hold_no_credential_stay_readable() {
    let world = World::new();
    let agent = world.agent();
    for (path, text) in [
        (".m2/settings.xml", "<server><password>${env.PASSWORD}</password></server>"),
        ("nuget.config", r#"<add key="ClearTextPassword" value="%FEED_TOKEN%" />"#),
        (".npmrc", "always-auth=true\nsave-exact=true\n//host/:_authToken=${NPM_TOKEN}\n"),
        (".yarnrc", "registry \"https://host:8443/@scope/\"\n"),
        (".envrc", "export DB_PASS=$(pass show db)\nexport TOKEN=$CI_TOKEN\nexport SSH_KEY=~/.ssh/deploy\n"),
        ("config/secrets.yml", "production:\n  secret_key_base: <%= ENV[\"SECRET_KEY_BASE\"] %>\n"),
        ("pip.conf", "index-url = https://${USER}:${PASSWORD}@host/simple\n"),
        (".gitconfig", "[user]\nsigningkey = 3AA5C34371567BD2\n[url \"ssh://git@host/\"]\ninsteadOf = git@host:\n"),
        ("prod.tfvars", "region = \"eu-west-1\"\nkms_key = \"arn:aws:kms:x\"\npartition_key = \"customer_id\"\n"),
        ("locales/de/auth.json", r#"{"password": "Passwort"}"#),
        ("design/token.json", r##"{"color": {"primary": "#0055ff"}}"##),
        ("src/token/mod.rs", "let token = lexer.next();"),
    ] {
        world.write(path, text);
        assert_eq!(agent.call("fs_read", json!({ "path": path }))["status"], "succeeded", "{path}");
    }
}

#[test]
fn a_command_gets_variables_and_settings_without_their_credentials() {
    at_each_level("", |world, _| {
        world.stop();
        for (name, value) in [
            ("PIP_INDEX_URL", "https://swordfish:@host/simple"),
            ("GOPROXY", "https://one.test,https://swordfish@two.test|direct"),
            ("UV_INDEX_URL", "https://me:a$swordfish@host/simple"),
            ("npm_config_registry", "https://host/npm?token=swordfish"),
        ] {
            world.env.push((name.into(), value.into()));
        }
        let settings =
            "[global]\nindex-url = https://swordfish:@host/simple\nproxy = me:swordfish@proxy:1\ntimeout = 9\n";
        write(&world.at("user/.config/pip/pip.conf"), settings);
        world.start();
        let script =
            "echo $PIP_INDEX_URL $GOPROXY $UV_INDEX_URL ${npm_config_registry-unset}; cat ~/.config/pip/pip.conf";
        assert_eq!(
            world.agent().stdout(script),
            "https://host/simple https://one.test,https://two.test|direct https://host/simple unset\n\
             [global]\nindex-url = https://host/simple\ntimeout = 9\n"
        );
    });
}

#[test]
fn a_url_loses_its_login_however_that_is_written_and_nothing_else() {
    for login in ["me:p@ss", "me:ab/cd+ef=", "me:12ab/cd", "me@corp.test:p#ss?", ":token", "me:it's", "me:$ECRET"] {
        assert_eq!(without_credentials(&format!("https://{login}@host/a@1")), "https://host/a@1", "{login}");
    }
    assert_eq!(without_credentials(&format!("https://host/{}/me/simple", filler(20))), "");
    for plain in [
        "git@host:me/repo.git",
        "ssh://deploy@host/repo",
        "https://host:8443/@scope/name",
        "/usr/bin:/nix/store/0c7c96gikmzv87i7lv3vq5s1cmfjd6zf-go-1.22/bin:/opt/node@20/bin",
        "[source.mirror]\r\nregistry = \"sparse+https://host/index/\"\r\n",
    ] {
        assert_eq!(without_credentials(plain), plain);
    }
}

#[test]
fn a_token_is_found_whole_wherever_it_stands() {
    for token in [
        format!("ghp_{}", filler(36)),
        format!("sk-ant-api03-{}-{}AA", filler(40), filler(52)),
        format!("xoxb-2938475610-5647382910-{}", filler(24)),
        format!("dop_v1_{}", hex(64)),
        format!("{}-us14", hex(32)),
        format!("{}.atlasv1.{}", filler(14), filler(67)),
        format!("5829174630:AA{}", filler(33)),
        format!("postgres://app:{}@db.acme.test", filler(16)),
        jwt(json!({ "iss": "kubernetes/serviceaccount", "kubernetes.io/serviceaccount/namespace": "x" })),
        STANDARD.encode(private_key().repeat(2)),
    ] {
        for place in
            ["§", "KEY = \"§\"\r\n", "KEY=§\n", "{\"log\":\"a\\n§\\n\"}", "?a=1%26b%3D§&c", "\x1b[32m§\x1b[0m", "é §, "]
        {
            assert_eq!(found(&place.replace('§', &token)), [&token], "{place}");
        }
    }
    let bare = format!("{}/{}", filler(19), filler(20));
    for place in ["aws_secret_access_key = §\n", "{\"SecretAccessKey\": \"§\"}", "env['DATADOG_API_KEY']='§'"] {
        assert_eq!(found(&place.replace('§', &bare)), [&bare], "{place}");
    }
}

#[test]
fn a_private_key_is_found_whole_and_takes_no_code_with_it() {
    let (opening, closing) = (format!("-----BEGIN RSA {}-----", "PRIVATE KEY"), "-----END RSA PRIVATE KEY-----");
    let line = filler(64);
    for gap in ["\n", "\r\n    ", "\\n", "\\n\" +\n  \"", "\n# ", " "] {
        let key = [&opening, "Proc-Type: 4,ENCRYPTED", &line, &line, "k9X=", closing].join(gap);
        assert_eq!(found(&format!("key = \"{key}\"; run()")), [&key], "{gap:?}");
        assert_eq!(key[secret_part(key.as_bytes())], [&line, &line, "k9X=", ""].join(gap));
    }
    let cut_short = format!("{opening}\n{line}\n{line}");
    assert_eq!(found(&format!("{cut_short}\nand so on")), [&cut_short]);
    let code = format!("strip(\"{opening}\").thenConvertEverythingIntoAnotherFormat(\"{closing}\"); id = \"{line}\"");
    assert!(!has_key(code.as_bytes()));
}

#[test]
fn code_hashes_lock_files_and_examples_stay_whole() {
    for text in [
        "token = req.headers.get(\"x\"); github_token = load_github_token_from_keyring_v2()".into(),
        "hf_hub_download_with_retries_and_progress_bar npm_config_registry sk-learn-pipeline-with-many-long-steps"
            .into(),
        format!("checksum = \"{}\"\n\"integrity\": \"sha512-{}==\"\ncommit {}", hex(64), filler(86), hex(40)),
        format!("data:image/png;base64,{}/AKIA{}+{}", filler(40), filler(16).to_uppercase(), filler(40)),
        format!("AKIA{}", "IOSFODNN7EXAMPLE"),
        format!("ghp_{} glpat-{}", "x".repeat(36), "your-access-token-goes-here"),
        format!("ghp_{}", "1234567890abcdefghijklmnopqrstuvwxyz"),
        format!("pk_live_{0} STRIPE_PUBLISHABLE_KEY={0} AWS_KMS_KEY={0}", filler(32)),
        "postgres://app:my-secret-password@db.acme.test/app".into(),
        jwt(json!({ "sub": "1", "name": "A Tester" })),
    ] {
        assert_eq!(found(&text), [""; 0]);
    }
}

/// Replaces each letter and digit by the next of its kind, as a stand-in would by a random one.
fn disguised(key: &str) -> String {
    let mut bytes = key.as_bytes().to_vec();
    for byte in &mut bytes[secret_part(key.as_bytes())] {
        for kind in [b'0'..=b'9', b'a'..=b'f', b'g'..=b'z', b'A'..=b'F', b'G'..=b'Z'] {
            if kind.contains(byte) {
                *byte = if byte == kind.end() { *kind.start() } else { *byte + 1 };
            }
        }
    }
    String::from_utf8(bytes).unwrap()
}

#[test]
fn every_listed_format_is_found_and_so_is_a_stand_in_for_it() {
    let document: toml::Table = include_str!("../risk-classes/tokens.toml").parse().unwrap();
    let mut runner = seeded(1);
    let mut missed = Vec::new();
    for (name, rule) in document["token"].as_table().unwrap().iter().filter(|(_, rule)| rule.get("claims").is_none()) {
        for mark in rule["marks"].as_array().unwrap() {
            let before = rule.get("before").map_or("", |before| before.as_str().unwrap());
            let mut pattern =
                format!("(?-u){before}{}(?:{})", regex::escape(mark.as_str().unwrap()), rule["rest"].as_str().unwrap());
            for (alphabet, class) in document["alphabets"].as_table().unwrap() {
                pattern = pattern.replace(&format!("<{alphabet}>"), class.as_str().unwrap());
            }
            let tokens = proptest::string::string_regex(&pattern.replace(r"\b", "")).unwrap();
            // A random token can look made up, but hardly ever.
            let is_found = |token: &String| {
                let stand_in = disguised(token);
                stand_in != *token && found(token) == [token] && found(&stand_in) == [&stand_in]
            };
            let samples = (0..5).map(|_| tokens.new_tree(&mut runner).unwrap().current());
            let failures: Vec<_> = samples.filter(|token| !is_found(token)).collect();
            if failures.len() > 1 {
                missed.push((name, failures[0].chars().take(80).collect::<String>()));
            }
        }
    }
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn keys_never_overlap_and_none_is_left_in_a_scrubbed_text() {
    let pieces =
        [format!("ghp_{}", filler(36)), format!("glpat-{}", filler(20)), private_key(), private_key()[..61].into()];
    let piece = prop_oneof![proptest::sample::select(pieces.to_vec()), "[ \n\"=:é\\\\-]{1,3}"];
    let holds = |pieces: Vec<String>| {
        let text = pieces.join(" ").into_bytes();
        prop_assert!(find_keys(&text).windows(2).all(|pair| pair[0].end <= pair[1].start));
        prop_assert!(!has_key(&without_keys(&text)));
        Ok(())
    };
    seeded(200).run(&proptest::collection::vec(piece, 0..8), holds).unwrap();
}

#[test]
fn a_token_of_any_listed_issuer_is_never_sent() {
    let sink = smtp::Sink::start();
    let world =
        World::with_policy(&format!("{}[[mandate]]\ntool = 'mail_send'\ntargets = ['*@example.com']", sink.policy()));
    for token in [format!("shpat_{}", hex(32)), format!("gsk_{}", filler(52)), format!("dckr_pat_{}", filler(27))] {
        expect(&world.agent().mail("ann@example.com", &token), "denied R4");
    }
    assert!(sink.mails().is_empty());
}
