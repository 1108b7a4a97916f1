//! Says when the sandbox is the likely cause of a failure, and what to do. These are guesses from
//! the command's output, and decide nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::call::{Access, Class, Level, Secrecy, Touch};
use crate::executor::secrets::StandIn;
use crate::executor::view::Confined;
use crate::executor::workspace::{Repository, shown};
use crate::gate;
use crate::policy::{On, Policy};

/// How many files and variables the hints about stand-ins name.
const MAX_FILES: usize = 3;
const MAX_VARIABLES: usize = 12;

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
    "could not translate host name",
];
const TEST_FOLDERS: &[&str] = &["test", "tests", "__tests__", "spec", "testdata", "fixtures"];
const REFUSED: &[&str] = &["permission denied", "operation not permitted", "eacces", "eperm", "read-only file system"];

const LOGIN_FAILED: &[&str] = &["password", "authenticat", "access denied", "wrongpass", "database", "connect"];

const MISSING: &[&str] = &["no such file", "enoent", "(os error 2)", "cannot find", "does not exist"];

/// What a command lacks without namespaces: the signs of each, and what to do instead.
const COPY_LIMITS: &[(&[&str], &str)] = &[
    (
        &["already in use", "eaddrinuse", "address in use", " is in use"],
        "ports are shared with the person's programs and other commands, so take another port, or port 0",
    ),
    (
        &["path too long", "path is too long", "socket path", "shorter than sun_len", "listen einval"],
        "folders have longer paths, and a Unix socket's may have 107 bytes, so give it a relative path, or one directly in $TMPDIR",
    ),
    (
        &["protocol not supported", "eprotonosupport"],
        "the only sockets are TCP, UDP and Unix streams, so use one of those",
    ),
    (
        &["function not implemented", "enosys"],
        "there are no System V semaphores, message queues, pairs of datagram sockets or multicast groups, so use pipes, POSIX semaphores or streams",
    ),
    (
        REFUSED,
        "the workspace has another path, and /tmp, /dev/shm and most of /sys are closed, so use relative paths, $TMPDIR and $HOME, which alone can be written",
    ),
];

