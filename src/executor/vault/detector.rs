//! Looks for credentials in what is about to leave the machine.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT;

use super::{Forms, values};
use crate::call::{Access, Class, Touch, secret};
use crate::executor::Executor;
use crate::executor::git::Repository;
use crate::executor::secrets::{development_values, example_names};
use crate::executor::workspace::{View, shown};
use crate::gate;
use crate::policy::Policy;

/// Of a credential file, this much is searched for values.
const MAX_FILE_BYTES: u64 = 1 << 20;

static ENCODED: LazyLock<Option<regex::bytes::Regex>> =
    LazyLock::new(|| regex::bytes::Regex::new(r"(?-u)(?:[A-Za-z0-9+/]\r?\n?){24,}").ok());

pub struct Detector {
    own: Forms,
    /// Absent if there were too many, and then nothing passes.
    masked: Option<Forms>,
    /// The file of each of those values.
    files: Vec<String>,
    /// The declared development values that look like keys.
    declared: Option<Forms>,
}

#[derive(Default)]
struct Values {
    /// Each after the name of its file.
    guarded: Vec<(String, String)>,
    declared: Vec<String>,
}

impl Executor {
    /// A worktree session's view of its checkout. Absent for any other session.
    pub(in crate::executor) fn checkout_of(&self, view: &View) -> Option<View> {
        if !view.is_worktree() {
            return None;
        }
        Some(view.moved_to(self.workspace(view.checkout()).ok()?))
    }

    /// A worktree lacks the checkout's untracked files, so both are searched for values.
    pub(in crate::executor) fn detector(&self, view: &View) -> Detector {
        let checkout = self.checkout_of(view);
        let mut values = Values::default();
        for view in checkout.iter().chain([view]) {
            add_values_inside(view, &mut values);
            add_values_above(view, &mut values);
        }
        let (files, guarded): (Vec<_>, Vec<_>) = values.guarded.into_iter().unzip();
        values.declared.retain(|value| secret::has_key(value.as_bytes()));
        let declared = if values.declared.is_empty() { None } else { Forms::of(values.declared).ok() };
        Detector { own: self.vault.stored.read().forms.clone(), masked: Forms::of(guarded).ok(), files, declared }
    }
}

/// The values of the workspace's credential files.
fn add_values_inside(view: &View, values: &mut Values) {
    let is_credential = |path: &Path| {
        !path.iter().any(|part| part == ".git")
            && gate::class_of(&view.policy, &view.touch(path, Access::Read)) == Some(Class::R4)
    };
    for path in view.guarded().iter().filter(|path| is_credential(path)) {
        let name = if view.hides_name(path) { "a credential file".into() } else { shown(path) };
        values.add_file(&view.policy, path, &name, |path| view.open_file(path));
    }
}

/// The same for the files in the folders above the workspace, up to the top of its repository.
fn add_values_above(view: &View, values: &mut Values) {
    // The stand-in for no workspace lies in the broker's home, which may lie in a repository.
    let Some(repository) = Repository::around(view.path()).filter(|_| view.checkout().is_absolute()) else {
        return;
    };
    let open = |path: &Path| if path.is_file() { File::open(path) } else { Err(io::ErrorKind::NotFound.into()) };
    for (depth, folder) in view.path().ancestors().enumerate().skip(1) {
        let Ok(inside) = folder.strip_prefix(&repository.top) else { break };
        for entry in
            std::fs::read_dir(folder).into_iter().flatten().flatten().filter(|entry| entry.file_name() != ".git")
        {
            let (path, mut touch) =
                (entry.path(), Touch { path: shown(&inside.join(entry.file_name())), ..Touch::default() });
            touch.holds_secret = view.finds_secret(&touch, || open(&path));
            if gate::class_of(&view.policy, &touch) == Some(Class::R4) {
                let name = "../".repeat(depth) + &entry.file_name().to_string_lossy();
                values.add_file(&view.policy, &path, &name, open);
            }
        }
    }
}

impl Values {
    fn add_file(&mut self, policy: &Policy, path: &Path, name: &str, open: impl Fn(&Path) -> io::Result<File>) {
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            let file = open(path).ok().filter(|file| file.metadata().is_ok_and(|entry| entry.is_file()))?;
            file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        // What an example file shows to everyone is no secret.
        let examples: String = example_names().filter_map(|name| read(&path.with_file_name(name))).collect();
        let text = read(path).unwrap_or_default();
        let (rest, declared) = development_values(policy, path, &text);
        for value in values::worth_guarding(&rest).into_iter().filter(|value| !examples.contains(value)) {
            self.guarded.push((name.into(), value.into()));
        }
        self.declared.extend(declared);
    }
}

impl Detector {
    /// What kind of credential the bytes hold, if any.
    pub fn find(&self, bytes: &[u8]) -> Option<String> {
        Self::in_any_encoding(bytes, |bytes| {
            self.known_in(bytes).or_else(|| self.has_undeclared_key(bytes).then(|| "a key or a token".into()))
        })
    }

    fn has_undeclared_key(&self, bytes: &[u8]) -> bool {
        secret::has_key(bytes) && self.declared.as_ref().is_none_or(|declared| secret::has_key(&declared.scrub(bytes)))
    }

    /// The text with `[secret]` for each credential that can be located in it.
    pub fn scrub(&self, text: &str) -> String {
        let known = self.masked.iter().chain([&self.own]);
        let clean = known.fold(secret::without_keys(text.as_bytes()), |text, forms| forms.scrub(&text));
        String::from_utf8_lossy(&clean).into_owned()
    }

    /// For test fixtures, in which what only looks like a key is none.
    pub fn find_known(&self, bytes: &[u8]) -> Option<String> {
        Self::in_any_encoding(bytes, |bytes| self.known_in(bytes))
    }

    fn in_any_encoding(bytes: &[u8], kind_in: impl Fn(&[u8]) -> Option<String>) -> Option<String> {
        let unescaped: std::borrow::Cow<[u8]> = percent_encoding::percent_decode(bytes).into();
        let escaped = (unescaped.len() != bytes.len()).then_some(&*unescaped);
        let runs = ENCODED.iter().flat_map(|pattern| pattern.find_iter(&unescaped));
        let mut decoded = runs.flat_map(|run| {
            let run: Vec<_> = run.as_bytes().iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
            let whole = run.as_chunks::<4>().0.as_flattened();
            let base64 =
                STANDARD_NO_PAD_INDIFFERENT.decode(&run).or_else(|_| STANDARD_NO_PAD_INDIFFERENT.decode(whole));
            base64.ok().into_iter().chain(hex::decode(&run).ok())
        });
        let found = [bytes].into_iter().chain(escaped).find_map(&kind_in);
        found.or_else(|| decoded.find_map(|bytes| kind_in(&bytes)))
    }

    fn known_in(&self, bytes: &[u8]) -> Option<String> {
        match &self.masked {
            _ if self.own.find(bytes).is_some() => Some("a secret or a key of the broker's".into()),
            Some(masked) => Some(format!("a value from {}", self.files.get(masked.find(bytes)?)?)),
            None => Some("what may be a value from a credential file: they hold too many to look for".into()),
        }
    }
}
