//! Finds what a reader's program might follow in a text. When in doubt it is a link: that only costs
//! the call its automatic grant.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;
use unicode_normalization::UnicodeNormalization;
use url::Host;

/// Characters that a browser drops from a host.
static IGNORED: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"\p{Default_Ignorable_Code_Point}").ok());

/// A browser takes `。` for a dot. Before Chinese or Japanese text it ends a sentence, unless a path follows.
static IDEOGRAPHIC_DOT: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"。([\w--[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]]|\w{2,8}/)").ok());

/// What the link finder does not know. A match with no group is a link, and a group may be a host.
static UNUSUAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(
        r"(?x) (?-u:\b) (?i-u:https?|ftp|wss?) : \S                              # a scheme needs no slashes
        | ( \[[0-9a-fA-F:.]+\] | [\w.-]+ ) (?::[0-9]+)? (?: [/\\] | [?\#]\S )    # before a path or a query
        | \p{L} \. [\p{L}--[\p{Latin}\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}]]{2}  # a domain such as .рф
        ",
    )
    .ok()
});

/// Whether a reader's program might make a link of something in a text, or fetch something for it. A
/// file's name can look like a host, and then counts.
pub fn has_link(text: &str) -> bool {
    if has_plain_link(text) {
        return true;
    }
    let (Some(ignored), Some(dot), Some(unusual)) = (&*IGNORED, &*IDEOGRAPHIC_DOT, &*UNUSUAL) else {
        return true;
    };
    // As the URL standard reads a host: unescaped, and with each letter and dot in its plain form.
    let plain: String = percent_decode_str(text).decode_utf8_lossy().nfkc().collect();
    let plain = ignored.replace_all(&plain, "");
    let plain = dot.replace_all(&plain, ".$1");
    has_plain_link(&plain)
        || unusual.captures_iter(&plain).any(|found| found.get(1).is_none_or(|name| is_host(name.as_str())))
}

fn has_plain_link(text: &str) -> bool {
    // A tag fetches nothing without an attribute.
    let has_attribute =
        |tag: &str| tag.starts_with(char::is_alphabetic) && tag.split('>').next().is_some_and(|tag| tag.contains('='));
    let mut finder = linkify::LinkFinder::new();
    finder.url_must_have_scheme(false).links(text).any(|link| *link.kind() == linkify::LinkKind::Url)
        || ["//", "&#", "](", "\\\\"].iter().any(|sign| text.contains(sign))
        || text.split('<').skip(1).any(has_attribute)
}

/// Whether a browser would take a name for a host on the internet.
fn is_host(name: &str) -> bool {
    match Host::parse(name) {
        Ok(Host::Domain(domain)) => {
            let top_level = domain.trim_matches('.').rsplit_once('.').map_or("", |(_, last)| last);
            top_level.len() >= 2 && top_level.starts_with(char::is_alphabetic)
        }
        // An address may be written as one number, but `1/2` and `4.5/5` are fractions.
        Ok(Host::Ipv4(address)) => name.len() >= 7 && address.to_bits() >= 1 << 24,
        Ok(Host::Ipv6(_)) => true,
        Err(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whatever_a_browser_takes_for_a_host_is_a_link() {
        let links = "evil.com evil。com/x evil。com evil．com/x evil｡com/x evil․com ｅｖｉｌ．ｃｏｍ ⓔⓥⓘⓛ.ⓒⓞⓜ evil%2Ecom/x \
            evil.\u{ad}com evil。\u{200b}com 例子。中国/x пример。рф evil.xn--p1ai/x a_b.evil.com/x evil.com./x evil.com\\x \
            3405803783/x 0xcb007107/x 0313.0.0161.7/x 203.28935/x ２０３。０。１１３。７/x [2001:db8::7]/x 3405803783:80?x \
            https:evil HTTP:/evil https:／／evil";
        for link in links.split_whitespace() {
            assert!(has_link(&format!("see {link} today")), "{link}");
        }
    }

    #[test]
    fn prose_is_no_link() {
        for prose in [
            "Done. See you on 2027/01/04, at 10:30, and/or later? Rated 4.5/5, and 1/2 of 100% is left.",
            "会议改到明天。请准时参加。",
            "明日です。よろしくお願いします。",
            "Well…maybe. Grüße, e.g. via HTTP: yes",
        ] {
            assert!(!has_link(prose), "{prose}");
        }
    }
}
