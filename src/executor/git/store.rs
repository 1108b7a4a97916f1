//! The object store that the sandbox gets in place of the repository's.
//!
//! It holds only objects that were put into it by name. Real objects are in packs, and placeholders are
//! loose. A pack of the repository that holds nothing else is shared by a hard link, and not copied.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::call::{Code, Context, Result};
use crate::executor::workspace::{Git, Repository, lines, remove_tree};
use crate::home::private_folder;

pub const PLACEHOLDER: &str = "This file is protected. Its contents are not shown.\n";

/// Each addition is a pack, and git opens them all. Beyond this many, the smaller half become one.
const MAX_PACKS: usize = 24;
/// The files of one pack. Git finds a pack by its index, so that comes last.
const PACK_FILES: [&str; 3] = ["pack", "rev", "idx"];

pub struct Store<'a> {
    pub repository: &'a Repository,
    pub folder: &'a Path,
}

impl Store<'_> {
    /// Those of these objects that it does not have. A placeholder counts as its object.
    fn lacking<'i>(&self, ids: impl Iterator<Item = &'i str>) -> Result<BTreeSet<String>> {
        let ids = lines(ids);
        if ids.is_empty() {
            return Ok(BTreeSet::new());
        }
        let known = self.git(&["cat-file", "--buffer", "--batch-check=%(objectname)"]).input(ids).text()?;
        Ok(known.lines().filter_map(|line| line.strip_suffix(" missing")).map(String::from).collect())
    }

    /// Those of these objects whose real contents it does not have.
    pub fn withheld<'i>(&self, ids: impl Iterator<Item = &'i str>) -> Result<BTreeSet<String>> {
        let (placeholders, others): (Vec<_>, Vec<_>) = ids.partition(|id| self.has_placeholder(id));
        let mut withheld = self.lacking(others.into_iter())?;
        withheld.extend(placeholders.into_iter().map(String::from));
        Ok(withheld)
    }

    /// The objects in its packs. `id_length` is in hex digits.
    pub fn packed(&self, id_length: usize) -> HashSet<String> {
        pack_indexes_in(self.folder).filter_map(|index| objects_in(&index, id_length)).flatten().collect()
    }

    /// Makes it hold these objects and no others. The old packs go last, since a command may be running.
    pub fn replace(&self, ids: &HashSet<&str>) -> Result<()> {
        private_folder(&self.packs()).or_fault(Code::Io, self.folder.display())?;
        let mut rest = ids.clone();
        let mut kept = HashSet::new();
        for index in pack_indexes_of(self.repository) {
            let Some(packed) = objects_in(&index, ids.iter().next().map_or(0, |id| id.len())) else { continue };
            let is_clean = packed.iter().all(|id| ids.contains(id.as_str()));
            // `git gc` may have removed the pack meanwhile. Its objects are then copied.
            if is_clean && let Ok(shared) = self.share(&index) {
                kept.insert(shared);
                for id in &packed {
                    rest.remove(id.as_str());
                }
            }
        }
        kept.extend(self.copy_in(rest)?);
        self.keep_only(&kept).or_fault(Code::Io, self.folder.display())
    }

    /// Makes it hold what another store does, by hard links.
    pub fn mirror(&self, other: &Store) -> io::Result<()> {
        private_folder(&self.packs())?;
        self.keep_only(&pack_indexes_in(other.folder).map(|index| self.share(&index)).collect::<io::Result<_>>()?)?;
        for folder in fs::read_dir(other.folder)? {
            let name = folder?.file_name();
            // Loose objects lie in folders that are named by two digits.
            if name.len() != 2 {
                continue;
            }
            private_folder(&self.folder.join(&name))?;
            for placeholder in fs::read_dir(other.folder.join(&name))? {
                let placeholder = placeholder?;
                fs::hard_link(placeholder.path(), self.folder.join(&name).join(placeholder.file_name()))?;
            }
        }
        Ok(())
    }

    /// Removes the placeholders, and every pack but those with these indexes.
    fn keep_only(&self, kept: &HashSet<PathBuf>) -> io::Result<()> {
        for index in pack_indexes_in(self.folder).filter(|index| !kept.contains(index)) {
            remove_pack(&index)?;
        }
        for entry in fs::read_dir(self.folder)? {
            let path = entry?.path();
            if path != self.packs() {
                remove_tree(&path)?;
            }
        }
        Ok(())
    }

    pub fn add(&self, ids: &HashSet<&str>) -> Result<()> {
        let wanted = self.withheld(ids.iter().copied())?;
        self.copy_in(wanted.iter().map(String::as_str).collect())?;
        for id in &wanted {
            let _ = fs::remove_file(loose(self.folder, id));
        }
        wanted.first().map_or(Ok(()), |id| self.merge_small_packs(id.len()))
    }

    /// Puts a placeholder under each of these names that it lacks. Git does not check a blob's name
    /// against its contents when it reads one.
    pub fn add_placeholders<'i>(&self, ids: impl Iterator<Item = &'i str>) -> Result<()> {
        let ids = self.lacking(ids.filter(|id| !self.has_placeholder(id)))?;
        if ids.is_empty() {
            return Ok(());
        }
        let original = self.git(&["hash-object", "-w", "--stdin"]).input(PLACEHOLDER).text()?;
        let write = || {
            let placeholder = fs::read(loose(self.folder, &original))?;
            for file in ids.iter().filter(|id| **id != original).map(|id| loose(self.folder, id)) {
                private_folder(file.parent().unwrap_or(self.folder))?;
                fs::write(&file, &placeholder)?;
            }
            io::Result::Ok(())
        };
        write().or_fault(Code::Io, "the placeholder")
    }

    fn has_placeholder(&self, id: &str) -> bool {
        loose(self.folder, id).exists()
    }

    fn git(&self, arguments: &[&str]) -> Git {
        self.repository.git(arguments).env("GIT_OBJECT_DIRECTORY", self.folder)
    }

    fn packs(&self) -> PathBuf {
        self.folder.join("pack")
    }

    /// Copies those of these objects that the repository has. A partial clone lacks some.
    fn copy_in(&self, mut ids: HashSet<&str>) -> Result<Option<PathBuf>> {
        let real = Store { folder: &self.repository.common.join("objects"), ..*self };
        if let Ok(index) = self.pack(real.folder, &ids) {
            return Ok(index);
        }
        let lacking = real.lacking(ids.iter().copied())?;
        ids.retain(|id| !lacking.contains(*id));
        self.pack(real.folder, &ids)
    }

    /// Copies objects from the store `source` into a new pack, and gives its index. Git reuses a delta
    /// only if its base goes into the pack too.
    fn pack(&self, source: &Path, ids: &HashSet<&str>) -> Result<Option<PathBuf>> {
        if ids.is_empty() {
            return Ok(None);
        }
        // Git writes the pack in the store that it reads, and then renames it. The source may be read-only or
        // on another file system, so git reads an empty store here that borrows from the source.
        let borrow = || {
            let empty = tempfile::tempdir_in(self.folder)?;
            fs::create_dir(empty.path().join("info"))?;
            fs::write(empty.path().join("info/alternates"), source.as_os_str().as_encoded_bytes()).map(|()| empty)
        };
        let empty = borrow().or_fault(Code::Io, self.folder.display())?;
        let prefix = self.packs().join("pack");
        let options = ["pack-objects", "-q", "--window=0", "--delta-base-offset"].map(Path::new);
        let git = self.repository.git(options.into_iter().chain([prefix.as_path()]));
        let name = git.env("GIT_OBJECT_DIRECTORY", empty.path()).input(lines(ids)).text()?;
        Ok(Some(self.packs().join(format!("pack-{name}.idx"))))
    }

    /// Gives the pack's index here. A pack on another file system is copied.
    fn share(&self, index: &Path) -> io::Result<PathBuf> {
        let shared = self.packs().join(index.file_name().unwrap_or_default());
        for extension in PACK_FILES {
            let (from, to) = (index.with_extension(extension), shared.with_extension(extension));
            if to.exists() || (extension == "rev" && !from.exists()) || fs::hard_link(&from, &to).is_ok() {
                continue;
            }
            let copy = tempfile::NamedTempFile::new_in(self.packs())?;
            fs::copy(&from, &copy)?;
            copy.as_file().sync_all()?;
            copy.persist(&to)?;
        }
        Ok(shared)
    }

    fn merge_small_packs(&self, id_length: usize) -> Result<()> {
        let mut indexes: Vec<_> = pack_indexes_in(self.folder).collect();
        if indexes.len() <= MAX_PACKS {
            return Ok(());
        }
        indexes.sort_by_cached_key(|index| index.with_extension("pack").metadata().map_or(0, |pack| pack.len()));
        indexes.truncate(indexes.len() / 2);
        let Some(ids) = indexes.iter().map(|index| objects_in(index, id_length)).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        let merged = self.pack(self.folder, &ids.iter().flatten().map(String::as_str).collect())?;
        for index in indexes.iter().filter(|index| Some(*index) != merged.as_ref()) {
            remove_pack(index).or_fault(Code::Io, index.display())?;
        }
        Ok(())
    }
}

