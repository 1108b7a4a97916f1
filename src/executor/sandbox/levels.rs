//! Which level this machine has, and which a workspace gets. No command runs without one.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Exit, Program, Sandbox, Site, StandInFiles, overlay};
use crate::call::{Code, Context, Fault, Level, Result};
use crate::executor::workspace::{Scratch, remove_tree};
use crate::policy::Policy;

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

impl Sandbox {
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
        let _ = remove_tree(&Scratch::holder(&sandbox.folder));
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

    /// Why a folder cannot have an overlay, in words for the person. `foreign` is as above.
    pub fn obstacle_to_overlay(&self, folder: &Path, foreign: Option<&Path>) -> Result<Option<String>> {
        Ok(match self.level()? {
            Level::Copy => Some("this machine has only the copy level".into()),
            Level::Overlay => overlay::obstacle(folder, &self.folder, foreign),
        })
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
}
