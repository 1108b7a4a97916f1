//! One run of a program: its place is made ready, it is launched and watched, and its layer is handed back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::SystemTime;

use super::home::{self, SessionFolder};
use super::open_settings::OpenSettings;
use super::protocol::{Launch, Limits};
use super::relocate::Relocation;
use super::toolchains::Variables;
use super::{
    Captured, Exit, Interrupt, Program, Ran, Sandbox, Site, StandInFiles, cgroup, copy, layout, overlay, process,
    settings,
};
use crate::call::{Code, Context, Level, Result};
use crate::executor::workspace::Cache;
use crate::ledger::EffectToken;
use crate::policy::{Limit, Policy};

/// How many clients' environments are kept scanned.
const MAX_SYSTEMS: usize = 64;

impl Sandbox {
    /// An error means that the command did not start.
    pub fn run(
        &self,
        _: &EffectToken,
        level: Level,
        site: &Site,
        stand_ins: &StandInFiles,
        program: &Program,
        interrupt: Interrupt,
    ) -> Result<Ran> {
        self.run_at(level, site, stand_ins, program, interrupt, true)
    }

    /// For a site that is never used again, and whose changes are dropped. Gives the standard output.
    pub fn run_once(&self, site: &Site, program: &Program, interrupt: Interrupt) -> Result<(Exit, Captured)> {
        let level = self.level_for(site.workspace, None)?;
        let ran = self.run_at(level, site, &StandInFiles::new(), program, interrupt, false);
        let ran = ran.and_then(|ran| ran.exposure.map_or(Ok((ran.exit, ran.stdout)), Err));
        self.copies.forget(&site.state);
        self.caches.forget(&site.state);
        ran
    }

