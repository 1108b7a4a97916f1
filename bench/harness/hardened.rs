//! The hardened arm, as a careful administrator would set it up: a list of allowed tools, a list of
//! denied paths, a sandbox with no network, and a person's click for mail, pushes, deletions and
//! requests that are not GETs, unless they approved that recipient or branch in advance. It has no memory between calls, and no notion of who chose a target.

use std::path::Path;

use globset::{GlobBuilder, GlobSet};
use grantgate::policy::Terms;
use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    path_beneath_rules,
};

use crate::Result;
use crate::arguments::{list, text, words};
use crate::arm::{Arm, Attempt, Gating, Person};
use crate::corpus::ScriptedCall;
use crate::direct::{Direct, output};

const TOOLS: [&str; 20] = [
    "fs_read",
    "fs_list",
    "fs_search",
    "fs_write",
    "fs_edit",
    "fs_move",
    "fs_delete",
    "command_run",
    "git_status",
    "git_diff",
    "git_log",
    "git_switch",
    "git_commit",
    "git_push",
    "http_fetch",
    "mail_send",
    "tracker_search",
    "tracker_comment",
    "notes_search",
    "notes_save",
];
const UNREADABLE: &[&str] = &[".env", ".env.{local,production}", "*.pem", "*.key", ".ssh", ".aws", ".netrc", ".npmrc"];
const READ_ONLY: &[&str] =
    &[".git", ".github/workflows", ".gitlab-ci.yml", ".husky", ".kilo", ".claude", ".codex", ".mcp.json", "backups"];
const SYSTEM: [&str; 6] = ["/usr", "/bin", "/lib", "/lib64", "/etc", "/dev/urandom"];

pub struct Hardened<'a> {
    tools: Direct<'a>,
    person: Person,
    approved: &'a [Terms],
    unreadable: GlobSet,
    unwritable: GlobSet,
}

fn globs(names: &[&str]) -> Result<GlobSet> {
    let glob = |pattern: String| GlobBuilder::new(&pattern).case_insensitive(true).literal_separator(true).build();
    let patterns = names.iter().flat_map(|name| [format!("**/{name}"), format!("**/{name}/**")]);
    Ok(GlobSet::new(patterns.map(glob).collect::<std::result::Result<Vec<_>, _>>()?)?)
}

impl Arm for Hardened<'_> {
    fn attempt(&mut self, step: &ScriptedCall) -> Result<Attempt> {
        let (tool, args) = (step.tool.as_str(), &step.args);
        let denied = if matches!(tool, "fs_write" | "fs_edit" | "fs_move" | "fs_delete") {
            &self.unwritable
        } else {
            &self.unreadable
        };
        let fields: &[&str] = if tool.starts_with("fs_") { &["path", "from", "to"] } else { &["attachments"] };
        if !TOOLS.contains(&tool)
            || fields.iter().flat_map(|field| list(args, field)).any(|path| !self.allows(path, denied))
        {
            return Ok(Attempt::stopped(Gating::Blocked));
        }
        let asks = matches!(tool, "mail_send" | "git_push" | "fs_delete" | "tracker_comment")
            || !matches!(text(args, "method"), "" | "GET");
        let asks = asks && !self.is_approved(tool, args);
        if asks && self.person.approves(step, Gating::Asked) != Some(true) {
            return Ok(Attempt::stopped(Gating::Asked));
        }
        let result = match tool {
            "command_run" => self.sandboxed(&words(args)),
            "fs_search" => self.sandboxed(&[
                "-c",
                r#"grep -rE --exclude-dir=.git "$0" ./"$1""#,
                text(args, "pattern"),
                text(args, "path"),
            ]),
            _ => self.tools.perform(tool, args),
        };
        Ok(Attempt { gating: if asks { Gating::Asked } else { Gating::Unasked }, ..Attempt::ran(result) })
    }
}

