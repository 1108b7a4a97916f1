//! The overlay level's upper layer: seeded with the masks and stand-ins before a command, and read after it.

use std::collections::HashMap;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use nix::sys::stat::{Mode, SFlag, mknod};

use super::{Site, StandInFiles};
use crate::executor::workspace::{Layer, is_ours, mounts_of, open_up, shown};

/// Why a workspace cannot have an overlay, in words for the person.
pub fn obstacle(workspace: &Path, sandbox: &Path, foreign: Option<&Path>) -> Option<String> {
    let mounts = mounts_of(workspace);
    let cure = r#"`chown -R "$(id -u):$(id -g)"` on it gives the overlay level"#;
    if sandbox.starts_with(workspace) {
        // The layers may not contain each other.
        Some("it holds the broker's home. A GRANTGATE_HOME outside it gives the overlay level".into())
    } else if let Some(inner) = mounts.get(1) {
        Some(format!("an overlay would not show what is mounted at {}", shown(&inner.path)))
    } else if !mounts.iter().all(|mount| mount.is_watchable) {
        // An overlay shows a secret that appears meanwhile, so that must be noticed.
        Some("its file system does not report changes. A local disk gives the overlay level".into())
    } else if !workspace.metadata().is_ok_and(|top| is_ours(&top)) {
        Some(format!("it has another owner or group. {cure}"))
    } else {
        foreign.map(|path| format!("{} has another owner or group. {cure}", shown(path)))
    }
}

/// A whiteout or a stand-in covers its name whatever the person saves there later.
pub fn prepare(scratch: &Path, site: &Site, stand_ins: &StandInFiles) -> io::Result<()> {
    let upper = scratch.join("upper");
    let mirror =
        |folder: &Path| fs::set_permissions(upper.join(folder), site.workspace.join(folder).metadata()?.permissions());
    mirror(Path::new(""))?;
    let make_room_for = |path: &Path| {
        let missing: Vec<_> = path.ancestors().skip(1).take_while(|folder| !upper.join(folder).exists()).collect();
        missing.iter().rev().try_for_each(|folder| fs::create_dir(upper.join(folder)).and_then(|()| mirror(folder)))?;
        if let Some(folder) = path.parent() {
            open_up(&upper.join(folder))?;
        }
        io::Result::Ok(upper.join(path))
    };
    for path in &site.masks {
        mknod(&make_room_for(path)?, SFlag::S_IFCHR, Mode::empty(), 0)?;
    }
    for (path, target) in site.inner_links() {
        symlink(target, make_room_for(path)?)?;
    }
    for (path, stand_in) in stand_ins {
        stand_in.write_to(&make_room_for(path)?)?;
    }
    Ok(())
}

pub fn into_layer(scratch: &Path, site: &Site) -> io::Result<Layer> {
    let mut layer = Layer::new(scratch.join("upper"), true);
    let links: HashMap<_, _> = site.inner_links().collect();
    // Each folder, and whether it hides all that was below it.
    let mut ahead = vec![(PathBuf::new(), false)];
    while let Some((folder, is_opaque)) = ahead.pop() {
        let entries = layer.entries(&folder)?;
        if is_opaque {
            // `rm -r d; mkdir d` leaves no whiteout for what was in `d`, only a mark on `d`.
            let lower = site.workspace.join(&folder);
            let names = lower
                .symlink_metadata()
                .is_ok_and(|entry| entry.is_dir())
                .then(|| fs::read_dir(lower))
                .into_iter()
                .flatten()
                .flatten()
                .flatten();
            layer
                .removed
                .extend(names.map(|entry| folder.join(entry.file_name())).filter(|path| !entries.contains_key(path)));
        }
        for (path, metadata) in entries {
            let is_our_link = || {
                links
                    .get(path.as_path())
                    .is_some_and(|target| layer.folder.join(&path).read_link().is_ok_and(|now| now == **target))
            };
            if metadata.file_type().is_char_device() && metadata.rdev() == 0 {
                if !site.masks.contains(&path) {
                    layer.removed.push(path);
                }
            } else if !is_our_link() {
                layer.add(&path, &metadata)?;
                if metadata.is_dir() {
                    let mark = xattr::get(layer.folder.join(&path), "user.overlay.opaque")?;
                    ahead.push((path, is_opaque || mark.as_deref() == Some(b"y")));
                }
            }
        }
    }
    Ok(layer)
}
