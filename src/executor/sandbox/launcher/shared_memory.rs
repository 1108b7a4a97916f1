//! At the copy level, gives a command shared memory and named semaphores of its own, which end with it.
//!
//! Landlock keeps it out of the host's `/dev/shm`. The supervisor answers libc's calls on that folder from
//! files in memory, and lets System V's calls reach only the segments that it made for the command.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::libc;
use nix::sys::memfd::{MFdFlags, memfd_create};

use super::caller::{errno, reopen};
use super::sys::{self, Answer};

/// What `shm_open` and `sem_open` have made.
#[derive(Default)]
pub struct Files(HashMap<OsString, File>);

/// The name of a file directly in `/dev/shm`.
pub fn name_in(path: &Path) -> Option<&OsStr> {
    path.file_name().filter(|_| path.parent() == Some(Path::new("/dev/shm")))
}

impl Files {
    pub fn open(&mut self, name: &OsStr, flags: OFlag) -> Result<File, Errno> {
        match self.0.get(name) {
            Some(_) if flags.contains(OFlag::O_CREAT | OFlag::O_EXCL) => Err(Errno::EEXIST),
            Some(file) => reopen(file, flags),
            None if flags.contains(OFlag::O_CREAT) => {
                let file = File::from(memfd_create(c"shm", MFdFlags::MFD_CLOEXEC)?);
                let opened = reopen(&file, flags)?;
                self.0.insert(name.into(), file);
                Ok(opened)
            }
            None => Err(Errno::ENOENT),
        }
    }

    pub fn link(&mut self, from: &OsStr, to: &OsStr) -> Result<(), Errno> {
        let file = self.0.get(from).ok_or(Errno::ENOENT)?;
        if self.0.contains_key(to) {
            return Err(Errno::EEXIST);
        }
        self.0.insert(to.into(), file.try_clone().map_err(errno)?);
        Ok(())
    }

    pub fn unlink(&mut self, name: &OsStr) -> Result<(), Errno> {
        self.0.remove(name).map(drop).ok_or(Errno::ENOENT)
    }
}

/// What `shmget` has made. The kernel knows none of them by its key, so no key clashes with one of the host's.
#[derive(Default)]
pub struct Segments(Vec<Segment>);

struct Segment {
    id: i32,
    key: libc::key_t,
    bytes: u64,
}

impl Segments {
    pub fn get(&mut self, key: libc::key_t, bytes: u64, flags: i32) -> Result<Answer, Errno> {
        let exclusive = libc::IPC_CREAT | libc::IPC_EXCL;
        let id = match self.0.iter().find(|segment| key != libc::IPC_PRIVATE && segment.key == key) {
            Some(_) if flags & exclusive == exclusive => return Err(Errno::EEXIST),
            Some(segment) if bytes > segment.bytes => return Err(Errno::EINVAL),
            Some(segment) => segment.id,
            None if key != libc::IPC_PRIVATE && flags & libc::IPC_CREAT == 0 => return Err(Errno::ENOENT),
            None => {
                let id = sys::make_segment(bytes as usize, flags & 0o700)?;
                self.0.push(Segment { id, key, bytes });
                id
            }
        };
        Ok(Answer::Value(id.into()))
    }

    /// The id is a register, which cannot change, so the kernel may go on with the call.
    pub fn attach(&self, id: i32) -> Result<Answer, Errno> {
        if self.0.iter().any(|segment| segment.id == id) { Ok(Answer::Proceed) } else { Err(Errno::EINVAL) }
    }

    pub fn control(&mut self, id: i32, command: i32) -> Result<Answer, Errno> {
        let answer = self.attach(id)?;
        match command {
            libc::IPC_STAT | libc::IPC_SET => Ok(answer),
            libc::IPC_RMID => {
                self.0.retain(|segment| segment.id != id);
                Ok(Answer::Done)
            }
            // The others take no id, but a place in the host's table.
            _ => Err(Errno::EINVAL),
        }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        sys::remove_segment(self.id);
    }
}
