//! The kernel sandbox. A command runs on a layer over the workspace, never on the workspace itself,
//! and what it left in that layer is handed back to be judged.
//!
//! This side runs in the broker. `launcher/` runs in a process of its own.

mod caches;
mod capture;
mod cgroup;
mod copy;
mod declared;
mod home;
mod launcher;
mod layout;
mod nursery;
mod open_settings;
mod overlay;
mod process;
mod protocol;
mod prune;
mod relocate;
mod scripts;
mod service;
mod settings;
mod spares;
mod state;
mod toolchains;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use capture::Captured;
pub use declared::Declared;
pub use home::SESSIONS_FOLDER;
use home::SessionFolder;
pub use launcher::{LAUNCHER_ARGUMENT, is_open_for_writing, launch};
use open_settings::OpenSettings;
pub use protocol::{Exit, LentFolder};
use protocol::{Launch, Limits};
use relocate::Relocation;
pub use service::ServiceSpec;
pub use state::{Lease, WorkspaceState, disk_usage};
use toolchains::Variables;

use super::secrets::StandIn;
use super::workspace::{Cache, Layer, Scratch, View, remove_tree};
use crate::call::{Code, Context, Digest, Fault, Label, Level, Result, SessionId};
use crate::ledger::EffectToken;
use crate::policy::{Limit, Policy};

/// How many clients' environments are kept scanned.
const MAX_SYSTEMS: usize = 64;

/// What this machine can do, found by trying it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Support {
    /// Absent if commands are refused.
    pub level: Option<Level>,
    /// Why the next better level does not work.
    pub shortfall: Option<String>,
    /// Whether a cgroup enforces the limits on memory and processes.
    pub cgroups: bool,
}

pub struct Sandbox {
    folder: PathBuf,
    support: Support,
    /// What kept each workspace's last command from the overlay level.
    lowered: Mutex<BTreeMap<PathBuf, String>>,
    cgroups: Option<cgroup::Delegation>,
    /// The oldest first.
    systems: Mutex<Vec<Arc<layout::System>>>,
    furnished: home::Furnished,
    copies: copy::Pool,
    caches: caches::Caches,
    spares: spares::Spares,
    leases: state::Leases,
    /// Held while the state is pruned.
    sizes: Mutex<prune::Sizes>,
}

/// Where a command runs.
pub struct Site<'a> {
    pub policy: &'a Policy,
    pub workspace: &'a Path,
    /// For a workspace that is watched. A copy of any other is walked.
    pub view: Option<&'a View>,
    /// Where its caches persist.
    pub state: PathBuf,
    /// Folders to hide even if they lie in a readable part of the system.
    pub private: Vec<PathBuf>,
    /// Workspace paths that do not exist for the command.
    pub masks: BTreeSet<PathBuf>,
    /// Absolute paths at which the command finds a link instead, and where each leads.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub readable: Vec<PathBuf>,
    pub lent: Vec<LentFolder>,
    pub hoisted: Vec<Hoisted>,
    /// The environment of the session's client. Without it, the broker's counts.
    pub variables: Option<&'a Variables>,
}

impl<'a> Site<'a> {
    /// A folder of the broker's, with nothing hidden in it and nothing around it.
    pub fn bare(policy: &'a Policy, workspace: &'a Path, state: PathBuf, private: &[PathBuf]) -> Self {
        Self {
            policy,
            workspace,
            view: None,
            state,
            private: private.into(),
            masks: BTreeSet::new(),
            links: Vec::new(),
            readable: Vec::new(),
            lent: Vec::new(),
            hoisted: Vec::new(),
            variables: None,
        }
    }
}

/// A `node_modules` above the workspace, and what is hidden in it.
pub struct Hoisted {
    pub folder: PathBuf,
    pub holes: Vec<PathBuf>,
}

/// Workspace paths at which a command finds other contents than the real ones.
type StandInFiles = BTreeMap<PathBuf, StandIn>;

pub struct Program {
    pub argv: Vec<String>,
    /// Takes the place of the program if that is not installed.
    pub fallback: Option<String>,
    /// For an agent's command: the session whose home and temporary files it gets. Any other program is the
    /// broker's own, and gets fresh ones, so that nothing which the agent left there can steer it.
    pub session: Option<SessionId>,
    /// Relative to the workspace.
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
    /// Folders of the broker's that it alone may write.
    pub writable: Vec<PathBuf>,
    pub timeout: Duration,
    /// How much of each stream to keep.
    pub output_bytes: usize,
    /// Without one it has no network.
    pub gateway: Option<Gateway>,
}

