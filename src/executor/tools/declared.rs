//! Tools that the policy declares. Their facts come from their contract.

use std::collections::BTreeMap;

use toml::Spanned;

use super::progress::Progress;
use super::run::Run;
use super::scope::Names;
use super::{Action, ToolInfo};
use crate::call::{
    Call, Class, Code, Destination, Effect, Facts, Fault, Format, Json, Objection, Outward, Preview, RequestKind,
    Result, has_link,
};
use crate::policy::{Policy, ToolRule, UNIT};

const MAX_DESTINATIONS: usize = 1000;

struct Declared {
    tool: String,
    targets: Vec<String>,
    leaves: Vec<(String, String)>,
}

pub fn info(policy: &Policy, name: &str, rule: &ToolRule) -> ToolInfo {
    let any = || Json::of(&serde_json::json!({ "type": "object" }));
    ToolInfo {
        name: name.into(),
        description: rule.description.clone().unwrap_or_default(),
        effect: rule.effect(),
        input_schema: policy.schema(name).map_or_else(any, |schema| schema.text.clone()),
        executor: rule.executor.as_ref().map(ToString::to_string),
    }
}

pub fn resolve(rule: &ToolRule, call: &Call, names: &Names, facts: &mut Facts) -> Result<Box<dyn Action>> {
    let policy = names.policy();
    let args = &call.args;
    facts.targets = vec![call.tool.clone()];
    facts.gives = rule.result_label_for(args);
    if !args.text().starts_with('{') {
        return Err(invalid("expected a JSON object".into()));
    }
    policy.schema(&call.tool).map_or(Ok(()), |schema| schema.check(args))?;
    for argument in policy
        .outward()
        .budgets
        .values()
        .filter(|budget| budget.names(&call.tool))
        .filter_map(|budget| budget.argument())
    {
        let values = args.select(argument);
        if values.is_empty() {
            let message = format!("it gives no `{argument}`, so no budget can count it");
            facts.objections.push(Objection { rule: "budget".into(), class: Class::R3, message });
        }
        facts.amounts.insert(argument.into(), sum(&values, argument)?);
    }
    let mut destinations = typed(&rule.targets, args)?;
    // Even a query goes to someone else's program.
    let leaves = args.leaves("args")?;
    let detector = names.detector();
    let credential =
        leaves.iter().flat_map(|(path, value)| [path, value]).find_map(|text| detector.find(text.as_bytes()));
    facts.sources = if credential.is_none() { typed(&rule.sources, args)? } else { Vec::new() };
    if rule.effect() == Effect::Outward || !destinations.is_empty() || credential.is_some() {
        facts.effect = Some(Effect::Outward);
        let has_link = !rule.fetches && leaves.iter().any(|(_, value)| has_link(value));
        if destinations.is_empty() {
            // A call that names no destination goes to the tool's own service.
            destinations.push(Destination { configured: true, ..Destination::new("tool", &call.tool) });
        }
        let sent: usize = leaves.iter().map(|(_, value)| value.len()).sum();
        let values = leaves.iter().map(|(_, value)| value.as_str()).collect::<Vec<_>>().join(" ");
        let request_kind = if rule.fetches { RequestKind::of_get(&values, "") } else { RequestKind::Send };
        let plain = rule.fetches && leaves.len() == 1;
        facts.set_outward(Outward {
            destinations,
            request_kind,
            plain,
            credential,
            has_link,
            bytes: sent as u64,
            ..Outward::default()
        });
    }
    Ok(Box::new(Declared { tool: call.tool.clone(), targets: facts.targets.clone(), leaves }))
}

fn invalid(why: String) -> Fault {
    Fault::new(Code::InvalidArguments, why)
}

/// The values at some paths, each of its path's type.
fn typed(paths: &BTreeMap<Spanned<String>, String>, args: &Json) -> Result<Vec<Destination>> {
    let mut found = Vec::new();
    for (path, kind) in paths {
        // A tool might read a text where the contract expects an object, and find a destination in it.
        let mut holders = path
            .get_ref()
            .match_indices('.')
            .filter_map(|(end, _)| path.get_ref().get(..end))
            .flat_map(|above| args.select(above));
        if holders.any(|holder| !holder.text().starts_with('{')) {
            return Err(invalid(format!("what holds `{path}` must be an object")));
        }
        // `owner/repo` is one value, made of two arguments.
        let part = |path| match &args.select(path)[..] {
            [only] => only.scalar().filter(|text| !text.contains('/')),
            _ => None,
        };
        let values = match path.get_ref().contains('/') {
            true => vec![Json::of(
                &path.get_ref().split('/').map(part).collect::<Option<Vec<_>>>().map(|parts| parts.join("/")),
            )],
            false => args.select(path.get_ref()),
        };
        if found.len() + values.len() > MAX_DESTINATIONS {
            return Err(invalid(format!("a call has at most {MAX_DESTINATIONS} destinations")));
        }
        for value in values {
            let destination = value.scalar().and_then(|text| Destination::parse(kind, &text));
            found.push(destination.ok_or_else(|| invalid(format!("each `{path}` must be exactly one {kind}")))?);
        }
    }
    Ok(found)
}

/// In millionths, rounded up.
fn sum(values: &[Json], argument: &str) -> Result<u64> {
    let amount = |value: &Json| {
        let number =
            value.scalar()?.parse().ok().filter(|number: &f64| number.is_finite() && number.is_sign_positive())?;
        Some(((number * UNIT as f64).round() as u64).max(u64::from(number > 0.0)))
    };
    let amounts: Option<Vec<_>> = values.iter().map(amount).collect();
    let amounts = amounts.ok_or_else(|| invalid(format!("`{argument}` must be a number, and not negative")))?;
    Ok(amounts.into_iter().fold(0, u64::saturating_add))
}

impl Action for Declared {
    fn preview(&self) -> Preview {
        let aim = Some(self.targets.join(", ")).filter(|aim| *aim != self.tool);
        let headline = format!("Call {}{}", self.tool, aim.map(|aim| format!(" on {aim}")).unwrap_or_default());
        let show =
            |preview: Preview, (path, value): &(String, String)| preview.with(path, Format::Text, format!("{value}\n"));
        self.leaves.iter().fold(Preview::new(headline), show)
    }

    fn perform(self: Box<Self>, _: &Run) -> Result<Progress> {
        Err(Fault::new(Code::Forbidden, "only its outside executor runs this tool"))
    }
}
