//! The person and the agent take turns with each package manager in one folder, at each sandbox level, against
//! a registry on loopback. `.ci/package-managers` installs the managers.

use std::path::Path;

use crate::support::web::{Page, Web};
use crate::support::*;

/// Each is a shell script, in which `$URL` is the registry.
struct Manager {
    /// Folders of `.ci/toolchains` to put on `PATH`.
    programs: &'static [&'static str],
    /// Makes the project, and the person's settings.
    start: &'static str,
    /// Adds the package `$NAME`.
    add: &'static str,
    /// Prints what each package says.
    test: &'static str,
    /// What the person does after someone else has added a package.
    catch_up: &'static str,
    /// Asks `registry.test`, which the proxy refuses unheard.
    ask_elsewhere: &'static str,
}

/// Debian's packages supply JUnit and Maven's plugins.
fn registry() -> Web {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_owned();
    let mut web = Web::https(move |request| {
        let name = request.path[1..].replace("%21", "!");
        let path = folder.path().join(&name);
        let (file, kind) =
            if path.is_dir() { (path.join("index.html"), "text/html") } else { (path, "application/json") };
        let from_debian = Path::new("/usr/share/maven-repo").join(name.trim_start_matches("maven/"));
        let bytes = std::fs::read(file).or_else(|_| std::fs::read(from_debian));
        bytes.map_or(Page::new(404, ""), |bytes| Page::new(200, bytes).with("content-type", kind))
    });
    // Through a proxy, Yarn 1 takes no bare address.
    web.host = web.host.replace("127.0.0.1", "localhost");
    let mut lay_out = std::process::Command::new("sh");
    lay_out.args(["-ec", include_str!("support/registry.sh")]).env("URL", web.url("")).current_dir(root);
    Ran::from(lay_out.output().unwrap()).ok();
    web
}

/// As on a real machine, the broker's home lies in the person's, which has settings with tokens.
fn move_in(world: &mut World, programs: &[&str]) {
    world.stop();
    let path: String = programs.iter().map(|folder| format!("{}:", installed(folder).display())).collect();
    world.env.push(("PATH".into(), path + "/usr/bin:/bin"));
    world.env.push(("GRANTGATE_HOME".into(), world.at("user/.local/state/grantgate").display().to_string()));
    world.sh(&format!("ln -s '{}' ~/.rustup", installed(".rustup").display()));
    world.write(".gitignore", "node_modules\n.yarn\n.pnp.*\n.venv\ntarget\nbuild\n.gradle\n");
    world.start();
}

fn take_turns(manager: &Manager) {
    let web = registry();
    // Go takes long to build its standard library, so the person does that once.
    let go_cache = tempfile::tempdir().unwrap();
    at_each_level(&Web::policy(&[&web]), |world, _| {
        move_in(world, manager.programs);
        world.cli(&["mandate", "add", "--download", &web.host]).ok();
        let Manager { start, add, test, catch_up, ask_elsewhere, .. } = manager;
        let (url, ca, go_cache) = (web.url(""), web.ca().unwrap().display(), go_cache.path().display());
        let person = |script: &str| {
            world.sh(&format!(
                "export URL={url} CA={ca} SSL_CERT_FILE={ca} NODE_EXTRA_CA_CERTS={ca} REQUESTS_CA_BUNDLE={ca} PIP_CERT={ca} \
                 CARGO_HTTP_CAINFO={ca} YARN_ENABLE_TELEMETRY=0 GOCACHE={go_cache} \
                 JAVA_TOOL_OPTIONS=\"-Duser.home=$HOME -Djavax.net.ssl.trustStore=$HOME/trust -Djavax.net.ssl.trustStorePassword=changeit\"
                 exec 2>&1; {script}"
            ))
        };
        // Each in a new session, so that only the workspace's caches carry over.
        let agent = |script: &str, hosts: &[&str]| {
            let home = || world.sh("cd; find . -path ./.local/state -prune -o -printf '%p %s %T@\\n' | sort");
            let before = home();
            // Without these exceptions, loopback goes through the proxy's address as any other host does.
            let script =
                format!("unset no_proxy NO_PROXY; JAVA_TOOL_OPTIONS+=' -Dhttp.nonProxyHosts='; set -e; {script}");
            let ran = world.agent().result("command_run", json!({ "name": "shell", "args": [script], "hosts": hosts }));
            assert!(ran["held"].is_null() && ran["remedies"].is_null(), "{ran}");
            assert_eq!(home(), before);
            assert!(!world.exists(".pnpm-store"));
            // Maven's reports list the JVM's options.
            let naming =
                "grep -rlIF .local/state/grantgate . --exclude-dir=surefire-reports; find . -lname '*/grantgate/*'";
            assert_eq!(world.sh(&format!("set +e; {naming}")), "");
            format!("{}{}", text(&ran["stdout"]), text(&ran["stderr"]))
        };
        let all_work = |output: String, names: &[&str]| {
            assert!(names.iter().all(|name| output.contains(&format!("{name} works"))), "{names:?}: {output}");
        };

        all_work(person(&format!("{start}\nNAME=one; {add}; {test}")), &["one"]);
        all_work(agent(&format!("NAME=two; {add}; {test}"), &[&web.host]), &["one", "two"]);
        all_work(person(&format!("{catch_up}\nNAME=three; {add}; {test}")), &["one", "two", "three"]);
        all_work(agent(test, &[]), &["one", "two", "three"]);
        let refused = world.agent().shell(ask_elsewhere);
        assert_eq!(refused["result"]["remedies"][0]["hosts"], json!(["registry.test"]), "{refused}");
    });
}

