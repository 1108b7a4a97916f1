//! Finds the texts in a JSON value, and puts others in their place.

use std::collections::{BTreeMap, BTreeSet};

use crate::call::{Call, Code, Fault, Json, Result};
use crate::policy::Policy;

pub type Members = BTreeMap<String, Json>;
type Rewrite<'a> = &'a mut dyn FnMut(&str) -> Result<String>;

pub fn members(value: &Json) -> Option<Members> {
    serde_json::from_str(value.text()).ok()
}

/// Rewrites each string and, if it is to be `thorough`, each name and number.
pub fn rewrite(value: &Json, thorough: bool, change: Rewrite) -> Result<Json> {
    let unreadable = || Fault::new(Code::ToolFailed, "the value cannot be taken apart to be sanitized");
    match value.text().bytes().next() {
        Some(b'{') => {
            let mut clean = Members::new();
            for (index, (name, member)) in members(value).ok_or_else(unreadable)?.into_iter().enumerate() {
                let name = if thorough { change(&name)? } else { name };
                let name = if clean.contains_key(&name) { format!("{name} {index}") } else { name };
                clean.insert(name, rewrite(&member, thorough, change)?);
            }
            Ok(Json::of(&clean))
        }
        Some(b'[') => {
            let items: Vec<Json> = serde_json::from_str(value.text()).map_err(|_| unreadable())?;
            Ok(Json::of(&items.iter().map(|item| rewrite(item, thorough, change)).collect::<Result<Vec<_>>>()?))
        }
        Some(b'"') => Ok(Json::of(&change(&value.scalar().ok_or_else(unreadable)?)?)),
        Some(b'-' | b'0'..=b'9') if thorough => {
            let clean = change(value.text())?;
            Ok(if clean == value.text() { value.clone() } else { Json::of(&clean) })
        }
        _ => Ok(value.clone()),
    }
}

/// The call with its free text rewritten. What says where it goes, or what it hands on, stays.
pub fn in_free_text(call: &Call, policy: &Policy, change: Rewrite) -> Result<Call> {
    let free: Option<&[&str]> = match call.tool.as_str() {
        "mail_send" => Some(&["subject", "body"]),
        "http_fetch" => Some(&["headers", "body"]),
        _ => None,
    };
    let paths = policy.tool(&call.tool).into_iter().flat_map(|rule| rule.targets.keys().chain(rule.sources.keys()));
    let kept: BTreeSet<_> =
        paths.flat_map(|path| call.args.select(path.get_ref())).filter_map(|value| value.scalar()).collect();
    let mut args = members(&call.args).ok_or_else(|| Fault::new(Code::InvalidArguments, "expected a JSON object"))?;
    for (_, value) in args.iter_mut().filter(|(name, _)| free.is_none_or(|free| free.contains(&name.as_str()))) {
        *value = rewrite(value, false, &mut |text| if kept.contains(text) { Ok(text.into()) } else { change(text) })?;
    }
    Ok(Call { tool: call.tool.clone(), args: Json::of(&args) })
}
