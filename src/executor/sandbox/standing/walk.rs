//! Lists what one side holds at and below some paths, beside what the manifest expects there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use crate::executor::sandbox::copy::Manifest;
use crate::executor::workspace::{Root, Stamp, TICK, outermost, subtree};

/// Each path, with its entry unless that has gone.
pub type Listing = BTreeMap<PathBuf, Option<Metadata>>;

/// `admits` is asked about each entry before it is listed, and may leave it out with all below it. So is a folder
/// that cannot be read. A FIFO, a socket or a device counts as absent.
pub fn walk<'a>(
    root: &Root,
    manifest: &Manifest,
    tops: impl IntoIterator<Item = &'a PathBuf>,
    mut admits: impl FnMut(&Path, Option<&Metadata>) -> bool,
) -> Listing {
    let mut listing = Listing::new();
    let mut left_out = BTreeSet::new();
    // A folder that the manifest lacks is listed whole.
    let lifted = tops.into_iter().filter_map(|top| top.ancestors().find(|path| manifest.has_place_for(path)));
    for top in outermost(lifted.map(PathBuf::from), PathBuf::as_path) {
        let mut ahead = vec![top.clone()];
        while let Some(path) = ahead.pop() {
            let listed = root.metadata(&path).ok().and_then(|entry| {
                let entry = entry.filter(|entry| entry.is_dir() || entry.is_file() || entry.is_symlink());
                admits(&path, entry.as_ref()).then_some(())?;
                if entry.as_ref().is_some_and(Metadata::is_dir) {
                    ahead.extend(root.children(&path).ok()?);
                }
                Some(entry)
            });
            match listed {
                Some(None) => {}
                Some(entry) => drop(listing.insert(path, entry)),
                None => drop(left_out.insert(path)),
            }
        }
        for (path, _) in manifest.entries.range(subtree(&top)) {
            if !listing.contains_key(path) && !path.ancestors().any(|folder| left_out.contains(folder)) {
                listing.insert(path.clone(), None);
            }
        }
    }
    listing.remove(Path::new(""));
    listing
}

/// Returns when any further write to a listed file will change its stamp.
pub fn settle(listing: &Listing) {
    if listing.values().flatten().any(|entry| !entry.is_dir() && !Stamp::has_settled(entry)) {
        std::thread::sleep(TICK);
    }
}
