//! Puts new files beside their places under temporary names, so that landing them is only a rename and
//! a full disk is met before anything has changed. Recovery derives the same names.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xattr::FileExt;

use super::build_folders::is_marker;
use super::{Node, Step, Transaction};
use crate::call::Digest;
use crate::executor::workspace::{Workspace, Writer, joined, remove_tree};

const PREFIX: &str = ".grantgate-";
const SETGID: u32 = 0o2000;

/// Which of a path's two temporary names is meant.
#[derive(Clone, Copy)]
pub(super) enum Side {
    /// What is to come there.
    New,
    /// What was discarded from there, until the transaction has landed.
    Old,
}

/// An entry of a workspace folder that is held open, so that no link on the way can redirect it.
pub(super) struct Place {
    pub folder: File,
    name: OsString,
}

pub(super) struct Staging<'a> {
    workspace: &'a Writer<'a>,
    transaction: &'a Transaction,
    /// Folders that the transaction removes, and that can hold nothing meanwhile.
    going: HashSet<&'a Path>,
}

fn name_for(path: &Path, side: Side) -> String {
    let ending = match side {
        Side::New => "",
        Side::Old => "-old",
    };
    format!("{PREFIX}{:.24}{ending}", Digest::of(path.as_os_str().as_encoded_bytes()))
}

pub fn is_temporary(name: &std::ffi::OsStr) -> bool {
    name.as_encoded_bytes().starts_with(PREFIX.as_bytes())
}

impl Place {
    pub fn of(workspace: &Writer, path: &Path) -> io::Result<Self> {
        let (folder, name) = workspace.parent(path)?;
        Ok(Self { folder, name: name.into() })
    }

    /// It leads there for as long as the place is held.
    pub fn path(&self) -> PathBuf {
        Path::new("/proc/self/fd").join(self.folder.as_raw_fd().to_string()).join(&self.name)
    }

    pub fn exists(&self) -> bool {
        self.path().symlink_metadata().is_ok()
    }

    pub fn move_to(&self, other: &Self) -> io::Result<()> {
        Ok(nix::fcntl::renameat(&self.folder, self.name.as_os_str(), &other.folder, other.name.as_os_str())?)
    }
}

impl<'a> Staging<'a> {
    pub fn new(workspace: &'a Writer<'a>, transaction: &'a Transaction) -> Self {
        let is_going = |step: &&Step| matches!(step, Step::Replace { before: Node::Folder { .. }, after, .. } if !after.is_folder());
        Self { workspace, transaction, going: transaction.steps.iter().filter(is_going).map(Step::path).collect() }
    }

    /// The temporary names that a path may have, the nearest first.
    fn places(&self, path: &'a Path, side: Side) -> impl Iterator<Item = Place> {
        let name = name_for(path, side);
        let folders = path.ancestors().skip(1).filter(|folder| !self.going.contains(folder));
        let open = |folder| self.workspace.folder(folder).ok();
        folders.filter_map(open).map(move |folder| Place { folder, name: name.clone().into() })
    }

    /// A free temporary name, in the nearest folder that exists and stays.
    pub fn vacant(&self, path: &'a Path, side: Side) -> io::Result<Place> {
        let place = self.places(path, side).next().ok_or(io::ErrorKind::NotFound)?;
        remove_tree(&place.path())?;
        Ok(place)
    }

    /// What waits under a temporary name, if anything does.
    pub fn find(&self, path: &'a Path, side: Side) -> Option<Place> {
        self.places(path, side).find(Place::exists)
    }

