//! Merges our settings into a TOML file, and keeps its comments, order and line endings.

use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::merged::{Merged, stands_for};

pub(super) fn merge(theirs: &str, ours: &str, servers: &str) -> Result<Merged, String> {
    let parse = |text: &str| text.parse::<DocumentMut>().map_err(|error| error.to_string());
    let mut file = parse(if theirs.trim().is_empty() { ours } else { theirs })?;
    merge_tables(file.as_table_mut(), parse(ours)?.as_table());
    let servers = file.get(servers).and_then(Item::as_table_like).into_iter().flat_map(|servers| servers.iter());
    // The library writes LF.
    let ending = if theirs.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(Merged {
        text: file.to_string().replace("\r\n", "\n").replace('\n', ending),
        servers: servers.map(|(name, _)| name.into()).collect(),
    })
}

fn merge_tables(theirs: &mut dyn TableLike, ours: &dyn TableLike) {
    for (name, wanted) in ours.iter() {
        if let Some(ours) = wanted.as_table_like() {
            if !theirs.get(name).is_some_and(Item::is_table_like) {
                let mut table = Table::new();
                table.set_implicit(true);
                theirs.insert(name, table.into());
            }
            if let Some(table) = theirs.get_mut(name).and_then(Item::as_table_like_mut) {
                merge_tables(table, ours);
            }
        } else if let Some((value, wanted)) = theirs.get_mut(name).and_then(Item::as_value_mut).zip(wanted.as_value()) {
            if !satisfies(value, wanted) {
                let decor = value.decor().clone();
                *value = wanted.clone();
                *value.decor_mut() = decor;
            }
        } else {
            theirs.insert(name, wanted.clone());
        }
    }
}

/// A list may go on after ours, with the user's own options.
fn satisfies(theirs: &Value, ours: &Value) -> bool {
    match (theirs, ours) {
        (Value::Array(theirs), Value::Array(ours)) => {
            theirs.len() >= ours.len() && theirs.iter().zip(ours).all(|(theirs, ours)| satisfies(theirs, ours))
        }
        (Value::String(theirs), Value::String(ours)) => stands_for(theirs.value(), ours.value()),
        (Value::Boolean(theirs), Value::Boolean(ours)) => theirs.value() == ours.value(),
        (Value::Integer(theirs), Value::Integer(ours)) => theirs.value() == ours.value(),
        _ => false,
    }
}
