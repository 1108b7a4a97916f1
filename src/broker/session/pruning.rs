//! Removes what sessions leave behind: the person's words, finished worktrees, and their own rows.
//! Nothing here lowers a label, frees a name that can be resumed, or touches the audit.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::{Removal, Session, Sessions};
use crate::call::{Code, Context, Label, Result, SessionId, Timestamp};
use crate::executor::Worktree;
use crate::ledger::{Filter, Table};
use crate::policy::{Limit, Policy};

const MAX_MESSAGES_BYTES: usize = 4 << 20;

/// A root session and all below it.
struct StoredFamily<'a> {
    root: &'a Session,
    members: Vec<&'a Session>,
    /// Whether the ledger has calls of theirs, which `explain`, `diff` and `undo` need the sessions for.
    has_calls: bool,
    idle: Duration,
}

impl StoredFamily<'_> {
    fn label(&self) -> Label {
        self.members.iter().fold(Label::default(), |label, member| label.join(&member.history.label))
    }

    fn has_worktree(&self) -> bool {
        self.root.checkout.is_some() && self.root.workspace.exists()
    }
}

impl Sessions {
    pub(in crate::broker) fn prune(&self, policy: &Policy) -> Result<()> {
        let sessions = self.all()?;
        let families = self.families(&sessions)?;
        // An undo needs the worktree for as long as the journal has the change.
        let worktree_age = policy.days(Limit::WorkspaceDays).max(policy.days(Limit::JournalDays));
        for family in families.iter().filter(|family| family.idle > worktree_age && family.has_worktree()) {
            if let Err(fault) = self.prune_worktree(family, policy) {
                tracing::warn!(code = ?fault.code, session = %family.root.id, "cannot prune a worktree");
            }
        }
        let session_age = policy.days(Limit::SessionDays);
        self.prune_rows(&families, session_age)?;
        let words = self.messages_folder()?;
        for entry in fs::read_dir(&words).into_iter().flatten().flatten() {
            let Ok(root) = entry.file_name().to_string_lossy().parse() else { continue };
            self.prune_messages(root, &entry.path(), session_age).or_fault(Code::Io, words.display())?;
        }
        Ok(())
    }

    fn families<'a>(&self, sessions: &'a [Session]) -> Result<Vec<StoredFamily<'a>>> {
        let now = Timestamp::now();
        let mut families = BTreeMap::new();
        // A root is older than its children, so it comes first.
        for session in sessions {
            let new = StoredFamily { root: session, members: Vec::new(), has_calls: false, idle: Duration::MAX };
            let family = families.entry(session.root).or_insert(new);
            let latest = self
                .ledger
                .read()
                .list(&Filter { session: Some(session.id), limit: Some(1), ..Filter::default() })?
                .pop();
            family.members.push(session);
            family.has_calls |= latest.is_some();
            family.idle = family.idle.min(now.since(latest.map_or(session.opened, |call| call.time)));
        }
        Ok(families.into_values().collect())
    }

    /// Removing a worktree frees its session's name, and a new session under that name would start with
    /// a lower label. So a named session keeps its worktree until it has ended.
    fn prune_worktree(&self, family: &StoredFamily, policy: &Policy) -> Result<()> {
        let root = family.root;
        let worktree = Worktree::around(&self.worktrees_folder()?, &root.workspace);
        let Some(worktree) = worktree.filter(|_| root.has_ended || root.name.is_none()) else { return Ok(()) };
        if worktree.holds_no_work(root.place(), policy)? && !self.with_root(root.id, |family| family.is_in_use()) {
            self.remove_worktree("pruning", root.id, &Removal { force: false })?;
        }
        Ok(())
    }

    /// A forked chat starts as high as any session in its workspace, so a family stays unless those that
    /// stay there are as high together.
    fn prune_rows(&self, families: &[StoredFamily], age: Duration) -> Result<()> {
        // A session with no name cannot be resumed, but its key works, and its latest calls may be in an archive.
        let since = SystemTime::now().checked_sub(age).unwrap_or(SystemTime::UNIX_EPOCH);
        let knows_recent_calls = !self.ledger.read().has_archived_since(since.into())?;
        let is_over = |family: &&StoredFamily| {
            let is_finished = family.root.has_ended || (family.root.name.is_none() && knows_recent_calls);
            is_finished && family.idle > age && !family.has_calls && !family.has_worktree()
        };
        let (over, staying): (Vec<_>, Vec<_>) = families.iter().partition(is_over);
        let mut kept: HashMap<&PathBuf, Label> = HashMap::new();
        for family in staying {
            let label = kept.entry(family.root.place()).or_default();
            *label = label.join(&family.label());
        }
        for family in over.into_iter().rev() {
            let label = kept.entry(family.root.place()).or_default();
            if family.label().flows_to(label) {
                self.remove_rows(family)?;
            } else {
                *label = label.join(&family.label());
            }
        }
        Ok(())
    }

    fn remove_rows(&self, stored: &StoredFamily) -> Result<()> {
        // A later session may have one of the names by now, and may not be on disk yet.
        let _opening = (self.opening_worktree.lock(), self.opening.lock());
        self.commit()?;
        self.with_root(stored.root.id, |family| -> Result<()> {
            if family.is_in_use() {
                return Ok(());
            }
            for member in &stored.members {
                if let Some(key) = member.name_key()
                    && self.ledger.read().get(Table::SessionName, key)? == Some(member.id)
                {
                    self.ledger.write().remove(Table::SessionName, key);
                }
                self.ledger.write().remove(Table::Session, member.id);
            }
            Ok(())
        })?;
        self.commit()
    }

    /// Without its words a session only asks more often. A session is in memory before its file is
    /// appended to, so the file of one that is not can be replaced.
    fn prune_messages(&self, root: SessionId, file: &Path, age: Duration) -> io::Result<()> {
        let before = file.metadata()?;
        let modified = before.modified()?;
        let mut shorter = None;
        if modified.elapsed().unwrap_or_default() <= age {
            if before.len() <= MAX_MESSAGES_BYTES as u64 {
                return Ok(());
            }
            let mut latest = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
            latest.write_all(latest_lines(&fs::read(file)?))?;
            latest.as_file().set_modified(modified)?;
            latest.as_file().sync_all()?;
            shorter = Some(latest);
        }
        self.with_root(root, |family| {
            if family.is_in_use() || file.metadata()?.len() != before.len() {
                return Ok(());
            }
            match shorter {
                Some(latest) => Ok(latest.persist(file).map(drop)?),
                None => fs::remove_file(file),
            }
        })
    }
}

/// Whole lines only, since the end of an address can be another address.
fn latest_lines(words: &[u8]) -> &[u8] {
    let tail = words.get(words.len().saturating_sub(MAX_MESSAGES_BYTES)..).unwrap_or_default();
    memchr::memchr(b'\n', tail).and_then(|start| tail.get(start..)).unwrap_or_default()
}
