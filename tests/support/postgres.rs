//! A PostgreSQL cluster of Debian's, in a folder of its own, that asks for a password. The benchmark uses it too.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User, chown};
use tempfile::TempDir;

const PASSWORD: &str = "k7Qp2mVx9LrT4wZb";

pub struct Postgres {
    pub port: u16,
    server: Child,
    _folder: TempDir,
}

/// One of PostgreSQL's programs. They refuse to run as root.
fn program(name: &str) -> Command {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("install the package postgresql");
    let path = versions.flatten().map(|version| version.path()).max().unwrap().join("bin").join(name);
    let mut command = Command::new("setpriv");
    if Uid::effective().is_root() {
        command.args(["--reuid=nobody", "--regid=nogroup", "--clear-groups"]);
    }
    command.arg(path).current_dir("/").env_clear().env("PATH", "/usr/bin:/bin");
    command
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Postgres {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        if Uid::effective().is_root() {
            chown(folder.path(), Some(User::from_name("nobody").unwrap().unwrap().uid), None).unwrap();
        }
        let [data, password] = ["data", "password"].map(|name| folder.path().join(name));
        std::fs::write(&password, PASSWORD).unwrap();
        let mut init = program("initdb");
        init.args(["--no-sync", "--auth=scram-sha-256", "--username=app", "--pwfile"]).args([&password, &data]);
        output_of(&mut init);

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = program("postgres");
        server.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string(), "-D"]).arg(data);
        let mut postgres = Self { port, server: server.stderr(Stdio::null()).spawn().unwrap(), _folder: folder };
        while !program("pg_isready").args(["-q", "-d", &postgres.url()]).status().unwrap().success() {
            assert!(postgres.server.try_wait().unwrap().is_none(), "PostgreSQL did not start");
            std::thread::sleep(Duration::from_millis(20));
        }
        postgres
    }

    pub fn url(&self) -> String {
        format!("postgres://app:{PASSWORD}@localhost:{}/postgres", self.port)
    }

    pub fn query(&self, sql: &str) -> String {
        output_of(program("psql").args(["-XAtc", sql, &self.url()]))
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // It then ends its own processes.
        let _ = kill(Pid::from_raw(self.server.id() as i32), Signal::SIGQUIT);
        let _ = self.server.wait();
    }
}
