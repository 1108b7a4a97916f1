//! Runs a program in the sandbox, on a view of the workspace that hides what it may not read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::collect::Collected;
use super::exposure::Exposure;
use super::lent::{Lent, hoisted, links_beside_worktree};
use super::meanwhile::Meanwhile;
use super::sight::SharedSight;
use super::stand_ins::StandIns;
use crate::call::{Cancel, Code, Fault, Level, Result};
use crate::executor::change::Lock;
use crate::executor::git::{Shadow, Shadows};
use crate::executor::sandbox::{Lease, Program, Ran, Sandbox, Site};
use crate::executor::workspace::{Layer, Repository, View, outermost};
use crate::ledger::EffectToken;

/// One workspace at one moment, ready for programs to run on.
pub struct Confined {
    pub(super) sandbox: Arc<Sandbox>,
    pub view: View,
    state: Lease,
    /// What it may not read. It gets a stand-in for each dotenv file among them.
    pub masks: BTreeSet<PathBuf>,
    pub stand_ins: StandIns,
    pub(super) meanwhile: Meanwhile,
    /// None lies in another, or in the workspace.
    lent: Vec<Arc<Lent>>,
    /// The workspace's own repository first, if it has one.
    pub(super) shadows: Vec<Arc<Shadow>>,
    /// The folders of every repository, whether or not it has a shadow.
    repositories: Vec<PathBuf>,
    /// Stands in for the shadow of the workspace's own repository.
    pub draft: Option<PathBuf>,
    /// Present if its programs run in a standing view. Otherwise each gets a layer of its own.
    pub standing: Option<Arc<SharedSight>>,
}

impl Confined {
    /// `checkout` is that of a worktree session.
    pub fn new(
        sandbox: &Arc<Sandbox>,
        all_shadows: &Shadows,
        view: &View,
        checkout: Option<&View>,
        mut lent: Vec<View>,
    ) -> Result<Self> {
        let view = view.refreshed();
        let mut masks = view.masks();
        let stand_ins = StandIns::new(&view, &masks.hidden, checkout);
        masks.hidden.extend(stand_ins.masks());
        let state = sandbox.state_of(view.path(), view.raised_to())?;
        // A command can write a build folder unjudged, so a `.git` there is only masked.
        let nested =
            masks.repositories.iter().filter(|path| !view.policy.has_build_name(path) && *path != Path::new(".git"));
        let nested = nested.filter_map(|path| Repository::at(view.path().join(path).parent()?));
        let (mut shadows, mut repositories) = (Vec::new(), Vec::new());
        for repository in Repository::around(view.path()).into_iter().chain(nested) {
            repositories.extend([repository.top.clone(), repository.common.clone()]);
            if repository.is_above(&view) {
                continue;
            }
            match all_shadows.of(repository, &view, &masks.hidden, sandbox, &state.folder) {
                Ok(shadow) => shadows.push(shadow),
                // The `.git` then stays masked, and all else works.
                Err(fault) => {
                    tracing::warn!(code = ?fault.code, "a repository is hidden from commands, since git cannot read it")
                }
            }
        }
        lent.retain(|folder| !folder.path().starts_with(view.checkout()));
        let lent = outermost(lent, |folder| folder.path());
        let lent = lent.into_iter().map(|folder| Lent::new(folder, &view).into()).collect();
        let meanwhile = Meanwhile::begin(&view);
        Ok(Self {
            sandbox: sandbox.clone(),
            meanwhile,
            lent,
            view,
            state,
            masks: masks.hidden,
            stand_ins,
            shadows,
            repositories,
            draft: None,
            standing: None,
        })
    }

    /// The repository that the workspace belongs to.
    pub fn shadow(&self) -> Option<&Arc<Shadow>> {
        self.shadows.first().filter(|shadow| self.view.path().starts_with(&shadow.repository.top))
    }

    /// What it takes to read the repositories that lie in the workspace, and none around it.
    pub fn inner_history(&self) -> Vec<PathBuf> {
        let inner = self.shadows.iter().filter(|shadow| shadow.repository.top.starts_with(self.view.path()));
        inner.flat_map(|shadow| shadow.readable(true)).collect()
    }

    pub fn level(&self) -> Result<Level> {
        let is_seen = |path: &&Path| !path.ancestors().any(|folder| self.masks.contains(folder));
        match &self.standing {
            Some(standing) => Ok(standing.ground.level),
            None => self.sandbox.level_for(self.view.path(), self.view.foreign().find(is_seen)),
        }
    }

    /// Keeps the workspace's state from being pruned.
    pub(super) fn lease(&self) -> Result<Lease> {
        self.sandbox.state_of(self.view.path(), self.view.raised_to())
    }

