//! At the overlay level, renames a folder that existed before the command.
//!
//! In a user namespace the overlay cannot record that a lower folder has moved, and answers `EXDEV`. So the
//! supervisor first rebuilds the folder in the upper layer, under the same name. It works through the mount,
//! as the command would, and so neither sees nor moves a masked file.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, RenameFlags, openat, renameat2};
use nix::libc::{self, c_long};
use nix::sys::stat::{Mode, fchmod, fstat, fstatat, futimens, mkdirat};
use nix::sys::time::TimeSpec;
use nix::unistd::{AccessFlags, UnlinkatFlags, access, unlinkat};

use super::caller::{errno, handle_path};
use super::sys::{Answer, Request};
use crate::executor::sandbox::protocol::Launch;

pub const CALLS: &[c_long] = &[
    libc::SYS_renameat,
    libc::SYS_renameat2,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_rename,
];

/// One side of a rename.
struct Place {
    folder: File,
    name: OsString,
}

/// The device of each overlay that the command has. A service has none over its tree.
pub fn overlays(launch: &Launch) -> Vec<u64> {
    let standing = launch.standing.iter().map(|(place, _)| place);
    let places = standing.chain((!launch.is_service).then_some(&launch.tree));
    places.flat_map(|place| place.metadata()).filter(|top| top.is_dir()).map(|top| top.dev()).collect()
}

/// Answers one of [`CALLS`]. The kernel gets every rename but that of a folder within one overlay, and all whose
/// paths are wrong, so that it gives the error.
pub fn rename(request: &Request, overlays: &[u64]) -> Answer {
    let Some((from, to, flags)) = folder_rename(request, overlays) else { return Answer::Proceed };
    let rename = || renameat2(&from.folder, from.name.as_os_str(), &to.folder, to.name.as_os_str(), flags);
    let mut renamed = rename();
    let moving = if flags.contains(RenameFlags::RENAME_EXCHANGE) { &[&from, &to][..] } else { &[&from] };
    for place in moving.iter().filter(|place| place.is_folder()) {
        if renamed == Err(Errno::EXDEV) {
            // On this answer `mv` copies, which works with another owner's file too.
            renamed = rebuild(&place.folder, &place.name).map_err(|_| Errno::EXDEV).and_then(|()| rename());
        }
    }
    renamed.map_or_else(Answer::Fail, |()| Answer::Done)
}

fn folder_rename(request: &Request, overlays: &[u64]) -> Option<(Place, Place, RenameFlags)> {
    let [from_folder, from, to_folder, to, flags] = match (request.call, request.args) {
        #[cfg(target_arch = "x86_64")]
        (libc::SYS_rename, [from, to, ..]) => [super::caller::CWD, from, super::caller::CWD, to, 0],
        (libc::SYS_renameat, [a, b, c, d, ..]) => [a, b, c, d, 0],
        (_, [a, b, c, d, flags, _]) => [a, b, c, d, flags],
    };
    let allowed = RenameFlags::RENAME_NOREPLACE | RenameFlags::RENAME_EXCHANGE;
    let flags = RenameFlags::from_bits(flags as u32).filter(|flags| allowed.contains(*flags))?;
    let is_exchange = flags.contains(RenameFlags::RENAME_EXCHANGE);
    let from = Place::of(request, from_folder, from).filter(|from| is_exchange || from.is_folder())?;
    let to = Place::of(request, to_folder, to).filter(|to| from.is_folder() || to.is_folder())?;
    let is_within = |overlay: &u64| from.is_writable_on(*overlay) && to.is_writable_on(*overlay);
    overlays.iter().any(is_within).then_some((from, to, flags))
}

impl Place {
    fn of(request: &Request, folder: u64, path: u64) -> Option<Self> {
        let path = request.read_path(path).ok()?;
        let name = path.file_name()?;
        // `Path` takes `a/.` for `a`, which the kernel does not.
        let written = path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty())?;
        if written != name.as_bytes() {
            return None;
        }
        Some(Self { folder: request.resolve(folder, path.parent()?).ok()?, name: name.into() })
    }

    fn is_folder(&self) -> bool {
        fstatat(&self.folder, self.name.as_os_str(), AtFlags::AT_SYMLINK_NOFOLLOW)
            .is_ok_and(|entry| entry.st_mode & libc::S_IFMT == libc::S_IFDIR)
    }

    /// `access` leaves aside the capabilities that we have and an ordinary user's command has not.
    fn is_writable_on(&self, device: u64) -> bool {
        self.folder.metadata().is_ok_and(|folder| folder.dev() == device)
            && access(&handle_path(&self.folder), AccessFlags::W_OK | AccessFlags::X_OK).is_ok()
    }
}

/// Puts a new folder with the same entries, mode and times in the place of one. If that fails, the entries
/// are back in the old one.
fn rebuild(parent: &impl AsFd, name: &OsStr) -> Result<(), Errno> {
    let parent = parent.as_fd();
    let old = open_folder(parent, name)?;
    let before = fstat(&old)?;
    let spare = OsString::from(format!(".renaming-{}", before.st_ino));
    mkdirat(parent, spare.as_os_str(), Mode::S_IRWXU)?;
    let new = open_folder(parent, &spare)?;
    let replace = || {
        move_entries(&old, &new)?;
        fchmod(&new, Mode::from_bits_truncate(before.st_mode))?;
        let accessed = TimeSpec::new(before.st_atime, before.st_atime_nsec);
        futimens(&new, &accessed, &TimeSpec::new(before.st_mtime, before.st_mtime_nsec))?;
        renameat2(parent, spare.as_os_str(), parent, name, RenameFlags::empty())
    };
    replace().inspect_err(|_| {
        // What was moved is in the upper layer now, and so needs no room to move back.
        let _ = move_entries(&new, &old).and_then(|()| unlinkat(parent, spare.as_os_str(), UnlinkatFlags::RemoveDir));
    })
}

fn move_entries(from: &OwnedFd, to: &OwnedFd) -> Result<(), Errno> {
    let mut listing = Dir::from_fd(from.try_clone().map_err(errno)?)?;
    let names: Vec<OsString> = listing
        .iter()
        .map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).into()))
        .collect::<Result<_, Errno>>()?;
    drop(listing);
    for name in names.iter().map(OsString::as_os_str).filter(|name| *name != "." && *name != "..") {
        let rename = || renameat2(from, name, to, name, RenameFlags::RENAME_NOREPLACE);
        match rename() {
            Err(Errno::EXDEV) => rebuild(from, name).and_then(|()| rename())?,
            other => other?,
        }
    }
    Ok(())
}

fn open_folder(parent: impl AsFd, name: &OsStr) -> Result<OwnedFd, Errno> {
    openat(parent, name, OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC, Mode::empty())
}
