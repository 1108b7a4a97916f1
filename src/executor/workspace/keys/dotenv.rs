//! The stand-in for a dotenv file. It is built from the file's assignments alone: comments and lines
//! that assign nothing are left out, since either may hold a secret.

use std::collections::HashMap;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::Deserialize;

use crate::call::{Access, Place, Result};
use crate::executor::secrets::{Found, Placeholders};
use crate::executor::workspace::{View, shown};
use crate::gate;
use crate::policy::{On, PathRule, Policy, When};

/// A larger file is not a dotenv file, whatever its name.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// If they cannot be read, no file is a dotenv file, and so each stays hidden.
static RULES: LazyLock<Option<Rules>> =
    LazyLock::new(|| toml::from_str(include_str!("../../../../risk-classes/dotenv.toml")).ok());

/// `risk-classes/dotenv.toml` explains each.
#[derive(Deserialize)]
struct Rules {
    file_name: Pattern,
    examples: Vec<String>,
    assignment: Pattern,
    name_before_colon: Pattern,
    secret_name: Pattern,
    setting_name: Pattern,
    harmless_value: Pattern,
    kept_part: Pattern,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        regex::bytes::RegexBuilder::new(&pattern).unicode(false).ignore_whitespace(true).build().map(Self)
    }
}

struct Assignment<'a> {
    place: Range<usize>,
    name: &'a str,
    /// All before the value, and its closing quote.
    head: &'a [u8],
    value: &'a [u8],
    tail: &'a [u8],
}

pub struct Dotenv {
    pub text: Vec<u8>,
    /// Each variable that has a placeholder, and that placeholder.
    pub replaced: Vec<(String, Vec<u8>)>,
}

/// The names under which a dotenv file's example may stand beside it.
pub fn example_names() -> impl Iterator<Item = &'static String> {
    RULES.iter().flat_map(|rules| &rules.examples)
}

/// The real path and the text of a file that is kept from the session only for being a dotenv file.
pub fn read(view: &View, path: &Path) -> Option<(PathBuf, Vec<u8>)> {
    // An example, or a fixture, has such a name and is not kept from anyone.
    if !has_dotenv_name(path) || view.admits(&view.name(path, Access::Read)) {
        return None;
    }
    let real = view.resolve(path, true).ok()?.real;
    for touch in [view.name(path, Access::Read), view.touch(&real, Access::Read)] {
        let is_open = touch.place == Place::Workspace
            && view.refusing_role(&touch).is_none()
            && gate::label_of(&view.policy, &touch).flows_to(&view.clearance.label)
            && touch.names().all(|name| guards(&view.policy, name).is_empty() || is_dotenv(&view.policy, name));
        if !is_open {
            return None;
        }
    }
    let file = view.open_file(&real).ok().filter(|file| file.metadata().is_ok_and(|entry| entry.is_file()))?;
    let mut text = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text).ok()?;
    (text.len() as u64 <= MAX_FILE_BYTES && !text.contains(&0)).then_some((real, text))
}

fn has_dotenv_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    RULES.as_ref().is_some_and(|rules| rules.file_name.0.is_match(name))
}

/// The rules that keep a path from being read freely.
fn guards<'a>(policy: &'a Policy, path: &str) -> Vec<&'a PathRule> {
    let mut rules = policy.paths().matching(path);
    rules.retain(|rule| rule.on == On::Any && rule.class.is_some());
    rules
}

/// Whether a file is protected, and only for being named as a dotenv file.
pub fn is_dotenv(policy: &Policy, path: &str) -> bool {
    let (rules, folder) = (guards(policy, path), path.rsplit_once('/').map(|(folder, _)| folder));
    has_dotenv_name(path.as_ref())
        && !rules.is_empty()
        && rules.iter().all(|rule| rule.credential)
        && folder.is_none_or(|folder| guards(policy, folder).iter().all(|rule| rule.when != When::Always))
}

/// The names that a dotenv file sets. Absent for any other file.
pub fn variables_of(view: &View, path: &Path) -> Option<Vec<String>> {
    let (_, text) = read(view, path)?;
    Some(assignments(&text).iter().map(|assignment| assignment.name.into()).collect())
}

