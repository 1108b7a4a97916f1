//! All that one program gets around its workspace: its home, caches, environment and limits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::caches::{Places, Provided};
use super::copy::Slot;
use super::home::{self, SessionFolder};
use super::layout::{self, System};
use super::open_settings::OpenSettings;
use super::process::{DiskUse, Launcher};
use super::protocol::{Launch, Limits, Remarks, Stage};
use super::relocate::Relocation;
use super::run::SETUP_FAILED;
use super::{Exit, Interrupt, Program, Ran, Sandbox, Site, cgroup, settings};
use crate::call::{Code, Context, Level, Result};
use crate::executor::workspace::{Cache, Layer};

pub struct Setup<'a> {
    sandbox: &'a Path,
    site: &'a Site<'a>,
    program: &'a Program,
    system: &'a System,
    /// Present at the copy level.
    slot: Option<&'a Slot>,
    session: Option<SessionFolder>,
    pub stage: Stage,
    pub limits: Limits,
    provided: Provided,
    open_settings: OpenSettings<'a>,
    started: SystemTime,
}

impl Sandbox {
    pub(super) fn set_up<'a>(
        &'a self,
        level: Level,
        site: &'a Site<'a>,
        program: &'a Program,
        system: &'a System,
        places: &Places,
        slot: Option<&'a Slot>,
    ) -> Result<Setup<'a>> {
        let session = program.session.map(|session| self.folder_of(session));
        let own_home = slot.map(|slot| session.as_ref().map_or_else(|| slot.home(), SessionFolder::home));
        let stage = system.stage(site, level, own_home);
        match &session {
            Some(folder) => self.prepare_session(folder, &stage),
            None if level == Level::Copy => Cache::open(&stage.home).and_then(|home| home::furnish(&home, &stage)),
            None => Ok(()),
        }
        .or_fault(Code::SandboxFailed, "cannot prepare the command's home")?;
        Ok(Setup {
            sandbox: &self.folder,
            provided: self.caches.provide(site, system, &stage, places, slot.map(Slot::mirror).as_deref()),
            open_settings: OpenSettings::new(site, system.open_settings(level)),
            limits: Limits::of(site.policy),
            started: SystemTime::now(),
            site,
            program,
            system,
            slot,
            session,
            stage,
        })
    }
}

impl Setup<'_> {
    /// The workspace, as the program sees it.
    fn tree(&self) -> PathBuf {
        self.slot.map_or_else(|| self.site.workspace.into(), Slot::tree)
    }

    fn environment(&self) -> Vec<(String, String)> {
        let Self { site, program, system, stage, .. } = self;
        let for_cargo = self.slot.map(|slot| {
            ("CARGO_BUILD_BUILD_DIR".into(), format!("{}/{{workspace-path-hash}}", slot.cargo().display()))
        });
        let mut env = system.environment(stage, &[program.env.as_slice(), for_cargo.as_slice()].concat());
        if let Some(slot) = self.slot {
            layout::point_at_copy(&mut env, site.workspace, &slot.tree(), self.sandbox);
        }
        if self.session.is_none() {
            layout::prefer_own_programs(&mut env, stage);
        }
        let for_proxy = program.gateway.as_ref().map_or_default(|gateway| gateway.values.as_slice());
        let env = settings::with_derived(site.policy.sandbox(), env, &[for_proxy, &self.provided.values].concat());
        settings::with_empty_logins(site, &system.settings, env)
    }

    pub fn launch(&self, group: Option<&cgroup::Group>) -> Launch {
        let Self { site, program, provided, slot, .. } = self;
        Launch {
            argv: program.argv.clone(),
            fallback: program.fallback.clone(),
            env: self.environment(),
            lent: site.lent.clone(),
            lasting: [home::lasting_places(self.session.as_ref(), &self.stage, site), provided.mounts.clone()].concat(),
            is_service: false,
            tree: self.tree(),
            cwd: self.tree().join(&program.cwd),
            outer_links: site.links.iter().filter(|(path, _)| !path.starts_with(site.workspace)).cloned().collect(),
            standing: Vec::new(),
            network: program.network(),
            readable: site
                .readable
                .iter()
                .chain(program.gateway.iter().flat_map(|gateway| &gateway.readable))
                .chain(&provided.readable)
                .cloned()
                .chain(slot.iter().flat_map(|slot| slot.readable()))
                .chain(self.open_settings.paths())
                .collect(),
            writable: program.writable.iter().chain(&provided.writable).cloned().chain(slot.map(Slot::cargo)).collect(),
            cgroup: group.map(cgroup::Group::members),
            limits: self.limits,
        }
    }

    /// Returns when the program has ended, with no layer yet. `layer_folder` takes what it writes in the workspace.
    pub fn watch(
        &self,
        launcher: &mut Launcher,
        group: Option<cgroup::Group>,
        layer_folder: PathBuf,
        interrupt: Interrupt,
    ) -> Result<Ran> {
        let mut written = vec![layer_folder, self.stage.cache.clone()];
        written.extend(self.session.iter().map(|folder| folder.0.clone()));
        let interrupt = &|| {
            self.slot.into_iter().for_each(Slot::keep_up);
            self.open_settings.exposure().or_else(interrupt)
        };
        let disk = DiskUse::new(&written, self.started, self.limits.disk_bytes);
        let (mut exit, mut stdout, mut stderr) = launcher.watch(self.program, interrupt, &disk)?;
        if let Some(breach) = group.and_then(|group| group.breach()) {
            exit = Exit::Killed(breach);
        }
        if let Some(slot) = self.slot {
            let to_workspace =
                Relocation::outward([(slot.tree(), self.site.workspace.into())]).or_fault(Code::Io, SETUP_FAILED)?;
            for output in [&mut stdout, &mut stderr] {
                output.rewrite(|text| to_workspace.text(text).into());
            }
        }
        let Remarks { left_behind, refused } = std::mem::take(&mut launcher.remarks);
        Ok(Ran {
            level: self.stage.level,
            exit,
            stdout,
            stderr,
            layer: Layer::new(PathBuf::new(), false),
            stand_ins_read: BTreeSet::new(),
            exposure: self.open_settings.exposure(),
            left_behind,
            refused,
        })
    }

    /// For files on their way back from a copy.
    pub fn outward(&self) -> Result<Option<Relocation>> {
        let outward = self.slot.map(|slot| self.provided.outward(&self.stage, self.system, &slot.mirror()));
        outward.transpose().or_fault(Code::Io, SETUP_FAILED)
    }
}
