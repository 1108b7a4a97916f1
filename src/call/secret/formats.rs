//! Reads `risk-classes/tokens.toml`, when a text is first searched. A pattern is compiled only when a
//! text holds its mark, so most never are.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

pub(super) static FORMATS: LazyLock<Option<Formats>> = LazyLock::new(Formats::load);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    alphabets: BTreeMap<String, String>,
    block: Vec<BlockRule>,
    named: NamedRule,
    token: BTreeMap<String, TokenRule>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BlockRule {
    mark: String,
    opening: String,
    closing: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NamedRule {
    issuers: Vec<String>,
    except: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokenRule {
    #[serde(default)]
    before: String,
    marks: Vec<String>,
    rest: String,
    claims: Option<String>,
}

pub(super) struct Formats {
    pub blocks: Vec<BlockFormat>,
    pub tokens: Vec<TokenFormat>,
    /// Every token's marks.
    pub marks: AhoCorasick,
    /// For each mark, the index of its token.
    pub owners: Vec<usize>,
    /// Matches a name under which a bare random value is a key, unless `public_name` does too.
    pub issuer_name: Pattern,
    pub public_name: Pattern,
}

pub(super) struct BlockFormat {
    pub mark: String,
    pub opening: Pattern,
    pub closing: Pattern,
}

pub(super) struct TokenFormat {
    pub starts_with_mark: bool,
    /// Its last group that takes part in a match is the secret part.
    pub pattern: Pattern,
    pub claims: Option<Pattern>,
}

/// A regular expression over ASCII that is compiled on its first use.
pub(super) struct Pattern {
    source: String,
    compiled: OnceLock<Option<Box<Regex>>>,
}

impl Pattern {
    pub fn new(source: impl Into<String>) -> Self {
        Self { source: source.into(), compiled: OnceLock::new() }
    }

    /// A test compiles every pattern, so this is never absent.
    pub fn regex(&self) -> Option<&Regex> {
        let compile = || RegexBuilder::new(&self.source).unicode(false).build().ok().map(Box::new);
        self.compiled.get_or_init(compile).as_deref()
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }
}

impl Formats {
    fn load() -> Option<Self> {
        let document: Document = toml::from_str(include_str!("../../../risk-classes/tokens.toml")).ok()?;
        let names = AhoCorasick::new(document.alphabets.keys().map(|name| format!("<{name}>"))).ok()?;
        let alphabets: Vec<_> = document.alphabets.values().collect();
        let pattern = |source: &str| Pattern::new(names.replace_all(source, &alphabets));

        let mut marks = Vec::new();
        let mut owners = Vec::new();
        let mut tokens = Vec::new();
        for rule in document.token.values() {
            for mark in &rule.marks {
                marks.push(mark);
                owners.push(tokens.len());
            }
            tokens.push(TokenFormat {
                starts_with_mark: rule.before.is_empty(),
                pattern: pattern(&rule.source()),
                claims: rule.claims.as_deref().map(pattern),
            });
        }
        let block = |rule: &BlockRule| BlockFormat {
            mark: rule.mark.clone(),
            opening: pattern(&rule.opening),
            closing: pattern(&rule.closing),
        };
        Some(Self {
            blocks: document.block.iter().map(block).collect(),
            tokens,
            marks: AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(marks).ok()?,
            owners,
            issuer_name: pattern(&format!("(?i){}", document.named.issuers.join("|"))),
            public_name: pattern(&format!("(?i){}", document.named.except.join("|"))),
        })
    }
}

impl TokenRule {
    fn source(&self) -> String {
        let marks: Vec<_> = self.marks.iter().map(|mark| regex::escape(mark)).collect();
        let is_secret_before = self.before.replace("(?:", "").contains('(');
        let group = if is_secret_before { "(?:" } else { "(" };
        format!("{}(?:{}){group}{})", self.before, marks.join("|"), self.rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_pattern_compiles() {
        let formats = FORMATS.as_ref().unwrap();
        let blocks = formats.blocks.iter().flat_map(|block| [&block.opening, &block.closing]);
        let tokens = formats.tokens.iter().flat_map(|token| token.claims.iter().chain([&token.pattern]));
        for pattern in blocks.chain(tokens).chain([&formats.issuer_name, &formats.public_name]) {
            assert!(pattern.regex().is_some(), "{}", pattern.source);
        }
    }
}
