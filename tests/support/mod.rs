//! A throw-away world: a HOME, a git repository, and a broker of its own.

mod git_http;
mod http;
pub mod mcp;
pub mod model;
mod postgres;
mod sandbox;
pub mod smtp;
mod sshd;
pub mod web;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

pub use git_http::GitHttp;
pub use http::Caller;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
pub use postgres::Postgres;
pub use sandbox::at_each_level;
pub use serde_json::{Value, json};
pub use sshd::Sshd;
use tempfile::TempDir;

pub struct World {
    root: TempDir,
    broker: Option<Child>,
    /// More environment for the broker.
    pub env: Vec<(String, String)>,
    /// A program and its arguments, which prepares the broker's surroundings and then becomes the broker.
    pub wrapper: Vec<String>,
}

/// CI runs a copy of the tests and of the binary as an ordinary user.
pub fn binary() -> PathBuf {
    std::env::var_os("GRANTGATE_TEST_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_grantgate").into(), PathBuf::from)
}

/// Something that `.ci/toolchains` installed.
pub fn installed(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("GRANTGATE_TEST_TOOLCHAINS").expect("run this test through .ci/run")).join(path)
}

impl World {
    /// With the default policy and a running broker.
    pub fn new() -> Self {
        Self::with_policy("")
    }

    pub fn with_policy(policy: &str) -> Self {
        let mut world = Self::stopped();
        world.set_policy(policy);
        world.start();
        world
    }

    pub fn stopped() -> Self {
        let world = Self {
            root: tempfile::Builder::new().prefix("gg").tempdir().unwrap(),
            broker: None,
            env: Vec::new(),
            wrapper: Vec::new(),
        };
        for folder in ["ws", "user", "policy"] {
            fs::create_dir(world.at(folder)).unwrap();
        }
        fs::write(
            world.at("user/.gitconfig"),
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n",
        )
        .unwrap();
        world.write("README.md", "hello\n");
        world.git("init -q");
        world.commit("first");
        world
    }

    pub fn set_policy(&self, policy: &str) {
        fs::write(self.at("policy/policy.toml"), policy).unwrap();
    }

    /// A path beside the workspace.
    pub fn at(&self, path: &str) -> PathBuf {
        self.root.path().canonicalize().unwrap().join(path)
    }