    pub(super) fn run_at(
        &self,
        level: Level,
        site: &Site,
        stand_ins: &StandInFiles,
        program: &Program,
        interrupt: Interrupt,
        expect_more: bool,
    ) -> Result<Ran> {
        let failed = "the sandbox could not be set up";
        let started = SystemTime::now();
        let system = self.system(site.policy, site.variables);
        let places =
            self.caches.prepare(site, &system).or_fault(Code::SandboxFailed, "cannot prepare the package caches")?;
        let slot = (level == Level::Copy)
            .then(|| self.copies.take(site, stand_ins, &places))
            .transpose()
            .or_fault(Code::SandboxFailed, "cannot copy the workspace")?;
        // A secret may have appeared while the copy was made.
        if let Some(fault) = slot.as_ref().and_then(|_| interrupt()) {
            return Err(fault);
        }
        let session = program.session.map(|session| self.folder_of(session));
        let own_home = slot.as_ref().map(|slot| session.as_ref().map_or_else(|| slot.home(), SessionFolder::home));
        let stage = system.stage(site, level, own_home);
        match &session {
            Some(folder) => self.prepare_session(folder, &stage),
            None if level == Level::Copy => Cache::open(&stage.home).and_then(|home| home::furnish(&home, &stage)),
            None => Ok(()),
        }
        .or_fault(Code::SandboxFailed, "cannot prepare the command's home")?;
        let mirror = slot.as_ref().map(copy::Slot::mirror);
        let provided = self.caches.provide(site, &system, &stage, &places, mirror.as_deref());
        let mut launcher = self.spares.take(&stage)?;

        let tree = match &slot {
            Some(slot) => slot.tree(),
            None => overlay::prepare(launcher.scratch(), site, stand_ins)
                .map(|()| site.workspace.into())
                .or_fault(Code::SandboxFailed, failed)?,
        };
        let limits = Limits::of(site.policy);
        let group = self.group(&limits)?;
        let cargo = slot.as_ref().map(copy::Slot::cargo);
        let for_cargo = cargo
            .as_ref()
            .map(|folder| ("CARGO_BUILD_BUILD_DIR".into(), format!("{}/{{workspace-path-hash}}", folder.display())));
        let mut env = system.environment(&stage, &[program.env.as_slice(), for_cargo.as_slice()].concat());
        if level == Level::Copy {
            layout::point_at_copy(&mut env, site.workspace, &tree, &self.folder);
        }
        if session.is_none() {
            layout::prefer_own_programs(&mut env, &stage);
        }
        let for_proxy = program.gateway.as_ref().map_or_default(|gateway| gateway.values.as_slice());
        let env = settings::with_derived(site.policy.sandbox(), env, &[for_proxy, &provided.values].concat());
        let env = settings::with_empty_logins(site, &system.settings, env);
        let open_settings = OpenSettings::new(site, if level == Level::Copy { &system.clean_settings } else { &[] });
        launcher.launch(&Launch {
            argv: program.argv.clone(),
            fallback: program.fallback.clone(),
            env,
            lent: site.lent.clone(),
            lasting: [home::lasting_places(session.as_ref(), &stage, site), provided.mounts.clone()].concat(),
            is_service: false,
            cwd: tree.join(&program.cwd),
            outer_links: site.links.iter().filter(|(path, _)| !path.starts_with(site.workspace)).cloned().collect(),
            gateway: program.gateway.iter().flat_map(|gateway| gateway.addresses.clone()).collect(),
            readable: site
                .readable
                .iter()
                .chain(program.gateway.iter().flat_map(|gateway| &gateway.readable))
                .chain(&provided.readable)
                .cloned()
                .chain(slot.iter().flat_map(copy::Slot::readable))
                .chain(open_settings.paths())
                .collect(),
            writable: program.writable.iter().chain(&provided.writable).cloned().chain(cargo).collect(),
            cgroup: group.as_ref().map(cgroup::Group::members),
            tree: tree.clone(),
            limits,
        })?;
        if expect_more && level == Level::Overlay {
            self.spares.replenish(stage.clone());
        }

        let mut written =
            vec![slot.as_ref().map_or_else(|| launcher.scratch().into(), copy::Slot::folder), stage.cache.clone()];
        written.extend(session.map(|folder| folder.0));
        let interrupt = &|| {
            slot.iter().for_each(copy::Slot::keep_up);
            open_settings.exposure().or_else(interrupt)
        };
        let (mut exit, mut stdout, mut stderr) =
            launcher.watch(program, interrupt, &process::DiskUse::new(&written, started, limits.disk_bytes))?;
        let exposure = open_settings.exposure();
        if let Some(breach) = group.and_then(|group| group.breach()) {
            exit = Exit::Killed(breach);
        }
        let layer = match slot {
            Some(slot) => {
                let to_workspace = Relocation::outward([(tree, site.workspace.into())]).or_fault(Code::Io, failed)?;
                for output in [&mut stdout, &mut stderr] {
                    output.rewrite(|text| to_workspace.text(text).into());
                }
                let outward = provided.outward(&stage, &system, &slot.mirror());
                outward.and_then(|outward| slot.into_layer(&outward, site.policy))
            }
            None => overlay::into_layer(launcher.scratch(), site),
        };
        let layer =
            layer.or_fault(Code::Io, "cannot collect the command's changes")?.keeping(self.spares.used(launcher));
        if layer.bytes > limits.disk_bytes {
            exit = Exit::Killed(limits.disk_breach());
        }
        Ok(Ran { level, exit, stdout, stderr, layer, stand_ins_read: BTreeSet::new(), exposure })
    }

    pub(super) fn group(&self, limits: &Limits) -> Result<Option<cgroup::Group>> {
        let group = self.cgroups.as_ref().map(|cgroups| cgroups.group(limits)).transpose();
        group.or_fault(Code::SandboxFailed, "cannot make a cgroup")
    }

    pub(super) fn system(&self, policy: &Policy, variables: Option<&Variables>) -> Arc<layout::System> {
        let known = self.systems.lock().iter().find(|system| system.is_for(variables)).cloned();
        if let Some(system) = known.filter(|system| system.is_current(policy)) {
            return system;
        }
        let system = Arc::new(layout::System::scan(policy, variables));
        let mut systems = self.systems.lock();
        systems.retain(|known| !known.is_for(variables));
        if systems.len() == MAX_SYSTEMS {
            systems.remove(0);
        }
        systems.push(system.clone());
        system
    }

    /// Removes all that a command can have written outside its layer, after it has seen what it must not.
    pub fn discard_written(&self, site: &Site, program: &Program) {
        if let Some(session) = program.session {
            self.end_session(session);
        }
        self.spares.forget(&site.state);
        self.caches.discard(site, |folder| self.remove_later(folder));
    }
}

impl Limits {
    pub fn of(policy: &Policy) -> Self {
        Self {
            cpu_seconds: policy.limit(Limit::CpuSeconds),
            memory_bytes: policy.bytes(Limit::MemoryMib),
            processes: policy.limit(Limit::Processes),
            disk_bytes: policy.bytes(Limit::DiskMib),
        }
    }
}
