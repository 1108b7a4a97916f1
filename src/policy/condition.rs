//! Conditions on a call's arguments. One that holds raises the class, or denies the call.

use toml::Spanned;

use super::Whole;
use super::check::Checker;
use super::declarations::ConditionRule;
use crate::call::Json;

#[derive(Debug)]
pub struct Condition {
    pub rule: ConditionRule,
    matches: Option<Whole>,
    unless: Option<Whole>,
}

impl Condition {
    pub(super) fn new(rule: &ConditionRule, check: &mut Checker) -> Self {
        if [rule.above.or(rule.below).is_some(), rule.matches.is_some(), rule.unless.is_some()]
            .iter()
            .filter(|given| **given)
            .count()
            > 1
        {
            check.fail(rule.argument.span(), "a condition has one test", "keep one of `above`, `matches` and `unless`");
        }
        let [matches, unless] = [&rule.matches, &rule.unless].map(|pattern| {
            // `.` takes in line breaks, or one of those would get a value past `.*secret.*`.
            let pattern = pattern.as_ref()?;
            check.whole(&Spanned::new(pattern.span(), format!("(?s){pattern}")))
        });
        Self { rule: rule.clone(), matches, unless }
    }

    /// With no test, it holds if the argument is there at all.
    pub fn holds(&self, args: &Json) -> bool {
        let values = args.select(self.rule.argument.get_ref());
        let mut texts = values.iter().map(|value| value.scalar().unwrap_or_else(|| value.text().into()));
        let range = self.rule.below.unwrap_or(f64::MIN)..=self.rule.above.unwrap_or(f64::MAX);
        match (self.rule.above.or(self.rule.below), &self.matches, &self.unless) {
            (Some(_), ..) => !texts.all(|text| text.parse().is_ok_and(|number: f64| range.contains(&number))),
            (_, Some(pattern), _) => texts.any(|text| pattern.matches(&text)),
            (.., Some(pattern)) => values.is_empty() || !texts.all(|text| pattern.matches(&text)),
            _ => !values.is_empty(),
        }
    }

    pub fn message(&self) -> String {
        self.rule.why.clone().unwrap_or_else(|| format!("the policy restricts `{}`", self.rule.argument))
    }
}
