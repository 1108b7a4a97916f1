//! Kilo rewrites the configuration that it reads, so the check gives it a mirror of the file system:
//! copies of that configuration, and links to all else, so that references to other files still work.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use tempfile::TempDir;

/// What Kilo reads in the project, in the folders above it, and at home.
const NAMES: [&str; 6] = [".kilo", ".kilocode", "kilo.json", "kilo.jsonc", "opencode.json", "opencode.jsonc"];
/// Large, and no configuration.
const SKIPPED: [&str; 3] = ["node_modules", "worktrees", ".git"];

pub(super) struct Mirror {
    folder: TempDir,
    project: PathBuf,
    /// The variables that lead Kilo to configuration, with their real values.
    variables: Vec<(&'static str, PathBuf)>,
}

impl Mirror {
    pub fn of(project: &Path) -> io::Result<Self> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(|value| normal(&project.join(value)));
        let home =
            env::home_dir().map(|home| normal(&project.join(home))).ok_or(io::Error::other("HOME is not set"))?;
        let config = set("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let mut variables: Vec<_> =
            ["KILO_CONFIG", "KILO_CONFIG_DIR"].into_iter().filter_map(|name| Some((name, set(name)?))).collect();

        let folders = project.ancestors().chain([home.as_path()]);
        let mut inputs: Vec<_> = folders.flat_map(|folder| NAMES.map(|name| folder.join(name))).collect();
        inputs.extend(variables.iter().map(|(_, path)| path.clone()).chain([config.join("kilo")]));
        variables.extend([("HOME", home), ("XDG_CONFIG_HOME", config), ("PWD", project.into())]);
        let folder =
            tempfile::Builder::new().permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700)).tempdir()?;
        let mirror = Self { folder, project: project.into(), variables };
        mirror.reflect(Path::new("/"), &inputs)?;

        // Kilo looks no higher than the repository, and keeps a note in it.
        if let Some(repository) = project.ancestors().find(|folder| folder.join(".git").exists()) {
            let mut git = Command::new("git");
            git.args(["init", "-q"]).arg(mirror.image(repository)).env_remove("GIT_DIR").output()?;
        }
        Ok(mirror)
    }

    fn image(&self, real: &Path) -> PathBuf {
        self.folder.path().join("root").join(real.strip_prefix("/").unwrap_or(real))
    }

    /// Puts the real paths back into Kilo's words.
    pub fn translate(&self, text: &str) -> String {
        text.replace(&*self.folder.path().join("root").to_string_lossy(), "")
    }

    /// Runs a program in the mirror, with state of its own.
    pub fn enter(&self, command: &mut Command) {
        command.current_dir(self.image(&self.project)).env_remove("KILO_DB").env_remove("GIT_DIR");
        command.envs(self.variables.iter().map(|(name, real)| (name, self.image(real))));
        let state = ["XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "npm_config_cache"];
        command.envs(state.map(|name| (name, self.folder.path().join(name))));
    }

    fn reflect(&self, real: &Path, inputs: &[PathBuf]) -> io::Result<()> {
        if inputs.iter().any(|input| input == real) {
            return if real.exists() { self.copy(real) } else { Ok(()) };
        }
        let below = inputs.iter().filter_map(|input| input.strip_prefix(real).ok()?.iter().next());
        let mut names: BTreeSet<OsString> = below.map(Into::into).collect();
        if names.is_empty() {
            return std::os::unix::fs::symlink(real, self.image(real));
        }
        fs::create_dir(self.image(real))?;
        names.extend(fs::read_dir(real).into_iter().flatten().flatten().map(|entry| entry.file_name()));
        names.iter().filter(|name| *name != ".git").try_for_each(|name| self.reflect(&real.join(name), inputs))
    }

    fn copy(&self, real: &Path) -> io::Result<()> {
        let mut walk = ignore::WalkBuilder::new(real);
        walk.standard_filters(false).follow_links(true);
        walk.filter_entry(|entry| entry.depth() != 1 || !SKIPPED.iter().any(|name| entry.file_name() == *name));
        for entry in walk.build() {
            let path = entry.map_err(io::Error::other)?.into_path();
            if path.is_dir() {
                fs::create_dir_all(self.image(&path))?;
            } else if path.is_file() {
                fs::copy(&path, self.image(&path))?;
            }
        }
        Ok(())
    }
}

/// Without `..`, which would lead out of the mirror.
fn normal(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, part| {
        match part {
            std::path::Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
        normal
    })
}
