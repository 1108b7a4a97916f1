//! `tests passed`, for an exact tree: the one that git would commit from the files as they stand.

use crate::call::{Cancel, Code, Fault, Result};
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

pub fn tree(confined: &Confined, cancel: &Cancel) -> Result<String> {
    let shadow =
        confined.shadow().ok_or_else(|| Fault::new(Code::GitFailed, "the workspace is not in a git repository"))?;
    let ran = confined.run(
        Program::new(&confined.view.policy, ["sh", "-c", SCRIPT, "sh", &shadow.folder().to_string_lossy()]),
        cancel,
    )?;
    match ran.exit {
        Exit::Exited(0) => Ok(ran.stdout.text().trim().into()),
        _ => Err(Fault::new(Code::GitFailed, format!("git could not hash the files ({})", ran.stderr.text().trim()))),
    }
}

/// The tree that was tested, if it was the same before the tests and after them.
pub fn confirm(before: Result<String>, run: &Run, view: &View) -> Result<String> {
    let before = before?;
    if before == tree(&run.confine(view)?, run.cancel)? {
        Ok(before)
    } else {
        Err(Fault::new(Code::Clash, "files changed while the tests ran, so run them again"))
    }
}
