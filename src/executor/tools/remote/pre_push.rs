//! The user's `pre-push` hook. It runs a project's code, so it runs in the sandbox, before the push.

use nix::unistd::{AccessFlags, access};

use super::conclude;
use crate::call::{Code, Fault, Result};
use crate::executor::git::{Draft, Remote};
use crate::executor::sandbox::Program;
use crate::executor::tools::done::Done;
use crate::executor::tools::git::{has_succeeded, shadow_of};
use crate::executor::tools::run::Run;
use crate::executor::workspace::View;

/// `git hook run` also runs the hooks in the configuration, but can give a hook its input only from
/// version 2.40. An older git has only the file.
const SCRIPT: &str = r#"cd "./$(git rev-parse --show-cdup)" || exit
input=$4/pre-push.in
printf '%s\n' "$3" > "$input" || exit
case $(git hook -h 2>&1) in
    *--to-stdin*) exec git hook run --ignore-missing --to-stdin="$input" pre-push -- "$1" "$2" 2>&1 ;;
esac
hook=$(git rev-parse --git-path hooks/pre-push) || exit
[ ! -x "$hook" ] || "$hook" "$1" "$2" < "$input" 2>&1"#;

/// The failed call, if the hook refuses. `update` is the line that git would give it.
pub fn objection(remote: &Remote, update: &str, view: &View, run: &Run) -> Result<Option<Done>> {
    let has_file = access(&remote.config.hooks(&remote.repository).join("pre-push"), AccessFlags::X_OK).is_ok();
    if !has_file && !remote.config.has_hook_for("pre-push") {
        return Ok(None);
    }
    let mut confined = run.confine(view)?;
    let draft = Draft::new(&*shadow_of(&confined)?, &remote.config, &confined.view, run.sandbox().scratch()?)?;
    confined.draft = Some(draft.folder());
    let argv = ["sh", "-c", SCRIPT, "git", &remote.name, &remote.address(), update, &draft.path().to_string_lossy()];
    let ran =
        run.execute(&confined, Program { writable: vec![draft.path().into()], ..Program::new(&view.policy, argv) })?;
    let refusal =
        Fault::new(Code::GitFailed, "nothing was pushed: the pre-push hook failed. Mend what `messages` tells of");
    Ok((!has_succeeded(&ran)?).then(|| conclude(Err(refusal), &(ran.stdout.text() + &ran.stderr.text()))))
}
