//! `command_run`. The policy chooses the program, the sandbox confines it, and the gate judges what
//! it changed. The command's text is never read for safety.

mod downloads;
mod hints;
mod tested;

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use downloads::Downloads;

use super::changing::MAX_LISTED;

use super::{Action, Arguments, Words};
use crate::call::{Access, Code, Digest, Facts, Fault, Format, Json, Preview, Result, Status, count};
use crate::executor::confined::{Confined, Program};
use crate::executor::net::Relay;
use crate::executor::sandbox::{Ending, Ran};
use crate::executor::workspace::{Harvest, View, shown};
use crate::executor::{Done, Names, Run, Scope};
use crate::gate::Remedy;
use crate::ledger::Stage;
use crate::policy::{Limit, Source};

/// The kernel's limit on one argument.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;

/// Run a declared command in a sandbox, with no standard input, and no network but `hosts`. What it changes in
/// the workspace is applied when it ends, and listed in `changes`. Processes that it leaves running
/// are killed. Secrets in files such as `.env` are placeholders for it, other credential files do not
/// exist, and git is read-only.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CommandRun {
    /// One of the declared commands.
    name: String,
    /// Added to the command. `shell` takes one: the script.
    args: Option<Words>,
    /// A folder in the workspace. Its top by default.
    cwd: Option<String>,
    /// Seconds after which it is killed.
    timeout_s: Option<u64>,
    /// Hosts that it may download from, as `name` or `name:port`. The result names any that it lacked.
    hosts: Option<Words>,
}

struct Running {
    view: View,
    invocation: Invocation,
}

/// A declared command, with its arguments checked.
pub struct Invocation {
    name: String,
    argv: Vec<String>,
    /// How many of those the policy chose.
    declared_words: usize,
    cwd: PathBuf,
    timeout: Duration,
    /// It is a test command, and runs the whole suite.
    runs_tests: bool,
    relay: Relay,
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
        let words = Words::list(self.args.as_ref());
        if words.iter().any(|word| word.contains('\0') || word.len() > MAX_ARGUMENT_BYTES) {
            return Err(invalid(
                "an argument holds a NUL, or is 128 KiB or longer: write the script to a file, and run that".into(),
            ));
        }
        declared.check(words).map_err(|why| invalid(format!("`{}` {why}", self.name)))?;
        let longest = policy.limit(Limit::CommandMaxSeconds);
        let seconds = self.timeout_s.unwrap_or_else(|| policy.limit(Limit::CommandSeconds).min(longest));
        if !(1..=longest).contains(&seconds) {
            return Err(invalid(format!("`timeout_s` must be from 1 to {longest}")));
        }
        names.require_sandbox()?;
        let runs_tests = declared.runs_all_tests(words)
            && (self.cwd.is_none() || shown(&cwd) == declared.cwd.as_deref().unwrap_or("."));
        let argv = [declared.run.as_slice(), words].concat();
        let relay = downloads::resolve(Words::list(self.hosts.as_ref()), &argv, names, facts)?;
        facts.state = Digest::of_value(&(&argv, shown(&cwd), &relay.secrets));
        Ok(Invocation {
            name: self.name.clone(),
            argv,
            declared_words: declared.run.len(),
            cwd,
            timeout: Duration::from_secs(seconds),
            runs_tests,
            relay,
        })
    }

    fn inspect(self, invocation: Invocation, scope: &Scope, _: &mut Facts) -> Result<Box<dyn Action>> {
        if !scope.view.is_folder(&invocation.cwd) {
            return Err(Fault::new(Code::NotAFolder, format!("cwd: {} is not a folder", shown(&invocation.cwd))));
        }
        Ok(Box::new(Running { view: scope.view.clone(), invocation }))
    }
}

impl Action for Running {
    fn runs_tests(&self) -> bool {
        self.invocation.runs_tests
    }

