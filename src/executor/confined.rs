//! Runs a program in the sandbox, on a view of the workspace that hides what it may not read.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::change::{Collected, Lock, Meanwhile};
use super::git::{Repository, Shadow};
use super::sandbox::{Gateway, Job, Lease, Ran, Site};
use super::secrets::{Exposure, StandIns};
use super::workspace::View;
use super::{Executor, Run};
use crate::call::{Cancel, Code, Fault, Result};
use crate::ledger::EffectToken;
use crate::policy::Limit;

/// One workspace at one moment, ready for programs to run on.
pub struct Confined<'a> {
    executor: &'a Executor,
    token: EffectToken,
    pub view: View,
    state: Lease,
    /// What it may not read. It gets a stand-in for each dotenv file among them.
    pub masks: BTreeSet<PathBuf>,
    pub stand_ins: StandIns,
    meanwhile: Meanwhile,
    /// The workspace's own repository first, if it has one.
    shadows: Vec<Arc<Shadow>>,
    /// The folders of every repository, whether or not it has a shadow.
    repositories: Vec<PathBuf>,
    /// Stands in for the shadow of the workspace's own repository.
    pub draft: Option<PathBuf>,
}

pub struct Program {
    pub argv: Vec<String>,
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
    pub writable: Vec<PathBuf>,
    pub timeout: Duration,
    pub output_bytes: usize,
    pub gateway: Option<Gateway>,
}

impl Program {
    /// With the policy's time and output limits.
    pub fn new(view: &View, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            cwd: PathBuf::new(),
            env: Vec::new(),
            writable: Vec::new(),
            timeout: view.policy.seconds(Limit::CommandSeconds),
            output_bytes: (view.policy.limit(Limit::OutputKib) << 10) as usize,
            gateway: None,
        }
    }
}

impl<'a> Confined<'a> {
    pub fn new(run: &Run<'a>, view: &View) -> Result<Self> {
        let executor = run.executor;
        let token = run.token()?;
        let view = view.refreshed();
        let mut masks = view.masks();
        let stand_ins = StandIns::new(&view, &masks.hidden, executor.checkout_of(&view).as_ref());
        masks.hidden.extend(stand_ins.masks());
        let state = executor.sandbox.state_of(view.path(), view.is_raised().then_some(&view.label))?;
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
            match executor.shadows.of(repository, &view, &masks.hidden, &executor.sandbox, &state.folder) {
                Ok(shadow) => shadows.push(shadow),
                // The `.git` then stays masked, and all else works.
                Err(fault) => {
                    tracing::warn!(code = ?fault.code, "a repository is hidden from commands, since git cannot read it")
                }
            }
        }
        let meanwhile = Meanwhile::begin(&view);
        Ok(Self {
            executor,
            token,
            meanwhile,
            view,
            state,
            masks: masks.hidden,
            stand_ins,
            shadows,
            repositories,
            draft: None,
        })
    }

    /// The repository that the workspace belongs to.
    pub fn shadow(&self) -> Option<&Arc<Shadow>> {
        self.shadows.first().filter(|shadow| self.view.path().starts_with(&shadow.repository.top))
    }

    pub fn run(&self, program: Program, cancel: &Cancel) -> Result<Ran> {
        let mut links: Vec<_> =
            self.shadows.iter().map(|shadow| (shadow.repository.top.join(".git"), shadow.folder())).collect();
        if let Some(((_, target), draft)) = links.first_mut().zip(self.draft.clone()) {
            *target = draft;
        }
        let site = Site {
            policy: &self.view.policy,
            workspace: self.view.path(),
            state: self.state.folder.clone(),
            private: self.view.own().iter().chain(&self.repositories).cloned().collect(),
            masks: self
                .masks
                .iter()
                .filter(|mask| !links.iter().any(|(link, _)| *link == self.view.path().join(mask)))
                .filter(|mask| !self.stand_ins.files.contains_key(*mask))
                .cloned()
                .collect(),
            readable: self.shadows.iter().flat_map(|shadow| shadow.readable()).collect(),
            links,
        };
        let level = self.executor.sandbox.level_for(self.view.path())?;
        let exposure = RefCell::new(Exposure::new(&self.view, &self.masks, &self.stand_ins, level));
        let interrupt = || {
            let cancelled = || cancel.poll().then(|| Fault::new(Code::Cancelled, "the command was cancelled"));
            exposure.borrow_mut().poll().or_else(cancelled)
        };
        let Program { argv, cwd, env, writable, timeout, output_bytes, gateway } = program;
        let job = Job { argv, cwd, env, writable, timeout, output_bytes, gateway, interrupt: &interrupt };
        let mut ran = self.executor.sandbox.run(&self.token, level, &site, &self.stand_ins.files, &job)?;
        if self.shadows.iter().any(|shadow| shadow.repository.is_above(&self.view)) {
            let message = "a repository became protected while the command ran, so its output and changes are dropped";
            return Err(Fault::new(Code::Clash, message));
        }
        exposure.borrow_mut().conclude()?;
        ran.stand_ins_read = self.stand_ins.remove_unchanged(&mut ran.layer);
        for output in [&mut ran.stdout, &mut ran.stderr] {
            output.rewrite(|text| self.view.placeholders.stand_in(text).into_owned());
        }
        Ok(ran)
    }

    /// What a program changed, and a lock that keeps other calls from those paths until it has landed.
    /// `is_staged` names further folders that are no build folders.
    pub fn collect(&self, ran: &Ran, is_staged: impl Fn(&Path) -> bool) -> Result<(Collected, Lock)> {
        let lock = self.executor.locks.take(Collected::paths_to_lock(&self.view, &ran.layer));
        let view = self.view.refreshed();
        self.stand_ins.restore(&view, &self.masks, &ran.layer)?;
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
            !(self.stand_ins.hidden.contains(mask) && Collected::is_built(&view, &ran.layer, &tracks_below, mask))
        });
        Ok((Collected::new(&view, &ran.layer, &masks, &self.meanwhile, &tracks_below, tracked)?, lock))
    }
}
