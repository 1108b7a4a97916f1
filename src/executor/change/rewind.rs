//! Builds the one transaction that takes back a series of journalled ones. It runs them backwards on a
//! model of the workspace, so nothing changes unless all of them can be taken back.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::git::GitModel;
use super::merge::without_edit;
use super::node::MAX_PACKED_BYTES;
use super::pack::Saved;
use super::transaction::clash;
use super::{Blob, Journal, Node, Step, Transaction};
use crate::call::{Code, Digest, Fault, ProposalId, Result};
use crate::executor::workspace::{View, io_fault, joined, shown};

/// A journal entry, and the call that a person knows it by.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TakenBack {
    pub entry: ProposalId,
    pub call: ProposalId,
}

/// What becomes of a file that someone has changed since the call.
#[derive(Clone, Copy, PartialEq)]
pub enum Conflicts {
    Refuse,
    /// Their edit is kept, unless it meets the call's own.
    Merge,
}

pub struct Rewound {
    pub transaction: Transaction,
    /// What stays as it is, and why.
    pub notes: Vec<String>,
}

struct Model<'a> {
    view: &'a View,
    conflicts: Conflicts,
    /// For each path that has been looked at: what stands there, and what is to.
    paths: BTreeMap<PathBuf, (Node, Node)>,
    /// Holds the contents, times and build folders of the result.
    result: Transaction,
    /// The folders in which dependencies or caches changed. The journal keeps neither.
    exempt: BTreeSet<PathBuf>,
    /// For contents that the journal lacks, the call that replaced them.
    lost: HashMap<Digest, ProposalId>,
    notes: Vec<String>,
}

impl Journal {
    /// The entries come newest first.
    pub fn rewind(&self, view: &View, entries: &[TakenBack], conflicts: Conflicts) -> Result<Rewound> {
        let mut model = Model {
            view,
            conflicts,
            paths: BTreeMap::new(),
            result: Transaction::default(),
            exempt: BTreeSet::new(),
            lost: HashMap::new(),
            notes: Vec::new(),
        };
        let mut git = GitModel::new(view);
        for &TakenBack { entry, call } in entries {
            let refuse = |why: &str| Fault::new(Code::NotUndoable, format!("{call} cannot be taken back: {why}"));
            let mut saved = self.load(entry)?.ok_or_else(|| refuse("it has left the journal"))?;
            if !saved.is_in(view.path(), Some(view.id())) {
                let place = saved.root.display();
                model.notes.push(format!(
                    "{call} changed {place}, which is not rewound: `grantgate undo {call}` takes it back."
                ));
                continue;
            }
            if let Some(change) = saved.transaction.git.take() {
                git.take_back(change)
                    .map_err(|fault| Fault::new(fault.code, format!("{call} cannot be taken back: {fault}")))?;
            }
            model.take_back(saved, call, entries.len() == 1)?;
        }
        let mut rewound = model.finish()?;
        let calls =
            [entries.last(), entries.first()].map(|end| end.map(|end| end.call.to_string()).unwrap_or_default());
        let title =
            if entries.len() == 1 { format!("undo {}", calls[0]) } else { format!("rewind {}", calls.join(" to ")) };
        rewound.transaction.git = git.finish(title)?;
        Ok(rewound)
    }
}

