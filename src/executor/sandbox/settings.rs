//! Tells package managers about the sandbox: the person's settings files less their credentials, and the
//! policy's derived variables.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Site;
use crate::call::secret;
use crate::executor::workspace::Root;
use crate::policy::SandboxRules;

/// How much of a project's settings file is searched for variables.
const MAX_PROJECT_BYTES: u64 = 16 << 10;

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

/// Settings often take a token from a variable, as `${NPM_TOKEN}`. No command gets the token, and Yarn does
/// not start if the variable is unset. So each such variable is set to nothing. `of_home` are the home's files,
/// and the workspace may have its own under the same names.
pub fn with_empty_logins(site: &Site, of_home: &[(PathBuf, String)], mut environment: Pairs) -> Pairs {
    let workspace = Root::open(site.workspace).ok();
    let read = |name: &Path| {
        let mut bytes = Vec::new();
        workspace.as_ref()?.open_file(name).ok()?.take(MAX_PROJECT_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy_owned(bytes))
    };
    let is_seen = |name: &&Path| !name.ancestors().any(|path| site.masks.contains(path));
    let names = site.policy.sandbox().settings.iter().map(Path::new);
    let of_project: Vec<_> = names.filter(is_seen).filter_map(read).collect();

    let texts = of_home.iter().map(|(_, text)| text).chain(&of_project);
    let pieces = texts.flat_map(|text| text.split("${").skip(1));
    let mut variables: BTreeSet<_> = pieces.filter_map(|piece| Some(piece.split_once('}')?.0)).collect();
    variables.retain(|name| {
        name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && !environment.iter().any(|(set, _)| set == name)
            && secret::in_settings(format!("{name}=any-value").as_bytes())
    });
    environment.extend(variables.into_iter().map(|name| (name.into(), String::new())));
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
