//! Where the broker finds the programs that it trusts. Never on `PATH`: that is a client's if a client started the
//! broker, and may name a folder that an agent writes, such as `.venv/bin`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::LazyLock;

use nix::unistd::{AccessFlags, access};

use super::allowed::program_folders;
use super::from_home;

/// The `PATH` of git, and of all that git starts outside the sandbox.
pub static SEARCH_PATH: LazyLock<OsString> = LazyLock::new(|| {
    let chosen = std::env::var_os("GRANTGATE_GIT_PATH").unwrap_or_default();
    let usual = program_folders().iter().map(|folder| from_home(folder.as_ref()));
    let folders = std::env::split_paths(&chosen).chain(usual).filter(|folder| folder.is_absolute() && folder.is_dir());
    std::env::join_paths(folders).unwrap_or_default()
});

pub fn trusted_program(name: &str) -> Option<PathBuf> {
    let mut places = std::env::split_paths(&*SEARCH_PATH).map(|folder| folder.join(name));
    places.find(|path| path.is_absolute() && access(path, AccessFlags::X_OK).is_ok())
}
