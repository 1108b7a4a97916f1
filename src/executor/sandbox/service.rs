//! A program that stays, and is spoken to. It has no workspace: it sees the system, a home of its own that
//! lasts, and the paths that the policy gives it. It writes those in standing views, or else in place.

use std::fs;
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::process::{DiskUse, Launcher};
use super::protocol::{Launch, Limits, Stage};
use super::run::SETUP_FAILED;
use super::settings::with_derived;
use super::{Captured, Commons, Declared, Exit, Gateway, Ground, Interrupt, Level, Program, Sandbox, Site, cgroup};
use crate::call::{Code, Context, Digest, Fault, Label, Result};
use crate::executor::workspace::{Scratch, joined};
use crate::home::private_folder;
use crate::policy::{Policy, ServerRule};

const COMPLAINT_BYTES: usize = 2048;

/// What a service is given.
pub struct ServiceSpec<'a> {
    pub name: &'a str,
    /// Present if it may see files of this label, and so gets a home apart.
    pub home_label: Option<&'a Label>,
    pub rule: &'a ServerRule,
    pub policy: &'a Policy,
    /// The broker's home and the policy's folder.
    pub own: &'a [PathBuf],
    pub env: Vec<(String, String)>,
    pub gateway: Gateway,
    /// Present if it has views.
    pub commons: Option<&'a Commons>,
    pub views: Vec<ServiceView<'a>>,
}

/// The standing view that a service gets for one of its `write` paths.
pub struct ServiceView<'a> {
    pub place: &'a Path,
    /// Present if it gets only this file of the view.
    pub file: Option<&'a Path>,
    pub ground: &'a Ground,
    /// What it must be able to read for the repositories there.
    pub history: &'a [PathBuf],
}

/// Dropping it ends all its processes.
pub struct Service {
    launcher: Launcher,
    program: Program,
    /// Its home, its temporary files and its views.
    written: Vec<PathBuf>,
    disk_bytes: u64,
    _group: Option<cgroup::Group>,
    _scratch: Scratch,
}

impl Sandbox {
    /// A path of the policy, with the user's home for its `~`.
    pub fn expand(&self, path: &str, policy: &Policy) -> Option<PathBuf> {
        self.system(policy, None).expand(path)
    }

    /// Gives the service, the far end of its standard input and output, and the paths that it got.
    pub fn start_service(&self, spec: ServiceSpec) -> Result<(Service, UnixStream, Vec<Declared>)> {
        let ServiceSpec { name, home_label, rule, policy, own, env, gateway, commons, views } = spec;
        let level = self.level()?;
        let system = self.system(policy, None);
        let scratch = self.scratch()?;
        let mut home = self.folder.join("services").join(name);
        for folder in [&home, &scratch.path().join("home"), &scratch.path().join("tmp")] {
            private_folder(folder).or_fault(Code::SandboxFailed, SETUP_FAILED)?;
        }
        if let Some(label) = home_label {
            home = home_apart(&home, label, &scratch).or_fault(Code::SandboxFailed, SETUP_FAILED)?;
        }
        let site = Site::bare(policy, &home, home.clone(), own);
        let stage = system.stage(&site, level, (level == Level::Copy).then(|| scratch.path().join("home")));
        let mut stage = Stage { cache: home.clone(), home_links: Vec::new(), home_files: Vec::new(), ..stage };
        let mut declared = Vec::new();
        for (paths, is_writable) in [(&rule.read, false), (&rule.write_unjudged, true)] {
            for path in paths.iter().filter_map(|path| system.expand(path)) {
                declared.push(Declared::scan(path, is_writable, level, policy, own)?);
            }
        }
        declared.iter().for_each(|declared| declared.add_to(&mut stage));

        let (near, far) = UnixStream::pair().or_fault(Code::SandboxFailed, SETUP_FAILED)?;
        let mut launcher = match commons {
            Some(commons) => commons.launcher(&stage, Some(far.into()))?,
            None => Launcher::start(&self.spares.nursery, &self.folder, &stage, Some(far.into()))?,
        };
        let limits = Limits::of(policy);
        let group = self.group(&limits)?;
        let usual = system.environment(&stage, &[("HOME".into(), home.display().to_string())]);
        let env = [with_derived(policy.sandbox(), usual, &gateway.values), env].concat();
        let mut readable = gateway.readable.clone();
        let mut written = vec![home.clone(), scratch.path().into()];
        let mut standing = Vec::new();
        for ServiceView { place, file, ground, history } in views {
            let (_, tree) = ground.mount().ok_or_else(|| Fault::new(Code::SandboxFailed, "its view has no overlay"))?;
            standing.push((place.into(), joined(&tree, file.unwrap_or(Path::new("")))));
            if !history.is_empty() {
                readable.extend(history.iter().cloned().chain([ground.git_folder()]));
            }
            written.push(ground.written());
        }
        let program = Program {
            timeout: Duration::MAX,
            output_bytes: COMPLAINT_BYTES,
            gateway: Some(gateway),
            ..Program::new(policy, &rule.run)
        };
        launcher.launch(&Launch {
            argv: rule.run.clone(),
            fallback: None,
            env,
            tree: home.clone(),
            cwd: home.clone(),
            is_service: true,
            outer_links: Vec::new(),
            readable,
            writable: Vec::new(),
            lent: Vec::new(),
            lasting: Vec::new(),
            standing,
            network: program.network(),
            cgroup: group.as_ref().map(cgroup::Group::members),
            limits,
        })?;
        let disk_bytes = limits.disk_bytes;
        Ok((Service { launcher, program, written, disk_bytes, _group: group, _scratch: scratch }, near, declared))
    }
}

/// A service's home for one label, which begins as a copy of its `usual` one.
fn home_apart(usual: &Path, label: &Label, scratch: &Scratch) -> io::Result<PathBuf> {
    let home = usual.with_added_extension(Digest::of_value(label).to_string());
    if home.exists() {
        return Ok(home);
    }
    let copy = scratch.path().join("copy");
    let mut ahead = vec![(usual.to_owned(), copy.clone())];
    while let Some((from, to)) = ahead.pop() {
        let kind = from.symlink_metadata()?.file_type();
        if kind.is_dir() {
            private_folder(&to)?;
            for entry in from.read_dir()? {
                let name = entry?.file_name();
                ahead.push((from.join(&name), to.join(&name)));
            }
        } else if kind.is_symlink() {
            std::os::unix::fs::symlink(from.read_link()?, to)?;
        } else if kind.is_file() {
            fs::copy(from, to)?;
        }
    }
    fs::rename(copy, &home).map(|()| home)
}

impl Service {
    /// Returns when it has ended, with its standard error. An answer from `interrupt` ends it.
    pub fn watch(mut self, interrupt: Interrupt) -> Result<(Exit, Captured)> {
        let disk = DiskUse::new(&self.written, SystemTime::now(), self.disk_bytes);
        self.launcher.watch(&self.program, interrupt, &disk).map(|(exit, _, stderr)| (exit, stderr))
    }
}
