//! `policy check`. It needs no broker.

use std::path::PathBuf;

use serde::Serialize;

use crate::broker::PolicyFiles;
use crate::call::{Digest, Result, count, visible};
use crate::cli::context::Context;
use crate::cli::output::{Exit, Lines, table};
use crate::executor::built_in_effect;
use crate::ledger::Reader;
use crate::policy::{Policy, PolicyError, Source, Terms, ToolSummary};

#[derive(clap::Args)]
pub struct Check {
    /// A folder of *.toml files, or one file. By default, the policy that was activated last.
    #[arg(value_name = "DIR|FILE")]
    path: Option<PathBuf>,
}

#[derive(Default, Serialize)]
struct PolicySummary {
    errors: Vec<PolicyError>,
    digest: Option<Digest>,
    tools: Vec<ToolSummary>,
    commands: Vec<String>,
}

impl Check {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let sources = match self.path {
            Some(path) => Source::read_path(&path)?,
            None if context.home.ledger().exists() => PolicyFiles::active(&Reader::open(&context.home)?)?.sources,
            None => Vec::new(),
        };
        let Some(policy) = compile(context, &sources) else { return Ok(Exit::Failure) };
        let report = PolicySummary {
            errors: Vec::new(),
            digest: Some(policy.digest()),
            tools: policy.summary(built_in_effect),
            commands: policy.commands().keys().cloned().collect(),
        };
        Ok(context.out.show(&report, |report| {
            let head = ["TOOL", "AT LEAST", "RULES"].map(String::from);
            let mut lines = table([head].into_iter().chain(report.tools.iter().flat_map(rows)));
            lines.extend([String::new(), format!("Commands: {}", report.commands.join(", "))]);
            let files = count(sources.len(), "file");
            lines.push(format!("The policy is valid: the default and {files}, digest {:.12}.", policy.digest()));
            lines
        }))
    }
}

/// Compiles a policy, or else shows its mistakes.
pub(super) fn compile(context: &Context, sources: &[Source]) -> Option<Policy> {
    let show = |errors: Vec<PolicyError>| {
        let total = format!("The policy has {}.", count(errors.len(), "error"));
        let report = PolicySummary { errors, ..PolicySummary::default() };
        context.out.show(&report, |report| report.errors.iter().flat_map(describe).chain([total]).collect())
    };
    Policy::compile(sources).map_err(|errors| show(errors.0)).ok()
}

fn describe(error: &PolicyError) -> Lines {
    let PolicyError { file, line, column, message, hint, source_line } = error;
    let source_line = source_line.replace('\t', " ");
    let indent = visible(&source_line.chars().take(column.saturating_sub(1)).collect::<String>()).chars().count();
    vec![
        format!("{file}:{line}:{column}: {message}"),
        format!("  | {source_line}"),
        format!("  | {}^", "-".repeat(indent)),
        format!("  hint: {hint}"),
        String::new(),
    ]
}

/// One row for each thing that the policy says of a tool.
fn rows(tool: &ToolSummary) -> Vec<[String; 3]> {
    if tool.denied {
        return vec![[tool.name.clone(), "denied".into(), String::new()]];
    }
    let lists: [(_, Vec<String>); 10] = [
        ("run by", tool.service.iter().cloned().collect()),
        ("targets", tool.targets.iter().map(|(path, kind)| format!("{path} ({kind})")).collect()),
        ("result", tool.result.iter().map(ToString::to_string).collect()),
        ("mandates", tool.mandates.iter().map(mandate).collect()),
        ("opt-ins", tool.opt_ins.iter().map(ToString::to_string).collect()),
        ("conditions", tool.conditions.clone()),
        ("budgets", tool.budgets.clone()),
        ("requires", tool.requires.clone()),
        ("excludes", tool.excludes.clone()),
        ("roles", if tool.roles.is_empty() { vec!["none".into()] } else { tool.roles.clone() }),
    ];
    let mut lead = [tool.name.clone(), tool.class.to_string()];
    let row = |(what, list): (&str, Vec<String>)| {
        let [name, class] = std::mem::take(&mut lead);
        [name, class, format!("{what}: {}", list.join(", "))]
    };
    lists.into_iter().filter(|(_, list)| !list.is_empty()).map(row).collect()
}

fn mandate(terms: &Terms) -> String {
    let only =
        terms.get_only.then_some("GET").into_iter().chain(terms.method.as_deref()).chain(terms.commit.as_deref());
    only.fold(terms.targets.join(" "), |text, only| format!("{text} (only {only})"))
}
