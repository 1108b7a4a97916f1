//! What a push would carry: every commit that the remote is not known to have, one by one. A file
//! that one commit adds and the next removes goes out all the same.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::review::Range;
use crate::call::{Code, Fault, Label, Place, Result, Touch};
use crate::executor::git::touches_in;
use crate::executor::secrets::{Detector, values};
use crate::executor::workspace::{Repository, View, is_dotenv, lines, read_each};
use crate::gate;

/// A larger file cannot be checked, so it cannot be pushed.
const MAX_FILE_BYTES: u64 = 512 << 20;
/// Of the paths that the gate would judge alike, the facts list this many.
const MAX_ALIKE: usize = 16;

#[derive(Default)]
pub struct Outgoing {
    /// Of all new objects, before compression.
    pub bytes: u64,
    /// The paths that a rule or a mark covers.
    pub touches: Vec<Touch>,
    /// The label of the dotenv files that hold no secret. They are not among `touches`.
    pub carries: Label,
    /// What was found, and where.
    pub credential: Option<String>,
}

/// One path at which a commit has a file that none of its parents has there.
struct Version {
    path: String,
    earlier: Vec<String>,
}

impl Outgoing {
    pub fn scan(range: &Range, view: &View, detector: &Detector) -> Result<Self> {
        let repository = &range.repository;
        let sizes = new_objects(range)?;
        let versions = versions(range)?;
        let mut outgoing = Self { bytes: sizes.values().sum(), ..Self::default() };
        let touch_of = touches_in(repository, view);
        let mut touches: BTreeMap<_, _> =
            versions.values().flatten().map(|Version { path, .. }| (path, touch_of(path))).collect();
        let names = lines(touches.keys());
        outgoing.credential = detector.find(names.as_bytes()).map(|kind| format!("{kind}, in a file's name"));

        let wanted: Vec<_> =
            range.commits.iter().chain(versions.keys()).filter_map(|id| Some((id, *sizes.get(id)?))).collect();
        if wanted.iter().any(|(_, size)| *size > MAX_FILE_BYTES) {
            let message = format!(
                "a commit holds a file over {} MiB, which cannot be checked: ask the person to push",
                MAX_FILE_BYTES >> 20
            );
            return Err(Fault::new(Code::TooLarge, message));
        }
        read_each(repository, wanted, |id, bytes| {
            let Some(versions) = versions.get(id) else {
                let found = || Some(format!("{}, in the message of commit {id:.12}", detector.find(bytes)?));
                outgoing.credential = outgoing.credential.take().or_else(found);
                return Ok(());
            };
            for version in versions {
                if let Some(touch) = touches.get_mut(&version.path) {
                    touch.holds_secret |= view.finds_secret(touch, || Ok(bytes))
                        || is_dotenv(&view.policy, &touch.path) && values::holds_secret(bytes);
                    if outgoing.credential.is_none() {
                        let is_fixture = view.policy.paths().is_fixture(&touch.path);
                        let find =
                            |bytes: &[u8]| if is_fixture { detector.find_known(bytes) } else { detector.find(bytes) };
                        outgoing.credential = version.find_added(repository, bytes, find)?;
                    }
                }
            }
            Ok(())
        })?;

        let mut alike = HashMap::new();
        for touch in touches.into_values().filter(|touch| !view.admits(touch)) {
            if !touch.holds_secret
                && touch.place == Place::Workspace
                && touch.names().all(|name| is_dotenv(&view.policy, name))
            {
                outgoing.carries = outgoing.carries.join(&gate::label_of(&view.policy, &touch));
                continue;
            }
            let kind = format!("{:?}", (gate::class_of(&view.policy, &touch), gate::label_of(&view.policy, &touch)));
            let seen: &mut usize = alike.entry(kind).or_default();
            *seen += 1;
            if *seen <= MAX_ALIKE {
                outgoing.touches.push(touch);
            }
        }
        Ok(outgoing)
    }
}

impl Version {
    /// A line that an earlier version has is judged with that version, or is at the remote already.
    fn find_added(
        &self,
        repository: &Repository,
        bytes: &[u8],
        find: impl Fn(&[u8]) -> Option<String>,
    ) -> Result<Option<String>> {
        if find(bytes).is_none() {
            return Ok(None);
        }
        let read = |id: &String| repository.git(["cat-file", "blob", id]).bytes();
        let earlier = self.earlier.iter().map(read).collect::<Result<Vec<_>>>()?;
        let is_end = |byte: &u8| *byte == b'\n';
        let known: HashSet<_> = earlier.iter().flat_map(|bytes| bytes.split(is_end)).collect();
        let added = bytes.split(is_end).filter(|line| !known.contains(line)).collect::<Vec<_>>().join(&b'\n');
        Ok(find(&added).map(|kind| format!("{kind}, in {}", self.path)))
    }
}

/// The size of each object that would be sent.
fn new_objects(range: &Range) -> Result<HashMap<String, u64>> {
    let ids = range.rev_list(&["--objects", "--no-object-names"]).bytes()?;
    let sizes = range.repository.git(["cat-file", "--batch-check=%(objectname) %(objectsize)"]).input(ids).text()?;
    let entry = |line: &str| line.split_once(' ').and_then(|(id, size)| Some((id.into(), size.parse().ok()?)));
    sizes.lines().map(entry).collect::<Option<_>>().ok_or_else(unreadable)
}

/// By blob. Reads a colon for each parent, the modes, the ids, the status, NUL, the path, NUL.
fn versions(range: &Range) -> Result<BTreeMap<String, Vec<Version>>> {
    let list =
        ["diff-tree", "--stdin", "-r", "-c", "--root", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-commit-id"];
    let listing = range.repository.git(list).input(lines(&range.commits)).bytes()?;
    let listing = String::from_utf8_lossy(&listing);
    let (mut fields, mut versions) = (listing.split_terminator('\0'), BTreeMap::<_, Vec<_>>::new());
    while let Some(info) = fields.next() {
        let path = fields.next().filter(|_| info.starts_with(':')).ok_or_else(unreadable)?;
        let words: Vec<_> = info.trim_start_matches(':').split(' ').collect();
        let sides = words.iter().zip(words.iter().skip(words.len() / 2)).take(words.len() / 2);
        // A deletion has no blob, and a submodule's commit is not in this repository.
        let mut blobs: Vec<_> =
            sides.map(|(mode, id)| (!matches!(*mode, "000000" | "160000")).then(|| id.to_string())).collect();
        if let Some(id) = blobs.pop().flatten() {
            let earlier = blobs.into_iter().flatten().collect();
            versions.entry(id).or_default().push(Version { path: path.into(), earlier });
        }
    }
    Ok(versions)
}

fn unreadable() -> Fault {
    Fault::new(Code::GitFailed, "git cannot read all of the outgoing commits, so they cannot be checked")
}
