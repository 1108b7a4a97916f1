//! The overlay level's namespaces. A launcher makes its own, or joins those of a standing view. Either way its
//! mounts and its process tree are its alone.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::{getegid, geteuid};

use super::{During, mounts, sys};

/// Those of a view. The user namespace comes first, since it gives the right to enter the others.
const SHARED: [(&str, CloneFlags); 4] = [
    ("user", CloneFlags::CLONE_NEWUSER),
    ("mnt", CloneFlags::CLONE_NEWNS),
    ("net", CloneFlags::CLONE_NEWNET),
    ("ipc", CloneFlags::CLONE_NEWIPC),
];

/// Makes a view's namespaces, and gives their handles.
pub fn make_shared() -> Result<Vec<OwnedFd>, String> {
    make()?;
    mounts::make_shared_memory()?;
    let open = |(name, _)| File::open(Path::new("/proc/self/ns").join(name)).map(OwnedFd::from);
    SHARED.into_iter().map(open).collect::<Result<_, _>>().during("opening the namespaces")
}

/// Mounts the layers of the working folder in a view's namespaces, and gives a handle of the mount.
pub fn mount_shared(shared: Vec<OwnedFd>) -> Result<Vec<OwnedFd>, String> {
    join(shared)?;
    Ok(vec![mounts::mount_standing()?.into()])
}

/// Returns in process 1 of a new process tree. When that ends, the kernel kills all the others.
pub fn enter(shared: Option<Vec<OwnedFd>>) -> Result<(), String> {
    let mut own = CloneFlags::CLONE_NEWPID;
    match shared {
        Some(shared) => {
            join(shared)?;
            own |= CloneFlags::CLONE_NEWNS;
        }
        None => make()?,
    }
    unshare(own).during("a new process tree")?;
    if let Some(child) = sys::fork_alone().during("a new process tree")? {
        while waitpid(child, None) == Err(Errno::EINTR) {}
        std::process::exit(0);
    }
    prctl::set_pdeathsig(Signal::SIGKILL).during("a new process tree")
}

/// With a new user namespace the kernel makes the mounts slaves, so none of ours shows on the host.
fn make() -> Result<(), String> {
    let user = geteuid();
    let group = getegid();
    unshare(SHARED.into_iter().map(|(_, kind)| kind).collect()).during("user namespaces")?;
    // The kernel takes a group map only after setgroups is given up.
    for (file, text) in [
        ("setgroups", "deny".into()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        fs::write(Path::new("/proc/self").join(file), text).during("user namespaces give no rights")?;
    }
    sys::bring_up_loopback().during("a private loopback")
}

fn join(shared: Vec<OwnedFd>) -> Result<(), String> {
    let step = "joining the view";
    let shared: [OwnedFd; SHARED.len()] = shared.try_into().map_err(|_| "it has no namespaces").during(step)?;
    // Entering a mount namespace leads to its root.
    let folder = std::env::current_dir().during(step)?;
    for (handle, (_, kind)) in shared.into_iter().zip(SHARED) {
        setns(handle, kind).during(step)?;
    }
    std::env::set_current_dir(folder).during(step)
}
