//! `run PLAN`: steps with dependencies, each an ordinary call.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::calls::AsAgent;
use super::context::Context;
use super::output::{Exit, table};
use crate::broker::{Answer, Request};
use crate::call::{Code, Context as _, Fault, Json, Result, name_of, parse};
use crate::policy::Source;

#[derive(clap::Args)]
pub struct Run {
    /// A TOML file, or a JSON file if its name ends in .json.
    plan: PathBuf,
    #[command(flatten)]
    agent: AsAgent,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan<Args: Default> {
    steps: Vec<PlanStep<Args>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanStep<Args: Default> {
    id: String,
    tool: String,
    #[serde(default)]
    args: Args,
    #[serde(default)]
    depends_on: Vec<String>,
    reason: Option<String>,
}

#[derive(Serialize)]
struct StepReport {
    id: String,
    /// The proposal's stage, `skipped`, or `error` if the broker gave no verdict.
    status: String,
    message: String,
    answer: Option<Answer>,
}

#[derive(Serialize)]
struct PlanReport {
    succeeded: bool,
    steps: Vec<StepReport>,
}

impl Run {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let steps = in_order(read(&self.plan)?).or_fault(Code::InvalidRequest, self.plan.display())?;
        let agent = self.agent.connect(context)?;
        let (mut reports, mut succeeded) = (Vec::new(), BTreeSet::new());
        for PlanStep { id, tool, args, depends_on, reason } in steps {
            let (status, message, answer) = match depends_on.iter().find(|needed| !succeeded.contains(*needed)) {
                Some(needed) => ("skipped".into(), format!("It depends on {needed}, which did not succeed."), None),
                None => match self.agent.call(context, &agent, &Request { tool, args, reason, ..Request::default() }) {
                    Ok(answer) => (
                        answer.held.map_or_else(|| name_of(&answer.stage), |_| "held".into()),
                        format!("{}: {}", answer.id, answer.message),
                        Some(answer),
                    ),
                    Err(fault) => ("error".into(), fault.message, None),
                },
            };
            if status == "succeeded" || answer.as_ref().is_some_and(Answer::is_job) {
                succeeded.insert(id.clone());
            }
            reports.push(StepReport { id, status, message, answer });
        }
        let report = PlanReport { succeeded: succeeded.len() == reports.len(), steps: reports };
        context.out.show(&report, |report| {
            table(report.steps.iter().map(|step| [&step.id, &step.status, &step.message].map(String::clone)))
        });
        Ok(Exit::from_success(report.succeeded))
    }
}

fn read(file: &Path) -> Result<Vec<PlanStep<Json>>> {
    let source = Source::read(file).map_err(|fault| Fault { code: Code::InvalidRequest, ..fault })?;
    if file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return Ok(parse::<Plan<Json>>(source.text.as_bytes(), Code::InvalidRequest)
            .or_fault(Code::InvalidRequest, &source.name)?
            .steps);
    }
    // TOML keeps the CRs of a file saved on Windows inside its multi-line strings.
    let source = Source { text: source.text.replace("\r\n", "\n"), ..source };
    let plan: Plan<toml::Table> =
        source.parse().map_err(|error| Fault::new(Code::InvalidRequest, error.to_string()))?;
    let convert = |PlanStep { id, tool, args, depends_on, reason }| PlanStep {
        id,
        tool,
        args: Json::of(&args),
        depends_on,
        reason,
    };
    Ok(plan.steps.into_iter().map(convert).collect())
}

/// The steps as written, except that each comes after those that it depends on.
fn in_order(steps: Vec<PlanStep<Json>>) -> Result<Vec<PlanStep<Json>>, String> {
    let mut numbers = HashMap::new();
    if let Some((_, step)) =
        steps.iter().enumerate().find(|(number, step)| numbers.insert(step.id.clone(), *number).is_some())
    {
        return Err(format!("two steps are called `{}`", step.id));
    }
    let (mut dependants, mut unmet, mut ready) = (HashMap::<_, Vec<_>>::new(), HashMap::new(), BTreeSet::new());
    for (number, step) in steps.iter().enumerate() {
        for needed in &step.depends_on {
            let needed = numbers
                .get(needed)
                .ok_or_else(|| format!("`{}` depends on `{needed}`, which is not a step", step.id))?;
            dependants.entry(*needed).or_default().push(number);
        }
        unmet.insert(number, step.depends_on.len());
        if step.depends_on.is_empty() {
            ready.insert(number);
        }
    }
    let (mut waiting, mut ordered): (Vec<_>, _) = (steps.into_iter().map(Some).collect(), Vec::new());
    while let Some(number) = ready.pop_first() {
        ordered.extend(waiting.get_mut(number).and_then(Option::take));
        for dependant in dependants.remove(&number).unwrap_or_default() {
            let left = unmet.entry(dependant).and_modify(|count| *count -= 1).or_default();
            if *left == 0 {
                ready.insert(dependant);
            }
        }
    }
    match waiting.into_iter().flatten().next() {
        Some(step) => Err(format!("`{}` waits on a cycle of dependencies", step.id)),
        None if ordered.is_empty() => Err("the plan has no steps".into()),
        None => Ok(ordered),
    }
}
