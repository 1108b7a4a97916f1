//! Worlds for commands.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{Caller, Value, World, json, text};

/// Runs a test in a world at each sandbox level. A machine that lacks one fails the test.
pub fn at_each_level(policy: &str, test: impl Fn(&mut World, &str)) {
    for level in ["overlay", "copy"] {
        eprintln!("at the {level} level");
        let mut world = World::stopped();
        world.env.push(("GRANTGATE_SANDBOX".into(), level.into()));
        world.set_policy(policy);
        world.start();
        let sandbox = world.operator().get("/v1/overview").ok()["sandbox"].take();
        assert_eq!(
            sandbox["level"], level,
            "this machine lacks a sandbox level; `cargo run -- doctor` says how to get it: {sandbox}"
        );
        test(&mut world, level);
    }
}

impl World {
    /// A broker on a kernel that refuses one system call.
    pub fn without_system_call(call: i64) -> Self {
        let start = move || {
            let refuse = SeccompAction::Errno(nix::libc::EPERM as u32);
            let filter = SeccompFilter::new(
                [(call, Vec::new())].into(),
                SeccompAction::Allow,
                refuse,
                std::env::consts::ARCH.try_into().unwrap(),
            );
            seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
            Self::new()
        };
        std::thread::spawn(start).join().unwrap()
    }

    /// A `sleep` that takes its time as a last argument, and that only this world's commands run.
    pub fn marked_sleep(&self) -> String {
        format!("sleep 0.000{}", std::os::unix::fs::MetadataExt::ino(&self.at("").metadata().unwrap()))
    }

    fn sleeping(&self) -> Vec<Pid> {
        let mark = self.marked_sleep().replace(' ', "\0") + "\0";
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let marked = processes.filter(|process| {
            std::fs::read(process.path().join("cmdline")).is_ok_and(|line| line.starts_with(mark.as_bytes()))
        });
        marked.filter_map(|process| process.file_name().to_str()?.parse().ok()).map(Pid::from_raw).collect()
    }

    pub fn sleepers(&self) -> usize {
        self.sleeping().len()
    }

    pub fn wake_sleepers(&self) {
        self.sleeping().into_iter().for_each(|sleeper| kill(sleeper, Signal::SIGTERM).unwrap());
    }
}

impl Caller {
    #[track_caller]
    pub fn shell(&self, script: &str) -> Value {
        self.call("command_run", json!({ "name": "shell", "args": [script] }))
    }

    /// Starts a script as a job, and gives its id.
    #[track_caller]
    pub fn start_job(&self, script: &str) -> String {
        self.start_job_with(json!({ "args": script }))
    }

    #[track_caller]
    pub fn start_job_with(&self, mut args: Value) -> String {
        args["background"] = true.into();
        let answer = self.call("command_run", args);
        assert_eq!((&answer["stage"], &answer["result"]["running"]), (&json!("running"), &json!(true)), "{answer}");
        text(&answer["result"]["id"]).into()
    }

    /// Waits until a job prints something that matches, and gives that page.
    #[track_caller]
    pub fn await_output(&self, id: &str, pattern: &str) -> Value {
        let page = self.result("job_output", json!({ "id": id, "until": pattern, "wait_s": 60 }));
        assert_eq!(page["matched"], true, "{page}");
        page
    }

    /// Waits until a job has ended, and gives the next page.
    #[track_caller]
    pub fn await_end(&self, id: &str) -> Value {
        let page = self.result("job_output", json!({ "id": id, "wait_s": 60 }));
        assert_eq!(page["running"], false, "{page}");
        page
    }

    #[track_caller]
    pub fn stop_job(&self, id: &str) -> Value {
        let page = self.result("job_stop", json!({ "id": id }));
        assert_eq!(page["running"], false, "{page}");
        page
    }

    /// The output of a script that must succeed unasked.
    #[track_caller]
    pub fn stdout(&self, script: &str) -> String {
        let result = self.result("command_run", json!({ "name": "shell", "args": [script] }));
        assert!(result["held"].is_null(), "{result}");
        text(&result["stdout"]).into()
    }
}
