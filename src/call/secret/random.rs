//! Tells random text from what a person wrote.

/// A run of this many equal or consecutive characters is not chance.
const UNLIKELY_RUN: usize = 8;

/// Names are made of words and numbers. In a key, digits and capitals turn up anywhere.
pub fn looks_random(run: &[u8]) -> bool {
    let is_break = |pair: &&[u8]| match pair {
        [a, b] if a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric() => {
            a.is_ascii_digit() != b.is_ascii_digit() || a.is_ascii_lowercase() && b.is_ascii_uppercase()
        }
        _ => false,
    };
    let is_random = |part: &[u8]| part.windows(2).filter(is_break).count() * 5 >= part.len();
    // The longest part of a UUID has twelve characters.
    run.split(|byte| b"-_".contains(byte)).any(|part| part.len() > 12 && is_random(part))
}

/// Whether a person made this up to stand for a secret: `xxxxxxxx`, `12345678` or `your-key-here`.
pub(super) fn is_made_up(secret: &[u8]) -> bool {
    let has_run = |step: u8| {
        let mut runs = secret.chunk_by(|a, b| a.wrapping_add(step) == *b);
        runs.any(|run| run.len() >= UNLIKELY_RUN)
    };
    // A long key may encode a structure, with zeros in it.
    secret.len() < 200 && (has_run(0) || has_run(1)) || is_words(secret)
}

/// Manuals write the word into keys that are otherwise well formed.
pub(super) fn says_example(key: &[u8]) -> bool {
    key.windows(7).any(|word| word.eq_ignore_ascii_case(b"example"))
}

/// Whether a text is a name or a phrase: `get_user_2`, `getUserName`, `YOUR-KEY` or `usr/local/bin`.
pub(super) fn is_words(text: &[u8]) -> bool {
    let separators = text.iter().filter(|byte| !byte.is_ascii_alphanumeric()).count();
    if separators * 3 > text.len() {
        return false;
    }
    text.split(|byte| !byte.is_ascii_alphanumeric()).all(|part| {
        let digits = part.iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
        let (letters, _) = part.split_at(part.len() - digits);
        is_camel_case(letters) || separators > 0 && letters.iter().all(u8::is_ascii_uppercase)
    })
}

fn is_camel_case(letters: &[u8]) -> bool {
    let mut words = letters.split(u8::is_ascii_uppercase);
    let is_lower = |word: &[u8]| word.iter().all(u8::is_ascii_lowercase);
    words.next().is_some_and(is_lower) && words.all(|word| word.len() >= 2 && is_lower(word))
}
