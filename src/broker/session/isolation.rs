//! Isolated children. One has a label of its own, and hands back a single value of a schema that was
//! fixed before it read anything. That value has no room for an instruction, so the parent's trust stays
//! as it was. It can still tell a secret, so the parent's class rises.

use serde_json::Value;

use super::Family;
use crate::call::{Code, Digest, Fault, Json, Label, Result, SessionId, Trust};
use crate::policy::Schema;

/// The most numbers, truth values and choices in one value. Enough of them could spell a text.
const MAX_VALUES: u64 = 64;

/// How many plain values a schema admits at most. Absent if it admits free text, or is not of the few
/// forms whose meaning is plain.
fn capacity(schema: &Value) -> Option<u64> {
    const KEYS: [&str; 13] = [
        "type",
        "enum",
        "const",
        "properties",
        "required",
        "additionalProperties",
        "items",
        "maxItems",
        "minItems",
        "minimum",
        "maximum",
        "description",
        "title",
    ];
    let members = schema.as_object().filter(|members| members.keys().all(|key| KEYS.contains(&key.as_str())))?;
    if members.contains_key("enum") || members.contains_key("const") {
        return Some(1);
    }
    match members.get("type")?.as_str()? {
        "boolean" | "integer" | "number" | "null" => Some(1),
        "array" => capacity(members.get("items")?)?.max(1).checked_mul(members.get("maxItems")?.as_u64()?),
        "object" if members.get("additionalProperties") == Some(&Value::Bool(false)) => members
            .get("properties")?
            .as_object()?
            .values()
            .try_fold(0u64, |sum, member| sum.checked_add(capacity(member)?)),
        _ => None,
    }
}

pub(super) fn check_returns(schema: &Json) -> Result<()> {
    let invalid = |why: String| Fault::new(Code::InvalidRequest, format!("`returns`: {why}"));
    let size = serde_json::from_str(schema.text()).ok().and_then(|schema| capacity(&schema));
    if schema.text().len() > 64 << 10 || size.is_none_or(|size| size > MAX_VALUES) {
        return Err(invalid(format!(
            "it may hold no free text. Use at most {MAX_VALUES} booleans, numbers and `enum`s, in arrays with `maxItems` and objects with `additionalProperties: false`"
        )));
    }
    Schema::new(schema.clone()).map(drop).map_err(invalid)
}

impl Family<'_> {
    /// Checks a child's value, and gives the parent what that adds to its label. Numbers come back in
    /// their shortest form, since a long one could carry anything.
    pub(super) fn hand_back(&mut self, id: SessionId, label: &Label, value: &Json) -> Result<Json> {
        let session = self.session(id)?;
        let (Some(schema), Some(parent)) = (session.returns.clone(), session.parent) else {
            return Err(Fault::new(Code::InvalidRequest, "only an isolated child returns a value"));
        };
        let unfit = || Fault::new(Code::InvalidRequest, "the value does not fit the schema that the parent fixed");
        Schema::new(schema).ok().and_then(|schema| schema.check(value).ok()).ok_or_else(unfit)?;
        let value: Value = serde_json::from_str(value.text()).map_err(|_| unfit())?;
        let label = Label { trust: Trust::Trusted, ..label.clone() };
        self.raise(parent, &label, None, || format!("the value that {id} returned"))?;
        self.shared.ledger.write().event(Some(id), "value_returned", Digest::of_value(&value).to_string());
        Ok(Json::of(&value))
    }
}
