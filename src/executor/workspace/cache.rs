//! A cache of the broker's, which commands write too. Each change replaces a name and never writes into a
//! file, so a hard link leads nowhere.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::root::Root;

pub struct Cache(Root);

impl Cache {
    pub fn open(path: &Path) -> io::Result<Self> {
        Root::open(path).map(Self)
    }

    pub fn make_folders(&self, real: &Path) -> io::Result<()> {
        if self.0.is_folder(real) {
            return Ok(());
        }
        self.make_folders(real.parent().unwrap_or(Path::new("")))?;
        let (folder, name) = self.vacate(real)?;
        match mkdirat(folder, name, Mode::from_bits_truncate(0o777)) {
            Err(Errno::EEXIST) => Ok(()),
            made => Ok(made?),
        }
    }

    /// Removes a file, a link or an empty folder, if there is one.
    fn vacate<'a>(&self, real: &'a Path) -> io::Result<(File, &'a OsStr)> {
        let (folder, name) = self.0.parent(real)?;
        match unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir) {
            Err(Errno::EISDIR) => unlinkat(&folder, name, UnlinkatFlags::RemoveDir)?,
            Err(Errno::ENOENT) => {}
            removed => removed?,
        }
        Ok((folder, name))
    }

    pub fn put_link(&self, real: &Path, target: &Path) -> io::Result<()> {
        let (folder, name) = self.vacate(real)?;
        Ok(symlinkat(target, folder, name)?)
    }

    /// Leaves alone a link that is right already, which another command may be using.
    pub fn keep_link(&self, real: &Path, target: &Path) -> io::Result<()> {
        let is_right = || self.0.read_link(real).is_ok_and(|now| now == target);
        if is_right() {
            return Ok(());
        }
        self.make_folders(real.parent().unwrap_or(Path::new("")))?;
        self.put_link(real, target).or_else(|error| if is_right() { Ok(()) } else { Err(error) })
    }

    /// Makes an empty file, unless there is a file.
    pub fn keep_file(&self, real: &Path) -> io::Result<()> {
        let is_there = || self.0.metadata(real).is_ok_and(|entry| entry.is_some_and(|entry| entry.is_file()));
        if is_there() {
            return Ok(());
        }
        self.make_folders(real.parent().unwrap_or(Path::new("")))?;
        self.put_text(real, "").or_else(|error| if is_there() { Ok(()) } else { Err(error) })
    }

    pub fn remove(&self, real: &Path) -> io::Result<()> {
        self.vacate(real).map(drop)
    }

    /// Moves a folder of the broker's in. What stood there, if anything, takes its place.
    pub fn swap_in(&self, real: &Path, staged: &Path) -> io::Result<()> {
        let (folder, name) = self.0.parent(real)?;
        let flags = if self.0.metadata(real)?.is_some() { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        Ok(renameat_with(CWD, staged, folder, name, flags)?)
    }

    pub fn put_text(&self, real: &Path, text: &str) -> io::Result<()> {
        io::Write::write_all(&mut self.create(real, 0o644)?, text.as_bytes())
    }

    fn create(&self, real: &Path, mode: u32) -> io::Result<File> {
        let (folder, name) = self.vacate(real)?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        Ok(openat(folder, name, flags, Mode::from_bits_truncate(mode & 0o777))?.into())
    }

    pub fn put_copy(&self, real: &Path, mut source: File) -> io::Result<()> {
        let metadata = source.metadata()?;
        let mut file = self.create(real, metadata.mode())?;
        io::copy(&mut source, &mut file)?;
        file.set_modified(metadata.modified()?)
    }
}

impl Deref for Cache {
    type Target = Root;

    fn deref(&self) -> &Root {
        &self.0
    }
}
