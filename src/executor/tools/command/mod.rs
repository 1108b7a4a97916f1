//! `command_run`. The policy chooses the program, the sandbox confines it, and the gate judges what
//! it changed. The command's text is never read for safety.

mod attend;
mod connect;
mod downloads;
mod hints;
mod network;
mod ports;
mod report;
mod tested;
mod unreached;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use attend::Attendant;
use network::{Network, Wanted};
use report::CommandReport;

use super::landing::{ChangeReport, Landing, Take};
use super::progress::Progress;
use super::run::Run;
use super::scope::{Names, Scope};
use super::{Action, Arguments, OneOrMany};
use crate::call::{Access, Code, Digest, Facts, Fault, Format, Preview, Result};
use crate::executor::jobs::JobSpec;
use crate::executor::sandbox::{Exit, Program, Ran};
use crate::executor::view::Confined;
use crate::executor::workspace::{View, shown};
use crate::policy::{Limit, Source};

/// The kernel's limit on one argument.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;

/// Run a declared command in a sandbox, with no standard input, and no network but `hosts` and `connect`. What it
/// changes in the workspace is applied when it ends, and listed in `changes`. Processes that it leaves running are
/// killed: start a server or a watcher with `background`, and not with `&`. Secrets in files such as `.env` are
/// placeholders for it, other credential files do not exist, and git is read-only.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandRun {
    /// One of the declared commands. `shell` by default.
    #[serde(default = "shell")]
    name: String,
    /// Added to the command. `shell` takes one: the script.
    args: Option<OneOrMany>,
    /// A folder in the workspace. Its top by default.
    cwd: Option<String>,
    /// Seconds after which it is killed.
    timeout_s: Option<u64>,
    /// Return at once, and let it run on as a job, for a working day by default. Your later commands can reach it on
    /// localhost. Use job_output to read its output, and job_stop to end it.
    background: Option<bool>,
    /// Hosts that it may download from, as `name` or `name:port`. The result names any that it lacked.
    hosts: Option<OneOrMany>,
    /// The person's services, such as a database, that it may reach by TCP, as `host:port`. Asks once in a session.
    connect: Option<OneOrMany>,
    /// Its ports to publish on the person's localhost, for their browser. Your own commands need none.
    ports: Option<Vec<i64>>,
}

fn shell() -> String {
    "shell".into()
}

struct Running {
    view: View,
    invocation: Invocation,
}

/// A declared command, with its arguments checked.
pub struct Invocation {
    name: String,
    argv: Vec<String>,
    fallback: Option<String>,
    /// How many of those the policy chose.
    declared_words: usize,
    cwd: PathBuf,
    timeout: Duration,
    is_background: bool,
    /// It is a test command, and runs the whole suite.
    runs_tests: bool,
    network: Network,
}

impl Arguments for CommandRun {
    type Resolved = Invocation;

    fn resolve(&self, names: &Names, facts: &mut Facts) -> Result<Invocation> {
        let policy = names.policy();
        let invalid = |why: String| Fault::new(Code::InvalidArguments, why);
        let declared = policy.commands().get(&self.name).ok_or_else(|| {
            let known: Vec<_> = policy.commands().keys().map(String::as_str).collect();
            let declares_it =
                |(_, source): &(&str, Source)| source.text.contains(&format!("[command.{}]\ndescription", self.name));
            let pack = Source::packs()
                .into_iter()
                .find(declares_it)
                .map(|(pack, _)| format!(" (the person can add the `{pack}` pack)"));
            invalid(format!(
                "no such command is declared{}; the policy declares: {}",
                pack.unwrap_or_default(),
                known.join(", ")
            ))
        })?;
        let cwd =
            names.target(self.cwd.as_deref().or(declared.cwd.as_deref()).unwrap_or("."), true, Access::Read, facts);
        facts.targets = vec![self.name.clone()];
        let cwd = cwd?;
        let words = OneOrMany::list(self.args.as_ref());
        if words.iter().any(|word| word.contains('\0') || word.len() > MAX_ARGUMENT_BYTES) {
            return Err(invalid(
                "an argument holds a NUL, or is 128 KiB or longer: write the script to a file, and run that".into(),
            ));
        }
        declared.check(words).map_err(|why| invalid(format!("`{}` {why}", self.name)))?;
        let is_background = self.background == Some(true);
        let limits =
            if is_background { [Limit::JobSeconds; 2] } else { [Limit::CommandSeconds, Limit::CommandMaxSeconds] };
        let [usual, longest] = limits.map(|limit| policy.limit(limit));
        let seconds = self.timeout_s.unwrap_or(usual.min(longest));
        if !(1..=longest).contains(&seconds) {
            return Err(invalid(format!("`timeout_s` must be from 1 to {longest}")));
        }
        names.require_sandbox()?;
        let runs_tests = declared.runs_all_tests(words)
            && (self.cwd.is_none() || shown(&cwd) == declared.cwd.as_deref().unwrap_or("."));
        let argv = [declared.run.as_slice(), words].concat();
        let [hosts, connect] = [&self.hosts, &self.connect].map(|list| OneOrMany::list(list.as_ref()));
        let wanted = Wanted { hosts, connect, ports: self.ports.as_deref().unwrap_or_default() };
        let network = Network::resolve(wanted, &argv, names, facts)?;
        facts.state = Digest::of_value(&(&argv, shown(&cwd), network.secrets()));
        Ok(Invocation {
            name: self.name.clone(),
            argv,
            fallback: declared.fallback.clone(),
            declared_words: declared.run.len(),
            cwd,
            timeout: Duration::from_secs(seconds),
            is_background,
            runs_tests,
            network,
        })
    }

