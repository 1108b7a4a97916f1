//! Says when the sandbox is the likely cause of a failure, and what to do. These are guesses from
//! the command's output, and decide nothing.

use crate::call::{Access, Class, Level, Secrecy};
use crate::executor::confined::Confined;
use crate::executor::git::Repository;
use crate::executor::workspace::shown;
use crate::gate;

const NETWORK: &[&str] = &[
    "could not resolve",
    "couldn't resolve",
    "failure in name resolution",
    "name or service not known",
    "network is unreachable",
    "eai_again",
    " enotfound",
    "enetunreach",
    "no such host",
    "failed to lookup address",
    "dial tcp",
];
const TEST_FOLDERS: &[&str] = &["test", "tests", "__tests__", "spec", "testdata", "fixtures"];
const REFUSED: &[&str] = &["permission denied", "operation not permitted", "eacces", "eperm", "read-only file system"];

pub fn for_failure(output: &str, level: Level, confined: &Confined) -> Vec<String> {
    let output = output.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    let mut hints = Vec::new();
    if says(NETWORK) {
        hints.push(
            "The sandbox reaches only the call's `hosts`, by HTTP and HTTPS, with programs that use $https_proxy."
                .into(),
        );
    }
    if says(&[
        ".lock'",
        "unable to create",
        "cannot lock ref",
        "could not lock config",
        "insufficient permission for adding",
    ]) && says(REFUSED)
        || says(&["could not write index"])
        || says(&[".git/"]) && says(REFUSED)
    {
        hints.push(
            "In the sandbox, git can only read the repository: the git_ tools commit, switch, merge, restore, fetch and push. Nothing amends, stashes, tags or deletes a branch: ask the person."
                .into(),
        );
    } else if says(REFUSED) && level == Level::Copy {
        hints.push("The sandbox is at the copy level: use paths relative to the workspace, and $TMPDIR for /tmp. It has no local sockets, terminals or shared memory; `grantgate doctor` tells the person how to get the overlay level, which has.".into());
    } else if says(REFUSED) {
        hints.push("In the sandbox only the workspace, /tmp and a throw-away home can be written. Install packages into the project, as into a .venv.".into());
    }
    let view = &confined.view;
    let repository = Repository::around(view.path());
    if says(&["source: not found", "[[: not found"]) {
        hints.push("`shell` is POSIX sh: write `.` for `source`, or run `bash -c`.".into());
    } else if says(&[": not found", "cannot find module"])
        && repository.as_ref().is_some_and(|repository| repository.top != view.path())
    {
        hints.push("The sandbox shows nothing above the workspace, such as a shared node_modules: the person can open the repository's top instead.".into());
    } else if says(&[": not found", "command not found", "(os error 2)"]) {
        hints.push("If a program is installed but not found, the sandbox cannot see its folder: the person can add that to `sandbox.read` in the policy.".into());
    }
    if says(&["cross-device link"]) {
        hints.push(
            "In the sandbox rename(2) cannot move a folder that existed before the command: use `mv` or fs_move."
                .into(),
        );
    }
    if says(&["not a git repository"]) && repository.is_some_and(|repository| repository.is_above(view)) {
        hints.push("A session with a higher label wrote to the repository, so it does not exist for this session's commands. Call git_status, which raises this session to that label, or ask the person to run `grantgate label clear` on its `.git`.".into());
    }
    let is_named = |mask: &&std::path::PathBuf| {
        !mask.ends_with(".git")
            && mask.file_name().is_some_and(|name| output.contains(&name.to_string_lossy().to_lowercase()))
    };
    // A test that lacks its file seldom names it.
    let is_test_data = |mask: &&std::path::PathBuf| {
        output.contains("test")
            && !mask.ends_with(".git")
            && mask.iter().any(|part| TEST_FOLDERS.iter().any(|name| part == *name))
    };
    if let Some(mask) = confined.masks.iter().find(is_named).or_else(|| confined.masks.iter().find(is_test_data)) {
        let touch = view.touch(mask, Access::Read);
        let (kind, advice) = if gate::class_of(&view.policy, &touch) != Some(Class::R0) {
            ("protected", "If it is test data, the person can list it under `fixtures` in the policy")
        } else if gate::label_of(&view.policy, &touch).class == Secrecy::Restricted {
            ("restricted", "No agent is given it")
        } else {
            (
                "labelled above this session",
                "Read it, or a file in it, with fs_read first: that raises the session to its label",
            )
        };
        hints.push(format!("{} is {kind}, so it does not exist in the sandbox. {advice}.", shown(mask)));
    }
    hints
}
