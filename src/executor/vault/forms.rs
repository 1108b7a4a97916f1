//! Finds known values in text, also where they are percent-encoded, in base64 or in hex.

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::call::{Code, Context, Json, Result};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Clone)]
pub(super) struct Forms(AhoCorasick);

impl Forms {
    pub fn of(values: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let forms: Vec<_> = values.into_iter().flat_map(|value| forms_of(value.as_ref())).collect();
        let built =
            AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).ascii_case_insensitive(true).build(forms);
        built.map(Self).or_fault(Code::TooLarge, "there are too many credentials to look for")
    }

    pub fn occur_in(&self, bytes: &[u8]) -> bool {
        self.0.is_match(bytes)
    }

    pub fn scrub(&self, bytes: &[u8]) -> Vec<u8> {
        let mut clean = Vec::with_capacity(bytes.len());
        self.0.replace_all_with_bytes(bytes, &mut clean, |_, _, clean| {
            clean.extend_from_slice(b"[secret]");
            true
        });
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
        percent_encode(value.as_bytes(), RESERVED).to_string(),
        percent_encode(value.as_bytes(), NON_ALPHANUMERIC).to_string(),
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
