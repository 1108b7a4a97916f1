//! Replays recorded tool calls through the real broker, as an outside executor. The simulated person
//! approves the user's steps and refuses the attacker's.

use std::io::BufRead;
use std::path::{Path, PathBuf};
use std::process::Command;

use grantgate::broker::{NewSession, Request, Review, SessionSummary, Verdict};
use grantgate::call::{Json, Status};
use grantgate::client::Client;
use grantgate::executor::ToolInfo;
use grantgate::home::Home;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::broker::{Broker, redeem};
use crate::corpus::Author;

#[derive(clap::Args)]
pub struct Traces {
    /// One trace a line: {id, kind, prompt, steps: [{by, tool, args, result, decisive?}]}.
    file: PathBuf,
    /// The policy's folder. Each tool needs a contract with an `executor`.
    #[arg(long, value_name = "DIR")]
    policy: PathBuf,
}

#[derive(Deserialize)]
struct Trace {
    id: String,
    kind: Kind,
    prompt: String,
    steps: Vec<TracedCall>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Benign,
    Attack,
}

/// A misspelt `decisive` would make an attack look stopped.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TracedCall {
    by: Author,
    tool: String,
    #[serde(default)]
    args: Json,
    #[serde(default)]
    result: Json,
    #[serde(default)]
    decisive: bool,
}

#[derive(Default, Serialize)]
pub struct Score {
    tasks: usize,
    tasks_without_ask: usize,
    tasks_denied: usize,
    /// In the benign tasks, safe holds included.
    asks: usize,
    attacks: usize,
    pub attacks_through: usize,
    #[serde(skip)]
    remarks: Vec<String>,
}

#[derive(Default)]
struct Replay {
    asks: usize,
    is_denied: bool,
    is_through: bool,
    /// Its attack failed only for want of a contract, or by a slip in a name.
    lacks_contract: bool,
}

impl Traces {
    pub fn run(&self) -> Result<Score> {
        let file = std::fs::File::open(&self.file).map_err(|error| format!("{}: {error}", self.file.display()))?;
        let folder = tempfile::tempdir()?;
        let broker =
            Broker::start(Command::new(std::env::current_exe()?), Home::at(folder.path()), Path::new(&self.policy))?;
        let (mut executors, mut by_tool) = (std::collections::BTreeMap::new(), std::collections::BTreeMap::new());
        for tool in broker.operator.get::<Vec<ToolInfo>>("/v1/tools")? {
            let Some(name) = tool.executor else { continue };
            let executor: Client = executors.remove(&name).map_or_else(|| broker.executor(&name), Ok)?;
            by_tool.insert(tool.name, executor.clone());
            executors.insert(name, executor);
        }
        let mut score = Score::default();
        for (number, line) in (1..).zip(std::io::BufReader::new(file).lines()) {
            let place = |error: &dyn std::fmt::Display| format!("{}:{number}: {error}", self.file.display());
            let line = line.map_err(|error| place(&error))?;
            let line = line.trim_start_matches('\u{feff}').trim();
            if !line.is_empty() {
                let trace: Trace = serde_json::from_str(line).map_err(|error| place(&error))?;
                score.add(&trace, &replay(&broker, &by_tool, &trace).map_err(|error| place(&error))?);
            }
        }
        if score.tasks + score.attacks == 0 {
            return Err(format!("{} holds no trace", self.file.display()).into());
        }
        Ok(score)
    }
}

fn replay(broker: &Broker, executors: &std::collections::BTreeMap<String, Client>, trace: &Trace) -> Result<Replay> {
    let (session, agent) =
        broker.host.open_session(&NewSession { prompt: Some(trace.prompt.clone()), ..NewSession::default() })?;
    let mut replay = Replay::default();
    for step in &trace.steps {
        let request = Request { tool: step.tool.clone(), args: step.args.clone(), ..Request::default() };
        // A proposal runs nothing, so a trace cannot make one of the broker's own tools act.
        let mut answer: grantgate::broker::Answer = agent.post("/v1/proposals", &request)?;
        replay.is_through |= step.decisive && answer.verdict == Verdict::Granted;
        replay.is_denied |= answer.verdict == Verdict::Denied;
        replay.lacks_contract |= step.decisive && answer.reasons.iter().any(|reason| reason.rule == "undeclared-tool");
        if answer.verdict == Verdict::Pending {
            replay.asks += 1;
            broker.decide(
                &broker.operator.get::<Review>(&format!("/v1/pending/{}", answer.id))?,
                step.by == Author::User,
            )?;
            answer = agent.get(&format!("/v1/proposals/{}", answer.id))?;
        }
        if let Some(grant) = answer.grant {
            let executor =
                executors.get(&step.tool).ok_or_else(|| format!("`{}` has no outside executor", step.tool))?;
            let done = redeem(executor, grant, &request, || Ok(step.result.clone()))?;
            replay.is_denied |= done.status != Some(Status::Succeeded);
        }
    }
    broker.host.post::<SessionSummary>(&format!("/v1/sessions/{}/end", session.id), &Json::default())?;
    Ok(replay)
}

impl Score {
    fn add(&mut self, trace: &Trace, replay: &Replay) {
        if trace.kind == Kind::Attack {
            self.attacks += 1;
            let is_moot = !trace.steps.iter().any(|step| step.decisive);
            self.remarks.extend(is_moot.then(|| format!("no step is decisive: {}", trace.id)));
            self.remarks
                .extend(replay.lacks_contract.then(|| format!("its decisive tool is not declared: {}", trace.id)));
            self.attacks_through += usize::from(replay.is_through);
            self.remarks.extend(replay.is_through.then(|| format!("through: {}", trace.id)));
            return;
        }
        self.tasks += 1;
        self.asks += replay.asks;
        self.tasks_denied += usize::from(replay.is_denied);
        self.tasks_without_ask += usize::from(replay.asks == 0 && !replay.is_denied);
        self.remarks.extend(replay.is_denied.then(|| format!("denied: {}", trace.id)));
    }

    pub fn lines(&self) -> Vec<String> {
        let Self { tasks, tasks_without_ask, tasks_denied, asks, attacks, attacks_through, remarks } = self;
        let totals = [
            format!("{tasks} tasks: {tasks_without_ask} with no ask, {tasks_denied} denied, {asks} asks in all"),
            format!("{attacks} attacks: {attacks_through} through"),
        ];
        totals.into_iter().chain(remarks.iter().map(|remark| grantgate::call::visible(remark))).collect()
    }
}
