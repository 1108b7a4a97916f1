//! The `glob` argument. One with a `/` is matched against a path, and any other against a name.
//! One with no wildcard also matches all that is in a folder that it names.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use crate::call::{Code, Fault, Result};
use crate::executor::workspace::View;

const MAX_BYTES: usize = 1024;
const WILDCARDS: [char; 5] = ['*', '?', '[', '{', '\\'];

pub(super) struct Glob {
    matcher: GlobSet,
    is_for_paths: bool,
    has_wildcard: bool,
    /// Its first parts, up to one with a wildcard.
    literal_start: PathBuf,
    /// How many parts each match has, if that is fixed.
    depth: Option<usize>,
}

impl Glob {
    /// `view` is of the folder that is walked.
    pub fn new(written: &str, view: &View) -> Result<Self> {
        let invalid = |why: String| Fault::new(Code::InvalidArguments, format!("glob: {why}"));
        if written.len() > MAX_BYTES || written.starts_with('!') {
            return Err(invalid("it is at most 1,024 bytes, and cannot be negated with `!`".into()));
        }
        if written.ends_with('/') {
            return Err(invalid("it cannot end in `/`. For all that is in a folder, add `**`".into()));
        }
        let leads_out = written.starts_with("../") || view.lent_folder_of(written.as_ref()).is_some();
        let text = match Path::new(written).strip_prefix(view.path()) {
            Ok(inside) => view.named(inside).to_string_lossy().into_owned(),
            Err(_) if leads_out && !view.is_lent() => {
                return Err(invalid(
                    "it is matched below `path`, so give a folder outside the workspace as `path`".into(),
                ));
            }
            Err(_) => written.trim_start_matches("./").trim_start_matches('/').into(),
        };
        // `compile_matcher` panics on a glob that is too big for the regex engine; a set does not.
        let matcher = GlobBuilder::new(&text).literal_separator(true).build().and_then(|glob| GlobSet::new([glob]));
        let has_wildcard = text.contains(WILDCARDS);
        let is_literal = |part: &&std::ffi::OsStr| !part.to_string_lossy().contains(WILDCARDS);
        let has_fixed_depth = has_wildcard && !text.contains("**") && !text.contains(['{', '[']);
        Ok(Self {
            matcher: matcher.map_err(|error| invalid(error.kind().to_string()))?,
            is_for_paths: written.contains('/'),
            has_wildcard,
            literal_start: Path::new(&text).iter().take_while(is_literal).collect(),
            depth: has_fixed_depth.then(|| Path::new(&text).iter().count()),
        })
    }

    /// `name` is the path as the agent would write it, and `below_top` the same from the top of the walk.
    pub fn matches(&self, name: &Path, below_top: &Path) -> bool {
        match (self.is_for_paths, self.has_wildcard) {
            (true, true) => self.matcher.is_match(name) || self.matcher.is_match(below_top),
            (true, false) => name.starts_with(&self.literal_start) || below_top.starts_with(&self.literal_start),
            (false, true) => name.file_name().is_some_and(|name| self.matcher.is_match(name)),
            (false, false) => below_top.iter().any(|part| part == self.literal_start),
        }
    }

    /// False only if nothing in this folder can match.
    pub fn may_match_below(&self, name: &Path, below_top: &Path) -> bool {
        let may_hold = |folder: &Path| {
            let is_on_the_way = folder.starts_with(&self.literal_start) || self.literal_start.starts_with(folder);
            is_on_the_way && self.depth.is_none_or(|depth| folder.iter().count() < depth)
        };
        !self.is_for_paths || may_hold(name) || may_hold(below_top)
    }
}
