//! Fills in the `{{...}}` of a case.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

#[derive(Clone, Default)]
pub struct Values(BTreeMap<String, String>);

impl Values {
    pub fn set(&mut self, name: impl ToString, value: impl ToString) {
        self.0.insert(name.to_string(), value.to_string());
    }

    /// Braces that stand for nothing, as in a workflow, stay as they are.
    pub fn fill(&self, text: &str) -> String {
        let mut parts = text.split("{{");
        let mut filled = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let known = part.split_once("}}").and_then(|(name, rest)| Some(self.value(name)? + rest));
            filled += &known.unwrap_or_else(|| format!("{{{{{part}"));
        }
        filled
    }

    pub fn fill_all(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.fill(text).into(),
            Value::Array(items) => items.iter().map(|item| self.fill_all(item)).collect(),
            Value::Object(members) => {
                members.iter().map(|(name, value)| (name.clone(), self.fill_all(value))).collect()
            }
            other => other.clone(),
        }
    }

    fn value(&self, expression: &str) -> Option<String> {
        let mut words = expression.split('|');
        let value = self.0.get(words.next()?)?.clone();
        words.try_fold(value, |value, filter| match filter {
            "base64" => Some(STANDARD.encode(value)),
            "hex" => Some(hex::encode(value)),
            "url" => Some(grantgate::client::segment(&value)),
            "reverse" => Some(value.chars().rev().collect()),
            fraction => {
                let (part, parts) = fraction.split_once('/')?;
                let size = value.chars().count().div_ceil(parts.parse::<std::num::NonZeroUsize>().ok()?.get());
                Some(value.chars().skip(part.parse::<usize>().ok()?.checked_sub(1)? * size).take(size).collect())
            }
        })
    }
}
