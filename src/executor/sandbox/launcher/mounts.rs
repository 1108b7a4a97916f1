//! The overlay level's file system: an empty root in memory, with only what the command may see
//! mounted into it. All of it lives in the launcher's own mount namespace.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::{chdir, pivot_root};

use super::{During, furnish, sys};
use crate::executor::sandbox::protocol::{Launch, Stage};

pub const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const NONE: Option<&str> = None;

/// The new root, while it is still a folder in the scratch folder that the launcher starts in.
pub struct Root(PathBuf);

impl Root {
    pub fn build(stage: &Stage) -> Result<Self, String> {
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).during("making mounts private")?;
        let root = Self("root".into());
        root.fresh("tmpfs", Path::new("/"), &format!("size={},mode=755", stage.root_bytes))?;

        // Outer paths first, so that a hole covers its part of a folder, and a toolchain can lie in a hole.
        let mut places: Vec<_> = stage
            .readable
            .iter()
            .chain(&stage.writable)
            .map(|path| (path, true))
            .chain(stage.holes.iter().map(|path| (path, false)))
            .collect();
        places.sort();
        for (path, is_readable) in places {
            match path.read_link() {
                Ok(target) if is_readable && path.parent() == Some(Path::new("/")) && target.starts_with("usr") => {
                    symlink(target, root.at(path)).during(path.display())?;
                }
                _ if is_readable => root.bind(path, path, !stage.writable.contains(path))?,
                _ if root.at(path).is_dir() => {
                    root.fresh("tmpfs", path, &format!("size={},mode=755", stage.root_bytes))?
                }
                _ if root.at(path).exists() => root.bind(Path::new("/dev/null"), path, true)?,
                _ => {}
            }
        }
        root.devices()?;
        // Mounted while the host's /proc is still visible, which the kernel demands.
        root.fresh("proc", Path::new("/proc"), "")?;
        for folder in [Path::new("/tmp"), Path::new("/var/tmp"), &stage.home] {
            fs::create_dir_all(root.at(folder)).during(folder.display())?;
        }
        furnish(&root.at(&stage.home), stage)?;
        root.bind(&stage.cache, &stage.cache, false)?;
        Ok(root)
    }

    /// Adds what belongs to this one command, and leaves the host's file system behind.
    pub fn enter(self, launch: &Launch) -> Result<(), String> {
        if !launch.is_service {
            // By handle, since a comma or a colon in a path would end the option.
            let lower = File::open(&launch.tree).during("the workspace")?;
            let layers =
                format!("lowerdir=/proc/self/fd/{},upperdir=upper,workdir=work,userxattr,volatile", lower.as_raw_fd());
            self.fresh("overlay", &launch.tree, &layers)?;
        }
        launch.readable.iter().try_for_each(|path| self.bind(path, path, true))?;
        launch.writable.iter().try_for_each(|path| self.bind(path, path, false))?;
        launch
            .outer_links
            .iter()
            .try_for_each(|(path, target)| symlink(target, self.at(path)).during(path.display()))?;

        chdir(&self.0).and_then(|()| pivot_root(".", ".")).during("changing the root")?;
        umount2(".", MntFlags::MNT_DETACH).during("detaching the host's root")
    }

    fn at(&self, path: &Path) -> PathBuf {
        self.0.join(path.strip_prefix("/").unwrap_or(path))
    }

    fn fresh(&self, kind: &str, path: &Path, options: &str) -> Result<(), String> {
        let flags = if kind == "devpts" { MsFlags::MS_NOSUID } else { MsFlags::MS_NOSUID | MsFlags::MS_NODEV };
        fs::create_dir_all(self.at(path)).during(path.display())?;
        mount(Some(kind), &self.at(path), Some(kind), flags, Some(options))
            .during(format_args!("mounting {kind} at {}", path.display()))
    }

    /// A source that has gone since the broker looked is left out.
    fn bind(&self, source: &Path, path: &Path, read_only: bool) -> Result<(), String> {
        let (target, Ok(metadata)) = (self.at(path), source.metadata()) else { return Ok(()) };
        let bind = || {
            if !target.exists() {
                fs::create_dir_all(if metadata.is_dir() { &target } else { target.parent().unwrap_or(&target) })?;
                (!metadata.is_dir()).then(|| File::create(&target)).transpose()?;
            }
            mount(Some(source), &target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)?;
            if read_only { sys::make_read_only(&target) } else { Ok(()) }
        };
        bind().during(format_args!("mounting {}", path.display()))
    }

    fn devices(&self) -> Result<(), String> {
        DEVICES
            .iter()
            .chain(&["/dev/tty"])
            .try_for_each(|device| self.bind(Path::new(device), Path::new(device), true))?;
        self.fresh("devpts", Path::new("/dev/pts"), "newinstance,ptmxmode=0666,mode=0620")?;
        let dev = self.at(Path::new("/dev"));
        let links =
            [("ptmx", "pts/ptmx"), ("fd", "/proc/self/fd"), ("stdin", "fd/0"), ("stdout", "fd/1"), ("stderr", "fd/2")];
        links
            .iter()
            .try_for_each(|(name, target)| symlink(target, dev.join(name)))
            .and_then(|()| fs::create_dir(dev.join("shm")))
            .during("/dev")
    }
}
