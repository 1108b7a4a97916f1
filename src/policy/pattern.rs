//! Path patterns. They match at any depth unless they start with `/`, in any letter case and
//! Unicode normal form, and a pattern that matches a folder matches all below it.

use globset::{Candidate, Glob, GlobBuilder, GlobSet};
use unicode_normalization::UnicodeNormalization;

/// Numbered patterns, matched together.
#[derive(Debug, Default)]
pub struct Patterns {
    set: GlobSet,
    numbers: Vec<usize>,
}

impl Patterns {
    /// Compiles patterns that [`check`] accepted.
    pub(super) fn new<'a>(patterns: impl IntoIterator<Item = (usize, &'a str)>) -> Result<Self, globset::Error> {
        let (numbers, patterns): (Vec<_>, Vec<_>) = patterns.into_iter().unzip();
        let globs = patterns.into_iter().map(glob).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { set: GlobSet::new(globs)?, numbers })
    }

    /// The numbers of the patterns that match a folded path itself.
    pub(super) fn naming(&self, folded: &str) -> impl Iterator<Item = usize> {
        let candidate = Candidate::new(folded);
        let found =
            if self.set.is_match_candidate(&candidate) { self.set.matches_candidate(&candidate) } else { Vec::new() };
        found.into_iter().filter_map(|index| self.numbers.get(index).copied())
    }

    /// Whether a pattern matches the path itself.
    pub fn names(&self, path: &str) -> bool {
        self.set.is_match(fold(path))
    }

    /// Whether a pattern matches the path or a folder above it.
    pub fn covers(&self, path: &str) -> bool {
        !self.set.is_empty() && prefixes(&fold(path)).any(|prefix| self.set.is_match(prefix))
    }
}

/// `a`, `a/b`, `a/b/c`.
pub(super) fn prefixes(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').filter_map(|(end, _)| path.get(..end)).chain([path])
}

/// The name that a file system would see which ignores case, how an accent is encoded, and joiners
/// as HFS+ does.
pub(super) fn fold(path: &str) -> String {
    let path = path.trim_start_matches('/');
    if path.is_ascii() {
        return path.to_ascii_lowercase();
    }
    let ignored = |c: &char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let decomposed = path.chars().filter(|c| !ignored(c)).nfd();
    decomposed.flat_map(char::to_uppercase).flat_map(char::to_lowercase).nfc().collect()
}

fn glob(pattern: &str) -> Result<Glob, globset::Error> {
    let folded = fold(trim(pattern));
    let anchored = pattern.starts_with('/') || folded.starts_with("**");
    let text = if anchored { folded } else { format!("**/{folded}") };
    GlobBuilder::new(&text).literal_separator(true).build()
}

/// `a/`, `a/**` and `a` all mean the folder with its contents.
pub(super) fn trim(pattern: &str) -> &str {
    pattern.strip_suffix("/**").or_else(|| pattern.strip_suffix('/')).unwrap_or(pattern)
}

/// Says why a pattern could never match, and what to write instead.
pub(super) fn check(pattern: &str) -> Result<(), (String, &'static str)> {
    let never = |why: &str, hint| Err((format!("`{pattern}` can never match: {why}"), hint));
    let body = trim(pattern);
    let mut parts = body.strip_prefix('/').unwrap_or(body).split('/');
    if parts.any(|part| matches!(part, "" | "." | "..")) {
        never(
            "a real path has no empty, `.` or `..` part",
            "write `src/x` for any depth, or `/src/x` for the top of the workspace",
        )
    } else if pattern.starts_with("~/") || pattern.starts_with('!') {
        never(
            "`~` and `!` have no meaning here",
            "write a path inside the workspace, and list exceptions under `except`",
        )
    } else if pattern.contains('\\') {
        never("it holds a backslash", "separate folders with `/`, and write `[*]` for a literal star")
    } else if pattern.trim() != pattern {
        never("it starts or ends with a space", "remove the space")
    } else {
        glob(pattern).map(drop).or_else(|error| never(&error.kind().to_string(), "close each `[` and `{`"))
    }
}
