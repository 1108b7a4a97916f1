//! Git takes a file for unchanged if its inode and times are those in the index. In a copy they never are, so
//! git would read every file for every `git status`. So each copy gets an index of its own, which has the
//! copy's stamp wherever the real index has the stamp of the file that was copied. Git's checks stay as strict
//! as outside.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ring::digest::{self, Algorithm, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use super::manifest::Manifest;
use crate::executor::workspace::{Cache, Root, Stamp, TICK, remove_tree};
use crate::home::private_folder;

/// When this many files have stamps that an index lacks, it is made again.
const MAX_OUTDATED: usize = 64;

/// An index entry opens with ten numbers of 32 bits (see gitformat-index). These are their places.
const CTIME: usize = 0;
const CTIME_NANOS: usize = 1;
const DEVICE: usize = 4;
const INODE: usize = 5;
const USER: usize = 7;
const GROUP: usize = 8;
const STAT_BYTES: usize = 40;
const HEADER_BYTES: usize = 12;
const HAS_MORE_FLAGS: u16 = 0x4000;
const NAME_LENGTH: u16 = 0xfff;

/// A copy's stand-ins for read-only git folders.
#[derive(Default)]
pub struct GitFolders {
    /// The folder that each stands in for, by the path of its `.git`.
    sources: BTreeMap<PathBuf, PathBuf>,
    /// About how many files have stamps that the indexes lack.
    pub outdated: usize,
    made_in_second: u64,
}

/// The files that one index describes.
pub struct Files<'a> {
    pub workspace: &'a Path,
    pub manifest: &'a Manifest,
}

impl GitFolders {
    /// Makes the stand-ins in `folder`, unless they will do. Gives each by the path of its `.git`.
    pub fn update(
        &mut self,
        folder: &Path,
        sources: BTreeMap<PathBuf, PathBuf>,
        files: &Files,
    ) -> io::Result<BTreeMap<PathBuf, PathBuf>> {
        let own = |number: usize| folder.join(number.to_string());
        if sources != self.sources || (self.outdated >= MAX_OUTDATED && present_second() > self.made_in_second) {
            *self = Self { made_in_second: present_second(), ..Self::default() };
            // Running programs have their right to read it by its inode.
            private_folder(folder)?;
            let (holder, new) = (Cache::open(folder)?, folder.join("new"));
            for (number, (link, source)) in sources.iter().enumerate() {
                remove_tree(&new)?;
                link_all_but_index(source, &new)?;
                self.outdated += files.restamp(link, source, &new)?;
                // A job may be running git just now.
                holder.swap_in(number.to_string().as_ref(), &new)?;
            }
            let is_used = |path: &PathBuf| (0..sources.len()).any(|number| own(number) == *path);
            for old in fs::read_dir(folder)?.flatten().map(|old| old.path()).filter(|path| !is_used(path)) {
                remove_tree(&old)?;
            }
            self.sources = sources;
        }
        Ok(self.sources.keys().enumerate().map(|(number, link)| (link.clone(), own(number))).collect())
    }
}

fn link_all_but_index(source: &Path, own: &Path) -> io::Result<()> {
    private_folder(own)?;
    for entry in fs::read_dir(source)? {
        let name = entry?.file_name();
        // Git takes a link at `HEAD` for the name of a branch.
        if name == "HEAD" {
            fs::copy(source.join(&name), own.join(&name))?;
        } else if name != "index" {
            symlink(source.join(&name), own.join(&name))?;
        }
    }
    Ok(())
}

