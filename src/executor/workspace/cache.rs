//! A folder of the broker's, which commands write too. No change follows a link. Unless one is asked for in place, it
//! replaces a name and never writes into a file, so a hard link leads nowhere either.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{UnlinkatFlags, symlinkat, unlinkat};
use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::root::{Root, path_of};

pub struct Cache(Root);

impl Cache {
    pub fn open(path: &Path) -> io::Result<Self> {
        Root::open(path).map(Self)
    }

    /// For a folder that is mounted where the broker has no path to it.
    pub fn of_handle(handle: File) -> io::Result<Self> {
        Root::new(path_of(&handle).join("."), handle).map(Self)
    }

    /// Its parent must exist.
    pub fn put_folder(&self, real: &Path, mode: u32) -> io::Result<()> {
        if !self.0.is_folder(real) {
            let (folder, name) = self.vacate(real)?;
            mkdirat(folder, name, Mode::from_bits_truncate(mode))?;
        }
        self.set_mode(real, mode)
    }

    /// Gives us back the use of an entry that a command has closed.
    pub fn open_up(&self, real: &Path, entry: &Metadata) -> io::Result<()> {
        let needed = if entry.is_dir() { 0o500 } else { 0o400 };
        if entry.mode() & needed == needed { Ok(()) } else { self.set_mode(real, entry.mode() | needed) }
    }

    /// A mode that is right already is left alone, so that no watcher hears of it.
    fn set_mode(&self, real: &Path, mode: u32) -> io::Result<()> {
        let entry = self.0.open_with(real, OFlag::O_PATH)?;
        if entry.metadata()?.mode() & 0o777 == mode & 0o777 {
            return Ok(());
        }
        fs::set_permissions(path_of(&entry), Permissions::from_mode(mode))
    }

    /// Gives a file the bytes and the mode of `source`. One that cannot be written in place is replaced.
    pub fn put_contents(
        &self,
        real: &Path,
        mut source: File,
        in_place: bool,
        time: SystemTime,
    ) -> io::Result<Metadata> {
        let open = || self.0.open_with(real, OFlag::O_WRONLY | OFlag::O_NONBLOCK | OFlag::O_NOCTTY).ok();
        let old = in_place.then(open).flatten().filter(|old| old.metadata().is_ok_and(|old| old.is_file()));
        let mode = source.metadata()?.mode() & 0o777;
        let mut file = old.map_or_else(|| self.create(real, mode), Ok)?;
        // A watcher may find the file empty, as during any save, but never with the end of the old text.
        if file.metadata()?.len() > source.metadata()?.len() {
            file.set_len(0)?;
        }
        io::copy(&mut source, &mut file)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.set_modified(time)?;
        file.metadata()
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

    pub fn put_copy(&self, real: &Path, source: File) -> io::Result<()> {
        let time = source.metadata()?.modified()?;
        self.put_contents(real, source, false, time).map(drop)
    }
}

impl Deref for Cache {
    type Target = Root;

    fn deref(&self) -> &Root {
        &self.0
    }
}