impl Program {
    /// With the policy's time and output limits.
    pub fn new(policy: &Policy, argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            fallback: None,
            session: None,
            cwd: PathBuf::new(),
            env: Vec::new(),
            writable: Vec::new(),
            timeout: policy.seconds(Limit::CommandSeconds),
            output_bytes: (policy.limit(Limit::OutputKib) << 10) as usize,
            gateway: None,
        }
    }
}

/// Asked again and again while a program runs. An answer kills it, and says why.
pub type Interrupt<'a> = &'a dyn Fn() -> Option<Fault>;

/// A program's way to the broker's proxy.
pub struct Gateway {
    /// Where it connects, on its own loopback.
    pub addresses: BTreeSet<SocketAddr>,
    /// Folders of the broker's that it needs for that.
    pub readable: Vec<PathBuf>,
    /// What the policy's derived variables can say of the proxy.
    pub values: Vec<(String, String)>,
    /// Gets the far end of each connection.
    pub take: Box<dyn Fn(TcpStream) + Send>,
}

pub struct Ran {
    pub level: Level,
    pub exit: Exit,
    pub stdout: Captured,
    pub stderr: Captured,
    pub layer: Layer,
    /// The stand-ins that it may have read.
    pub stand_ins_read: BTreeSet<PathBuf>,
    /// Present if it may have read a credential in the person's settings. Nothing of it may be used then.
    pub exposure: Option<Fault>,
}

impl Sandbox {
    fn new(folder: PathBuf, support: Support) -> Result<Self> {
        Ok(Self {
            spares: spares::Spares::new(folder.clone())?,
            folder,
            support,
            lowered: Mutex::default(),
            cgroups: None,
            systems: Mutex::default(),
            furnished: Default::default(),
            copies: Default::default(),
            caches: Default::default(),
            leases: Default::default(),
            sizes: Mutex::default(),
        })
    }

    /// One that was never tried, for judging commands that will not be run.
    pub fn assumed(folder: PathBuf) -> Result<Self> {
        Self::new(folder, Support { level: Some(Level::Copy), ..Support::default() })
    }

    /// Finds the best level by running a command at it. `GRANTGATE_SANDBOX=copy` lowers it.
    pub fn probe(folder: PathBuf) -> Result<Self> {
        let levels: &[Level] = match std::env::var("GRANTGATE_SANDBOX").unwrap_or_default().as_str() {
            "" | "overlay" => &[Level::Overlay, Level::Copy],
            "copy" => &[Level::Copy],
            _ => {
                return Err(Fault::new(Code::InvalidRequest, "GRANTGATE_SANDBOX must be `overlay` or `copy`"));
            }
        };
        let shortfall = (levels.len() == 1).then(|| "GRANTGATE_SANDBOX asks for it".into());
        let mut sandbox = Self::new(folder, Support { shortfall, ..Support::default() })?;
        // What a crash left.
        let _ = remove_tree(&sandbox.folder.join("runs"));
        for &level in levels {
            match sandbox.try_level(level) {
                Ok(()) => {
                    sandbox.support.level = Some(level);
                    break;
                }
                Err(fault) => sandbox.support.shortfall = Some(fault.message),
            }
        }
        // The broker may move to a cgroup of its own now, and must leave no process behind.
        sandbox.close();
        Ok(sandbox)
    }

    fn try_level(&self, level: Level) -> Result<()> {
        let policy = Policy::compile(&[])?;
        let scratch = self.scratch()?;
        let workspace = scratch.path().join("workspace");
        std::fs::create_dir_all(workspace.join("folder")).or_fault(Code::SandboxFailed, "cannot make a folder")?;
        let masks = [PathBuf::from("masked")].into();
        let site = Site { masks, ..Site::bare(&policy, &workspace, scratch.path().into(), &[]) };
        let argv = ["sh", "-c", "rmdir folder && mkdir folder && chmod 700 folder"];
        let program = Program { timeout: Duration::from_secs(30), output_bytes: 1024, ..Program::new(&policy, argv) };
        let ran = self.run_at(level, &site, &StandInFiles::new(), &program, &|| None, false)?;
        self.copies.forget(&site.state);
        match ran.exit {
            Exit::Exited(0) => Ok(()),
            _ => Err(Fault::new(Code::SandboxFailed, format!("a trial command failed: {}", ran.stderr.text().trim()))),
        }
    }

