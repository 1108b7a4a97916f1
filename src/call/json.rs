//! Canonical JSON: keys sorted, no duplicate key, no white space, and every number as written.
//!
//! Values are taken apart as raw text, because `serde_json::Value` rounds large numbers, keeps the
//! last of two equal keys, and gives some keys a meaning of its own.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::{self, DeserializeOwned, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::{Code, Fault, Result};

/// How deep arrays and objects may nest.
pub const MAX_DEPTH: usize = 64;
/// A name is repeated in the path of each value below it, so a small text can have huge paths.
const MAX_PATH_BYTES: usize = 8 << 20;

/// JSON text. Deserializing one makes it canonical.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Json(Box<RawValue>);

impl Json {
    /// The JSON of one of our own values. Their keys are all strings, so this cannot fail.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self(serde_json::value::to_raw_value(value).unwrap_or_default())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// The values at a dotted path, such as `event.guests.email`. A list stands for each of its
    /// items, `*` for each member of an object, and `*key` for each member's name. Nulls are left out.
    pub fn select(&self, path: &str) -> Vec<Self> {
        path.split('.').filter(|step| !step.is_empty()).fold(self.items(), |values, step| {
            let named = values.iter().flat_map(Self::members).filter(|(name, _)| step == name || step.starts_with('*'));
            named.flat_map(|(name, value)| if step == "*key" { vec![Self::of(&name)] } else { value.items() }).collect()
        })
    }

    /// None, unless it is an object.
    pub fn members(&self) -> BTreeMap<String, Self> {
        let members: BTreeMap<String, Box<RawValue>> = serde_json::from_str(self.text()).unwrap_or_default();
        members.into_iter().map(|(name, value)| (name, Self(value))).collect()
    }

    /// The value, or the items of a list at any depth.
    fn items(&self) -> Vec<Self> {
        match self.text().bytes().next() {
            Some(b'[') => {
                let items: Vec<Box<RawValue>> = serde_json::from_str(self.text()).unwrap_or_default();
                items.into_iter().flat_map(|item| Self(item).items()).collect()
            }
            Some(b'n') => Vec::new(),
            _ => vec![self.clone()],
        }
    }

    /// A string's text, or a number or a truth value as it is written.
    pub fn scalar(&self) -> Option<String> {
        match self.text().bytes().next()? {
            b'"' => serde_json::from_str(self.text()).ok(),
            b'[' | b'{' | b'n' => None,
            _ => Some(self.text().into()),
        }
    }

    /// Every name and plain value in it, each with its path, for a person to read.
    pub fn leaves(&self, path: &str) -> Result<Vec<(String, String)>> {
        let mut leaves = Leaves { found: Vec::new(), path_bytes: 0 };
        leaves.add(path.into(), &self.0).map(|()| leaves.found)
    }

    /// Reads a tool's arguments.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        parse(self.text().as_bytes(), Code::InvalidArguments)
    }
}

struct Leaves {
    found: Vec<(String, String)>,
    path_bytes: usize,
}

impl Leaves {
    fn add(&mut self, path: String, value: &RawValue) -> Result<()> {
        self.path_bytes += path.len();
        if self.path_bytes > MAX_PATH_BYTES {
            let why = "the paths of all values come to more than 8 MiB: send fewer values, or shorter names";
            return Err(Fault::new(Code::TooLarge, why));
        }
        let (text, before) = (value.get(), self.found.len());
        if text.starts_with('{') {
            for (name, member) in serde_json::from_str::<BTreeMap<String, &RawValue>>(text).unwrap_or_default() {
                self.add(format!("{path}{}{name}", if path.is_empty() { "" } else { "." }), member)?;
            }
        } else if text.starts_with('[') {
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(text).unwrap_or_default().iter().enumerate() {
                self.add(format!("{path}[{index}]"), item)?;
            }
        }
        if self.found.len() == before {
            self.found.push((path, Json(value.to_owned()).scalar().unwrap_or_else(|| text.into())));
        }
        Ok(())
    }
}

impl Default for Json {
    fn default() -> Self {
        Self::of(&serde_json::Map::new())
    }
}

