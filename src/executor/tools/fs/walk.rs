//! The walk that `fs_list` and `fs_search` share: it respects ignore files and follows no link.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobMatcher};
use ignore::{DirEntry, WalkBuilder, WalkState};

use crate::call::{Cancel, Code, Context, Facts, Fault, Result};
use crate::executor::tools::scope::Scope;
use crate::executor::workspace::{View, io_fault};
use crate::gate;

pub(super) struct Walk {
    pub view: View,
    pub top: PathBuf,
    /// The glob, and whether it is matched against the whole path or the name alone.
    glob: Option<(GlobMatcher, bool)>,
}

impl Walk {
    pub fn new(scope: &Scope, top: PathBuf, glob: Option<&str>, facts: &Facts) -> Result<Self> {
        let compile = |glob: &str| {
            let inside = Path::new(glob).strip_prefix(scope.view.path()).ok().and_then(Path::to_str).unwrap_or(glob);
            let built = GlobBuilder::new(inside.trim_start_matches("./").trim_start_matches('/'))
                .literal_separator(true)
                .build();
            let built = built.map_err(|error| error.kind().clone()).or_fault(Code::InvalidArguments, "glob")?;
            // `compile_matcher` panics on a glob that is too big for the regex engine; a set does not.
            globset::GlobSet::new([&built])
                .map_err(|error| error.kind().clone())
                .or_fault(Code::InvalidArguments, "glob")?;
            Ok::<_, Fault>((built.compile_matcher(), glob.contains('/')))
        };
        if glob.is_some_and(|glob| glob.len() > 1024 || glob.starts_with('!')) {
            return Err(Fault::new(
                Code::InvalidArguments,
                "a glob is at most 1,024 bytes, and cannot be negated with `!`",
            ));
        }
        let glob = glob.filter(|glob| !glob.is_empty()).map(compile).transpose()?;
        scope.view.open_file(&top).map_err(io_fault(&top))?;
        // Naming a labelled path raises the session, so the walk sees what the session then may.
        let mut view = scope.view.clone();
        view.clearance.label = facts
            .touches
            .iter()
            .fold(view.clearance.label, |label, touch| label.join(&gate::label_of(&view.policy, touch)));
        Ok(Self { view, top, glob })
    }

    pub fn has_glob(&self) -> bool {
        self.glob.is_some()
    }

    /// Calls a visitor with each real path that the glob admits. Each thread makes its own.
    pub fn visit<V>(&self, depth: Option<usize>, cancel: &Cancel, visitor: impl Fn() -> V) -> Result<()>
    where
        V: FnMut(&Path, &DirEntry) + Send,
    {
        let root = self.view.path();
        let mut builder = WalkBuilder::new(root.join(&self.top));
        builder.hidden(false).require_git(false).max_depth(depth).filter_entry(|entry| entry.file_name() != ".git");
        if self.view.has_hidden_ignore_rules() {
            builder.git_ignore(false).ignore(false);
        }
        let each = |visit: &mut V, entry: Result<DirEntry, ignore::Error>| {
            // An entry that vanished or cannot be read is not part of the answer.
            if let Ok(entry) = entry
                && let Ok(real) = entry.path().strip_prefix(root)
                && self.admits(real)
            {
                visit(real, &entry);
            }
            if cancel.is_set() { WalkState::Quit } else { WalkState::Continue }
        };
        if depth.is_some() {
            let mut visit = visitor();
            builder.build().all(|entry| each(&mut visit, entry) == WalkState::Continue);
        } else {
            builder.build_parallel().run(|| {
                let mut visit = visitor();
                Box::new(move |entry| each(&mut visit, entry))
            });
        }
        if cancel.is_set() { Err(Fault::new(Code::Cancelled, "the call was cancelled")) } else { Ok(()) }
    }

    fn admits(&self, real: &Path) -> bool {
        match &self.glob {
            None => true,
            Some((glob, false)) => real.file_name().is_some_and(|name| glob.is_match(name)),
            Some((glob, true)) => {
                glob.is_match(real) || real.strip_prefix(&self.top).is_ok_and(|rest| glob.is_match(rest))
            }
        }
    }
}
