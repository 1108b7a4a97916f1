//! The fifth question: what has the session done so far?

use super::{Charges, Findings, Remedy, SessionFacts};
use crate::call::{Class, Effect, Facts, ProposalId};
use crate::policy::{Policy, TESTS_PASSED, UNIT};

/// How an effect stands among the others while its call runs, and if the outcome stays unknown.
pub fn attempted(effect: &str, by: ProposalId) -> String {
    format!("{effect}?{by}")
}

pub(super) fn ask(
    policy: &Policy,
    session_facts: &SessionFacts,
    facts: &Facts,
    findings: &mut Findings,
    charges: &mut Charges,
) {
    if let Some(why) = &session_facts.hold
        && facts.effect != Some(Effect::Read)
        && !session_facts.by_operator
    {
        findings.refuse("hold", format!("only reading is allowed during a hold ({why})"), Remedy::AwaitResume);
    }
    for (name, budget) in &policy.outward().budgets {
        let Some(cost) = budget.cost(facts) else { continue };
        let spent = session_facts.spent.get(name).copied().unwrap_or(0);
        if spent.saturating_add(cost) > budget.allowance() {
            let (used, limit) = (spent as f64 / UNIT as f64, budget.limit.get_ref());
            findings.raise(
                Class::R3,
                "budget",
                format!("it would pass the budget `{name}`: {used} of {limit} is used"),
            );
        }
        charges.budgets.push((name.clone(), cost));
    }
    let Some(rule) = policy.tool(&facts.tool) else { return };
    for effect in
        rule.requires.iter().map(|effect| effect.get_ref()).filter(|effect| !session_facts.effects.contains(*effect))
    {
        let (message, remedy) = match effect.as_str() {
            TESTS_PASSED => (
                "the tests have not passed on exactly these files, with no other change beside them".into(),
                Remedy::RunTests,
            ),
            _ => (format!("`{effect}` must happen first"), Remedy::CauseEffect { effect: effect.clone() }),
        };
        findings.refuse("required-effect", message, remedy);
    }
    let may_have_happened = |effect: &str| {
        session_facts.effects.iter().any(|had| had.split_once('?').map_or(had.as_str(), |(name, _)| name) == effect)
    };
    for effect in rule.excludes.iter().filter(|effect| may_have_happened(effect.get_ref())) {
        findings.refuse("excluded-effect", format!("it is not allowed after `{effect}`"), Remedy::AskPerson);
    }
}
