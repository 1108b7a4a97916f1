//! One run of a program: its place is made ready, it is launched and watched, and its layer is handed back.

use std::sync::Arc;

use super::caches::Places;
use super::protocol::Limits;
use super::toolchains::Variables;
use super::{Captured, Exit, Interrupt, Program, Ran, Sandbox, Site, StandInFiles, cgroup, copy, layout, overlay};
use crate::call::{Code, Context, Level, Result};
use crate::ledger::EffectToken;
use crate::policy::{Limit, Policy};

pub(super) const SETUP_FAILED: &str = "the sandbox could not be set up";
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
        let system = self.system(site.policy, site.variables);
        let places = self.prepare_caches(site, &system)?;
        let slot = (level == Level::Copy).then(|| self.take_copy(site, stand_ins, &places)).transpose()?;
        // A secret may have appeared while the copy was made.
        if let Some(fault) = slot.as_ref().and_then(|_| interrupt()) {
            return Err(fault);
        }
        let setup = self.set_up(level, site, program, &system, &places, slot.as_ref())?;
        let mut launcher = self.spares.take(&setup.stage)?;
        if level == Level::Overlay {
            overlay::prepare(launcher.scratch(), site, stand_ins).or_fault(Code::SandboxFailed, SETUP_FAILED)?;
        }
        let group = self.group(&setup.limits)?;
        launcher.launch(&setup.launch(group.as_ref()))?;
        if expect_more && level == Level::Overlay {
            self.spares.replenish(setup.stage.clone());
        }
        let layer_folder = slot.as_ref().map_or_else(|| launcher.scratch().into(), copy::Slot::folder);
        let mut ran = setup.watch(&mut launcher, group, layer_folder, interrupt)?;

        let limits = setup.limits;
        let outward = setup.outward()?;
        drop(setup);
        let layer = match slot.zip(outward) {
            Some((slot, outward)) => slot.into_layer(&outward, site.policy),
            None => overlay::into_layer(launcher.scratch(), site),
        };
        ran.layer =
            layer.or_fault(Code::Io, "cannot collect the command's changes")?.keeping(self.spares.used(launcher));
        if ran.layer.bytes > limits.disk_bytes {
            ran.exit = Exit::Killed(limits.disk_breach());
        }
        Ok(ran)
    }

    pub(super) fn prepare_caches(&self, site: &Site, system: &layout::System) -> Result<Places> {
        self.caches.prepare(site, system).or_fault(Code::SandboxFailed, "cannot prepare the package caches")
    }

    pub(super) fn take_copy(&self, site: &Site, stand_ins: &StandInFiles, places: &Places) -> Result<copy::Slot> {
        self.copies.take(site, stand_ins, places).or_fault(Code::SandboxFailed, "cannot copy the workspace")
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