impl Model<'_> {
    fn take_back(&mut self, saved: Saved, call: ProposalId, is_only: bool) -> Result<()> {
        let Saved { transaction, old_times, .. } = saved;
        for (digest, blob) in &transaction.blobs {
            // The journal drops large files before their entries.
            if !matches!(blob, Blob::Stored { file, .. } if !file.exists()) {
                self.result.blobs.insert(*digest, blob.clone());
            }
        }
        for path in transaction.discards.iter().chain(&transaction.installs) {
            self.exempt.insert(transaction.build_folder_of(path).unwrap_or(path).into());
        }
        let moved = self.move_back_edited(&transaction)?;
        for step in transaction.steps.iter().rev().filter(|step| !moved.contains(step.path())) {
            match step {
                Step::Replace { path, before, after } => {
                    if let Some(digest) = before.contents().filter(|digest| !self.result.blobs.contains_key(digest)) {
                        self.lost.insert(digest, call);
                    }
                    let folder = transaction.build_folder_of(path);
                    self.result.build_folders.extend(folder.map(Path::to_owned));
                    // Output gets its old time back, so that it is not taken for a build of today's source.
                    if self.replace(path, before, after, call, folder.is_some())? {
                        self.result.times.extend(old_times.get(path).map(|time| (path.clone(), *time)));
                    }
                }
                // A folder that is as the one call left it goes back whole, and is not copied.
                Step::Rename { from, to, .. }
                    if is_only && self.has_folder(from) && step.inverse().can_run(self.view)? =>
                {
                    self.result.steps.push(step.inverse());
                    self.paths.insert(to.clone(), (Node::Absent, Node::Absent));
                }
                Step::Rename { from, to, .. } => self.rename(to, from, call)?,
            }
        }
        Ok(())
    }

    /// A command's `mv` is journalled as a deletion and a new file. If someone has edited the new file since,
    /// their version goes back to the old name. Gives the paths that are settled this way.
    fn move_back_edited<'t>(&mut self, transaction: &'t Transaction) -> Result<BTreeSet<&'t Path>> {
        let mut moved = BTreeSet::new();
        if self.conflicts == Conflicts::Refuse {
            return Ok(moved);
        }
        let mut ends: HashMap<Digest, (Vec<&Path>, Vec<&Path>)> = HashMap::new();
        for step in transaction.source_steps() {
            match step {
                Step::Replace { path, before: Node::File { digest, .. }, after: Node::Absent } => {
                    ends.entry(*digest).or_default().0.push(path)
                }
                Step::Replace { path, before: Node::Absent, after: Node::File { digest, .. } } => {
                    ends.entry(*digest).or_default().1.push(path)
                }
                _ => {}
            }
        }
        for (digest, (sources, destinations)) in ends {
            // With several equal files, nothing tells which went where.
            let (&[from], &[to]) = (sources.as_slice(), destinations.as_slice()) else { continue };
            let now = self.at(to)?;
            if now.contents().is_some_and(|now| now != digest) && self.at(from)? == Node::Absent {
                self.set(from, now)?;
                self.set(to, Node::Absent)?;
                moved.extend([from, to]);
            }
        }
        Ok(moved)
    }

    fn has_folder(&self, path: &Path) -> bool {
        path.parent().is_some_and(|folder| self.view.is_folder(folder))
    }

    fn at(&mut self, path: &Path) -> Result<Node> {
        if let Some((_, wanted)) = self.paths.get(path) {
            return Ok(wanted.clone());
        }
        let real = self.view.node(path)?;
        if let Node::File { digest, .. } = real {
            self.result.blobs.entry(digest).or_insert_with(|| Blob::Current(path.into()));
        }
        self.paths.insert(path.into(), (real.clone(), real.clone()));
        Ok(real)
    }

    fn set(&mut self, path: &Path, node: Node) -> Result<()> {
        self.at(path)?;
        self.paths.entry(path.into()).and_modify(|(_, wanted)| *wanted = node);
        Ok(())
    }

    /// The paths in a folder of the model.
    fn children(&mut self, folder: &Path) -> Result<Vec<PathBuf>> {
        if self.view.is_folder(folder) {
            for child in self.view.children(folder).map_err(io_fault(folder))? {
                self.at(&child)?;
            }
        }
        let below = self.paths.range(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
        let present = below.filter(|(path, (_, wanted))| path.parent() == Some(folder) && *wanted != Node::Absent);
        Ok(present.map(|(path, _)| path.clone()).collect())
    }

    /// Says whether the path gets back what it had before the call.
    fn replace(&mut self, path: &Path, before: &Node, after: &Node, call: ProposalId, is_built: bool) -> Result<bool> {
        let now = self.at(path)?;
        let conflict = |what: &str| conflict(call, &format!("{} {what}", shown(path)));
        let wanted = match (before, after, &now) {
            _ if now == *before => return Ok(false),
            // What someone has put in a folder since stays, and so does the folder.
            (Node::Absent, Node::Folder { .. }, Node::Folder { .. }) if !self.children(path)?.is_empty() => {
                return Ok(false);
            }
            (Node::File { .. } | Node::Link { .. }, _, Node::Folder { .. }) if !self.children(path)?.is_empty() => {
                return Err(conflict("is a folder that holds other files now"));
            }
            (Node::Folder { .. }, _, Node::Folder { .. }) if now != *after => return Ok(false),
            (_, Node::Folder { .. }, Node::Folder { .. }) => before.clone(),
            _ if now == *after => before.clone(),
            // It has been built again, or cleaned.
            _ if is_built => return Ok(false),
            _ if self.conflicts == Conflicts::Refuse => return Err(clash(path)),
            (_, _, Node::Absent) => {
                self.notes
                    .push(format!("{} has been removed or moved since {call} changed it, and stays so.", shown(path)));
                return Ok(false);
            }
            (Node::File { .. }, Node::File { .. }, Node::File { .. }) => {
                self.merge(path, [before, after, &now], call)?
            }
            (Node::Absent, ..) => return Err(conflict("was made by it, and has been changed since")),
            _ => return Err(conflict("has been replaced since")),
        };
        self.set(path, wanted).map(|()| true)
    }

    /// The three are files: before the call, after it, and now.
    fn merge(&mut self, path: &Path, nodes: [&Node; 3], call: ProposalId) -> Result<Node> {
        let [
            Node::File { digest: old, mode: old_mode, .. },
            Node::File { digest: new, mode: new_mode, .. },
            &Node::File { digest, size, mode },
        ] = nodes
        else {
            return Err(clash(path));
        };
        let mode = if mode == *new_mode { *old_mode } else { mode };
        if old == new || *old == digest {
            return Ok(Node::File { digest, size, mode });
        }
        if let (true, &Node::File { digest, size, .. }) = (*new == digest, nodes[0]) {
            return Ok(Node::File { digest, size, mode });
        }
        let text = |node: &Node| match *node {
            Node::File { digest, size: size @ ..=MAX_PACKED_BYTES, .. } => {
                self.result.read(self.view, digest, size).ok().filter(|text| !text.contains(&0))
            }
            _ => None,
        };
        let [Some(original), Some(edited), Some(now)] = nodes.map(text) else {
            return Err(conflict(
                call,
                &format!("{} has been changed since, and is binary or too large to merge", shown(path)),
            ));
        };
        let merged = without_edit(&original, &edited, &now).map_err(|lines| {
            let lines = if lines.is_empty() {
                format!("line {}", lines.start)
            } else {
                format!("lines {}-{}", lines.start, lines.end)
            };
            conflict(call, &format!("it changed {} where someone else has since, at {lines}", shown(path)))
        })?;
        // An earlier merge of this file was only a step on the way.
        let is_unshared = self.paths.values().filter(|(_, wanted)| wanted.contents() == Some(digest)).count() == 1;
        if is_unshared && matches!(self.result.blobs.get(&digest), Some(Blob::Bytes(_))) {
            self.result.blobs.remove(&digest);
        }
        let shared = self.result.blobs.get(&Digest::of(&merged)).cloned();
        let node = self.result.file(merged, mode);
        self.result.blobs.extend(node.contents().zip(shared));
        Ok(node)
    }

    /// Moves all that is at `from` now, with whatever has been edited there.
    fn rename(&mut self, from: &Path, to: &Path, call: ProposalId) -> Result<()> {
        if self.at(from)? == Node::Absent {
            if self.at(to)? == Node::Absent {
                self.notes
                    .push(format!("{} has been removed or moved since {call} moved it, and stays so.", shown(from)));
            }
            return Ok(());
        }
        if self.at(to)? != Node::Absent {
            return Err(conflict(call, &format!("{} cannot go back, since {} exists again", shown(from), shown(to))));
        }
        let mut ahead = vec![from.to_owned()];
        while let Some(path) = ahead.pop() {
            let node = self.at(&path)?;
            if node.is_folder() {
                ahead.extend(self.children(&path)?);
            }
            self.set(&joined(to, path.strip_prefix(from).unwrap_or(&path)), node)?;
            self.set(&path, Node::Absent)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Rewound> {
        self.make_missing_folders()?;
        let Self { paths, mut result, exempt, lost, mut notes, .. } = self;
        for folder in exempt {
            notes.push(format!(
                "The dependencies or caches in {} are not journalled, and stay as they are.",
                shown(&folder)
            ));
        }
        let (removed, present): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|(_, (_, wanted))| *wanted == Node::Absent);
        for (path, (real, wanted)) in
            removed.into_iter().rev().chain(present).filter(|(_, (real, wanted))| real != wanted)
        {
            let is_lost =
                wanted == Node::Special || wanted.contents().is_some_and(|digest| !result.blobs.contains_key(&digest));
            match result.build_folder_of(&path) {
                _ if !is_lost => result.replace(&path, real, wanted),
                Some(folder) => notes.push(format!("The journal no longer has all that was in {}.", shown(folder))),
                None => {
                    let mut message =
                        format!("the journal could not keep what {} held before, or no longer has it", shown(&path));
                    if let Some(call) = wanted.contents().and_then(|digest| lost.get(&digest)) {
                        message = format!("{call} cannot be taken back: {message}");
                    }
                    return Err(Fault::new(Code::NotUndoable, message));
                }
            }
        }
        notes.dedup();
        Ok(Rewound { transaction: result, notes })
    }

    /// Someone may have removed the folder of a file that comes back.
    fn make_missing_folders(&mut self) -> Result<()> {
        let arriving = self.paths.iter().filter(|(_, (real, wanted))| real != wanted && *wanted != Node::Absent);
        for path in arriving.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            for folder in path.ancestors().skip(1) {
                match self.at(folder)? {
                    Node::Folder { .. } => break,
                    Node::Absent => self.set(folder, Node::Folder { mode: 0o755 })?,
                    _ => {
                        return Err(Fault::new(
                            Code::Clash,
                            format!("{} cannot come back, since {} is no folder now", shown(&path), shown(folder)),
                        ));
                    }
                }
            }
        }
        Ok(())
    }
}

fn conflict(call: ProposalId, why: &str) -> Fault {
    Fault::new(Code::Clash, format!("{call} cannot be taken back: {why}. Nothing was changed"))
}
