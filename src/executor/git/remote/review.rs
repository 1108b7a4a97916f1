//! A run of commits, and how it is shown to the person who decides on it.

use crate::call::{Format, Preview, Result, count, secret};
use crate::executor::secrets::Detector;
use crate::executor::workspace::{Git, Repository, View, is_dotenv, lines};

const MAX_LISTED: usize = 1000;
/// Beyond this, files are only named.
const MAX_DIFF_BYTES: usize = 32 << 20;

/// The commits that one has and others lack.
pub struct Range {
    pub repository: Repository,
    tip: String,
    without: String,
    /// Newest first.
    pub commits: Vec<String>,
}

impl Range {
    /// `without` is a commit, or an option of `git rev-list` that names some.
    pub fn new(repository: &Repository, tip: &str, without: &str) -> Result<Self> {
        let mut range =
            Self { repository: repository.clone(), tip: tip.into(), without: without.into(), commits: Vec::new() };
        range.commits = range.rev_list(&[]).text()?.lines().map(String::from).collect();
        Ok(range)
    }

    pub(super) fn rev_list(&self, options: &[&str]) -> Git {
        self.repository.git([&["rev-list"], options, &[&self.tip, "--not", &self.without, "--"]].concat())
    }

    /// One line for each commit.
    pub fn list(&self) -> String {
        let options = ["--no-commit-header", "--format=%h %s (%an)", &format!("--max-count={MAX_LISTED}")];
        self.rev_list(&options).text().unwrap_or_else(|fault| fault.message) + &self.left_out()
    }

    /// Adds the commits, and each one's message and changes.
    pub fn describe(&self, preview: Preview, view: &View, detector: &Detector) -> Preview {
        let show = [
            "diff-tree",
            "--stdin",
            "--root",
            "--always",
            "--cc",
            "-M",
            "--irreversible-delete",
            "--no-ext-diff",
            "--no-textconv",
            "--text",
        ];
        let git = self.repository.git(show.iter().chain(&["--format=# commit %H%n%w(0,4,4)%B"]));
        // With no index there is no `.gitattributes`, in which an agent could call any file binary.
        let git = git.env("GIT_INDEX_FILE", self.repository.folder.join("no-index"));
        let diff = git.input(lines(self.commits.iter().take(MAX_LISTED))).text().unwrap_or_else(|fault| fault.message);
        let body = without_old_credentials(&diff, view, detector) + &self.left_out();
        preview.with("Commits", Format::Text, self.list()).with("Changes", Format::Diff, body)
    }

    fn left_out(&self) -> String {
        match self.commits.len().saturating_sub(MAX_LISTED) {
            0 => String::new(),
            more => format!("\n# not shown: {}", count(more, "older commit")),
        }
    }
}

/// A diff also shows lines that were there before, which may hold a credential. New lines show,
/// except those of a dotenv file.
fn without_old_credentials(diff: &str, view: &View, detector: &Detector) -> String {
    let (mut out, mut rest) = (String::new(), diff.split_inclusive('\n').peekable());
    let (mut is_settings, mut is_withheld) = (false, false);
    while let Some(line) = rest.next() {
        if line.starts_with("diff ") {
            (is_settings, is_withheld) = (false, false);
        } else if let Some(path) = line.strip_prefix("--- ").or_else(|| line.strip_prefix("+++ ")) {
            let path = path.trim().trim_matches('"').split_once('/').map_or("", |(_, path)| path);
            is_settings |= view.policy.paths().asks_contents(path);
            is_withheld |= is_dotenv(&view.policy, path);
        }
        let Some((fence, ranges)) = line.split_once(' ').filter(|_| line.starts_with("@@")) else {
            if !["index ", "--- ", "+++ ", "\n"].iter().any(|noise| line.starts_with(noise)) {
                out += line;
            }
            continue;
        };
        // Git ends a hunk's header with a line of the file.
        out += &format!("{fence} {}{fence}\n", ranges.split('@').next().unwrap_or_default());
        let hunk: Vec<_> =
            std::iter::from_fn(|| rest.next_if(|line| line.starts_with([' ', '+', '-', '\\']))).collect();
        let is_new = |line: &&str| line.bytes().take(fence.len() - 1).all(|mark| mark == b'+');
        let old: String = hunk.iter().copied().filter(|line| !is_new(line)).collect();
        let (hunk, has_binary) = without_binary(hunk);
        if has_binary {
            out += "# lines of binary data are not shown\n";
        }
        if out.len() + hunk.iter().map(|line| line.len()).sum::<usize>() > MAX_DIFF_BYTES {
            out += &format!("# {} are not shown, since the diff is over 32 MiB\n", count(hunk.len(), "line"));
        } else if is_withheld {
            out += "# the lines of a dotenv file are not shown\n";
        } else if detector.find(old.as_bytes()).is_some() || (is_settings && secret::in_settings(old.as_bytes())) {
            out += "# the earlier lines hold a credential, and are not shown\n";
            out.extend(hunk.into_iter().filter(is_new));
        } else {
            out.extend(hunk);
        }
    }
    out
}

/// Text among binary data still runs as a script, so every line that can be read stays.
fn without_binary(mut lines: Vec<&str>) -> (Vec<&str>, bool) {
    let (has_nul, before) = (lines.iter().any(|line| line.contains('\0')), lines.len());
    lines.retain(|line| !has_nul || line.matches(['\0', '\u{FFFD}']).count() * 4 <= line.chars().count());
    let is_cut = lines.len() < before;
    (lines, is_cut)
}
