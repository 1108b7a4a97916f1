//! Checks, outside the sandbox, what git claims to have done in it. A hook runs the project's code,
//! so it must not get into a branch or the index what a file tool would be refused.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::call::{Access, Code, Digest, Fault, Result, secret};
use crate::executor::change::{Node, Step, Transaction};
use crate::executor::git::{Claim, Commit, Entry, Merge, PLACEHOLDER, Position, RefUpdate, Shadow, Switch};
use crate::executor::tools::run::Run;
use crate::executor::view::StandIns;
use crate::executor::workspace::{Config, View, io_fault, read_each, shown, sizes_of};
use crate::gate;
use crate::policy::Limit;

const UNSEEN: &str = "this session may not read it";

pub enum Aim {
    Commit,
    Merge(String),
    Abort,
    /// With the commit that the branch has.
    Switch(Switch, Option<String>),
    Restore,
}

pub struct Check<'a> {
    pub view: &'a View,
    pub masks: &'a BTreeSet<PathBuf>,
    pub stand_ins: &'a StandIns,
    pub shadow: &'a Shadow,
    pub config: &'a Config,
    pub run: &'a Run<'a>,
}

pub fn refusal(path: &str, why: &str) -> Fault {
    Fault::new(
        Code::Forbidden,
        format!("git would change {path}, but {why}. Nothing was changed: leave it out, or ask the person to do this"),
    )
}