impl Files<'_> {
    /// Writes the index of the git folder `source` into `to`, which may be the same, with the copy's stamps.
    /// `link` is the absolute path of its `.git`. Gives how many files were copied too recently to get theirs.
    pub fn restamp(&self, link: &Path, source: &Path, to: &Path) -> io::Result<usize> {
        let mut file = match Root::open(source)?.open_file(Path::new("index")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
            opened => opened?,
        };
        let mut index = Vec::new();
        file.read_to_end(&mut index)?;
        remove_tree(&to.join("index"))?;
        let mut new = File::create_new(to.join("index"))?;
        let too_recent = self.restamp_entries(&mut index, link.parent().unwrap_or(link), &new.metadata()?);
        new.write_all(&index)?;
        // Git distrusts entries as new as the index, so the index must not seem newer than it is.
        new.set_modified(file.metadata()?.modified()?)?;
        Ok(too_recent)
    }

    /// An index in an unknown format stays as it is. `sample` is a file with the copy's device and owner.
    fn restamp_entries(&self, index: &mut Vec<u8>, top: &Path, sample: &fs::Metadata) -> usize {
        let parsed =
            [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256].into_iter().find_map(|hash| Some((hash, entries(index, hash)?)));
        let Some((hash, entries)) = parsed else { return 0 };
        let second = present_second();
        let mut too_recent = 0;
        for (offset, name) in entries {
            let path = top.join(OsStr::from_bytes(&name));
            let known = path.strip_prefix(self.workspace).ok().and_then(|path| self.manifest.entries.get(path));
            let Some((real, copy)) = known.and_then(|known| known.real.zip(known.copy)) else { continue };
            let Some(stat) = index.get_mut(offset..offset + STAT_BYTES) else { continue };
            let (numbers, _) = stat.as_chunks_mut::<4>();
            if !fields(real).iter().all(|(place, value)| numbers.get(*place) == Some(&value.to_be_bytes())) {
                continue;
            }
            // Git may compare whole seconds, and would miss a change within the one in which the file was copied.
            if seconds(copy.changed) >= second {
                too_recent += 1;
                continue;
            }
            let owner = [(DEVICE, sample.dev() as u32), (USER, sample.uid()), (GROUP, sample.gid())];
            for (place, value) in fields(copy).into_iter().chain(owner) {
                if let Some(number) = numbers.get_mut(place) {
                    *number = value.to_be_bytes();
                }
            }
        }
        index.truncate(index.len().saturating_sub(hash.output_len()));
        let checksum = digest::digest(hash, index);
        index.extend(checksum.as_ref());
        too_recent
    }
}

/// Where each entry starts, and its path. Absent unless the index is well formed for ids of this kind.
fn entries(index: &[u8], hash: &Algorithm) -> Option<Vec<(usize, Vec<u8>)>> {
    let (version, rest) = index.strip_prefix(b"DIRC")?.split_first_chunk()?;
    let version = Some(u32::from_be_bytes(*version)).filter(|version| (2..=4).contains(version))?;
    let count = Some(u32::from_be_bytes(*rest.first_chunk()?)).filter(|count| *count > 0)?;
    let mut entries = Vec::new();
    let mut offset = HEADER_BYTES;
    let mut name = Vec::new();
    for _ in 0..count {
        let mut at = offset + STAT_BYTES + hash.output_len();
        let flags = u16::from_be_bytes(*index.get(at..)?.first_chunk()?);
        at += if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
        // Version 4 says how much to take off the end of the last name, and what to add.
        let dropped = if version == 4 { variable_length_number(index, &mut at)? } else { name.len() };
        let added = index.get(at..)?.split(|byte| *byte == 0).next()?;
        name.truncate(name.len().checked_sub(dropped)?);
        name.extend(added);
        if name.is_empty() || usize::from(flags & NAME_LENGTH) != name.len().min(NAME_LENGTH.into()) {
            return None;
        }
        entries.push((offset, name.clone()));
        let length = at + added.len() + 1 - offset;
        offset += if version == 4 { length } else { length.next_multiple_of(8) };
    }
    Some(entries)
}

/// In the encoding of a pack's offsets (see gitformat-pack).
fn variable_length_number(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut number = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        number = number.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(number);
        }
        number = number.checked_add(1)?.checked_mul(0x80)?;
    }
}

/// Git keeps the low 32 bits of each.
fn fields(stamp: Stamp) -> [(usize, u32); 3] {
    let changed = stamp.changed.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    [(CTIME, changed.as_secs() as u32), (CTIME_NANOS, changed.subsec_nanos()), (INODE, stamp.inode as u32)]
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// No file can get an earlier time than this any more.
fn present_second() -> u64 {
    seconds(SystemTime::now() - TICK)
}
