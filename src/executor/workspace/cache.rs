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

    pub fn put_copy(&self, real: &Path, source: &Path) -> io::Result<()> {
        let (mut source, (folder, name)) = (File::open(source)?, self.vacate(real)?);
        let metadata = source.metadata()?;
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(folder, name, flags, Mode::from_bits_truncate(metadata.mode() & 0o777))?);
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