impl Check<'_> {
    /// Imports the new objects, which changes no ref, and gives what is left to do.
    pub fn landing(&self, aim: &Aim, title: &str, claim: Claim, set: &Transaction) -> Result<RefUpdate> {
        let Claim { old, mut new, mut entries, pack, merge_message } = claim;
        let repository = &self.shadow.repository;
        let from = Position::of(&self.shadow.folder());
        let astray =
            || Fault::new(Code::Clash, "a hook or someone else moved a branch meanwhile, so nothing was changed");
        if !pack.is_empty() {
            repository.git(["unpack-objects", "-q", "--strict"]).input(pack.clone()).bytes()?;
        }
        // The further parents of the one commit that may be new.
        let mut switch = None;
        let mut merge = Merge::Ended;
        let mut others = None;
        match (aim, merge_message) {
            (Aim::Commit, _) => others = Some(from.merging().collect()),
            (Aim::Merge(commit), Some(message)) if new == old => {
                merge = Merge::Begun { commit: commit.clone(), message }
            }
            (Aim::Merge(_) | Aim::Abort, _) if new == old => {}
            (Aim::Merge(commit), _) if new.as_ref() == Some(commit) => {
                let is_forward =
                    |old: &String| repository.git(["merge-base", "--is-ancestor", old, commit]).bytes().is_ok();
                old.iter().all(is_forward).then_some(()).ok_or_else(astray)?;
            }
            (Aim::Merge(commit), _) => others = Some(vec![commit.as_str()]),
            (Aim::Switch(to, commit), _) if new == *commit => switch = Some(to.clone()),
            (Aim::Restore, _) if new == old => merge = Merge::Unchanged,
            _ => return Err(astray()),
        }
        let mut made = None;
        if let Some(others) = others {
            let commit = made.insert(Commit::read(repository, new.as_ref().ok_or_else(astray)?)?);
            if !commit.parents.iter().map(String::as_str).eq(old.as_deref().into_iter().chain(others)) {
                return Err(astray());
            }
            // What a hook stages during a commit of named paths does not reach the index by itself.
            let skipped: BTreeSet<_> =
                entries.iter().filter(|entry| entry.is_skipped).map(|entry| entry.path.clone()).collect();
            entries.extend(commit.entries.iter().filter(|entry| !skipped.contains(&entry.path)).cloned());
        }
        // A removal that makes way for a new entry is none.
        let present: BTreeSet<_> =
            entries.iter().filter(|entry| !entry.is_removal()).map(|entry| &entry.path).collect();
        let staged = entries.iter().filter(|entry| !entry.is_removal() || !present.contains(&entry.path));
        let changed: Vec<_> = staged.chain(made.iter().flat_map(|commit| &commit.entries)).collect();
        changed.iter().try_for_each(|entry| self.entry(entry, set))?;
        let has_new_objects = !pack.is_empty();
        self.contents(&changed, pack, set)?;
        if let Some(commit) = made.as_ref().filter(|_| has_new_objects && matches!(aim, Aim::Commit)) {
            self.refuse_placeholders(&commit.entries)?;
        }
        if let Some(commit) = made {
            new = Some(commit.sign(
                repository,
                self.config,
                self.view.policy.seconds(Limit::CommandSeconds),
                self.run.sandbox(),
                self.run.cancel,
            )?);
        }
        Ok(RefUpdate { title: title.into(), from, old, new, switch, entries, merge })
    }

    fn entry(&self, entry: &Entry, set: &Transaction) -> Result<()> {
        let view = self.view;
        let repository = &self.shadow.repository;
        let absolute = repository.top.join(entry.path());
        let real = absolute
            .strip_prefix(view.path())
            .map_err(|_| refusal(&shown(entry.path()), "it is outside the workspace"))?;
        let blob = || repository.git(["cat-file", "blob", &entry.id]).bytes();
        let mut touch = view.name(real, Access::Read);
        if entry.has_blob() && touch.names().any(|name| view.policy.paths().asks_contents(name)) {
            touch.holds_secret = secret::in_settings(&blob()?);
        }
        if !view.admits(&touch) || real.ancestors().any(|folder| self.masks.contains(folder)) {
            return Err(refusal(&shown(real), UNSEEN));
        }
        touch.access = Access::Write;
        if !gate::is_grave(&view.policy, &touch) || entry.stage > 0 {
            return Ok(());
        }
        // The working file is the person's, or is reviewed before this lands.
        let planned = set.steps.iter().rev().find_map(|step| match step {
            Step::Replace { path, after, .. } if path == real => Some(after.clone()),
            _ => None,
        });
        let is_as_it_stands = match (planned.clone().map_or_else(|| view.node(real), Ok)?, entry.has_blob()) {
            (Node::Absent | Node::Folder { .. }, false) => true,
            (Node::Link { target }, true) => entry.is_link() && blob()? == target.as_os_str().as_encoded_bytes(),
            (Node::File { digest, size, .. }, true) if !entry.is_link() => {
                let blob = blob()?;
                let mut bytes = Vec::new();
                let file = if planned.is_some() {
                    set.open(view, digest, size)
                } else {
                    view.open_file(real).map(|file| Box::new(file) as _)
                };
                file.and_then(|mut file| file.read_to_end(&mut bytes)).map_err(io_fault(real))?;
                // Git may store CRLF as LF.
                let is_kept = |(at, byte): &(usize, &u8)| **byte != b'\r' || bytes.get(at + 1) != Some(&b'\n');
                blob == bytes || bytes.iter().enumerate().filter(is_kept).map(|(_, byte)| byte).eq(&blob)
            }
            _ => false,
        };
        is_as_it_stands.then_some(()).ok_or_else(|| {
            refusal(&shown(real), "it is protected, and git takes it only as it stands in the working files")
        })
    }

    /// Git saw a stand-in, so it would commit the placeholder and not the file that the person has.
    fn refuse_placeholders(&self, entries: &[Entry]) -> Result<()> {
        let repository = &self.shadow.repository;
        let sizes = sizes_of(repository, entries.iter().filter(|entry| entry.has_blob()).map(|entry| &*entry.id))?;
        read_each(repository, sizes.iter().map(|(id, size)| (id, *size)).collect(), |id, blob| {
            if self.stand_ins.finds_placeholder(self.view, blob)
                && let Some(entry) = entries.iter().find(|entry| entry.id == id)
            {
                let message = format!(
                    "{} holds a placeholder for a secret, so no commit was made. Take the placeholder out and read \
                     the secret from the environment, or commit the other files with `paths`. If it is test data, \
                     the person can commit the file, or list its folder under `fixtures` in the policy",
                    shown(entry.path())
                );
                return Err(Fault::new(Code::Forbidden, message));
            }
            Ok(())
        })
    }

    /// The sandbox knows the ids of contents that it cannot read, and must not give them a new name.
    /// Nor may a placeholder become a working file.
    fn contents(&self, entries: &[&Entry], pack: Vec<u8>, set: &Transaction) -> Result<()> {
        let blobs: Vec<_> = entries.iter().filter(|entry| entry.has_blob()).collect();
        let unseen = self.shadow.unseen(blobs.iter().map(|entry| entry.id.as_str()), pack, self.run.sandbox())?;
        let placeholder = Some(Digest::of(PLACEHOLDER));
        let is_placeholder =
            |step: &&Step| matches!(step, Step::Replace { after, .. } if after.contents() == placeholder);
        let path: Option<&Path> = blobs.iter().find(|entry| unseen.contains(&entry.id)).map(|entry| entry.path());
        path.or_else(|| set.steps.iter().find(is_placeholder).map(Step::path))
            .map_or(Ok(()), |path| Err(refusal(&shown(path), "this session may not read that version of it")))
    }
}