    /// A path in the workspace.
    pub fn ws(&self, path: &str) -> PathBuf {
        self.at("ws").join(path)
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.at("ws")).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/sbin")
            .env("HOME", self.at("user"))
            .env("GRANTGATE_HOME", self.at("home"));
        command
            .envs(std::env::var_os("LLVM_PROFILE_FILE").map(|file| ("LLVM_PROFILE_FILE", file)))
            .envs(self.env.clone());
        command
    }

    pub fn start(&mut self) {
        self.start_with(&["--policy", self.at("policy").to_str().unwrap()]);
    }

    pub fn start_with(&mut self, arguments: &[&str]) {
        let _ = fs::remove_file(self.home("endpoint"));
        let log = fs::File::options().create(true).append(true).open(self.at("broker.log")).unwrap();
        let mut words = self.wrapper.iter().map(PathBuf::from).chain([binary()]);
        let mut serve = self.program(words.next().unwrap());
        serve.args(words);
        serve.args(["serve", "--listen", "127.0.0.1:0", "--log", "debug"]).args(arguments).stderr(log);
        let endpoint = self.home("endpoint");
        let broker = self.broker.insert(serve.spawn().unwrap());
        eventually("the broker listens", || {
            assert!(broker.try_wait().unwrap().is_none(), "the broker did not start");
            endpoint.exists()
        });
    }

    /// A path in the broker's home.
    pub fn home(&self, path: &str) -> PathBuf {
        self.at(self.env.iter().find(|(name, _)| name == "GRANTGATE_HOME").map_or("home", |(_, home)| home)).join(path)
    }

    pub fn signal(&mut self, signal: Signal) -> std::process::ExitStatus {
        let mut broker = self.broker.take().unwrap();
        kill(Pid::from_raw(broker.id() as i32), signal).unwrap();
        broker.wait().unwrap()
    }

    pub fn stop(&mut self) {
        assert!(self.signal(Signal::SIGTERM).success());
    }

    pub fn crash_and_restart(&mut self) {
        self.signal(Signal::SIGKILL);
        self.start();
    }

    pub fn url(&self) -> String {
        fs::read_to_string(self.home("endpoint")).unwrap().trim().into()
    }

    pub fn caller(&self, key: &str) -> Caller {
        Caller::new(self.home("endpoint"), key)
    }

    pub fn host(&self) -> Caller {
        self.caller(fs::read_to_string(self.home("host.key")).unwrap().trim())
    }

    pub fn operator(&self) -> Caller {
        self.caller(fs::read_to_string(self.home("operator.key")).unwrap().trim())
    }

    /// A new session's agent.
    pub fn agent(&self) -> Caller {
        self.session(json!({}))
    }

    pub fn session(&self, mut request: Value) -> Caller {
        request.as_object_mut().unwrap().entry("workspace").or_insert(json!(self.at("ws")));
        let session = self.host().post("/v1/sessions", request).ok();
        Caller { session: text(&session["id"]).into(), ..self.caller(text(&session["key"])) }
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        self.program(binary()).args(arguments).output().unwrap().into()
    }

    /// Approves a pending proposal as a person would, typing its target back.
    pub fn approve(&self, answer: &Value) {
        assert_eq!(answer["verdict"], "pending", "{answer}");
        self.cli(&["approve", text(&answer["id"]), "--confirm", text(&answer["targets"][0])]).ok();
    }

    pub fn sh(&self, script: &str) -> String {
        Ran::from(self.program("sh").args(["-ec", script]).output().unwrap()).ok()
    }

    pub fn git(&self, arguments: &str) -> String {
        self.sh(&format!("git {arguments}")).trim().into()
    }

    pub fn commit(&self, message: &str) {
        self.sh(&format!("git add -A && git commit -qm '{message}'"));
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        write(&self.ws(path), contents);
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.ws(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.ws(path).symlink_metadata().is_ok()
    }

    pub fn mode(&self, path: &str) -> u32 {
        self.ws(path).metadata().unwrap().permissions().mode() & 0o7777
    }

    /// Every name, kind, mode and content in the workspace, outside `.git`.
    pub fn snapshot(&self) -> String {
        self.sh("find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec sha256sum {} \\; | LC_ALL=C sort")
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if let Some(broker) = &mut self.broker {
            let _ = broker.kill().and_then(|()| broker.wait());
        }
        let log = fs::read_to_string(self.at("broker.log")).unwrap_or_default();
        let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(self.root.path()).output();
        if std::thread::panicking() {
            eprintln!("{log}");
        } else {
            assert!(!log.contains("panicked"), "{log}");
        }
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert!(
            self.code == Some(1) && (self.err.contains(words) || self.out.contains(words)),
            "expected `{words}` in {self:?}"
        );
    }
}

pub fn write(path: &Path, contents: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Asserts an answer's verdict and class, as in `denied R4`, or `denied` for no class.
#[track_caller]
pub fn expect(answer: &Value, expected: &str) {
    let actual = format!("{} {}", text(&answer["verdict"]), answer["class"].as_str().unwrap_or_default());
    assert_eq!(actual.trim(), expected, "{answer}");
    if answer["verdict"] != "granted" {
        assert!(text(&answer["message"]).starts_with("Nothing ran") && answer.get("grant").is_none(), "{answer}");
        assert!(!answer["remedies"].as_array().unwrap().is_empty(), "{answer}");
    }
}

/// One that nothing listens on just now.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Not a real key, but shaped like one.
pub fn private_key() -> String {
    format!("-----BEGIN {0}-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END {0}-----\n", "PRIVATE KEY")
}

/// How often a seeded test goes round. `GRANTGATE_TEST_ROUNDS` makes it a long run.
pub fn rounds(quick: u64) -> u64 {
    std::env::var("GRANTGATE_TEST_ROUNDS").map_or(quick, |rounds| rounds.parse().unwrap())
}

/// The same few cases on every run.
pub fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngSeed, TestRunner};
    TestRunner::new(Config {
        cases: rounds(cases.into()) as u32,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    })
}
