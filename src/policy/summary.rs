//! What a policy lets each tool do, gathered from all the rules that name it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{BUILT_IN_TOOLS, Policy, Terms, ToolRule};
use crate::call::{Class, Effect, Json, Label};

#[derive(Debug, Serialize)]
pub struct ToolSummary {
    /// `NAME_*` stands for a server's tools that have no contract.
    pub name: String,
    /// The least class of its calls. What a call touches can raise it.
    pub class: Class,
    pub denied: bool,
    /// The server or outside executor that runs it.
    pub service: Option<String>,
    /// The arguments that are destinations, each with its type.
    pub targets: BTreeMap<String, String>,
    /// The highest label of its result, for a declared tool.
    pub result: Option<Label>,
    pub mandates: Vec<Terms>,
    pub opt_ins: Vec<&'static str>,
    pub conditions: Vec<String>,
    pub budgets: Vec<String>,
    pub requires: Vec<String>,
    pub excludes: Vec<String>,
    /// The roles that may use it.
    pub roles: Vec<String>,
}

impl Policy {
    /// Only the executor knows the effects of the built-in tools.
    pub fn summary(&self, built_in: impl Fn(&str) -> Option<Effect>) -> Vec<ToolSummary> {
        let names = BUILT_IN_TOOLS.iter().map(ToString::to_string);
        let names = names.chain(self.contracts().map(|(name, _)| name.clone()));
        let names = names.chain(self.servers.keys().map(|server| format!("{server}_*")));
        names.map(|name| self.summarize(built_in(&name), name)).collect()
    }

    fn summarize(&self, built_in: Option<Effect>, name: String) -> ToolSummary {
        let plain = ToolRule::default();
        let rule = self.tool(&name).unwrap_or(&plain);
        let effect = built_in.unwrap_or_else(|| rule.effect());
        let least = match effect {
            Effect::Read => Class::R0,
            Effect::Change | Effect::Command | Effect::Private => Class::R1,
            Effect::Outward => Class::R2,
        };
        let budgets = self.outward.budgets.iter().filter(|(_, budget)| {
            if budget.tools.is_empty() { effect == Effect::Outward } else { budget.names(&name) }
        });
        let opt_ins = [("grant_named", rule.grant_named), ("grant_private", rule.grant_private)];
        let result = rule.result.clone().unwrap_or_default();
        ToolSummary {
            class: rule.class.unwrap_or(least).max(least),
            denied: rule.deny || rule.class == Some(Class::R4),
            service: rule.service().map(String::from),
            targets: rule.targets.iter().map(|(path, kind)| (path.to_string(), kind.clone())).collect(),
            result: rule.is_contract().then(|| result.worst(&Json::default())),
            mandates: self.outward.mandates.iter().filter(|terms| terms.tool == name).cloned().collect(),
            opt_ins: opt_ins.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect(),
            conditions: self.conditions(&name).iter().map(|condition| condition.message()).collect(),
            budgets: budgets.map(|(name, budget)| format!("{name} ({} {})", budget.limit, budget.sum)).collect(),
            requires: rule.requires.iter().map(ToString::to_string).collect(),
            excludes: rule.excludes.iter().map(ToString::to_string).collect(),
            roles: self.roles.iter().filter(|(_, role)| role.may_use(&name)).map(|(name, _)| name.clone()).collect(),
            name,
        }
    }
}