    /// Stages what a step leaves at its path. Gives a new file, which is not synced yet.
    pub fn stage(&self, path: &'a Path, after: &Node) -> io::Result<Option<File>> {
        let &Node::File { digest, size, mode } = after else {
            match after {
                Node::Link { target } => symlink(target, self.vacant(path, Side::New)?.path())?,
                Node::Special => return Err(io::Error::other("a special file cannot be made")),
                _ => {}
            }
            return Ok(None);
        };
        let place = self.vacant(path, Side::New)?;
        let file = if let Some(source) = self.transaction.movable.get(path) {
            move_tree(source, &place.path())?;
            File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW).open(place.path())?
        } else {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(place.path())?;
            if !self.transaction.copy(self.workspace, digest, size, &mut file)? {
                return Err(io::Error::other("the journal's copy is damaged"));
            }
            file
        };
        keep_owner(self.workspace, &file, path, &place.folder)?;
        keep_attributes(self.workspace, &file, path);
        file.set_permissions(Permissions::from_mode(mode))?;
        match self.transaction.times.get(path) {
            Some(time) => file.set_modified(*time)?,
            None if self.transaction.movable.contains_key(path) => file.set_modified(SystemTime::now())?,
            None => {}
        }
        Ok(Some(file))
    }

    pub fn stage_install(&self, path: &'a Path) -> io::Result<()> {
        let source = self.transaction.movable.get(path).ok_or(io::ErrorKind::NotFound)?;
        move_tree(source, &self.vacant(path, Side::New)?.path())
    }
}

/// A new file takes the owner and group of the one that it replaces. Root's takes its folder's, and anyone's takes
/// the group of a setgid folder, as if it had been made there.
pub(super) fn keep_owner(workspace: &Workspace, new: &File, like: &Path, folder: &File) -> io::Result<()> {
    let owner = match workspace.metadata(like)? {
        Some(old) if !old.is_dir() => old,
        _ => match folder.metadata()? {
            folder if nix::unistd::geteuid().is_root() || folder.mode() & SETGID != 0 => folder,
            _ => return Ok(()),
        },
    };
    // Only root may give a file away. Anyone else keeps it, as an editor would, and may give it to a group of theirs.
    let _ = fchown(new, Some(owner.uid()), Some(owner.gid())).or_else(|_| fchown(new, None, Some(owner.gid())));
    Ok(())
}

/// Carries over access control lists and users' attributes, where the file system has them.
fn keep_attributes(workspace: &Workspace, new: &File, path: &Path) {
    let Ok(old) = workspace.open_file(path) else { return };
    let is_kept = |name: &OsString| name.as_encoded_bytes().starts_with(b"user.") || name == "system.posix_acl_access";
    for name in old.list_xattr().into_iter().flatten().filter(is_kept) {
        if let Ok(Some(value)) = old.get_xattr(&name) {
            let _ = new.set_xattr(&name, &value);
        }
    }
}

fn move_tree(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => copy_tree(from, to),
        moved => moved,
    }
}

/// Copies a file, a link or a folder of the broker's, with modes and times. It follows no link.
pub(super) fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let mut ahead = vec![PathBuf::new()];
    while let Some(rest) = ahead.pop() {
        let (source, copy) = (joined(from, &rest), joined(to, &rest));
        let entry = source.symlink_metadata()?;
        if entry.is_symlink() {
            symlink(source.read_link()?, copy)?;
        } else if entry.is_dir() {
            fs::create_dir(&copy)?;
            fs::set_permissions(copy, entry.permissions())?;
            let mut names =
                fs::read_dir(source)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
            // A cache's marker is taken first, since it exempts only what is no older.
            names.sort_by_key(|name| is_marker(name.as_ref()));
            ahead.extend(names.into_iter().map(|name| rest.join(name)));
        } else {
            let mut file = File::create_new(copy)?;
            io::copy(&mut File::open(source)?, &mut file)?;
            file.set_permissions(entry.permissions())?;
            file.set_modified(entry.modified()?)?;
        }
    }
    Ok(())
}

/// Gives the files of a tree that will stand at `path` the times that they are to have there.
pub(super) fn set_times_below(tree: &Path, path: &Path, times: &HashMap<PathBuf, SystemTime>) -> io::Result<()> {
    let mut ahead = vec![PathBuf::new()];
    while let Some(rest) = ahead.pop() {
        let file = joined(tree, &rest);
        let entry = file.symlink_metadata()?;
        if entry.is_dir() {
            for child in fs::read_dir(file)? {
                ahead.push(rest.join(child?.file_name()));
            }
        } else if let Some(time) = times.get(&joined(path, &rest)).filter(|time| entry.modified().ok() != Some(**time))
        {
            File::open(file)?.set_modified(*time)?;
        }
    }
    Ok(())
}
