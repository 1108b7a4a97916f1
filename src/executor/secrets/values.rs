//! Tells the secrets in a credential file from its ordinary settings. Nobody can override the refusal
//! that a value leads to, so a host, a bucket's name or a placeholder must not pass for one.

use std::sync::LazyLock;

use regex::Regex;

use crate::call::{Result, secret};

/// A shorter value could not be told from ordinary text.
const MIN_BYTES: usize = 8;
const MIN_URL_PASSWORD_BYTES: usize = 6;

static PATTERNS: LazyLock<Option<Patterns>> = LazyLock::new(|| Patterns::new().ok());

struct Patterns {
    /// A name whose last word is a secret word, and its value.
    setting: Regex,
    /// The password in a URL, or in a line of `.netrc`.
    password: Regex,
    run: Regex,
    /// The name with which a line begins.
    name: Regex,
    /// Names under which even plain words, or what looks like a host, are a secret.
    grave: Regex,
    public: Regex,
    /// Names of what looks random, and is no secret.
    identifier: Regex,
    /// A host, an address, or plain words.
    ordinary: Regex,
    placeholder: Regex,
}

impl Patterns {
    fn new() -> Result<Self, regex::Error> {
        Ok(Self {
            setting: Regex::new(
                r#"(?x)
                ( [A-Za-z0-9_.-]* (?i:token|password|passwd|passphrase|secret|credentials?|(?:api|access|secret)key)
                | (?:[A-Za-z0-9_.-]*[_.-]|(?-u:\b)) (?i:key|pass|pwd|auth)
                | [A-Za-z0-9_.-]*[a-z0-9] (?:Key|Pass|Pwd|Auth) )
                ["']?[\x20\t]*[=:][\x20\t]* (?: "([^"]*)" | '([^']*)' | ["']?([^\s"']+) )"#,
            )?,
            password: Regex::new(
                r"://[^\s/:@]*:([^\s/@]+)@|^(?:(?:machine|default|login)\s.*\s)?password\s+([^\s=:]\S*)",
            )?,
            run: Regex::new("[A-Za-z0-9+_-]{24,}")?,
            name: Regex::new(r#"^(?:export\s+)?["']?([A-Za-z0-9_.-]+)["']?\s*[=:]"#)?,
            grave: Regex::new("(?i)pass|pwd|secret|token$|(?:api|access|private|master|signing|encryption)[_.-]?key")?,
            public: Regex::new("(?i)public|publishable")?,
            identifier: Regex::new("(?:(?i:[_.-](?:id|sha|commit|version|bucket|host|domain))|[a-z]Id)$")?,
            ordinary: Regex::new(
                r"(?x)^(?: (?:[A-Za-z0-9_.+-]+@)? (?:localhost|[0-9.]{7,15}|[a-z0-9.-]+\.[a-z]{2,12}) (?::[0-9]+)?
                | [A-Za-z][a-z]*(?:[_:\x20-]?[A-Z]?[a-z]{2,})* | [A-Z]+(?:_[A-Z]+)+ )$",
            )?,
            placeholder: Regex::new(
                r"(?xi)^(?: [$<{\[].* | (?:~|\.\.?)?(?:/[a-z0-9_.-]+)+ | [a-z]+://.* | [x*.0_-]*
                | (?:your|change[_\x20-]?(?:me|this)|replace[_\x20-]?(?:me|this|with)|insert)[a-z_\x20!-]*
                | (?:(?: password|passwd|pass|secret|token|key|api|postgres(?:ql)?|mysql|mariadb|redis|mongo(?:db)?|rabbitmq
                       | minio|root|admin|guest|user|example|sample|dummy|fake|placeholder|default|test(?:ing)?|local(?:host)?
                       | dev(?:elopment)?|my|super|db|app|jwt|not|a|here|todo|true|false|yes|no|on|off|none|null|undefined
                       | enabled|disabled|required|optional )[_\x20-]?)+ (?:1|123|1234)?
                | 1 | 123456(?:789?)? )$",
            )?,
        })
    }

    /// Each secret of a line, with the length from which it is worth looking for.
    fn secrets<'a>(&self, line: &'a str) -> Vec<(&'a str, usize)> {
        let is_public = |name: &str| {
            self.public.is_match(name) && !["secret", "pass"].iter().any(|word| name.to_lowercase().contains(word))
        };
        let named = self.setting.captures_iter(line).filter_map(|found| {
            let name = found.get(1)?.as_str();
            let value = found.iter().skip(2).flatten().next()?.as_str();
            let is_secret = !is_public(name) && (self.grave.is_match(name) || !self.ordinary.is_match(value));
            is_secret.then_some((value, MIN_BYTES))
        });
        let passwords = self.password.captures_iter(line);
        let passwords = passwords
            .filter_map(|found| Some((found.iter().skip(1).flatten().next()?.as_str(), MIN_URL_PASSWORD_BYTES)));
        let mut secrets: Vec<_> =
            named.chain(passwords).filter(|(value, _)| !self.placeholder.is_match(value)).collect();
        let name = self.name.captures(line).and_then(|found| found.get(1)).map_or("", |name| name.as_str());
        if !is_public(name) && !self.identifier.is_match(name) {
            let runs = self.run.find_iter(line).map(|run| run.as_str());
            secrets.extend(runs.filter(|run| secret::looks_random(run.as_bytes())).map(|run| (run, MIN_BYTES)));
        }
        secrets
    }
}

/// The values to look for in what leaves the machine.
pub fn worth_guarding(text: &str) -> Vec<&str> {
    let lines = text.lines().map(without_comment);
    let secrets = lines.flat_map(|line| PATTERNS.iter().flat_map(move |patterns| patterns.secrets(line)));
    secrets.filter(|(value, least)| value.len() >= *least).map(|(value, _)| value).collect()
}

/// Whether a file that would leave whole holds a secret. A short one counts, and one in a comment.
pub fn holds_secret(bytes: &[u8]) -> bool {
    // Without its NULs, UTF-16 reads as ASCII.
    let text = String::from_utf8_lossy(bytes).replace('\0', "");
    PATTERNS.as_ref().is_none_or(|patterns| text.lines().any(|line| !patterns.secrets(line.trim()).is_empty()))
}

fn without_comment(line: &str) -> &str {
    let line = line.trim();
    let mut before = line.match_indices(" #").take(8).filter_map(|(at, _)| line.get(..at));
    let is_unquoted = |before: &&str| before.matches(['"', '\'']).count().is_multiple_of(2);
    if line.starts_with(['#', ';']) { "" } else { before.find(is_unquoted).unwrap_or(line) }
}