    /// Takes over the broker's cgroup, if it was delegated.
    pub fn adopt_cgroup(&mut self) {
        self.cgroups = cgroup::Delegation::adopt();
        self.support.cgroups = self.cgroups.is_some();
    }

    /// Ends the spare launchers, and removes every scratch folder.
    pub fn close(&self) {
        self.spares.close();
        let _ = remove_tree(&self.folder.join("runs"));
    }

    pub fn support(&self) -> &Support {
        &self.support
    }

    /// The level for this workspace. Never anything unconfined. `foreign` is an entry that the command would
    /// see, and that has another owner or group.
    pub fn level_for(&self, workspace: &Path, foreign: Option<&Path>) -> Result<Level> {
        if self.level()? == Level::Copy {
            return Ok(Level::Copy);
        }
        let Some(obstacle) = overlay::obstacle(workspace, &self.folder, foreign) else {
            self.lowered.lock().remove(workspace);
            return Ok(Level::Overlay);
        };
        let mut lowered = self.lowered.lock();
        lowered.retain(|workspace, _| workspace.exists());
        lowered.insert(workspace.into(), obstacle);
        Ok(Level::Copy)
    }

    pub fn lowered_workspaces(&self) -> BTreeMap<String, String> {
        let lowered = self.lowered.lock();
        let present = lowered.iter().filter(|(workspace, _)| workspace.exists());
        present.map(|(workspace, obstacle)| (workspace.display().to_string(), obstacle.clone())).collect()
    }

    /// The best that this machine has.
    pub fn level(&self) -> Result<Level> {
        let missing = self.support.shortfall.as_deref().unwrap_or_default();
        self.support.level.ok_or_else(|| {
            Fault::new(
                Code::SandboxUnavailable,
                format!("commands need a sandbox, and this machine has none ({missing})"),
            )
        })
    }

    /// The folder in which one workspace's caches and copies persist. Those of a raised session are kept
    /// apart, by label.
    pub fn state_of(&self, workspace: &Path, raised_to: Option<&Label>) -> Result<Lease> {
        let mut folder = self.folder.join(format!("{:.16}", Digest::of(workspace.as_os_str().as_encoded_bytes())));
        if let Some(label) = raised_to {
            folder.set_extension(Digest::of_value(label).to_string());
        }
        self.leases.take(folder, workspace).or_fault(Code::SandboxFailed, "cannot prepare the workspace's state")
    }

    /// A private folder that is removed when it is dropped, or after a crash.
    pub fn scratch(&self) -> Result<Scratch> {
        Scratch::new(&self.folder)
    }

    /// Drops something with files out of the caller's time.
    pub fn discard(&self, litter: impl Send + 'static) {
        self.spares.used(litter);
    }

    /// Takes a folder of the home away at once, and removes it out of the caller's time.
    pub fn remove_later(&self, folder: &Path) {
        match self.scratch() {
            Ok(bin) if std::fs::rename(folder, bin.path().join("old")).is_ok() => self.discard(bin),
            _ => drop(remove_tree(folder)),
        }
    }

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

    fn run_at(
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

    fn group(&self, limits: &Limits) -> Result<Option<cgroup::Group>> {
        let group = self.cgroups.as_ref().map(|cgroups| cgroups.group(limits)).transpose();
        group.or_fault(Code::SandboxFailed, "cannot make a cgroup")
    }

    fn system(&self, policy: &Policy, variables: Option<&Variables>) -> Arc<layout::System> {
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

/// The overlay leaves folders that even their owner's `rm -r` cannot enter.
impl Drop for Sandbox {
    fn drop(&mut self) {
        self.close();
    }
}

impl Limits {
    fn of(policy: &Policy) -> Self {
        Self {
            cpu_seconds: policy.limit(Limit::CpuSeconds),
            memory_bytes: policy.bytes(Limit::MemoryMib),
            processes: policy.limit(Limit::Processes),
            disk_bytes: policy.bytes(Limit::DiskMib),
        }
    }
}
