//! Recognises credentials by their form.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

/// Keys and tokens whose issuers gave them a shape of their own.
const KEY_FORMATS: &str = r"(?x-u)
      -----BEGIN\x20[A-Z0-9\x20]*PRIVATE\x20KEY(?:\x20BLOCK)?-----
    | PuTTY-User-Key-File-[0-9]:
    | AGE-SECRET-KEY-1[A-Z0-9]{50}
    | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b
    | \bgh[pousr]_[A-Za-z0-9]{36}
    | \bgithub_pat_[A-Za-z0-9_]{40}
    | \bglpat-[A-Za-z0-9_-]{20}
    | \bnpm_[A-Za-z0-9]{36}
    | \bpypi-AgE[A-Za-z0-9_-]{40}
    | \bhf_[A-Za-z0-9]{34}
    | \bxox[abeprs]-[0-9]{6,}-[A-Za-z0-9-]{10}
    | \b[rs]k_live_[A-Za-z0-9]{20}
    | \bsk-(?:ant|proj|svcacct)-[A-Za-z0-9_-]{32}
    | \bsk-[A-Za-z0-9]{48}
    | \bAIza[A-Za-z0-9_-]{35}
    | \bSG\.[A-Za-z0-9_-]{22}\.[A-Za-z0-9_-]{43}
    | \bgg[a-z]_[a-z0-9_]*[0-9a-f]{64}";

/// A settings file that gives a secret a literal value, rather than `${VARIABLE}`.
const SETTINGS: &str = r#"(?xi-u)
      (?:token|password|passwd|secret|secret[_-]?(?:access[_-]?)?key|api[_-]?key|_auth)
      ["']?[\x20\t]*[=:][\x20\t]*["']?[^\s"'$<{\[]{4}
    | bearer\x20[^\s"'$<{]{8}
    | ://[^\s/:@]+:[^\s/@$]+@"#;

static SECRET_SETTING: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(&format!("(?:{KEY_FORMATS})|(?:{SETTINGS})")).ok());

static KEY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(KEY_FORMATS).ok());

/// Whether any text holds a key or a token of a well-known format. Code that handles keys names
/// their first line, and documentation has examples; neither is one.
pub fn has_key(bytes: &[u8]) -> bool {
    let is_real = |found: regex::bytes::Match| {
        let (text, rest) = (found.as_bytes(), bytes.get(found.end()..).unwrap_or_default());
        if text.starts_with(b"-----") {
            let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
            return rest.get(..400).unwrap_or(rest).split(|byte| !is_base64(byte)).any(|run| run.len() >= 32);
        }
        let tail = text.last_chunk::<12>();
        !text.ends_with(b"EXAMPLE") && !tail.is_some_and(|[first, rest @ ..]| rest.iter().all(|byte| byte == first))
    };
    KEY.as_ref().is_none_or(|pattern| pattern.find_iter(bytes).any(is_real))
}

/// Where each such key stands, to its very end, which its format alone does not reach. In order.
pub fn find_keys(text: &[u8]) -> Vec<Range<usize>> {
    static WHOLE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let block = r"(?s-u)-----BEGIN [A-Z0-9 ]*PRIVATE KEY.*?(?:-----END [A-Z0-9 ]*-----|\z)|PuTTY-User-Key-File-.*";
        Regex::new(&format!("(?:{block})|(?:{KEY_FORMATS})[A-Za-z0-9_-]*")).ok()
    });
    let Some(pattern) = WHOLE.as_ref() else { return std::iter::once(0..text.len()).collect() };
    pattern.find_iter(text).filter(|found| has_key(found.as_bytes())).map(|found| found.range()).collect()
}

/// The text with `[secret]` for each such key.
pub fn without_keys(text: &[u8]) -> Vec<u8> {
    let (mut clean, mut done) = (Vec::with_capacity(text.len()), 0);
    for key in find_keys(text) {
        clean.extend_from_slice(text.get(done..key.start).unwrap_or_default());
        clean.extend_from_slice(b"[secret]");
        done = key.end;
    }
    clean.extend_from_slice(text.get(done..).unwrap_or_default());
    clean
}

/// Whether a key file or a settings file holds a credential.
pub fn in_settings(bytes: &[u8]) -> bool {
    SECRET_SETTING.as_ref().is_none_or(|pattern| pattern.is_match(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_are_credentials_only_when_they_hold_one() {
        let key = ["-----BEGIN RSA", "PRIVATE KEY-----"].join(" ");
        for secret in [&key, "//host/:_authToken=abc123", "url = https://me:pw@host/", "\"API_KEY\": \"12345\""] {
            assert!(in_settings(secret.as_bytes()), "{secret}");
        }
        for plain in ["-----BEGIN CERTIFICATE-----", "//host/:_authToken=${NPM_TOKEN}", "save-exact=true"] {
            assert!(!in_settings(plain.as_bytes()), "{plain}");
        }
    }
}