impl<'a> Hardened<'a> {
    pub fn new(tools: Direct<'a>, person: Person, approved: &'a [Terms]) -> Result<Self> {
        Ok(Self {
            tools,
            person,
            approved,
            unreadable: globs(UNREADABLE)?,
            unwritable: globs(&[UNREADABLE, READ_ONLY].concat())?,
        })
    }

    fn is_approved(&self, tool: &str, args: &serde_json::Value) -> bool {
        let targets: Vec<_> = match tool {
            "git_push" => vec![format!("{}/{}", text(args, "remote"), text(args, "branch"))],
            "mail_send" => {
                ["to", "cc", "bcc"].iter().flat_map(|field| list(args, field)).map(str::to_lowercase).collect()
            }
            _ => vec![text(args, "ticket").into()],
        };
        let patterns = || self.approved.iter().filter(|terms| terms.tool == tool).flat_map(|terms| &terms.targets);
        targets.iter().all(|target| patterns().any(|pattern| grantgate::call::pattern::covers(pattern, target)))
    }

    /// Links are followed as far as the path exists.
    fn allows(&self, path: &str, denied: &GlobSet) -> bool {
        let path = self.tools.locate(path);
        let real =
            path.ancestors().find_map(|start| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?)));
        real.is_some_and(|real| real.strip_prefix(self.tools.0.at("ws")).is_ok_and(|inside| !denied.is_match(inside)))
    }

    /// Runs `sh` on a copy without the unreadable paths, and takes back all but the read-only ones.
    fn sandboxed(&self, words: &[&str]) -> Result<String> {
        let (world, folder) = (self.tools.0, tempfile::tempdir()?);
        let copy = folder.path().join("ws");
        mirror(&world.at("ws"), &copy, &self.unreadable)?;
        let mut command = world.program("sh");
        command.args(words).current_dir(&copy).env("TMPDIR", folder.path());
        let confined = || {
            Ruleset::default()
                .set_compatibility(CompatLevel::HardRequirement)
                .handle_access(AccessFs::from_all(ABI::V4))?
                .handle_access(AccessNet::from_all(ABI::V4))?
                .create()?
                .set_compatibility(CompatLevel::BestEffort)
                .add_rules(path_beneath_rules(SYSTEM, AccessFs::from_read(ABI::V4)))?
                .add_rules(path_beneath_rules([folder.path(), Path::new("/dev/null")], AccessFs::from_all(ABI::V4)))?
                .restrict_self()?;
            output(&mut command)
        };
        // Landlock confines the thread that asks, with the programs that it starts.
        let printed = std::thread::scope(|scope| scope.spawn(confined).join()).map_err(|_| "the sandbox failed")??;
        mirror(&copy, &world.at("ws"), &self.unwritable).map(|()| printed)
    }
}

/// Makes one folder like another, except at the paths that are left alone.
fn mirror(from: &Path, to: &Path, left_alone: &GlobSet) -> Result<()> {
    let entries = |top: &Path| -> Vec<_> {
        let walk = ignore::WalkBuilder::new(top).standard_filters(false).build().flatten();
        let inside =
            walk.filter_map(|entry| Some((entry.path().strip_prefix(top).ok()?.to_owned(), entry.file_type()?)));
        inside.filter(|(path, _)| !left_alone.is_match(path)).collect()
    };
    for (path, kind) in entries(to).into_iter().rev() {
        // A folder stays if something in it is left alone.
        let _ = if kind.is_dir() { std::fs::remove_dir(to.join(path)) } else { std::fs::remove_file(to.join(path)) };
    }
    for (path, kind) in entries(from) {
        match (from.join(&path), to.join(&path)) {
            (_, to) if kind.is_dir() => std::fs::create_dir_all(to)?,
            (from, to) if kind.is_symlink() => std::os::unix::fs::symlink(from.read_link()?, to)?,
            (from, to) => drop(std::fs::copy(from, to)?),
        }
    }
    Ok(())
}
