//! The kernel sandbox. A command runs on a layer over the workspace, never on the workspace itself,
//! and what it left in that layer is handed back to be judged.
//!
//! This side runs in the broker. `launcher/` runs in a process of its own.

mod caches;
mod capture;
mod cgroup;
mod commons;
mod copy;
mod declared;
mod home;
mod launcher;
mod layout;
mod levels;
mod log;
mod monitor;
mod nursery;
mod open_settings;
mod overlay;
mod ports;
mod process;
mod program;
mod protocol;
mod prune;
mod relocate;
mod run;
mod scripts;
mod service;
mod settings;
mod setup;
mod site;
mod spares;
mod standing;
mod state;
mod toolchains;
mod transcript;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

pub use capture::Captured;
pub use commons::Commons;
pub use declared::{Declared, check_declared};
pub use home::SESSIONS_FOLDER;
pub use launcher::{LAUNCHER_ARGUMENT, is_open_for_writing, launch};
pub use levels::Support;
pub use monitor::Monitor;
pub use program::{Gateway, Interrupt, Program, Ran};
pub use protocol::{Exit, LentFolder};
pub use service::{ServiceSpec, ServiceView};
use site::StandInFiles;
pub use site::{Hoisted, Site};
pub use standing::{Ground, LiveTree, Staged};
pub use state::{Lease, WorkspaceState, disk_usage};

use super::workspace::{Scratch, remove_tree};
use crate::call::{Code, Context, Digest, Label, Level, Result};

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

    /// Takes over the broker's cgroup, if it was delegated.
    pub fn adopt_cgroup(&mut self) {
        self.cgroups = cgroup::Delegation::adopt();
        self.support.cgroups = self.cgroups.is_some();
    }

    /// Ends the spare launchers, and removes every scratch folder.
    pub fn close(&self) {
        self.spares.close();
        let _ = remove_tree(&Scratch::holder(&self.folder));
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
}

/// The overlay leaves folders that even their owner's `rm -r` cannot enter.
impl Drop for Sandbox {
    fn drop(&mut self) {
        self.close();
    }
}