pub fn for_failure(output: &str, level: Level, confined: &Confined) -> Vec<String> {
    let output = output.to_lowercase();
    let says = |signs: &[&str]| signs.iter().any(|sign| output.contains(sign));
    let mut hints = Vec::new();
    if says(NETWORK) {
        hints.push(
            "The sandbox reaches only the call's `hosts`, by HTTP and HTTPS, with programs that use $https_proxy, and each `host:port` in its `connect`, by plain TCP."
                .into(),
        );
    }
    if says(&["connection refused", "econnrefused", "couldn't connect to server", "could not connect to server"]) {
        hints.push("A command reaches only its own servers, those of this session's jobs, and the `host:port`s in its `connect`. Start a server of your own with `background`, and wait until it listens. Name a service of the person's in `connect`.".into());
    }
    let is_about_git = says(&[
        ".lock'",
        "unable to create",
        "cannot lock ref",
        "could not lock config",
        "insufficient permission for adding",
    ]) && says(REFUSED)
        || says(&["could not write index"])
        || says(&[".git/"]) && says(REFUSED);
    if is_about_git {
        hints.push(
            "In the sandbox, git can only read the repository: the git_ tools commit, switch, merge, restore, fetch and push. Nothing amends, stashes, tags or deletes a branch: ask the person."
                .into(),
        );
    } else if says(&["sandbox/linux/services/", "no usable sandbox", "without --no-sandbox"]) {
        hints.push("Chromium cannot make its own sandbox inside this one: start it with `--no-sandbox`.".into());
    } else if level == Level::Copy {
        hints.extend(for_copy_level(&says));
    } else if says(REFUSED) {
        hints.push("In the sandbox only the workspace, /tmp and the session's own home can be written. Install packages into the project, as into a .venv.".into());
    }
    if level == Level::Overlay && says(&["value too large for defined data type", "eoverflow", "cross-device link"]) {
        hints.push("In the sandbox a rename cannot leave the workspace, where `mv` can. Nor can it move a file that another user owns: copy that and remove the old one, or ask the person to `chown` it.".into());
    }
    let view = &confined.view;
    let repository = Repository::around(view.path());
    if says(&["source: not found", "[[: not found"]) {
        hints.push("That script ran in `sh`, which is not bash: write `.` for `source` and `[` for `[[`, or run it with `bash`.".into());
    } else if says(&["required file not found", "bad interpreter"]) {
        hints.push("The interpreter of that script or `.venv` is missing, or lies in a folder that the sandbox cannot see: the person can put that on the client's PATH, or add it to `sandbox.read` in the policy.".into());
    } else if says(&["../"]) && says(MISSING) {
        hints.push("A command sees a folder beside or above the workspace only if it is lent: the person can start `grantgate mcp --read DIR`.".into());
    } else if says(&[": not found", "command not found", "(os error 2)"]) {
        hints.push("If a program is installed but not found, the sandbox cannot see its folder: the person can put that on the client's PATH, or add it to `sandbox.read` in the policy.".into());
    }
    if says(&["not a git repository"]) && repository.is_some_and(|repository| repository.is_above(view)) {
        hints.push("A session with a higher label wrote to the repository, so it does not exist for this session's commands. Call git_status, which raises this session to that label, or ask the person to run `grantgate label clear` on its `.git`.".into());
    }
    let is_named = |mask: &&PathBuf| {
        !mask.ends_with(".git")
            && mask.file_name().is_some_and(|name| output.contains(&name.to_string_lossy().to_lowercase()))
    };
    // A test that lacks its file seldom names it.
    let is_test_data = |mask: &&PathBuf| {
        output.contains("test")
            && !mask.ends_with(".git")
            && mask.iter().any(|part| TEST_FOLDERS.iter().any(|name| part == *name))
    };
    let absent = || confined.masks.iter().filter(|mask| !confined.stand_ins.files.contains_key(*mask));
    if let Some(mask) = absent().find(is_named).or_else(|| absent().find(is_test_data)) {
        let touch = view.touch(mask, Access::Read);
        let (kind, advice) = if confined.stand_ins.hidden.contains(mask) {
            ("a binary, UTF-16 or very large file with a token or key", "If it is test data, the person can commit it")
        } else if gate::class_of(&view.policy, &touch) != Some(Class::R0) {
            ("protected", advice_for_protected(&view.policy, &touch))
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

fn for_copy_level(says: &impl Fn(&[&str]) -> bool) -> Option<String> {
    let mut limits: Vec<_> = COPY_LIMITS.iter().filter(|(signs, _)| says(signs)).map(|(_, limit)| *limit).collect();
    if says(&["broken pipe", "epipe"]) && says(&["udp", "dgram", "datagram"]) {
        limits.push("a UDP socket cannot use `send` or `write`, so use `sendto` or `sendmsg`");
    }
    (!limits.is_empty()).then(|| {
        format!(
            "The sandbox is at the copy level, where {}. `grantgate doctor` tells the person why, and how to get the \
             overlay level.",
            limits.join(". Also, ")
        )
    })
}

/// `fixtures` exempts only credentials, and only in a folder with a plain name.
fn advice_for_protected(policy: &Policy, touch: &Touch) -> &'static str {
    let mut rules = touch.names().flat_map(|name| policy.paths().matching(name));
    if !touch.aliases.is_empty() || rules.any(|rule| rule.on == On::Any && rule.class.is_some() && !rule.credential) {
        "No command is given it"
    } else if touch.path.contains('/') && !touch.path.starts_with('.') {
        "If it is test data, the person can list it under `fixtures` in the policy"
    } else {
        "If it is test data, the person can move it into a folder such as `tests`, and list it under `fixtures` in the policy"
    }
}

/// For a failed command: the stand-ins that it read, or whose placeholders it printed. In a job's view nobody can tell
/// who read a file, so there the output must name one of its variables, or tell of a login.
pub fn for_stand_ins(output: &str, read: &BTreeSet<PathBuf>, confined: &Confined) -> Vec<String> {
    let lowercase = output.to_lowercase();
    let is_about_login = LOGIN_FAILED.iter().any(|sign| lowercase.contains(sign));
    let mut hints = Vec::new();
    for (path, stand_in) in confined.stand_ins.files.iter().filter(|(_, stand_in)| !stand_in.placeholders.is_empty()) {
        let is_named = || stand_in.placeholders.iter().any(|(name, _)| output.contains(name));
        let is_suspect = confined.standing.is_some() && stand_in.dotenv.is_some() && (is_about_login || is_named());
        if hints.len() == MAX_FILES || !(is_suspect || read.contains(path) || stand_in.is_quoted_in(output.as_bytes()))
        {
            continue;
        }
        hints.push(match &stand_in.dotenv {
            Some(real) => for_dotenv(output, is_about_login, real, stand_in),
            None => format!(
                "The command got {} with a placeholder for its token or key, which may be why it failed. If that is \
                 test data, the person can commit the file.",
                shown(path)
            ),
        });
    }
    hints
}

fn for_dotenv(output: &str, is_about_login: bool, real: &Path, stand_in: &StandIn) -> String {
    // The variables that the output tells of come first. A failed login tells of none, so then those that hold one do:
    // a service's URL, and after it the passwords, some of which are for the app's own users.
    let mut variables: Vec<_> = stand_in.placeholders.iter().collect();
    variables.sort_by_cached_key(|(name, placeholder)| {
        let placeholder = String::from_utf8_lossy(placeholder);
        let is_url = is_about_login && placeholder.contains("://") && placeholder.contains('@');
        let is_password = is_about_login && name.to_lowercase().contains("pass");
        (!output.contains(&*placeholder), !output.contains(name), !is_url, !is_password)
    });
    let names: Vec<_> = variables.iter().take(MAX_VARIABLES).map(|(name, _)| name.as_str()).collect();
    let entry = serde_json::json!([format!("{}:{}", shown(real), names.first().copied().unwrap_or_default())]);
    format!(
        "The command got {} with placeholders for {}{}, which may be why it failed. If it needs a value that is only \
         for development, the person can activate a policy that names the variable, as in `development_values = {entry}`.",
        shown(real),
        names.join(", "),
        if variables.len() > names.len() { " and more" } else { "" },
    )
}