    pub fn site(&self, level: Level) -> Site<'_> {
        let mut links: Vec<_> =
            self.shadows.iter().map(|shadow| (shadow.repository.top.join(".git"), shadow.folder())).collect();
        if let Some(((_, target), draft)) = links.first_mut().zip(self.draft.clone()) {
            *target = draft;
        }
        let lent: Vec<_> = self.lent.iter().map(|lent| lent.for_sandbox(level, &mut links)).collect();
        if self.view.is_worktree() {
            links.extend(lent.iter().flat_map(|lent| links_beside_worktree(&self.view, lent)));
        }
        let mut hoisted = hoisted(&self.view);
        hoisted.retain(|hoisted| !self.lent.iter().any(|lent| hoisted.folder.starts_with(lent.view.path())));
        if level == Level::Copy {
            links.extend(hoisted.iter().map(|hoisted| (hoisted.folder.clone(), hoisted.folder.clone())));
        }
        Site {
            lent,
            hoisted,
            variables: self.view.clearance.env.as_deref(),
            policy: &self.view.policy,
            workspace: self.view.path(),
            view: Some(&self.view),
            state: self.state.folder.clone(),
            private: self.view.own().iter().chain(&self.repositories).cloned().collect(),
            masks: self
                .masks
                .iter()
                .filter(|mask| !links.iter().any(|(link, _)| *link == self.view.path().join(mask)))
                .filter(|mask| !self.stand_ins.files.contains_key(*mask))
                .cloned()
                .collect(),
            readable: self.shadows.iter().flat_map(|shadow| shadow.readable(self.standing.is_some())).collect(),
            links,
        }
    }

    pub fn run(&self, token: &EffectToken, program: Program, cancel: &Cancel) -> Result<Ran> {
        let level = self.level()?;
        let site = self.site(level);
        let own = self.standing.is_none().then(|| Exposure::new(&self.view, &self.masks, &self.stand_ins, level));
        let mut exposures = Vec::from_iter(own);
        exposures.extend(self.lent.iter().map(|lent| Exposure::of_lent(lent)));
        self.standing.iter().for_each(|standing| standing.note_lent(&self.lent));
        let exposures = RefCell::new(exposures);
        let check = || {
            if self.shadows.iter().any(|shadow| shadow.repository.is_above(&self.view)) {
                let message =
                    "a repository became protected while the command ran, so its output and changes are dropped";
                return Err(Fault::new(Code::Clash, message));
            }
            self.standing.iter().try_for_each(|standing| standing.check(&self.view, &site))?;
            exposures.borrow_mut().iter_mut().try_for_each(Exposure::conclude)
        };
        let interrupt = || {
            let cancelled = || cancel.poll().then(|| Fault::new(Code::Cancelled, "the command was cancelled"));
            let exposed = exposures.borrow_mut().iter_mut().find_map(Exposure::poll);
            let exposed = exposed.or_else(|| self.standing.as_ref()?.so_far().err());
            exposed.or_else(cancelled).or_else(|| program.monitor.as_ref()?.release_if(check).err())
        };
        let mut ran = match &self.standing {
            Some(standing) => self.sandbox.run_on(token, &standing.ground, &site, &program, &interrupt)?,
            None => self.sandbox.run(token, level, &site, &self.stand_ins.files, &program, &interrupt)?,
        };
        if let Err(fault) = ran.exposure.take().map_or_else(check, Err) {
            self.standing.iter().for_each(|standing| standing.note_exposure(fault.clone()));
            self.sandbox.discard_written(&site, &program);
            let message = format!("{fault}. The session's temporary files and the package caches were emptied too");
            return Err(Fault::new(fault.code, message));
        }
        if self.standing.is_none() {
            ran.stand_ins_read = self.stand_ins.remove_unchanged(&mut ran.layer);
        }
        for output in [&mut ran.stdout, &mut ran.stderr] {
            output.rewrite(|text| self.view.placeholders.stand_in(text).into_owned());
        }
        Ok(ran)
    }

    /// What a program changed. The lock must cover [`Collected::paths_to_lock`] until that has landed.
    /// `is_staged` names further folders that are no build folders.
    pub fn collect(&self, layer: &Layer, _: &Lock, is_staged: impl Fn(&Path) -> bool) -> Result<Collected> {
        let view = self.view.refreshed();
        self.stand_ins.restore(&view, &self.masks, layer)?;
        let tracks_below = |folder: &Path| {
            let folder = view.path().join(folder);
            self.shadows.iter().any(|shadow| shadow.tracks_below(&folder, &view)) || is_staged(&folder)
        };
        let tracked = || {
            let files = self.shadows.iter().flat_map(|shadow| shadow.tracked());
            files.filter_map(|file| Some(file.strip_prefix(view.path()).ok()?.to_owned())).collect()
        };
        // Build output that is hidden for a key in it may be rebuilt, or it would pass for up to date.
        let mut masks = self.masks.clone();
        masks.retain(|mask| {
            !(self.stand_ins.hidden.contains(mask) && Collected::is_built(&view, layer, &tracks_below, mask))
        });
        Collected::new(&view, layer, &masks, &self.meanwhile, &tracks_below, tracked)
    }
}