    fn preview(&self) -> Preview {
        let Invocation { name, argv, declared_words, cwd, relay, .. } = &self.invocation;
        let hosts: Vec<_> = relay.hosts.iter().map(ToString::to_string).collect();
        let mut headline = format!("Run {name}");
        if !cwd.as_os_str().is_empty() {
            headline += &format!(" in {}", shown(cwd));
        }
        if !hosts.is_empty() {
            headline += &format!(", with downloads from {}", hosts.join(", "));
        }
        let (program, words) = argv.split_at_checked(*declared_words).unwrap_or_default();
        Preview::new(headline)
            .with("Program", Format::Text, program.join(" "))
            .with("Arguments", Format::Text, words.join("\n"))
            .with("Stored secrets that the broker adds", Format::Text, relay.secrets.join("\n"))
    }

    fn perform(self: Box<Self>, run: &Run) -> Result<Done> {
        let Invocation { argv, cwd, timeout, runs_tests, relay, .. } = self.invocation;
        let confined = Confined::new(run, &self.view)?;
        let tree_before = runs_tests.then(|| tested::tree(&confined, run.cancel));
        let mut program = Program { cwd, timeout, ..Program::new(&self.view, argv) };
        let downloads = Downloads::open(relay, run.executor, &mut program)?;
        let mut ran = confined.run(program, run.cancel)?;

        let mut report = Report::new(&ran, &confined, downloads);
        if let Err(fault) = report.apply(&confined, &mut ran, run) {
            report.done.error = Some(fault);
        }
        // At the copy level, this frees the copy for the next program.
        drop(ran);
        if let Some(before) = tree_before.filter(|_| report.done.error.is_none()) {
            match tested::confirm(before, run, &self.view) {
                Ok(tree) => report.done.tested = Some(tree),
                Err(fault) => report.notes.push(format!("`tests passed` is not recorded: {fault}.")),
            }
        }
        Ok(report.finish())
    }
}

struct Report {
    done: Done,
    result: Map<String, Value>,
    notes: Vec<String>,
}

impl Report {
    fn new(ran: &Ran, confined: &Confined, downloads: Downloads) -> Self {
        let (stdout, stderr) = (ran.stdout.text(), ran.stderr.text());
        let (exit_code, error) = match &ran.ending {
            Ending::Exited(0) => (Some(0), None),
            Ending::Exited(code) => {
                (Some(*code), Some(Fault::new(Code::CommandFailed, format!("the command exited with status {code}"))))
            }
            Ending::Killed(fault) => {
                (None, Some(Fault::new(fault.code, format!("{fault}. No source file was changed"))))
            }
        };
        let output = if error.is_some() { [stdout.as_str(), &stderr].join("\n") } else { String::new() };
        let (hosts, mut notes) = downloads.close(&output);
        notes.extend(hints::for_failure(&output, ran.level, confined));
        if error.is_some() {
            notes.extend(hints::for_stand_ins(&output, &ran.stand_ins_read, &confined.stand_ins));
        }
        let mut result = Map::from_iter([
            ("exit_code".into(), json!(exit_code)),
            ("stdout".into(), stdout.into()),
            ("stderr".into(), stderr.into()),
        ]);
        result.extend((!hosts.is_empty()).then(|| ("remedies".into(), json!([Remedy::AllowHosts { hosts }]))));
        for (name, dropped) in [("stdout_dropped", ran.stdout.dropped), ("stderr_dropped", ran.stderr.dropped)] {
            result.extend((dropped > 0).then(|| (name.into(), dropped.into())));
        }
        Self { done: Done { error, sandbox: Some(ran.level), ..Done::succeeded(&()) }, result, notes }
    }

