//! The fifth question: what has the session done so far?

use super::{Charges, Findings, Remedy, Standing};
use crate::call::{Class, Effect, Facts};
use crate::policy::{Policy, UNIT};

/// The effect that a test command leaves. For a push it counts only on the tree that is pushed.
pub const TESTS_PASSED: &str = "tests_passed";

pub(super) fn ask(policy: &Policy, standing: &Standing, facts: &Facts, findings: &mut Findings, charges: &mut Charges) {
    if let Some(why) = &standing.hold
        && facts.effect != Some(Effect::Read)
        && !standing.by_operator
    {
        findings.refuse("hold", format!("only reading is allowed during a hold ({why})"), Remedy::AwaitResume);
    }
    for (name, budget) in &policy.outward().budgets {
        let Some(cost) = budget.cost(facts) else { continue };
        let spent = standing.spent.get(name).copied().unwrap_or(0);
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
        rule.requires.iter().map(|effect| effect.get_ref()).filter(|effect| !standing.effects.contains(*effect))
    {
        let (message, remedy) = match effect.as_str() {
            TESTS_PASSED => ("the tests have not passed on exactly these files".into(), Remedy::RunTests),
            _ => (format!("`{effect}` must happen first"), Remedy::CauseEffect { effect: effect.clone() }),
        };
        findings.refuse("required-effect", message, remedy);
    }
    for effect in rule.excludes.iter().filter(|effect| standing.effects.contains(effect.get_ref())) {
        findings.refuse("excluded-effect", format!("it is not allowed after `{effect}`"), Remedy::AskPerson);
    }
}
