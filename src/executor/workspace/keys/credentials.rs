//! Gathers the values in a workspace's credential files, so that none of them leaves the machine.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::dotenv::{development_values, example_names};
use crate::call::{Access, Class, Touch};
use crate::executor::secrets::{Detector, Vault, values};
use crate::executor::workspace::registry::Workspaces;
use crate::executor::workspace::repository::Repository;
use crate::executor::workspace::shown;
use crate::executor::workspace::view::View;
use crate::gate;
use crate::policy::Policy;

/// Of a credential file, this much is searched for values.
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
struct Values {
    /// Each after the name of its file.
    guarded: Vec<(String, String)>,
    declared: Vec<String>,
}

/// A worktree lacks the checkout's untracked files, so both are searched for values, as are the lent folders.
pub fn detector_for(view: &View, workspaces: &Workspaces, vault: &Vault) -> Detector {
    let checkout = workspaces.checkout_of(view);
    let mut values = Values::default();
    for view in checkout.iter().chain([view]) {
        add_values_inside(view, &mut values);
        add_values_above(view, &mut values);
    }
    for lent in workspaces.lent_to(view) {
        add_values_inside(&lent, &mut values);
    }
    Detector::new(vault, values.guarded, values.declared, &view.matcher)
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
