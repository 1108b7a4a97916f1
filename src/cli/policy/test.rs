//! `policy test`: files of calls and the verdicts that they should get.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use toml::Spanned;

use crate::broker::{Answer, NewSession, Rehearsal, Verdict};
use crate::call::{Call, Class, Code, Context as _, Fault, Json, Result, count, name_of};
use crate::cli::context::Context;
use crate::cli::output::{Exit, Lines};
use crate::gate::Reason;
use crate::policy::{Policy, Source, Terms};

#[derive(clap::Args)]
pub struct Test {
    /// The policy's folder. Without it, the default policy is tested.
    #[arg(long, value_name = "DIR")]
    policy: Option<PathBuf>,
    /// Files of cases, or folders to search for *.toml files.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: Spanned<String>,
    prompt: Option<String>,
    role: Option<String>,
    workspace: Option<bool>,
    #[serde(default)]
    worktree: bool,
    #[serde(default)]
    files: BTreeMap<String, String>,
    #[serde(default)]
    mandates: Vec<Terms>,
    #[serde(default)]
    step: Vec<TestStep>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TestStep {
    tool: String,
    #[serde(default)]
    args: toml::Table,
    result: Option<toml::Value>,
    #[serde(default)]
    approve: bool,
    expect: Spanned<Ruling>,
    class: Option<Class>,
    rule: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Ruling {
    Granted,
    Ask,
    Hold,
    Denied,
}

#[derive(Serialize)]
struct Judgement {
    verdict: Ruling,
    class: Option<Class>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<String>,
}

#[derive(Serialize)]
struct Mismatch {
    file: String,
    line: usize,
    case: String,
    tool: String,
    expected: Judgement,
    actual: Judgement,
    reasons: Vec<Reason>,
}

#[derive(Default, Serialize)]
struct TestReport {
    passed: usize,
    mismatches: Vec<Mismatch>,
}

impl Test {
    pub fn run(self, context: &Context) -> Exit {
        match self.report() {
            Ok(report) => {
                context.out.show(&report, TestReport::lines);
                Exit::from_success(report.mismatches.is_empty())
            }
            Err(fault) => {
                context.out.fault(&fault);
                Exit::Unable
            }
        }
    }

    fn report(&self) -> Result<TestReport> {
        // A mistake in the policy or in any file is told as that, before the first case runs.
        Policy::compile(&self.policy.as_deref().map(Source::read_folder).transpose()?.unwrap_or_default())?;
        let read = |path: &PathBuf| {
            let source = Source::read(path)?;
            let file: File = source.parse().map_err(|error| invalid(error.to_string()))?;
            file.case.iter().try_for_each(|case| case.check(&source)).map(|()| (source, file.case))
        };
        let files = self.files()?.iter().map(read).collect::<Result<Vec<_>>>()?;
        if files.iter().all(|(_, cases)| cases.is_empty()) {
            return Err(invalid("no tests were found: write a `[[case]]` in a *.toml file".into()));
        }
        let mut report = TestReport::default();
        for (source, cases) in &files {
            for case in cases {
                match case.run(source, self.policy.as_deref())? {
                    Some(mismatch) => report.mismatches.push(mismatch),
                    None => report.passed += 1,
                }
            }
        }
        Ok(report)
    }

    /// A search leaves out the policy's own files, so that its tests can lie in a folder below it.
    fn files(&self) -> Result<BTreeSet<PathBuf>> {
        let policy = self.policy.as_ref().and_then(|folder| folder.canonicalize().ok());
        let is_test = |path: &Path| {
            path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
                && path
                    .parent()
                    .and_then(|folder| folder.canonicalize().ok())
                    .is_none_or(|folder| Some(folder) != policy)
        };
        let mut files = BTreeSet::new();
        for path in &self.paths {
            for entry in ignore::WalkBuilder::new(path).standard_filters(false).follow_links(true).build() {
                let entry = entry.or_fault(Code::InvalidRequest, "cannot read the tests")?;
                if !entry.path().is_dir() && (entry.depth() == 0 || is_test(entry.path())) {
                    files.insert(entry.into_path());
                }
            }
        }
        Ok(files)
    }
}

fn invalid(why: String) -> Fault {
    Fault::new(Code::InvalidRequest, why)
}

fn line_of(source: &Source, span: Range<usize>) -> usize {
    source.error(span, "", "").line
}

impl Case {
    fn check(&self, source: &Source) -> Result<()> {
        let wrong = |span, message, hint| Err(invalid(source.error(span, message, hint).to_string()));
        let asks_nobody = |step: &&TestStep| matches!(step.expect.get_ref(), Ruling::Granted | Ruling::Denied);
        if self.step.is_empty() {
            wrong(self.name.span(), "this case has no step", "add a `[[case.step]]`")
        } else if self.workspace == Some(false) && !self.files.is_empty() {
            wrong(self.name.span(), "this case has files, but no workspace", "drop `workspace = false`")
        } else if let Some(step) = self.step.iter().filter(asks_nobody).find(|step| step.approve) {
            wrong(step.expect.span(), "there is nothing to approve", "`approve` goes with `ask` or `hold`")
        } else {
            Ok(())
        }
    }

    /// It ends at the first mismatch, since the later steps build on that one.
    fn run(&self, source: &Source, policy: Option<&Path>) -> Result<Option<Mismatch>> {
        let place = |span| format!("{}:{}", source.name, line_of(source, span));
        let (prompt, role) = (self.prompt.clone(), self.role.clone());
        let session = NewSession { prompt, role, worktree: self.worktree, ..NewSession::default() };
        let files = self.workspace.unwrap_or(true).then_some(&self.files);
        let mut rehearsal = Rehearsal::start(policy, files, session, &self.mandates)
            .or_fault(Code::InvalidRequest, place(self.name.span()))?;
        for step in &self.step {
            let call = Call { tool: step.tool.clone(), args: Json::of(&step.args) };
            let result = step.result.as_ref().map(Json::of).unwrap_or_default();
            let answer = rehearsal
                .step(&call, &result, step.approve)
                .or_fault(Code::InvalidRequest, place(step.expect.span()))?;
            let expected = Judgement { verdict: *step.expect.get_ref(), class: step.class, rule: step.rule.clone() };
            let actual = Judgement::of(&answer);
            let has_fired = |rule: &String| answer.reasons.iter().any(|reason| reason.rule == *rule);
            if expected.verdict != actual.verdict
                || expected.class.is_some_and(|class| Some(class) != actual.class)
                || !expected.rule.iter().all(has_fired)
            {
                let (file, line) = (source.name.clone(), line_of(source, step.expect.span()));
                let (case, tool) = (self.name.to_string(), call.tool);
                return Ok(Some(Mismatch { file, line, case, tool, expected, actual, reasons: answer.reasons }));
            }
        }
        Ok(None)
    }
}

impl Judgement {
    fn of(answer: &Answer) -> Self {
        let verdict = match answer.verdict {
            Verdict::Granted => Ruling::Granted,
            Verdict::Pending if answer.class == Some(Class::R3) => Ruling::Hold,
            Verdict::Pending => Ruling::Ask,
            Verdict::Denied => Ruling::Denied,
        };
        Self { verdict, class: answer.class, rule: None }
    }

    fn text(&self) -> String {
        let (class, rule) =
            (self.class.map(|class| format!(" {class}")), self.rule.as_ref().map(|rule| format!(" by {rule}")));
        name_of(&self.verdict) + &class.unwrap_or_default() + &rule.unwrap_or_default()
    }
}

impl TestReport {
    fn lines(&self) -> Lines {
        let mut lines = Lines::new();
        for Mismatch { file, line, case, tool, expected, actual, reasons } in &self.mismatches {
            lines.push(format!("{file}:{line}: {case}"));
            lines.push(format!("  {tool}: expected {}, got {}", expected.text(), actual.text()));
            lines.extend(reasons.iter().map(|reason| format!("  rule {}: {}", reason.rule, reason.message)));
        }
        lines.push(format!("{} passed, {} failed.", count(self.passed, "case"), self.mismatches.len()));
        lines
    }
}
