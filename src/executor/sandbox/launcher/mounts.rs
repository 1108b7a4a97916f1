//! The overlay level's file system: an empty root in memory, with only what the command may see
//! mounted into it. All of it lives in the launcher's own mount namespace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::unistd::{chdir, pivot_root};

use super::handle::Handle;
use super::{During, hosts, sys};
use crate::executor::sandbox::home::furnish;
use crate::executor::sandbox::protocol::{Launch, LentFolder, Stage};
use crate::executor::workspace::{Cache, below, outermost};

pub const DEVICES: [&str; 5] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const NONE: Option<&str> = None;
const PLAIN: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);
/// An overlay's options but for its lower layer. The folders lie in the working folder.
const UPPER_LAYER: &str = "upperdir=upper,workdir=work,userxattr,volatile";
/// In a standing view's private folder: its programs' `/dev/shm`.
const SHARED_MEMORY: &str = "shm";

/// The new root, while it is still a folder in the scratch folder that the launcher starts in.
pub struct Root {
    folder: PathBuf,
    /// The paths in it that something is mounted at.
    mounted: BTreeSet<PathBuf>,
}

impl Root {
    /// `commons` is the private folder of the standing view that the launcher has joined.
    pub fn build(stage: &Stage, commons: Option<&Path>) -> Result<Self, String> {
        mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE).during("making mounts private")?;
        let mut root = Self { folder: "root".into(), mounted: BTreeSet::new() };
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
        if let Some(shared) = commons.map(|folder| folder.join(SHARED_MEMORY)) {
            let size = format!("size={}", stage.root_bytes);
            mount(NONE, &shared, NONE, MsFlags::MS_REMOUNT | PLAIN, Some(size.as_str())).during("sizing /dev/shm")?;
            root.bind(&shared, Path::new("/dev/shm"), false)?;
        }
        // Mounted while the host's /proc is still visible, which the kernel demands.
        root.fresh("proc", Path::new("/proc"), "")?;
        for folder in [Path::new("/tmp"), Path::new("/var/tmp"), &stage.home] {
            fs::create_dir_all(root.at(folder)).during(folder.display())?;
        }
        Cache::open(&root.at(&stage.home)).and_then(|home| furnish(&home, stage)).during("the home")?;
        root.bind(&stage.cache, &stage.cache, false)?;
        Ok(root)
    }

    /// Adds what belongs to this one command, and leaves the host's file system behind.
    pub fn enter(mut self, launch: &Launch) -> Result<(), String> {
        let frames: Vec<_> = launch.lent.iter().map(|lent| self.lend(lent)).collect::<Result<_, _>>()?;
        if !launch.is_service && !launch.standing.iter().any(|(place, _)| *place == launch.tree) {
            // By handle, since a comma or a colon in a path would end the option.
            let lower = File::open(&launch.tree).during("the workspace")?;
            self.fresh(
                "overlay",
                &launch.tree,
                &format!("lowerdir=/proc/self/fd/{},{UPPER_LAYER}", lower.as_raw_fd()),
            )?;
        }
        let mut standing: Vec<_> = launch.standing.iter().collect();
        standing.sort();
        for (place, source) in standing {
            // The view's programs can put a link in the way to one of its files.
            let source = Handle::open(source).during(format_args!("the view of {}", place.display()))?;
            self.bind(source.as_ref(), place, false)?;
        }
        launch.readable.iter().try_for_each(|path| self.bind(path, path, true))?;
        launch.writable.iter().try_for_each(|path| self.bind(path, path, false))?;

        // Other commands write these folders meanwhile, so from here on no path is trusted. Inner ones first.
        let mut lasting: Vec<_> = launch.lasting.iter().collect();
        lasting.sort();
        for (path, folder) in lasting.into_iter().rev() {
            let attach = |target: &Path| {
                let source = Handle::open(folder)?;
                Ok(mount(Some(source.as_ref()), target, NONE, MsFlags::MS_BIND, NONE)?)
            };
            self.put_under(path, attach).during(format_args!("mounting {}", path.display()))?;
        }
        let root = Cache::open(&self.folder).during("the new root")?;
        for (path, target) in &launch.outer_links {
            root.keep_link(relative(path), target).during(path.display())?;
        }
        for frame in frames {
            let flags = MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY | PLAIN;
            mount(NONE, frame.as_ref(), NONE, flags, NONE).during("making a lent folder read-only")?;
        }
        drop(root);

        chdir(&self.folder).and_then(|()| pivot_root(".", ".")).during("changing the root")?;
        umount2(".", MntFlags::MNT_DETACH).during("detaching the host's root")?;
        if launch.network.names.is_empty() { Ok(()) } else { replace_hosts(&launch.network.names).during(hosts::PATH) }
    }

    /// Mounts what is readable of a lent folder into an empty one, which it gives to be made read-only.
    fn lend(&mut self, lent: &LentFolder) -> Result<Handle, String> {
        let step = format!("lending {}", lent.top.display());
        self.put_under(&lent.top, |target| Ok(mount(Some("tmpfs"), target, Some("tmpfs"), PLAIN, Some("mode=755"))?))
            .during(&step)?;
        let frame = Handle::open(&self.at(&lent.top)).during(&step)?;
        lent.folders.iter().try_for_each(|folder| fs::create_dir_all(self.at(folder))).during(&step)?;
        for path in &lent.entries {
            // What has gone or become a link is left out.
            if let Ok(source) = Handle::open(path) {
                self.bind(source.as_ref(), path, true)?;
            }
        }
        Ok(frame)
    }

    /// Mounts something at a path, under what is mounted below that path already. Each of those moves
    /// whole, with the mounts that hide parts of it.
    fn put_under(&mut self, path: &Path, attach: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let inner = outermost(below(&self.mounted, path).filter(|mounted| *mounted != path), |mounted| mounted);
        let handles: Vec<_> = inner.iter().map(|mounted| Handle::open(&self.at(mounted))).collect::<Result<_, _>>()?;
        let root = Cache::open(&self.folder)?;
        root.make_folders(relative(path))?;
        attach(&self.at(path))?;
        for (mounted, handle) in inner.into_iter().zip(handles) {
            if handle.as_ref().is_dir() {
                root.make_folders(relative(mounted))?;
            } else {
                root.keep_file(relative(mounted))?;
            }
            let target = Handle::open(&self.at(mounted))?;
            mount(Some(handle.as_ref()), target.as_ref(), NONE, MsFlags::MS_MOVE, NONE)?;
        }
        self.mounted.insert(path.into());
        Ok(())
    }

    fn at(&self, path: &Path) -> PathBuf {
        self.folder.join(relative(path))
    }

    fn fresh(&mut self, kind: &str, path: &Path, options: &str) -> Result<(), String> {
        let flags = if kind == "devpts" { MsFlags::MS_NOSUID } else { PLAIN };
        fs::create_dir_all(self.at(path)).during(path.display())?;
        self.mounted.insert(path.into());
        mount(Some(kind), &self.at(path), Some(kind), flags, Some(options))
            .during(format_args!("mounting {kind} at {}", path.display()))
    }

    /// A source that has gone since the broker looked is left out.
    fn bind(&mut self, source: &Path, path: &Path, read_only: bool) -> Result<(), String> {
        let (target, Ok(metadata)) = (self.at(path), source.metadata()) else { return Ok(()) };
        self.mounted.insert(path.into());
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

    fn devices(&mut self) -> Result<(), String> {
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

/// In a standing view's private folder. Each launcher sets the size, which it has from the policy.
pub fn make_shared_memory() -> Result<(), String> {
    fs::create_dir(SHARED_MEMORY).during("/dev/shm")?;
    mount(Some("tmpfs"), SHARED_MEMORY, Some("tmpfs"), PLAIN, Some("size=1")).during("mounting /dev/shm")
}

/// Mounts the working folder's `lower` and `upper` at its `merged`, and opens that.
pub fn mount_standing() -> Result<File, String> {
    let layers = format!("lowerdir=lower,{UPPER_LAYER}");
    mount(Some("overlay"), "merged", Some("overlay"), PLAIN, Some(layers.as_str())).during("mounting the overlay")?;
    File::open("merged").during("opening the overlay")
}

/// Within the new root, since the file is a link on some systems.
fn replace_hosts(names: &[(String, IpAddr)]) -> io::Result<()> {
    let own = "/dev/.hosts";
    fs::write(own, hosts::contents(names))?;
    mount(Some(own), hosts::PATH, NONE, MsFlags::MS_BIND, NONE)?;
    sys::make_read_only(Path::new(hosts::PATH))?;
    fs::remove_file(own)
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}
