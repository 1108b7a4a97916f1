//! The file systems on which a workspace lies. inotify reports only what goes through this kernel's own
//! mount, so it misses changes on FUSE, on network file systems, and on WSL's view of Windows drives.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use nix::poll::{PollFd, PollFlags, poll};
use parking_lot::Mutex;

/// The kinds on which inotify sees every change. Any other is taken to miss some.
const WATCHABLE: &[&str] = &[
    "bcachefs", "btrfs", "ecryptfs", "erofs", "exfat", "ext2", "ext3", "ext4", "f2fs", "hfsplus", "jfs", "nilfs2",
    "ntfs3", "overlay", "ramfs", "reiserfs", "rootfs", "squashfs", "tmpfs", "ubifs", "vfat", "xfs", "zfs",
];

static TABLE: Mutex<Option<MountTable>> = Mutex::new(None);

struct MountTable {
    /// Polling it tells whether anything was mounted or unmounted.
    file: File,
    /// In the order of mounting, by absolute path.
    mounts: Vec<Mount>,
}

#[derive(Clone, PartialEq)]
pub struct Mount {
    /// Relative to the workspace. Empty for the file system that its top lies on.
    pub path: PathBuf,
    pub is_watchable: bool,
}

/// The file system of the workspace's top, and then each that is mounted inside it.
pub fn mounts_of(workspace: &Path) -> Vec<Mount> {
    let mut table = TABLE.lock();
    if table.as_ref().is_none_or(MountTable::is_outdated) {
        *table = MountTable::read().ok();
    }
    let all = || table.iter().flat_map(|table| &table.mounts);
    let top = all().filter(|mount| workspace.starts_with(&mount.path)).max_by_key(|mount| mount.path.as_os_str().len());
    let mut mounts = vec![Mount { path: PathBuf::new(), is_watchable: top.is_some_and(|top| top.is_watchable) }];
    for mount in all().filter(|mount| mount.path != workspace) {
        if let Ok(inside) = mount.path.strip_prefix(workspace) {
            mounts.push(Mount { path: inside.into(), ..*mount });
        }
    }
    mounts
}

impl MountTable {
    fn read() -> io::Result<Self> {
        let mut file = File::open("/proc/self/mounts")?;
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        let parse = |line: &[u8]| {
            let mut fields = line.split(|byte| *byte == b' ').skip(1);
            let path = unescape(fields.next()?);
            let kind = fields.next()?;
            Some(Mount { path, is_watchable: WATCHABLE.iter().any(|name| name.as_bytes() == kind) })
        };
        Ok(Self { file, mounts: text.split(|byte| *byte == b'\n').filter_map(parse).collect() })
    }

    fn is_outdated(&self) -> bool {
        poll(&mut [PollFd::new(self.file.as_fd(), PollFlags::POLLPRI)], 0u8) != Ok(0)
    }
}

/// The kernel writes a space, a tab, a line break and a backslash in octal, as `\040`.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend_from_slice(rest);
    }
    OsString::from_vec(path).into()
}