fn loose(store: &Path, id: &str) -> PathBuf {
    id.split_at_checked(2).map(|(folder, name)| store.join(folder).join(name)).unwrap_or_default()
}

/// The index of each pack of a repository, and of the stores that it borrows from.
pub fn pack_indexes_of(repository: &Repository) -> Vec<PathBuf> {
    let own = repository.common.join("objects");
    let alternates = fs::read_to_string(own.join("info/alternates")).unwrap_or_default();
    let borrowed = alternates.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    borrowed.map(|line| own.join(line)).chain([own.clone()]).flat_map(|store| pack_indexes_in(&store)).collect()
}

fn pack_indexes_in(store: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let files = fs::read_dir(store.join("pack")).into_iter().flatten().flatten().map(|entry| entry.path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "idx"))
}

fn remove_pack(index: &Path) -> io::Result<()> {
    for extension in PACK_FILES.iter().rev() {
        match fs::remove_file(index.with_extension(extension)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Reads a pack's index of version 2 (see gitformat-pack): a header, 256 running counts, and the ids.
/// `id_length` is in hex digits.
fn objects_in(index: &Path, id_length: usize) -> Option<Vec<String>> {
    let bytes = fs::read(index).ok()?;
    let (counts, rest) = bytes.strip_prefix(b"\xfftOc\0\0\0\x02")?.split_at_checked(256 * 4)?;
    let count = u32::from_be_bytes(*counts.last_chunk()?) as usize;
    let id_bytes = Some(id_length / 2).filter(|length| *length > 0)?;
    Some(rest.get(..count.checked_mul(id_bytes)?)?.chunks(id_bytes).map(hex::encode).collect())
}
