//! At the copy level, gives a command terminals of its own. Landlock keeps it out of `/dev/pts`, where the
//! person's are too, so the supervisor opens both ends of each new one.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::sys::stat::Mode;

use super::caller::reopen;
use super::sys;

const MULTIPLEXER: &str = "/dev/ptmx";

/// The file of each terminal that the command has made, as an `O_PATH` handle. That keeps no terminal open, and
/// does not lead to a later one with the same number.
#[derive(Default)]
pub struct Terminals(HashMap<PathBuf, File>);

impl Terminals {
    pub fn has(&self, path: &Path) -> bool {
        path == MULTIPLEXER || self.0.contains_key(path)
    }

    pub fn open(&mut self, path: &Path, flags: OFlag) -> Result<File, Errno> {
        if let Some(terminal) = self.0.get(path) {
            return reopen(terminal, flags);
        }
        let master = reopen(&locate(Path::new(MULTIPLEXER))?, flags)?;
        let path = PathBuf::from(format!("/dev/pts/{}", sys::terminal_number(&master)?));
        let terminal = locate(&path)?;
        self.0.insert(path, terminal);
        Ok(master)
    }
}

fn locate(path: &Path) -> Result<File, Errno> {
    open(path, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).map(File::from)
}
