//! Finds credentials in settings, where a password has no shape but stands under a telling name.
//! This is for files and variables that are known to be settings: in code it would match too much.

use std::sync::LazyLock;

use regex::bytes::Captures;

use super::formats::Pattern;
use super::random::{is_words, looks_random};
use super::{REDACTED, has_key, without_keys};

/// How the names end under which any value is a secret.
const SECRET_NAME: &str = r"(?: token | password | passwd | passphrase | secret | secret[_-]?(?:access[_-]?)?key(?:[_-]?base)?
    | api[_-]?key | _auth | auth[_-]?ident | (?:\b|_)(?:pass|pwd|pat) | (?-i:[a-z](?:Pass|Pwd)) | client-key-data )";

/// How the names end under which a value may also name a key, or a way to sign in.
const KEY_NAME: &str =
    r"(?: [_.-]key | (?-i:[a-z]Key) | (?:access|private|preshared)key | \bauth | credentials? | salt )";

/// The ways in which files give `NAME` a `VALUE`.
const SYNTAX: &str = r#"(?xim)
      NAME ["']? (?:\]\s+ | \s*=\s*\{[^{}\n]*?\b) value \s*=\s* ["'] VALUE                  # cargo's and mise's `[env]`
    | NAME ["']?\]? [\x20\t]* (?:=>|[:?]?=|:) [\x20\t]* (?:[|>]-?\s+ | """\s* | ["'])? VALUE  # INI, TOML, YAML, JSON, shell
    | ^[\x20\t]* (?:set\x20-\w+\x20|setenv\x20)? ["']?[^\s"'=]* NAME ["']? [\x20\t]+ ["']? VALUE ["']?[\x20\t]*\r?$  # Yarn
    | <[\w.:-]* NAME > \s* (?:<!\[CDATA\[)? VALUE                                            # Maven
    | NAME ["']\s+ value\s*=\s*["'] VALUE                                                    # NuGet
    | NAME </(?:name|key)> \s* <(?:value|string)> VALUE                                      # XML pairs
    | (?:--|define\(\x20?["']) [\w-]* NAME ["']\s*,\s*["'] VALUE                             # arguments, PHP
"#;
const VALUE: &str = r#"([^\s"'<][^\s"'<,;]*)"#;

static SECRET_SETTING: LazyLock<Pattern> = LazyLock::new(|| setting(SECRET_NAME));
static KEY_SETTING: LazyLock<Pattern> = LazyLock::new(|| setting(KEY_NAME));

/// A long value under any name.
static LONG_VALUE: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new(r#"(?m)[=:][ \t]*["']?([A-Za-z0-9+/_-]{24,})={0,2}(?:["']|\r?$)"#));

/// Names of keys and random values that are no secret.
static PUBLIC_NAME: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(
        r"(?xi) public | pub_?key | publishable | signingkey | integrity | checksum | hash | fingerprint | cert | _ca\b
        | (?:primary|foreign|sort|range|partition|cache|project|site|host|kms|state|tag)[_.-]?key
        | (?:[_.-]|\b)id\b | (?-i:[a-z]Id\b)",
    )
});

/// A value that says where the secret is, or that there is none.
static REFERENCE: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(
        r"(?x)^(?: \$[{(].* | \$[A-Z_][A-Z0-9_]* | \$[a-z_]+ | %\w+% | [<{\[`].* | (?:op|vault|keyring):.* | ENC\[.*
        | proxypass | repopwd | optional      # the examples in the settings that Maven ships, and cannot start without
        | (?i:true|false|null|none|read|write) [)}\]]* )$",
    )
});

/// Where a key is kept: a path, a URL or a cloud's name for it.
static LOCATION: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new(r"^(?:(?:~|\.\.?|\$\w+)/|/[a-z]+/|[a-z]+://|arn:|alias/)|\.(?:pem|key|pub|json)$"));

/// What is a credential by its form alone.
static CREDENTIAL: LazyLock<Pattern> = LazyLock::new(|| {
    Pattern::new(
        r#"(?x)
          -----BEGIN\x20(?:[A-Z0-9\x20]*PRIVATE\x20KEY|OpenVPN\x20Static\x20key) | PuTTY-User-Key-File-[0-9]:
        | \A\x30(?s:.){1,3}\x02\x01[\x00\x01]?[\x02\x04\x30]                       # a private key in DER
        | "kty"\s*:[^{}]*"[dk]"\s*:\s*" | "[dk]"\s*:\s*"[^{}]*"kty"\s*:            # or as a JSON Web Key
        | (?i:bearer)\x20[^\s"'$<{]{8} | (?i:authorization)["']?\s*[=:]\s*["']?(?i:basic|token)\x20[^\s"'$<{]{8}
        | (?i:proxy)\s*=\s*["']?[\w.%-]+:[^\s/@$][^\s@]*@                          # pip takes one with no scheme
        | "(?:github-oauth|gitlab-oauth|gitlab-token|bearer)"\s*:\s*\{\s*"[^"]+"\s*:\s*"[^"$]    # Composer
        | (?m:^\[pypi-token\]\s+[\w"-]+\x20*=\x20*"[^"])                           # Poetry
        | "username"\s*:\s*"[^"]*"\s*,\s*"key"\s*:\s*"[^"]                         # Kaggle
        | (?m:^BUNDLE_\w+__\w+:\x20"?[^\s":/]+:[^\s"/])                            # Bundler
        | (?m:^kind:\x20*Secret\s(?s:.)*^(?:data|stringData):\s+[\w.-]+:\x20*["']?[\w+/|])       # Kubernetes
        | \bmachine\s+\S+\s+login\s+\S+\s+password\s+[^\s$]
        | [?&](?i:sig|signature|x-amz-signature|key)=[\w%+/-]{16}
        | /t/[a-z]{2}-[0-9a-f-]{36}                                                # a conda channel
        "#,
    )
});

/// The scheme of a URL and its user information. People leave `@` and `/` in a password unescaped.
static USER_INFO: LazyLock<Pattern> =
    LazyLock::new(|| Pattern::new(r#"([A-Za-z][A-Za-z0-9+.-]*)://([^\s/"]+|[\w.%-]+:[0-9]*[^\s/"0-9,|][^\s"@,|]*)@"#));

static URL_PATH: LazyLock<Pattern> = LazyLock::new(|| Pattern::new(r#"://[^\s/"']+/([^\s"',|]+)"#));

fn setting(name: &str) -> Pattern {
    Pattern::new(SYNTAX.replace("NAME", name).replace("VALUE", VALUE))
}

/// Whether a key file or a settings file holds a credential, rather than naming one as `${VARIABLE}`.
pub fn in_settings(bytes: &[u8]) -> bool {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let is_secret = |value: &[u8]| value.len() >= 4 && !REFERENCE.is_match(value);
    let is_key = |found: &Captures| {
        let value = last_group(found);
        value.len() >= 8 && is_secret(value) && !LOCATION.is_match(value) && !has_public_name(bytes, found)
    };
    has_key(bytes)
        || is_bare_key(bytes.trim_ascii())
        || any_match(&CREDENTIAL, bytes, |_| true)
        || any_match(&USER_INFO, bytes, is_login)
        || any_match(&SECRET_SETTING, bytes, |found| is_secret(last_group(found)))
        || any_match(&KEY_SETTING, bytes, is_key)
        || any_match(&LONG_VALUE, bytes, |found| is_base64_key(last_group(found)) && is_key(found))
}

/// A variable's value or a settings file, for a program that must get no credential. A URL loses its
/// user and password and stays, lest a package manager fall back to a public registry. Any other
/// line that holds a credential is left out.
pub fn without_credentials(text: &str) -> String {
    let Some(user_info) = USER_INFO.regex() else { return String::new() };
    let anonymous = user_info.replace_all(text.as_bytes(), |found: &Captures| {
        let (whole, [scheme, user]) = found.extract();
        if is_ssh_user(scheme, user) { whole.to_vec() } else { [scheme, b"://"].concat() }
    });
    let has_key_in_path = |found: &Captures| last_group(found).split(|byte| *byte == b'/').any(looks_random);
    let is_clean = |line: &&str| {
        !line.contains(REDACTED)
            && !in_settings(line.as_bytes())
            && !any_match(&URL_PATH, line.as_bytes(), has_key_in_path)
    };
    String::from_utf8_lossy(&without_keys(&anonymous)).split_inclusive('\n').filter(is_clean).collect()
}

/// A pattern that does not compile counts as a match.
fn any_match(pattern: &Pattern, bytes: &[u8], counts: impl Fn(&Captures) -> bool) -> bool {
    pattern.regex().is_none_or(|regex| regex.captures_iter(bytes).any(|found| counts(&found)))
}

fn last_group<'a>(found: &Captures<'a>) -> &'a [u8] {
    found.iter().flatten().last().map(|group| group.as_bytes()).unwrap_or_default()
}

/// Looks at the word that stands before the value.
fn has_public_name(bytes: &[u8], found: &Captures) -> bool {
    let Some(value) = found.iter().flatten().last() else { return false };
    let before = super::part(bytes, value.start().saturating_sub(100)..value.start());
    let mut words = before.rsplit(|byte| !byte.is_ascii_alphanumeric() && !b"_.-".contains(byte));
    words.find(|word| !word.is_empty()).is_some_and(|name| PUBLIC_NAME.is_match(name))
}

/// A file that holds a key and nothing else, as Rails writes one.
fn is_bare_key(text: &[u8]) -> bool {
    text.len() >= 32
        && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"+/=_-".contains(byte))
        && (text.iter().all(u8::is_ascii_hexdigit) || is_base64_key(text))
}

/// Hashes, ids and addresses are mostly in hex, or in one case.
fn is_base64_key(value: &[u8]) -> bool {
    let has_both_cases = value.iter().any(u8::is_ascii_lowercase) && value.iter().any(u8::is_ascii_uppercase);
    let is_path = value.starts_with(b"/") && LOCATION.is_match(value);
    has_both_cases && !is_path && !value.starts_with(b"0x") && !is_words(value) && looks_random(value)
}

/// `user:password@`, `token:@` and `token@` sign in. `alice@` and `${TOKEN}@` do not.
fn is_login(found: &Captures) -> bool {
    let (_, [scheme, user_info]) = found.extract();
    let is_literal = |text: &[u8]| !text.is_empty() && !REFERENCE.is_match(text);
    if REFERENCE.is_match(user_info) && user_info.ends_with(b"}") || is_ssh_user(scheme, user_info) {
        return false;
    }
    let mut parts = user_info.splitn(2, |byte| *byte == b':');
    let user = parts.next().unwrap_or_default();
    match parts.next() {
        Some(b"") => is_literal(user),
        Some(password) => is_literal(password),
        None => is_literal(user) && (user.len() >= 20 || user.len() >= 12 && !is_words(user)),
    }
}

/// SSH takes no token for a user's name.
fn is_ssh_user(scheme: &[u8], user_info: &[u8]) -> bool {
    user_info == b"git" || scheme.ends_with(b"ssh") && !user_info.contains(&b':')
}
