//! Tells package managers about the sandbox: the person's settings files less their credentials, and the
//! policy's derived variables.

use crate::call::secret;
use crate::policy::SandboxRules;

type Pairs = Vec<(String, String)>;

/// A settings file as commands get it. `text` is the person's own, if they have one.
pub fn for_commands(rules: &SandboxRules, name: &str, mut text: Option<String>) -> Option<String> {
    let edit = rules.edit.get(name);
    if let Some(omit) = edit.and_then(|edit| edit.omit.as_ref()) {
        text = text.map(|text| omit.replace_all(&text, "").into_owned());
    }
    // Lines are cleaned one by one, so a credential that spans several takes the whole file with it.
    let clean =
        text.map(|text| secret::without_credentials(&text)).filter(|text| !secret::in_settings(text.as_bytes()));
    match edit.and_then(|edit| edit.append.as_ref()) {
        Some(last_lines) => Some(format!("{}\n{last_lines}\n", clean.unwrap_or_default())),
        None => clean,
    }
}

/// Adds the derived variables to an environment. `values` are the further names that they may use.
pub fn with_derived(rules: &SandboxRules, mut environment: Pairs, values: &[(String, String)]) -> Pairs {
    let value_of = |wanted: &str| {
        environment.iter().chain(values).rfind(|(name, _)| name == wanted).map(|(_, value)| value.as_str())
    };
    let mut derived = Vec::new();
    for (name, words) in &rules.derived {
        let words: Vec<_> = words.iter().filter_map(|word| fill(word, value_of)).collect();
        if !words.is_empty() {
            derived.push((name.clone(), words.join(" ")));
        }
    }
    environment.extend(derived);
    environment
}

/// Replaces each `${name}`. Absent if one has no value.
pub fn fill<'a>(template: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> Option<String> {
    let mut pieces = template.split("${");
    let mut text = pieces.next()?.to_owned();
    for piece in pieces {
        let (name, rest) = piece.split_once('}')?;
        text += value_of(name)?;
        text += rest;
    }
    Some(text)
}
