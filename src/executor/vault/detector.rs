//! Looks for credentials in what is about to leave the machine.

use std::io::Read;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT;
use regex::Regex;

use super::Forms;
use crate::call::{Access, Class, secret};
use crate::executor::Executor;
use crate::executor::workspace::View;
use crate::gate;

/// Of a credential file, this much is searched for values.
const MAX_FILE_BYTES: u64 = 1 << 20;
const EXAMPLES: [&str; 4] = [".env.example", ".env.sample", ".env.template", ".env.dist"];

/// What in a credential file is worth guarding: the value of a setting with a telling name, the
/// password in a URL, and any long run of letters and digits, as in a key.
static VALUES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r#"(?xi)
        (?:token|pass|pwd|secret|key|auth|credential)[\w.-]*["']?(?:[\x20\t]*[=:]|\x20)[\x20\t]*["']?([^\s"'$<{\[][^\s"']{7,})
        | ://[^\s/:@]*:([^\s/@$]{6,})@
        | ([a-z0-9+_-]{24,})"#,
    )
    .ok()
});
static ENCODED: LazyLock<Option<regex::bytes::Regex>> =
    LazyLock::new(|| regex::bytes::Regex::new(r"(?-u)(?:[A-Za-z0-9+/]\r?\n?){24,}").ok());

pub struct Detector {
    own: Forms,
    /// Absent if there were too many, and then nothing passes.
    masked: Option<Forms>,
}

impl Executor {
    /// A worktree lacks the checkout's untracked files, so both are searched for values.
    pub(in crate::executor) fn detector(&self, view: &View) -> Detector {
        let checkout = view.is_worktree().then(|| self.workspace(view.checkout()).ok()).flatten();
        let values = checkout
            .iter()
            .flat_map(|checkout| masked_values(&view.moved_to(checkout.clone())))
            .chain(masked_values(view));
        Detector { own: self.vault.stored.read().forms.clone(), masked: Forms::of(values).ok() }
    }
}

fn masked_values(view: &View) -> Vec<String> {
    let read = |path: &std::path::Path| {
        let mut bytes = Vec::new();
        let file = view.open_file(path).ok().filter(|file| file.metadata().is_ok_and(|entry| entry.is_file()))?;
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let mut values = Vec::new();
    for path in view.guarded().into_iter().filter(|path| !path.iter().any(|part| part == ".git")) {
        if gate::class_of(&view.policy, &view.touch(&path, Access::Read)) == Some(Class::R4) {
            // What an example file shows to everyone is no secret.
            let shown: String = EXAMPLES.iter().filter_map(|name| read(&path.with_file_name(name))).collect();
            values.extend(values_in(&read(&path).unwrap_or_default()).filter(|value| !shown.contains(value)));
        }
    }
    values
}

fn values_in(text: &str) -> impl Iterator<Item = String> {
    let found = VALUES.iter().flat_map(|pattern| pattern.captures_iter(text));
    let values = found.filter_map(|found| Some(found.iter().skip(1).flatten().next()?.as_str()));
    // A plain word, a path or a URL is far more often in ordinary text than it is a secret.
    let is_telling = |value: &&str| {
        let is_word = value.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-".contains(&byte));
        let is_name = value.len() < 12 || value.bytes().all(|byte| !byte.is_ascii_lowercase());
        !(is_word && is_name || value.starts_with(['/', '.']) || value.starts_with("http"))
    };
    values.filter(is_telling).map(String::from)
}

impl Detector {
    /// What kind of credential the bytes hold, if any.
    pub fn find(&self, bytes: &[u8]) -> Option<String> {
        Self::in_any_encoding(bytes, |bytes| {
            self.known_in(bytes).or_else(|| secret::has_key(bytes).then_some("a key or a token"))
        })
    }

    /// For test fixtures, in which what only looks like a key is none.
    pub fn find_known(&self, bytes: &[u8]) -> Option<String> {
        Self::in_any_encoding(bytes, |bytes| self.known_in(bytes))
    }

    fn in_any_encoding(bytes: &[u8], kind_in: impl Fn(&[u8]) -> Option<&'static str>) -> Option<String> {
        let unescaped: std::borrow::Cow<[u8]> = percent_encoding::percent_decode(bytes).into();
        let escaped = (unescaped.len() != bytes.len()).then_some(&*unescaped);
        let runs = ENCODED.iter().flat_map(|pattern| pattern.find_iter(&unescaped));
        let mut decoded = runs.flat_map(|run| {
            let run: Vec<_> = run.as_bytes().iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
            let whole = run.as_chunks::<4>().0.as_flattened();
            let base64 =
                STANDARD_NO_PAD_INDIFFERENT.decode(&run).or_else(|_| STANDARD_NO_PAD_INDIFFERENT.decode(whole));
            base64.ok().into_iter().chain(hex::decode(&run).ok())
        });
        let found = [bytes].into_iter().chain(escaped).find_map(&kind_in);
        found.or_else(|| decoded.find_map(|bytes| kind_in(&bytes))).map(String::from)
    }

    fn known_in(&self, bytes: &[u8]) -> Option<&'static str> {
        if self.own.occur_in(bytes) {
            Some("a secret or a key of the broker's")
        } else if self.masked.as_ref().is_none_or(|masked| masked.occur_in(bytes)) {
            Some("a value from a credential file")
        } else {
            None
        }
    }
}