    fn inspect(self, invocation: Invocation, scope: &Scope, _: &mut Facts) -> Result<Box<dyn Action>> {
        if !scope.view.is_folder(&invocation.cwd) {
            return Err(Fault::new(Code::NotAFolder, format!("cwd: {} is not a folder", shown(&invocation.cwd))));
        }
        Ok(Box::new(Running { view: scope.view.clone(), invocation }))
    }
}

impl Invocation {
    /// What the agent added to the declared command. For `shell`, that is the script.
    fn script(&self) -> String {
        self.argv.get(self.declared_words..).unwrap_or_default().join(" ")
    }
}

impl Action for Running {
    fn runs_tests(&self) -> bool {
        self.invocation.runs_tests
    }

    fn is_background(&self) -> bool {
        self.invocation.is_background
    }

    fn preview(&self) -> Preview {
        let Invocation { name, argv, declared_words, cwd, network, .. } = &self.invocation;
        let mut headline = format!("Run {name}");
        if self.invocation.is_background {
            headline += " as a job";
        }
        if !cwd.as_os_str().is_empty() {
            headline += &format!(" in {}", shown(cwd));
        }
        let (program, words) = argv.split_at_checked(*declared_words).unwrap_or_default();
        let preview = Preview::new(headline).with("Program", Format::Text, program.join(" ")).with(
            "Arguments",
            Format::Text,
            words.join("\n"),
        );
        network.describe(preview)
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Progress> {
        run.keep_script(&self.view, &self.invocation.script())?;
        let Invocation { name, argv, fallback, cwd, timeout, is_background, runs_tests, network, .. } = self.invocation;
        let spec = JobSpec { name, is_background, urls: network.urls(), secrets: network.secrets().into() };
        let job = run.begin_job(spec, &self.view)?;
        let mut confined = run.confine(&self.view)?;
        let member = run.join(&mut confined, is_background)?;
        member.iter().try_for_each(|member| attend::prepare(member, &self.view, run))?;
        let tree_before = runs_tests.then(|| tested::tree(&confined, run));
        let session = Some(self.view.clearance.session);
        let mut program = Program { fallback, session, cwd, timeout, ..Program::new(&self.view.policy, argv) };
        let network = Arc::new(network.open(run, &mut program)?);
        // The job is kept after its end, and its connections must not be.
        let while_open = Arc::downgrade(&network);
        job.set_adviser(move |output| while_open.upgrade().map_or_default(|network| network.advise(output)));
        program.monitor = Some(job.monitor());
        let its_job = job.clone();
        let finish = move |Ended { confined, mut ran, changes }, run: &Run| {
            let about_output = its_job.ran(&mut ran);
            let mut report = CommandReport::new(&ran, &confined, network);
            report.notes.extend(about_output);
            report.add_changes(changes);
            // Tests that were stopped have not failed, and have not passed either.
            let has_passed = ran.exit == Exit::Exited(0) && report.done.outcome.error.is_none();
            // At the copy level, this frees the copy for the next program.
            drop(ran);
            if let Some(before) = tree_before.filter(|_| has_passed) {
                tested::record(before, &mut report, run, &confined.view);
            }
            Ok(report.finish().into())
        };
        match member {
            Some(member) => Attendant::start(member, confined, program, run, job, finish),
            None => run_alone(confined, program, run, finish),
        }
    }
}

/// A command that has run, and what became of its changes.
struct Ended {
    confined: Confined,
    ran: Ran,
    changes: ChangeReport,
}

/// Runs a command on a layer of its own, and hands that to the gate.
fn run_alone(
    confined: Confined,
    program: Program,
    run: &Run,
    finish: impl FnOnce(Ended, &Run) -> Result<Progress> + 'static,
) -> Result<Progress> {
    let ran = run.execute(&confined, program)?;
    let changes = ChangeReport::default();
    let landing = match &ran.exit {
        _ if ran.layer.present.is_empty() && ran.layer.removed.is_empty() => Landing::Over(changes),
        Exit::Killed(fault) if fault.code == Code::LimitReached => Landing::Over(changes),
        Exit::Killed(_) => Landing::of_layer(changes, &confined, &ran.layer, Take::OnlyBuilt, run),
        _ => Landing::of_layer(changes, &confined, &ran.layer, Take::All, run),
    };
    landing.then(run, move |changes, run| finish(Ended { confined, ran, changes }, run))
}