const NODE_PROJECT: &str = r#"
    echo '{"name": "sample", "version": "1.0.0", "scripts": {"test": "node test.js"}}' > package.json
    echo 'Object.keys(require("./package.json").dependencies).forEach(name => require(name))' > test.js
    printf 'registry=%s/npm/\naudit=false\nupdate-notifier=false\nfetch-retries=0\n//other.test/:_authToken=swordfish\n' $URL > ~/.npmrc
    echo 'lastUpdateCheck 1' > ~/.yarnrc"#;

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_npm() {
    take_turns(&Manager {
        programs: &[".nvm/bin"],
        start: NODE_PROJECT,
        add: "npm install $NAME",
        test: "npm test",
        catch_up: "npm test",
        ask_elsewhere: "npm view four --registry https://registry.test",
    });
}

const PNPM: Manager = Manager {
    programs: &["managers/pnpm/bin", ".nvm/bin"],
    start: NODE_PROJECT,
    add: "pnpm add $NAME",
    test: "pnpm test",
    catch_up: "pnpm test",
    ask_elsewhere: "pnpm_config_fetch_retries=0 pnpm add four --registry https://registry.test",
};

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_pnpm() {
    take_turns(&PNPM);
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_pnpm_and_a_store_elsewhere() {
    let start = format!(
        "{NODE_PROJECT}\nmkdir -p ~/.config/pnpm; echo \"storeDir: $HOME-disk/store\" > ~/.config/pnpm/config.yaml"
    );
    take_turns(&Manager { start: start.leak(), ..PNPM });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_yarn_1() {
    take_turns(&Manager {
        programs: &["managers/yarn/bin", ".nvm/bin"],
        start: NODE_PROJECT,
        add: "yarn add $NAME",
        test: "yarn test",
        catch_up: "yarn test",
        ask_elsewhere: "timeout 3 yarn add https://registry.test/four.tgz",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_yarn_berry() {
    let settings = r"printf 'npmRegistryServer: %s/npm\nnpmRegistries:\n  //other.test:\n    npmAuthToken: swordfish\n' $URL > ~/.yarnrc.yml";
    take_turns(&Manager {
        programs: &["managers/cli-dist/bin", ".nvm/bin"],
        start: format!("{NODE_PROJECT}\n{settings}").leak(),
        add: "yarn add $NAME",
        test: "yarn test",
        catch_up: "yarn install",
        ask_elsewhere: "YARN_HTTP_RETRY=0 YARN_NPM_REGISTRY_SERVER=https://registry.test yarn add four",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_bun() {
    take_turns(&Manager {
        programs: &["managers/bun/bin"],
        start: NODE_PROJECT,
        add: "bun add $NAME",
        test: "bun run test",
        catch_up: "bun run test",
        ask_elsewhere: "bun add four --registry https://registry.test",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_pip() {
    take_turns(&Manager {
        programs: &[],
        start: r"python3 -m venv .venv; mkdir -p ~/.config/pip
            printf '[global]\nindex-url = %s/simple\ndisable-pip-version-check = true\n' $URL > ~/.config/pip/pip.conf",
        add: ".venv/bin/pip install $NAME; echo import $NAME >> test.py",
        test: ".venv/bin/python test.py",
        catch_up: ".venv/bin/python test.py",
        ask_elsewhere: ".venv/bin/pip install --retries 0 -i https://registry.test four",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_uv() {
    take_turns(&Manager {
        programs: &[".local/bin"],
        start: r#"printf '[project]\nname = "sample"\nversion = "1"\nrequires-python = ">=3.9"\n' > pyproject.toml
            mkdir -p ~/.config/uv; echo "index-url = '$URL/simple'" > ~/.config/uv/uv.toml"#,
        add: "uv add $NAME; echo import $NAME >> test.py",
        test: "uv run test.py",
        catch_up: "uv run test.py",
        ask_elsewhere: "UV_HTTP_RETRIES=0 uv pip install --default-index https://registry.test four",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_poetry() {
    take_turns(&Manager {
        programs: &["managers/poetry/bin"],
        start: r#"printf '[project]\nname = "sample"\nrequires-python = ">=3.9"\n[tool.poetry]\npackage-mode = false\n' > pyproject.toml
            printf '[[tool.poetry.source]]\nname = "own"\nurl = "%s/simple"\n' $URL >> pyproject.toml"#,
        add: "poetry add $NAME; echo import $NAME >> test.py",
        test: "poetry run python test.py",
        catch_up: "",
        ask_elsewhere: "sed -i 's|https://localhost[^/]*|https://registry.test|' pyproject.toml; timeout 6 poetry add four",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_cargo() {
    take_turns(&Manager {
        programs: &[".cargo/bin"],
        start: r#"mkdir src ~/.cargo; printf '[package]\nname = "sample"\nedition = "2024"\n' > Cargo.toml
            printf 'net.retry = 0\n[registries.own]\nindex = "sparse+%s/cargo/"\n' $URL > ~/.cargo/config.toml"#,
        add: r##"echo "#[test] fn $NAME() { println!(\"{}\", $NAME::WORDS) }" >> src/lib.rs; cargo add $NAME --registry own"##,
        test: "cargo test --lib -- --nocapture",
        catch_up: "",
        ask_elsewhere: "cargo info four --index sparse+https://registry.test/",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_go() {
    take_turns(&Manager {
        programs: &["managers/conda/bin"],
        start: r#"go telemetry off; go env -w GOPROXY=$URL/go GOSUMDB=off 'GOFLAGS=-gcflags=all=-N'; go mod init sample
            echo 'package sample; import "testing"; func TestAll(*testing.T) {}' > all_test.go"#,
        add: r#"echo "package sample; import _ \"example.test/Lib/$NAME\"" > $NAME.go; go get example.test/Lib/$NAME"#,
        test: "go test -vet=off",
        catch_up: "",
        ask_elsewhere: "GOPROXY=https://registry.test go get example.test/four",
    });
}

/// The test reads a file from each package that `names` lists.
const JAVA_PROJECT: &str = r#"
    keytool -J-XX:TieredStopAtLevel=1 -importcert -noprompt -file $CA -keystore ~/trust -storepass changeit
    mkdir -p src/test/java
    echo 'import java.nio.file.*;
      public class AllTest { @org.junit.Test public void all() throws Exception {
        Files.delete(Files.createTempFile("sample", ""));
        Files.writeString(Path.of(System.getProperty("user.home"), "note"), "");
        for (var name : Files.readAllLines(Path.of("names")))
          System.out.write(getClass().getResourceAsStream("/" + name + ".txt").readAllBytes());
      } }' > src/test/java/AllTest.java"#;

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_maven() {
    let start = JAVA_PROJECT.to_owned()
        + r#"
        plugin() { echo "<plugin><artifactId>maven-$1-plugin</artifactId><version>$(ls -v /usr/share/maven-repo/org/apache/maven/plugins/maven-$1-plugin | tail -1)</version></plugin>"; }
        echo "<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId><artifactId>sample</artifactId><version>1</version>
          <properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
          <build><plugins>$(plugin resources; plugin compiler; plugin surefire)</plugins></build>
          <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
          </dependencies></project>" > pom.xml
        mkdir .mvn ~/.m2; echo -XX:TieredStopAtLevel=1 -XX:+UseSerialGC > .mvn/jvm.config
        echo "<settings><servers><server><id>other</id><username>me</username><password>
            swordfish
          </password></server></servers>
          <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>$URL/maven</url></mirror></mirrors></settings>" > ~/.m2/settings.xml"#;
    take_turns(&Manager {
        programs: &["managers/conda/bin"],
        start: start.leak(),
        add: r#"echo $NAME >> names
            sed -i "s|</dependencies>|<dependency><groupId>example</groupId><artifactId>$NAME</artifactId><version>1.0</version></dependency>&|" pom.xml"#,
        test: "mvn -q -B test",
        catch_up: "",
        ask_elsewhere: "sed -i 's|https://localhost[^/]*|https://registry.test|' ~/.m2/settings.xml; mvn -q -B example:four:1:go",
    });
}

#[test]
#[ignore = "needs the toolchains that .ci/run installs"]
fn the_person_and_the_agent_take_turns_with_gradle() {
    let start = JAVA_PROJECT.to_owned()
        + r#"
        echo "plugins { id 'java' }
          repositories { maven { url = '$URL/maven' } }
          test { testLogging.showStandardStreams = true; outputs.upToDateWhen { false } }
          dependencies { testImplementation 'junit:junit:4.x' }" > build.gradle
        touch settings.gradle
        echo 'org.gradle.jvmargs=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC' > gradle.properties"#;
    take_turns(&Manager {
        programs: &["managers/conda/bin"],
        start: start.leak(),
        add: r#"echo $NAME >> names; echo "dependencies { implementation 'example:$NAME:1.0' }" >> build.gradle"#,
        test: "gradle --no-daemon test",
        catch_up: "",
        ask_elsewhere: "echo \"apply from: 'https://registry.test/four.gradle'\" > settings.gradle; gradle --no-daemon help",
    });
}
