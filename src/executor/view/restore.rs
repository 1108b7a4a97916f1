//! Turns placeholders back into their secrets, in the new text of the file that they came from.

use std::collections::HashSet;
use std::path::Path;

use memchr::memmem;

use crate::call::{Code, Fault, Result};
use crate::executor::change::Node;
use crate::executor::secrets::{Found, Placeholders, is_block};
use crate::executor::workspace::{Index, View, is_scanned_path, is_text, joined, read_text, shown};

/// This much of a placeholder does not occur in a text by chance.
const TRACE_BYTES: usize = 12;

/// One key of a real file.
pub(super) struct Secret {
    pub body: Vec<u8>,
    pub placeholder: Vec<u8>,
    /// For a token, all of it as it is shown, and where its placeholder stands in that.
    token: Option<(Vec<u8>, usize)>,
}

impl Secret {
    pub fn all_in(placeholders: &Placeholders, text: &[u8]) -> Vec<Self> {
        let describe = |key: Found| {
            let body = key.body(text);
            let placeholder = placeholders.of_key(&body);
            let mut token = None;
            if let [part] = key.parts.as_slice()
                && !text.get(key.whole.clone()).is_some_and(is_block)
            {
                let prefix = text.get(key.whole.start..part.start).unwrap_or_default();
                token = Some(([prefix, &placeholder].concat(), prefix.len()));
            }
            Self { body, placeholder, token }
        };
        placeholders.secrets_in(text).into_iter().map(describe).collect()
    }

    /// Whether a text holds its placeholder, or a piece of that.
    pub fn has_left_trace_in(&self, text: &[u8]) -> bool {
        // Letters and digits must fill most of a piece, or it could be anyone's punctuation.
        let is_telling = |piece: &&[u8]| piece.iter().filter(|byte| byte.is_ascii_alphanumeric()).count() >= 8;
        let mut pieces = self.placeholder.windows(TRACE_BYTES).step_by(4).filter(is_telling);
        pieces.any(|piece| memmem::find(text, piece).is_some())
    }

    /// Where its placeholder stands whole. `keys` are those recognised in the text.
    fn places_in(&self, text: &[u8], keys: &[Found]) -> Vec<Found> {
        let Some((token, offset)) = &self.token else {
            let own = keys.iter().filter(|key| key.body(text) == self.placeholder);
            return own.map(|key| Found { whole: key.whole.clone(), parts: key.parts.clone() }).collect();
        };
        let place = |at: usize| {
            let part = at + offset..at + token.len();
            Found { whole: at..part.end, parts: vec![part] }
        };
        memmem::find_iter(text, token).map(place).collect()
    }
}

pub(super) fn refusal(path: &Path, why: &str) -> Fault {
    let message =
        format!("{} holds a secret that you see as a placeholder, and {why}. Nothing was changed", shown(path));
    Fault::new(Code::Forbidden, message)
}

/// What to write in place of a file, for the text that an agent gave.
pub fn restore_written(view: &View, path: &Path, new: Vec<u8>) -> Result<Vec<u8>> {
    edit_stand_in(view, path, &read_text(view.open_file(path)).unwrap_or_default(), |_| Ok(new))
}

/// Has `edit` work on the stand-in for a file's real text, and gives the real text that results.
pub fn edit_stand_in(
    view: &View,
    path: &Path,
    old: &[u8],
    edit: impl FnOnce(&[u8]) -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    if !is_scanned_path(&view.policy, path) {
        return edit(old);
    }
    let new = edit(&view.placeholders.stand_in(old))?;
    let authored = view.placeholders.keys_in(&new).into_iter().filter(|key| memmem::find(old, &key.sample).is_none());
    for key in authored {
        view.secrets.lock().authored.insert(key.digest);
    }
    restore(&view.placeholders, path, &Secret::all_in(&view.placeholders, old), old, new)
}

pub(super) fn restore(
    placeholders: &Placeholders,
    path: &Path,
    secrets: &[Secret],
    old: &[u8],
    new: Vec<u8>,
) -> Result<Vec<u8>> {
    if secrets.is_empty() {
        return Ok(new);
    }
    let (keys, mut restored, mut places) = (Found::all_in(&new), new.clone(), Vec::new());
    for secret in secrets {
        for place in secret.places_in(&new, &keys) {
            place.put(&secret.body, &mut restored);
            places.push(place.parts);
        }
    }
    let recognised = placeholders.secrets_in(&restored);
    let hidden: HashSet<_> = recognised.iter().map(|key| &key.parts).collect();
    let is_still_scanned = places.is_empty() || is_text(&restored) || !is_text(old);
    let is_broken_up = |secret: &Secret| secret.has_left_trace_in(&restored) && !secret.has_left_trace_in(old);
    if !is_still_scanned || !places.iter().all(|parts| hidden.contains(parts)) || secrets.iter().any(is_broken_up) {
        let why = "after this change the secret would not be recognised there. Keep the placeholder in one piece, \
                   with what stands next to it, or remove it";
        return Err(refusal(path, why));
    }
    let kept: HashSet<_> = recognised.iter().map(|key| key.body(&restored)).collect();
    if secrets.iter().any(|secret| !kept.contains(&secret.body)) {
        let earlier = placeholders.placeholders_in(old);
        if placeholders.placeholders_in(&restored).iter().any(|placeholder| !earlier.contains(placeholder)) {
            let why = "this change would replace the secret with another secret's placeholder. Read the file again";
            return Err(refusal(path, why));
        }
    }
    Ok(restored)
}

/// Refuses to move a secret to a path at which it would be shown as it is.
pub fn check_move(view: &View, from: &Path, to: &Path) -> Result<()> {
    for (rest, node) in view.tree(from)? {
        let (source, destination) = (joined(from, &rest), joined(to, &rest));
        let is_fixture = !is_scanned_path(&view.policy, &destination);
        let is_searched_less = is_fixture || view.policy.has_build_name(&destination);
        if is_searched_less
            && matches!(node, Node::File { .. })
            && is_scanned_path(&view.policy, &source)
            && Index::holders(view).get(&source).is_some_and(|holder| is_fixture || !holder.is_text)
        {
            return Err(uncovered(&source, &destination));
        }
    }
    Ok(())
}

pub(super) fn uncovered(source: &Path, destination: &Path) -> Fault {
    let why = format!("at {} it would be shown as it is. Ask the person to move the file", shown(destination));
    refusal(source, &why)
}
