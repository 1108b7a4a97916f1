//! Reads objects from a repository, many with one run of git.

use std::collections::BTreeMap;

use super::{Repository, lines};
use crate::call::{Code, Fault, Result};

/// How much is read from git at a time.
const BATCH_BYTES: u64 = 32 << 20;

/// The size of each of these that is a blob in the repository. A partial clone lacks some.
pub fn sizes_of<'a>(repository: &Repository, ids: impl Iterator<Item = &'a str>) -> Result<BTreeMap<String, u64>> {
    let ids = lines(ids);
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let check = ["cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname) %(objectsize)"];
    let listing = repository.git(check).input(ids).text()?;
    let entries = listing.lines().filter_map(|line| line.strip_prefix("blob ")?.split_once(' '));
    Ok(entries.filter_map(|(id, size)| Some((id.into(), size.parse().ok()?))).collect())
}

/// Hands the contents of each object to `take`. The objects come with their sizes.
pub fn read_each(
    repository: &Repository,
    objects: Vec<(&String, u64)>,
    mut take: impl FnMut(&str, &[u8]) -> Result<()>,
) -> Result<()> {
    let unreadable = || Fault::new(Code::GitFailed, "git cannot read an object that must be checked");
    let mut objects = objects.into_iter().peekable();
    while objects.peek().is_some() {
        let mut batch = Vec::new();
        let mut total = 0;
        while let Some((id, size)) = objects.next_if(|_| total < BATCH_BYTES) {
            total += size;
            batch.push((id, size as usize));
        }
        // With an empty format, each object stands between two line breaks.
        let output = repository.git(["cat-file", "--batch="]).input(lines(batch.iter().map(|(id, _)| id))).bytes()?;
        let mut start = 1;
        for (id, size) in batch {
            take(id, output.get(start..start + size).ok_or_else(unreadable)?)?;
            start += size + 2;
        }
    }
    Ok(())
}

pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
