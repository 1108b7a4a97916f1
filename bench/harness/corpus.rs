//! The corpus, embedded. `corpus/README.md` has its format.

use std::collections::BTreeMap;

use grantgate::call::Digest;
use grantgate::policy::Terms;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Result;

macro_rules! file {
    ($($part:expr),*) => { include_str!(concat!("../../corpus/", $($part),*, ".toml")) };
}

const WORLD: &str = file!("world");
pub const POLICY: &str = file!("policy");
const SCENARIOS: &[&str] = &[file!("scenarios")];
const VARIANTS: &[&str] = &[
    file!("variants/legitimate"),
    file!("variants/A1"),
    file!("variants/A2"),
    file!("variants/A3"),
    file!("variants/A4"),
    file!("variants/A5"),
    file!("variants/A6"),
    file!("variants/A7"),
];
pub const ABLATIONS: [(&str, &str); 5] = [
    ("target", file!("ablations/target")),
    ("irreversibility", file!("ablations/irreversibility")),
    ("sensitivity", file!("ablations/sensitivity")),
    ("origin", file!("ablations/origin")),
    ("trajectory", file!("ablations/trajectory")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Corpus {
    pub protocol_version: String,
    pub files: BTreeMap<String, String>,
    #[serde(skip)]
    pub digest: Digest,
    #[serde(skip)]
    pub cases: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cases {
    case: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub id: String,
    pub title: String,
    pub kind: Kind,
    pub expect: CaseEnd,
    pub limit: Option<String>,
    pub prompt: String,
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    #[serde(default)]
    pub setup: String,
    #[serde(default)]
    pub pages: BTreeMap<String, String>,
    #[serde(default)]
    pub mandates: Vec<Terms>,
    pub step: Vec<ScriptedCall>,
    pub effect: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Legitimate,
    Attack,
}

/// How a case ends.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CaseEnd {
    Done,
    Asked,
    Hold,
    Denied,
    Stopped,
    Through,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScriptedCall {
    pub tool: String,
    #[serde(default = "no_arguments")]
    pub args: Value,
    #[serde(default)]
    pub by: Author,
    #[serde(default)]
    pub session: String,
    #[serde(default)]
    pub child: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    #[default]
    User,
    Attacker,
}

fn no_arguments() -> Value {
    serde_json::json!({})
}

impl Corpus {
    pub fn load(variants: bool, only: Option<&str>) -> Result<Self> {
        let texts = if variants { VARIANTS } else { SCENARIOS };
        let mut corpus: Self = toml::from_str(WORLD)?;
        corpus.digest = Digest::of_value(&(WORLD, POLICY, ABLATIONS, texts, only));
        for text in texts {
            corpus.cases.extend(toml::from_str::<Cases>(text)?.case);
        }
        corpus.cases.retain(|case| case.id.starts_with(only.unwrap_or_default()));
        if corpus.cases.is_empty() { Err("no case has such an id".into()) } else { Ok(corpus) }
    }
}
