//! At the copy level, tells the supervisors of one standing view each other's sockets. Each socket that can be
//! behind an address has an empty file, named after its inode, in a folder that no command can write.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::PathBuf;

use nix::errno::Errno;

use super::caller::errno;

pub struct Neighbours {
    folder: PathBuf,
    /// Ours. They go with us, since the kernel gives an inode's number out again in the end.
    listed: HashSet<u32>,
}

impl Neighbours {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, listed: HashSet::new() }
    }

    pub fn has(&self, socket: u32) -> bool {
        self.entry(socket).exists()
    }

    pub fn list(&mut self, socket: u32) -> Result<(), Errno> {
        File::create(self.entry(socket)).map_err(errno)?;
        self.listed.insert(socket);
        Ok(())
    }

    pub fn unlist(&mut self, socket: u32) {
        if self.listed.remove(&socket) {
            let _ = fs::remove_file(self.entry(socket));
        }
    }

    fn entry(&self, socket: u32) -> PathBuf {
        self.folder.join(socket.to_string())
    }
}

impl Drop for Neighbours {
    fn drop(&mut self) {
        for socket in self.listed.clone() {
            self.unlist(socket);
        }
    }
}