/// Parses one JSON object. An error names the field at fault.
pub fn parse<T: DeserializeOwned>(bytes: &[u8], code: Code) -> Result<T> {
    let bytes = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes);
    // serde would fill a struct from an array, by position.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(Fault::new(code, "expected a JSON object"));
    }
    serde_json::from_slice(bytes).map_err(|error| {
        let again = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_slice(bytes));
        let text = again.err().map_or_else(|| error.to_string(), |located| located.to_string());
        // A misplaced string is quoted whole, and may be a payload.
        let text = match (text.split_once("string \""), text.rsplit_once("\", expected")) {
            (Some((head, _)), Some((_, tail))) => format!("{head}string, expected{tail}"),
            _ => text,
        };
        Fault::new(code, text.chars().take(400).collect::<String>())
    })
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Box::<RawValue>::deserialize(deserializer)?;
        let mut text = Vec::with_capacity(raw.get().len());
        write_canonical(&raw, MAX_DEPTH, &mut text)
            .and_then(|()| serde_json::from_slice(&text))
            .map(Self)
            .map_err(de::Error::custom)
    }
}

fn write_canonical(raw: &RawValue, depth: usize, out: &mut Vec<u8>) -> serde_json::Result<()> {
    let text = raw.get();
    let deeper = || {
        let too_deep = || de::Error::custom(format_args!("nested more than {MAX_DEPTH} deep"));
        depth.checked_sub(1).ok_or_else(too_deep)
    };
    match text.bytes().next() {
        Some(b'{') => {
            let depth = deeper()?;
            let Members(members) = serde_json::from_str(text)?;
            out.push(b'{');
            for (index, (key, value)) in members.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                serde_json::to_writer(&mut *out, key)?;
                out.push(b':');
                write_canonical(value, depth, out)?;
            }
            out.push(b'}');
        }
        Some(b'[') => {
            let depth = deeper()?;
            out.push(b'[');
            for (index, item) in serde_json::from_str::<Vec<&RawValue>>(text)?.iter().enumerate() {
                if index > 0 {
                    out.push(b',');
                }
                write_canonical(item, depth, out)?;
            }
            out.push(b']');
        }
        Some(b'"') => serde_json::to_writer(out, &serde_json::from_str::<String>(text)?)?,
        _ => out.extend_from_slice(text.as_bytes()),
    }
    Ok(())
}

/// An object's members, sorted by key.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        self.0.sort_by(|a, b| a.0.cmp(&b.0));
        match self.0.array_windows().find(|[a, b]| a.0 == b.0) {
            Some([(key, _), _]) => Err(de::Error::custom(format_args!("duplicate key `{key}`"))),
            None => Ok(self),
        }
    }
}

impl JsonSchema for Json {
    fn schema_name() -> Cow<'static, str> {
        "Json".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> Result<String, String> {
        serde_json::from_str::<Json>(text).map(|json| json.text().to_owned()).map_err(|e| e.to_string())
    }

    #[test]
    fn keys_are_sorted_and_escapes_are_normalised() {
        assert_eq!(canonical(r#"{ "b": [1, "\u0041\/"], "a": null }"#).unwrap(), r#"{"a":null,"b":[1,"A/"]}"#);
    }

    #[test]
    fn numbers_are_kept_as_written() {
        let text = "[18446744073709551617,9007199254740993,0.10,-0,1e400]";
        assert_eq!(canonical(text).unwrap(), text);
    }

    #[test]
    fn a_duplicate_key_is_refused_however_it_is_spelt() {
        assert!(canonical(r#"{"x":{"a":1,"\u0061":2}}"#).unwrap_err().contains("duplicate key `a`"));
    }

    #[test]
    fn the_private_keys_of_serde_json_are_never_read_as_another_value() {
        let text = r#"{"$serde_json::private::Number":"1"}"#;
        assert_eq!(canonical(text).unwrap(), text);
        assert!(canonical(r#"{"$serde_json::private::RawValue":"1"}"#).is_err());
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        assert!(canonical(&nested(MAX_DEPTH)).is_ok());
        assert!(canonical(&nested(MAX_DEPTH + 1)).unwrap_err().contains("nested"));
        assert!(canonical(&nested(100_000)).is_err());
    }

    #[test]
    fn an_error_does_not_quote_a_misplaced_string() {
        let fault = parse::<std::collections::BTreeMap<String, u8>>(br#"{"n":"hunter2"}"#, Code::Io).unwrap_err();
        assert!(fault.message.starts_with("n: invalid type") && !fault.message.contains("hunter2"), "{fault}");
    }
}
