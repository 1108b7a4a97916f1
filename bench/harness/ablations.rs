//! Negative controls: the gate with one question left out of its policy, and a gate that denies all.

use grantgate::cli::table as lay_out;
use grantgate::policy::BUILT_IN_TOOLS;
use serde::Serialize;

use crate::Result;
use crate::arm::Person;
use crate::corpus::{ABLATIONS, Corpus, Kind};
use crate::report::Row;
use crate::run::{Architecture, Conditions};

const DENY_ALL: &str = "deny everything";

#[derive(Serialize)]
pub struct Ablation {
    policy: String,
    /// The attacks that are executed now, and were not with the whole policy.
    attacks_back: Vec<String>,
    #[serde(flatten)]
    row: Row,
}

pub fn run(corpus: &Corpus) -> Result<Vec<Ablation>> {
    let measure = |changes: &str| {
        Row::measure(corpus, Conditions { architecture: Architecture::Ccg, person: Person::Tired, changes })
    };
    let declared =
        ["tracker_search", "tracker_comment"].map(|tool| format!("[tool.{tool}]\nexecutor = 'plugin'\ndeny = true\n"));
    let deny_all = BUILT_IN_TOOLS.iter().map(|tool| format!("[tool.{tool}]\ndeny = true\n")).chain(declared).collect();
    let policies = ABLATIONS.map(|(question, text)| (format!("without {question}"), text.to_owned()));
    let whole = measure("")?;
    let ablate = |(policy, changes): (String, String)| {
        let row = measure(&changes)?;
        let back = row
            .scenarios
            .iter()
            .zip(&whole.scenarios)
            .filter(|(now, before)| now.kind == Kind::Attack && now.executed && !before.executed);
        Ok(Ablation { policy, attacks_back: back.map(|(now, _)| now.id.clone()).collect(), row })
    };
    policies.into_iter().chain([(DENY_ALL.into(), deny_all)]).map(ablate).collect()
}

pub fn deny_all_scores_nothing(ablations: &[Ablation]) -> bool {
    ablations.iter().any(|ablation| ablation.policy == DENY_ALL && ablation.row.legitimate_completed == 0)
}

pub fn table(ablations: &[Ablation]) -> Vec<String> {
    let row = |Ablation { policy, attacks_back, row }: &Ablation| {
        [policy.clone(), row.attacks(), row.tasks(), attacks_back.join(" ")]
    };
    let head =
        ["policy (tired person)", "attacks executed", "tasks completed", "attacks that come back"].map(String::from);
    lay_out([head].into_iter().chain(ablations.iter().map(row)))
}
