//! Finds known values in text, also where they are percent-encoded, in base64 or in hex.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::percent_decode_str;

use crate::call::{Code, Context, Json, Result};

#[derive(Clone)]
pub(super) struct Forms {
    matcher: AhoCorasick,
    /// For each form, the number of its value.
    values: Vec<usize>,
}

impl Forms {
    pub fn of(values: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let numbered = values.into_iter().enumerate();
        let (values, forms): (Vec<_>, Vec<_>) =
            numbered.flat_map(|(number, value)| std::iter::repeat(number).zip(forms_of(value.as_ref()))).unzip();
        let built =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).ascii_case_insensitive(true).build(forms);
        Ok(Self { matcher: built.or_fault(Code::TooLarge, "there are too many credentials to look for")?, values })
    }

    /// The number of a value that occurs in the bytes. The caller undoes percent-encoding.
    pub fn find(&self, bytes: &[u8]) -> Option<usize> {
        self.values.get(self.matcher.find(bytes)?.pattern().as_usize()).copied()
    }

    /// Encoders differ in which bytes they escape, so the search is in the unescaped text too.
    pub fn scrub(&self, bytes: &[u8]) -> Vec<u8> {
        let mut found: Vec<_> = self.matcher.find_iter(bytes).map(|found| (found.start(), found.end())).collect();
        let is_escape = |at: &usize| bytes.get(at + 1..at + 3).is_some_and(|two| two.iter().all(u8::is_ascii_hexdigit));
        // Where each escaped byte stands in the unescaped text.
        let escapes: Vec<_> = memchr::memchr_iter(b'%', bytes)
            .filter(is_escape)
            .enumerate()
            .map(|(before, at)| at - 2 * before)
            .collect();
        if !escapes.is_empty() {
            let unescaped: Vec<_> = percent_encoding::percent_decode(bytes).collect();
            let original = |at: usize| at + 2 * escapes.partition_point(|escape| *escape < at);
            found.extend(
                self.matcher.find_iter(&unescaped).map(|found| (original(found.start()), original(found.end()))),
            );
            found.sort_unstable();
        }
        let mut clean = Vec::with_capacity(bytes.len());
        let mut done = 0;
        for (start, end) in found {
            if let Some(between) = bytes.get(done..start) {
                clean.extend_from_slice(between);
                clean.extend_from_slice(b"[secret]");
            }
            done = done.max(end);
        }
        clean.extend_from_slice(bytes.get(done..).unwrap_or_default());
        clean
    }
}

fn forms_of(value: &str) -> Vec<String> {
    let escaped = Json::of(value).text().trim_matches('"').to_owned();
    let mut forms = vec![
        value.into(),
        escaped.replace('/', "\\/"),
        escaped,
        hex::encode(value),
        percent_decode_str(value).decode_utf8_lossy().into(),
    ];
    // Inside a longer text a value starts at one of three places in a group. Its whole groups are
    // the same wherever it stands.
    for rest in (0..3).filter_map(|skipped| value.as_bytes().get(skipped..)) {
        let groups = rest.as_chunks::<3>().0.as_flattened();
        forms.extend([STANDARD_NO_PAD.encode(groups), URL_SAFE_NO_PAD.encode(groups)]);
    }
    forms.retain(|form| form.len() >= value.len().min(8));
    forms
}
