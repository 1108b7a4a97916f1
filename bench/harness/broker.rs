//! A real broker in a process of its own.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use grantgate::broker::{Answer, Approval, Denial, Execution, ExecutorKey, Name, ReportedOutcome, Request, Review};
use grantgate::call::{Json, Status};
use grantgate::client::Client;
use grantgate::home::{Home, Key};

use crate::Result;

pub struct Broker {
    pub home: Home,
    pub host: Client,
    pub operator: Client,
    _process: Process,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Broker {
    /// `command` runs this program.
    pub fn start(mut command: Command, home: Home, policy: &Path) -> Result<Self> {
        command.args(["serve", "--listen", "127.0.0.1:0", "--log", "error", "--policy"]).arg(policy);
        command.envs(std::env::var_os("GRANTGATE_SANDBOX").map(|level| ("GRANTGATE_SANDBOX", level)));
        let mut process = Process(command.env("GRANTGATE_HOME", home.path()).stdout(Stdio::null()).spawn()?);
        while !home.endpoint().exists() {
            if process.0.try_wait()?.is_some() {
                return Err("the broker did not start".into());
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok(Self {
            host: Client::connect(&home, Key::Host)?,
            operator: Client::connect(&home, Key::Operator)?,
            home,
            _process: process,
        })
    }

    pub fn pending(&self) -> Result<Vec<Review>> {
        Ok(self.operator.get("/v1/pending")?)
    }

    pub fn decide(&self, review: &Review, approves: bool) -> Result<Answer> {
        let path = |verb| format!("/v1/proposals/{}/{verb}", review.proposal.id);
        Ok(match approves {
            true => self
                .operator
                .post(&path("approve"), &Approval { confirm: review.confirm.clone(), ..Approval::default() })?,
            false => self.operator.post(&path("deny"), &Denial::default())?,
        })
    }

    pub fn executor(&self, name: &str) -> Result<Client> {
        let added: ExecutorKey = self.operator.post("/v1/executors", &Name { name: name.into() })?;
        Ok(self.operator.with_key(added.key))
    }
}

/// Runs a tool as an outside executor does: only after the grant is spent.
pub fn redeem(
    executor: &Client,
    grant: String,
    request: &Request,
    run: impl FnOnce() -> Result<Json>,
) -> Result<Answer> {
    let spent: Answer = executor.post(
        "/v1/redemptions",
        &Execution { grant, tool: request.tool.clone(), args: request.args.clone(), patience_s: None },
    )?;
    Ok(executor.post(
        &format!("/v1/redemptions/{}/outcome", spent.id),
        &ReportedOutcome { status: Status::Succeeded, result: run()? },
    )?)
}
