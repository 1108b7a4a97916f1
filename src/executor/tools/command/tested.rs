//! `tests passed`, for an exact tree: the one that git would commit from the files as they stand.

use super::report::CommandReport;
use crate::call::{Code, Fault, Result};
use crate::executor::sandbox::{Exit, Program};
use crate::executor::tools::run::Run;
use crate::executor::view::Confined;
use crate::executor::workspace::View;

/// Hashing the files runs the repository's filters, so it happens in the sandbox, into a throw-away
/// index and store.
const SCRIPT: &str = r#"set -e
index=$(git rev-parse --git-path index)
[ ! -e "$index" ] || cp -p "$index" "$TMPDIR/index"
mkdir -p "$TMPDIR/objects/info"
echo "$1/objects" > "$TMPDIR/objects/info/alternates"
export GIT_INDEX_FILE="$TMPDIR/index" GIT_OBJECT_DIRECTORY="$TMPDIR/objects"
git -c core.looseCompression=0 add --all .
exec git write-tree --missing-ok"#;

pub fn tree(confined: &Confined, run: &Run) -> Result<String> {
    let shadow =
        confined.shadow().ok_or_else(|| Fault::new(Code::GitFailed, "the workspace is not in a git repository"))?;
    let ran = run.execute(
        confined,
        Program::new(&confined.view.policy, ["sh", "-c", SCRIPT, "sh", &shadow.folder().to_string_lossy()]),
    )?;
    match ran.exit {
        Exit::Exited(0) => Ok(ran.stdout.text().trim().into()),
        _ => Err(Fault::new(Code::GitFailed, format!("git could not hash the files ({})", ran.stderr.text().trim()))),
    }
}

/// Records the tree that was tested, if the workspace has that very tree now.
pub fn record(before: Result<String>, report: &mut CommandReport, run: &Run, view: &View) {
    let confirmed = before.and_then(|before| {
        if before == tree(&run.confine(view)?, run)? {
            Ok(before)
        } else {
            Err(Fault::new(Code::Clash, "files changed while the tests ran, so run them again"))
        }
    });
    match confirmed {
        Ok(tree) => report.done.outcome.tested = Some(tree),
        Err(fault) => report.notes.push(format!("`tests passed` is not recorded: {fault}.")),
    }
}
