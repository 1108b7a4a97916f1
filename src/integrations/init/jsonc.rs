//! Merges our settings into a JSON file, and keeps its comments, order and layout.

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};
use serde_json::Value;

use super::merged::{Merged, stands_for};

/// Lists that are one value, a command line. All others are sets.
const COMMAND_LINES: [&str; 2] = ["command", "args"];

pub(super) fn merge(theirs: &str, ours: &str, servers: &str) -> Result<Merged, String> {
    let (file, ours) = (parse(if theirs.trim().is_empty() { ours } else { theirs })?, parse(ours)?);
    let settings = file.object_value_or_create().ok_or("it is not a JSON object")?;
    merge_objects(&settings, &ours.object_value_or_set());
    Ok(Merged { text: file.to_string(), servers: names_under(&settings, servers) })
}

/// The MCP servers in a file that we leave alone.
pub(super) fn servers_in(text: &str, servers: &str) -> Option<Vec<String>> {
    Some(names_under(&parse(text).ok()?.object_value()?, servers))
}

fn names_under(settings: &CstObject, key: &str) -> Vec<String> {
    settings.object_value(key).iter().flat_map(members).map(|(name, _)| name).collect()
}

/// The clients discard a file with more than comments and trailing commas.
fn parse(text: &str) -> Result<CstRootNode, String> {
    let options = ParseOptions {
        allow_comments: true,
        allow_trailing_commas: true,
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        allow_hexadecimal_numbers: false,
        allow_unary_plus_numbers: false,
        allow_bare_decimal_point_numbers: false,
        allow_non_finite_numbers: false,
        allow_extended_string_escapes: false,
    };
    CstRootNode::parse(text, &options).map_err(|error| error.to_string())
}

fn members(object: &CstObject) -> impl Iterator<Item = (String, CstNode)> {
    object.properties().into_iter().filter_map(|property| property.decoded_name().zip(property.value()))
}

fn merge_objects(theirs: &CstObject, ours: &CstObject) {
    for (name, wanted) in members(ours) {
        // Of two keys with one name, the last counts.
        match theirs.properties().into_iter().rfind(|property| property.decoded_name().as_ref() == Some(&name)) {
            Some(property) => merge_value(&property, &name, &wanted),
            None => drop(theirs.append(&name, input(&wanted))),
        }
    }
}

fn merge_value(property: &CstObjectProp, name: &str, wanted: &CstNode) {
    let values = |nodes: Vec<CstNode>| nodes.iter().map(CstNode::to_serde_value).collect::<Vec<_>>();
    if let Some((theirs, ours)) = property.object_value().zip(wanted.as_object()) {
        merge_objects(&theirs, &ours);
        if name == "permission" {
            put_last(&theirs, &ours);
        }
    } else if let Some((theirs, ours)) = property.array_value().zip(wanted.as_array()) {
        let present = values(theirs.elements());
        if !COMMAND_LINES.contains(&name) {
            for missing in ours.elements().iter().filter(|element| !present.contains(&element.to_serde_value())) {
                theirs.append(input(missing));
            }
        } else if present.len() < ours.elements().len()
            || !theirs.elements().iter().zip(&ours.elements()).all(|(theirs, ours)| satisfies(theirs, ours))
        {
            property.set_value(input(wanted));
        }
    } else if !property.value().is_some_and(|value| satisfies(&value, wanted)) {
        property.set_value(input(wanted));
    }
}

fn satisfies(theirs: &CstNode, ours: &CstNode) -> bool {
    match (theirs.to_serde_value(), ours.to_serde_value()) {
        (Some(Value::String(theirs)), Some(Value::String(ours))) => stands_for(&theirs, &ours),
        (theirs, ours) => theirs == ours,
    }
}

/// The last permission that matches wins, so ours end the list, in our order.
fn put_last(theirs: &CstObject, ours: &CstObject) {
    let names: Vec<_> = ours.properties().iter().map(CstObjectProp::decoded_name).collect();
    let rank = |property: &CstObjectProp| names.iter().position(|name| *name == property.decoded_name());
    if !theirs.properties().iter().map(rank).is_sorted() {
        theirs.sort_properties().by_key(rank);
    }
}

/// It keeps the order of keys, which decides between permissions.
fn input(node: &CstNode) -> CstInputValue {
    match (node.as_object(), node.as_array(), node.to_serde_value()) {
        (Some(object), ..) => {
            CstInputValue::Object(members(&object).map(|(name, node)| (name, input(&node))).collect())
        }
        (_, Some(array), _) => CstInputValue::Array(array.elements().iter().map(input).collect()),
        (.., Some(Value::String(text))) => CstInputValue::String(text),
        (.., Some(Value::Bool(flag))) => CstInputValue::Bool(flag),
        (.., Some(Value::Number(number))) => CstInputValue::Number(number.to_string()),
        _ => CstInputValue::Null,
    }
}
