//! A broker of the release binary, with a workspace of its own.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use grantgate::broker::NewSession;
use grantgate::client::Client;
use grantgate::home::{Home, Key};
use serde::Deserialize;
use serde_json::{Value, json};

pub const LEVELS: [&str; 2] = ["overlay", "copy"];

pub struct Rig {
    folder: tempfile::TempDir,
    broker: Option<Child>,
    level: &'static str,
    /// The broker then gets a user namespace with this limit on inotify watches.
    pub max_watches: Option<usize>,
}

pub struct Agent(pub Client);

impl Rig {
    pub fn start(policy: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        ["ws", "policy"].iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
        fs::write(folder.path().join("policy/policy.toml"), policy).unwrap();
        let mut rig = Self { folder, broker: None, level: "overlay", max_watches: None };
        rig.serve();
        rig
    }

    pub fn serve(&mut self) {
        let home = self.home();
        let mut serve = Command::new("env");
        if let Some(watches) = self.max_watches {
            let script = format!("echo {watches} > /proc/sys/user/max_inotify_watches; exec \"$@\"");
            serve.args(["unshare", "--map-root-user", "sh", "-ec", &script, "sh"]);
        }
        serve.env("GRANTGATE_SANDBOX", self.level).arg(env!("CARGO_BIN_EXE_grantgate"));
        serve.args(["serve", "--listen", "127.0.0.1:0", "--log", "error", "--policy", "policy"]);
        let _ = fs::remove_file(home.endpoint());
        let broker = self
            .broker
            .insert(serve.current_dir(self.folder.path()).env("GRANTGATE_HOME", home.path()).spawn().unwrap());
        while home.running_at().is_none() {
            assert!(broker.try_wait().unwrap().is_none(), "the broker did not start");
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Fails on a machine that lacks the level.
    pub fn restart_at(&mut self, level: &'static str) {
        self.stop();
        self.level = level;
        self.serve();
        assert_eq!(self.operator().get::<Value>("/v1/overview").unwrap()["sandbox"]["level"], level);
    }

    pub fn stop(&mut self) {
        let _ = self.broker.take().map(|mut broker| broker.kill().and_then(|()| broker.wait()));
    }

    pub fn operator(&self) -> Client {
        Client::connect(&self.home(), Key::Operator).unwrap()
    }

    pub fn home(&self) -> Home {
        Home::at(self.folder.path().join("home"))
    }

    pub fn ws(&self, path: &str) -> PathBuf {
        self.folder.path().join("ws").join(path)
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.ws(path).parent().unwrap()).unwrap();
        fs::write(self.ws(path), contents).unwrap();
    }

    /// Source-like files, a hundred to a folder. One in a thousand holds `needle_` and a number.
    pub fn fill(&self, files: usize) {
        for n in 0..files {
            let lines = (0..10 + n % 50).map(|line| format!("    let value_{line} = compute({n}, \"text {line}\");\n"));
            let needle = (n % 1000 == 0).then(|| format!("// needle_{n}\n"));
            self.write(&format!("pkg{}/mod{}/file{n}.rs", n / 2000, n / 100), lines.chain(needle).collect::<String>());
        }
    }

    /// Makes the workspace a repository, with all its files committed.
    pub fn commit(&self) {
        let script = "git init -qb main && git config user.name Bench && git config user.email bench@example.com && git config gc.auto 0
                      git add -A && git commit -qm start && sync";
        self.run(&["sh", "-ec", script]);
    }

    pub fn agent(&self) -> Agent {
        self.agent_in("")
    }

    /// With a folder of the workspace as its own.
    pub fn agent_in(&self, folder: &str) -> Agent {
        self.open(&NewSession { workspace: Some(self.ws(folder)), ..NewSession::default() })
    }

    pub fn agent_in_worktree(&self) -> Agent {
        self.open(&NewSession { workspace: Some(self.ws("")), worktree: true, ..NewSession::default() })
    }

    fn open(&self, session: &NewSession) -> Agent {
        Agent(Client::connect(&self.home(), Key::Host).unwrap().open_session(session).unwrap().1)
    }

    /// Runs a program in the workspace. `grantgate` is the binary under test.
    pub fn run(&self, words: &[&str]) {
        let program = if words[0] == "grantgate" { env!("CARGO_BIN_EXE_grantgate") } else { words[0] };
        let mut command = Command::new(program);
        command
            .args(&words[1..])
            .current_dir(self.ws(""))
            .env("GRANTGATE_HOME", self.home().path())
            .stdin(Stdio::null());
        let output = command.output().expect(program);
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
    }

    /// All that the broker's present threads have used.
    pub fn cpu_time(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.broker.as_ref().unwrap().id())).unwrap();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
        stats.map(|stat| Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())).sum()
    }

    pub fn resident_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.broker.as_ref().unwrap().id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        kib.trim().trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Agent {
    /// Gives the id of a job that has started.
    pub fn start_job(&self, script: &str) -> Value {
        let call = json!({ "tool": "command_run", "args": { "name": "shell", "args": [script], "background": true } });
        let mut reply: Value = self.0.post("/v1/calls", &call).unwrap();
        assert_eq!(reply["stage"], "running", "{reply}");
        reply["id"].take()
    }

    /// A call that must succeed.
    pub fn call(&self, tool: &str, args: &Value) -> Value {
        #[derive(Deserialize)]
        struct Reply {
            status: Option<String>,
            message: String,
            #[serde(default)]
            result: Value,
        }
        let reply: Reply = self.0.post("/v1/calls", &json!({ "tool": tool, "args": args })).unwrap();
        assert_eq!(reply.status.as_deref(), Some("succeeded"), "{} {}", reply.message, reply.result);
        reply.result
    }
}
