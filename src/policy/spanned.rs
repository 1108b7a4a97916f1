//! Lists of strings that keep their place in the text, so that a mistake can be pointed at.

use toml::Spanned;

use crate::call::Label;

pub type SpannedStrings = Vec<Spanned<String>>;

pub(super) fn with_readers(label: Label, readers: Option<&SpannedStrings>) -> Label {
    match readers {
        Some(readers) => label.read_by(readers.iter().flat_map(|text| crate::call::pattern::check(text.get_ref()))),
        None => label,
    }
}