    /// Hands the command's changes to the gate as a proposal of their own.
    fn apply(&mut self, confined: &Confined, ran: &mut Ran, run: &Run) -> Result<()> {
        if ran.layer.present.is_empty() && ran.layer.removed.is_empty() {
            return Ok(());
        }
        let _turn = run.executor.turns.take(confined.view.path());
        let (Harvest { set, mut withheld, clashes, .. }, built) = confined.harvest(ran)?;
        let applied =
            (!set.steps.is_empty()).then(|| super::apply_changes::propose(&set, &confined.view, run)).transpose()?;
        // What was built from sources that did not land would pass for a build of those that stand.
        let sources_landed = match &ran.ending {
            Ending::Exited(_) => {
                clashes.is_empty() && applied.as_ref().is_none_or(|proposal| proposal.stage == Stage::Succeeded)
            }
            Ending::Killed(fault) => {
                fault.code != Code::LimitReached
                    && ran.layer.removed.is_empty()
                    && ran.layer.present.values().all(|entry| entry.is_dir())
            }
        };
        // Build folders carry no marks, so a raised session leaves nothing in them.
        let folders: Vec<_> = built.folders.iter().take(MAX_LISTED).cloned().collect();
        if confined.view.is_raised() {
            self.notes.extend((!folders.is_empty()).then(|| {
                format!(
                    "What it did in {} is not kept, since this session's label is above the workspace's. \
                     Build and use it in one command, or have a new session install it.",
                    folders.join(", ")
                )
            }));
        } else if sources_landed {
            withheld.extend(built.merge(&run.token()?, &confined.view.refreshed(), &ran.layer)?);
            self.result.extend((!folders.is_empty()).then(|| ("build_folders".into(), json!(folders))));
        }
        for change in &mut withheld {
            // A name that a higher session chose is a secret too.
            let path = PathBuf::from(&change.path);
            if let Some(folder) =
                path.ancestors().find(|path| !confined.view.hides_name(path)).filter(|open| *open != path)
            {
                change.path = shown(&folder.join("(a labelled name)"));
            }
        }
        if !withheld.is_empty() {
            self.notes
                .push(format!("{} withheld: see `withheld`. Do not try another way.", count(withheld.len(), "change")));
            self.result.insert("withheld".into(), json!(withheld.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        }
        if let Some(proposal) = applied {
            self.done.follow_up = Some(proposal.id);
            let cause = proposal.reasons.first().map_or("", |reason| &reason.message);
            match (proposal.stage, proposal.outcome) {
                (Stage::Succeeded, Some(outcome)) => self.done.changes = outcome.changes,
                (Stage::Pending, _) => {
                    self.notes.push(format!("None of its changes is applied yet: they wait as {} until a person reviews them, because {cause}. To go on meanwhile, run it again on the other files alone.", proposal.id));
                    let paths: Vec<_> =
                        set.summary(&confined.view).into_iter().take(MAX_LISTED).map(|change| change.path).collect();
                    self.result.insert("held".into(), json!({ "id": proposal.id, "class": proposal.class, "paths": paths, "reasons": proposal.reasons }));
                }
                (_, outcome) => {
                    let cause = outcome
                        .and_then(|outcome| outcome.error)
                        .map(|fault| fault.message)
                        .or(proposal.why)
                        .unwrap_or_default();
                    return Err(Fault::new(
                        Code::Clash,
                        format!("the command ran, but none of its changes was applied: {cause}"),
                    ));
                }
            }
        }
        if clashes.is_empty() {
            return Ok(());
        }
        self.result.insert("clashes".into(), json!(clashes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        let files = count(clashes.len(), "file");
        Err(Fault::new(
            Code::Clash,
            format!(
                "someone else changed {files} that the command changed too. Their version is kept (see `clashes`), and the rest is applied"
            ),
        ))
    }

    fn finish(self) -> Done {
        let Self { done, mut result, notes } = self;
        result.insert("changes".into(), json!(done.changes.iter().take(MAX_LISTED).collect::<Vec<_>>()));
        result.insert("changed".into(), done.changes.len().into());
        result.extend((!notes.is_empty()).then(|| ("notes".into(), notes.into())));
        result.extend(done.tested.iter().map(|tree| ("tests_passed".into(), tree.as_str().into())));
        result.extend(done.error.iter().map(|fault| ("error".into(), json!(fault))));
        let status = if done.error.is_some() { Status::Failed } else { Status::Succeeded };
        Done { status, result: Json::of(&result), ..done }
    }
}
