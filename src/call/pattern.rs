//! Narrow patterns for destinations: an exact name, `*@example.com`, `*.example.com`, or a prefix
//! such as `origin/fix-*`. They are narrow enough to index, so a thousand cost what one does.

use std::collections::HashMap;

use url::Url;

use super::Destination;

/// The pattern in the form in which it is matched, or why it is not narrow.
pub fn check(text: &str) -> Result<String, String> {
    let wrong = |why: &str| Err(format!("`{text}` {why}"));
    let (body, is_prefix) = text.strip_suffix('*').map_or((text, false), |body| (body, true));
    let domain = body.strip_prefix("*@").or_else(|| body.strip_prefix("*."));
    if text.is_empty() || text.len() > 2048 || text.trim() != text {
        wrong("is empty, over 2,048 bytes long, or has a space at one end")
    } else if domain.unwrap_or(body).contains('*')
        || domain.is_some_and(|domain| is_prefix || !domain.contains('.') || domain.contains('/'))
        || is_prefix && body.split_once("://").map_or(body, |(_, rest)| rest).find('/').is_none_or(|at| at == 0)
    {
        wrong("is too wide: write an exact name, `*@example.com`, `*.example.com`, or a prefix such as `origin/fix-*`")
    } else if body.starts_with("http://") || body.starts_with("https://") {
        match Url::parse(body) {
            Ok(url) if url.query().is_none() => Ok(format!("{url}{}", if is_prefix { "*" } else { "" })),
            _ => wrong("is not a URL without a query"),
        }
    } else if body.contains(['@', '.']) && !body.contains('/') {
        Ok(text.to_lowercase())
    } else {
        Ok(text.into())
    }
}

pub fn covers(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        // The end of a URL or a branch is anyone's choice, unlike the end of a host.
        (Some(suffix), _) => !name.contains('/') && name.ends_with(suffix),
        // A server may take `..%2f` for a step upwards.
        (_, Some(prefix)) => name.strip_prefix(prefix).is_some_and(|rest| {
            !rest.contains("..") && !rest.to_ascii_lowercase().contains("%2e") && !rest.contains("%25")
        }),
        _ => pattern == name,
    }
}

/// Values, found by the destinations that their patterns match.
#[derive(Debug)]
pub struct Index<T>(HashMap<String, Vec<(String, T)>>);

impl<T> Default for Index<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Index<T> {
    fn key(pattern: &str) -> &str {
        match pattern.strip_suffix('*') {
            Some(prefix) => prefix.rsplit_once('/').map_or(prefix, |(folder, _)| folder),
            None => pattern.trim_start_matches('*'),
        }
    }

    pub fn insert(&mut self, pattern: &str, value: T) {
        self.0.entry(Self::key(pattern).into()).or_default().push((pattern.into(), value));
    }

    /// Drops a value from among those that are filed with a pattern.
    pub fn remove(&mut self, pattern: &str, value: &T)
    where
        T: PartialEq,
    {
        let Some(entries) = self.0.get_mut(Self::key(pattern)) else { return };
        entries.retain(|(_, other)| other != value);
        if entries.is_empty() {
            self.0.remove(Self::key(pattern));
        }
    }

    pub fn find<'a>(&'a self, destination: &'a Destination) -> impl Iterator<Item = &'a T> {
        let keys = destination.names().flat_map(|name| {
            let parts = name.match_indices(['@', '.', '/']);
            parts.filter_map(|(at, mark)| if mark == "/" { name.get(..at) } else { name.get(at..) }).chain([name])
        });
        let entries = keys.filter_map(|key| self.0.get(key)).flatten();
        entries.filter(|(pattern, _)| destination.matches(pattern)).map(|(_, value)| value)
    }
}

impl Destination {
    pub fn matches(&self, pattern: &str) -> bool {
        // The start of an address is anyone's choice.
        !(self.kind == Self::EMAIL && pattern.ends_with('*')) && self.names().any(|name| covers(pattern, name))
    }

    /// For readers and `me`, which no tool ties to a type. A value of a declared type must say it, as `user:Bob`.
    pub fn is(&self, pattern: &str) -> bool {
        let speaks_for_itself =
            [Self::EMAIL, Self::URL, Self::HOST, "remote", "tool", ""].contains(&self.kind.as_str());
        pattern.split_once(':') == Some((&self.kind, &self.value)) || speaks_for_itself && self.matches(pattern)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn finds(pattern: &str, destination: Destination) -> bool {
        let mut index = Index::default();
        index.insert(&check(pattern).unwrap(), ());
        index.find(&destination).next().is_some()
    }

    #[test]
    fn a_pattern_matches_what_it_names_and_no_look_alike() {
        let url = |text| Destination::url(&Url::parse(text).unwrap());
        assert!(finds("*@Example.com", Destination::email("Ann@example.COM")));
        assert!(finds("*.example.com", url("https://docs.example.com/a?b")));
        assert!(finds("https://example.com/me/*", url("https://example.com/me/issues")));
        assert!(finds("origin/fix-*", Destination::remote("origin/fix-a/b", Vec::new())));
        assert!(!finds("*@example.com", Destination::email("a@example.com.test")));
        assert!(!finds("*.example.com", url("https://other.test/x.example.com")));
        assert!(!finds("example.com", url("https://example.com:8443/")));
        assert!(!finds("https://example.com/me/*", url("https://example.com/me/..%2fyou")));
        assert!(!finds("origin/*", Destination::email("origin/x@other.test")));
    }

    #[test]
    fn a_wide_pattern_is_refused() {
        for pattern in ["", "*", "*.com", "*@*", "a*", "https://*", "https://example.com*", "/*", "a/*/b", "*.a.b/*"] {
            assert!(check(pattern).is_err(), "{pattern}");
        }
    }
}