/// Splits a credential file's text into all that is still guarded, and the declared development values.
pub fn development_values(policy: &Policy, path: &Path, text: &str) -> (String, Vec<String>) {
    let mut rest = String::new();
    let mut declared = Vec::new();
    let mut done = 0;
    let assignments = if has_dotenv_name(path) { assignments(text.as_bytes()) } else { Vec::new() };
    for assignment in assignments.iter().filter(|found| policy.is_development_value(&shown(path), found.name)) {
        rest += text.get(done..assignment.place.start).unwrap_or_default();
        done = assignment.place.end;
        declared.push(String::from_utf8_lossy(assignment.value).into());
    }
    (rest + text.get(done..).unwrap_or_default(), declared)
}

fn assignments(text: &[u8]) -> Vec<Assignment<'_>> {
    let Some(rules) = RULES.as_ref() else { return Vec::new() };
    let parse = |found: regex::bytes::Captures| {
        let whole = found.get(0)?.range();
        let name = str::from_utf8(text.get(found.get(1)?.range())?).ok()?;
        let value = found.iter().skip(2).flatten().next()?.range();
        let head = text.get(whole.start..value.start)?;
        let is_quoted = found.iter().last()?.is_none();
        let tail = text.get(value.end..value.end + usize::from(is_quoted))?;
        let value = text.get(value)?;
        // A padded line of base64 or base32 looks like an assignment of nothing, or of more padding.
        let looks_encoded = name.contains(|c: char| c.is_ascii_lowercase())
            || !name.contains('_') && (!value.is_empty() || name.contains(|c: char| c.is_ascii_digit()));
        let is_padded_line = !is_quoted && value.iter().all(|byte| *byte == b'=') && looks_encoded;
        let is_remark = head.contains(&b':') && !rules.name_before_colon.0.is_match(name.as_bytes());
        (!is_padded_line && !is_remark).then_some(Assignment { place: whole, name, head, value, tail })
    };
    rules.assignment.0.captures_iter(text).filter_map(parse).collect()
}

/// `examples` are the committed example files beside it.
pub fn stand_in(view: &View, real: &Path, text: &[u8], examples: &[Vec<u8>]) -> Option<Dotenv> {
    let rules = RULES.as_ref()?;
    // One value for each name, so that an example cannot be a list of guesses.
    let shown_by_example: HashMap<_, _> =
        examples.iter().flat_map(|text| assignments(text)).map(|example| (example.name, example.value)).collect();
    let line_end: &[u8] = if memchr::memmem::find(text, b"\r\n").is_some() { b"\r\n" } else { b"\n" };
    let mut dotenv = Dotenv { text: Vec::new(), replaced: Vec::new() };
    for Assignment { name, head, value, tail, .. } in assignments(text) {
        let names_secret =
            rules.secret_name.0.is_match(name.as_bytes()) && !rules.setting_name.0.is_match(name.as_bytes());
        let is_harmless = rules.harmless_value.0.is_match(value) || shown_by_example.get(name) == Some(&value);
        let stays = is_harmless && !names_secret || view.policy.is_development_value(&shown(real), name);
        let seen = if stays { value.to_vec() } else { placeholder_of(&view.placeholders, rules, value) };
        dotenv.text.extend([head, &seen, tail, line_end].concat());
        if seen != value {
            dotenv.replaced.push((name.into(), seen));
        }
    }
    Some(dotenv)
}

/// A recognised key gets the placeholder that it has in any other file.
fn placeholder_of(placeholders: &Placeholders, rules: &Rules, value: &[u8]) -> Vec<u8> {
    let mut placeholder = placeholders.of_value(value);
    let mut copy = |source: &[u8], part: Range<usize>| {
        if let Some((from, to)) = source.get(part.clone()).zip(placeholder.get_mut(part)) {
            to.copy_from_slice(from);
        }
    };
    for part in rules.kept_part.0.find_iter(value) {
        copy(value, part.range());
    }
    let with_keys_replaced = placeholders.stand_in(value);
    for key in Found::all_in(value) {
        copy(&with_keys_replaced, key.whole);
    }
    placeholder
}
