//! A change set as one file: the contents end to end, a JSON manifest, and the manifest's offset as
//! eight big-endian bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::apply::clash;
use super::{Blob, ChangeSet, Node, Step, Workspace};
use crate::call::{Code, Context, Digest, Hasher, Result};
use crate::home::write_durably_with;

#[derive(Serialize, Deserialize)]
struct Manifest {
    /// The folder that it changes. For a promotion, that is not the session's workspace.
    #[serde(default, with = "path")]
    root: PathBuf,
    steps: Vec<Step>,
    offsets: BTreeMap<Digest, u64>,
    /// By the number of the step.
    times: BTreeMap<usize, SystemTime>,
}

impl ChangeSet {
    /// Saves the set durably, and returns it with its contents read from the saved file.
    pub fn save(&self, workspace: &Workspace, file: &Path, with_old_contents: bool) -> Result<Self> {
        let mut changed = None;
        let saved = write_durably_with(file, |file| {
            let mut out = BufWriter::new(file);
            let (mut offsets, mut end) = (BTreeMap::new(), 0);
            for step in &self.steps {
                let Step::Replace { path, before, after } = step else { continue };
                for node in [after].into_iter().chain(with_old_contents.then_some(before)) {
                    let &Node::File { digest, size, .. } = node else { continue };
                    if offsets.contains_key(&digest) {
                        continue;
                    }
                    if !self.copy(workspace, digest, size, &mut out)? {
                        changed = Some(path);
                        return Err(io::ErrorKind::InvalidData.into());
                    }
                    offsets.insert(digest, end);
                    end += size;
                }
            }
            let time = |(number, step): (usize, &Step)| Some((number, *self.times.get(step.path())?));
            let manifest = Manifest {
                root: workspace.path().into(),
                steps: self.steps.clone(),
                offsets,
                times: self.steps.iter().enumerate().filter_map(time).collect(),
            };
            serde_json::to_writer(&mut out, &manifest)?;
            out.write_all(&end.to_be_bytes())?;
            out.flush().map(|()| manifest)
        });
        match changed {
            Some(path) => Err(clash(path)),
            None => Ok(saved.or_fault(Code::Io, "cannot write the journal")?.into_set(file)),
        }
    }

    /// Writes the contents with this digest. Says whether they still have it.
    pub(super) fn copy(
        &self,
        workspace: &Workspace,
        digest: Digest,
        size: u64,
        to: &mut impl Write,
    ) -> io::Result<bool> {
        match self.blobs.get(&digest) {
            Some(Blob::Bytes(bytes)) => to.write_all(bytes).map(|()| true),
            _ => Ok(copy_and_digest(self.open(workspace, digest, size)?, to)? == digest),
        }
    }

    pub fn load(file: &Path) -> io::Result<Self> {
        Self::load_with_root(file).map(|(set, _)| set)
    }

    /// Also gives the folder that it changes, if it names one.
    pub(super) fn load_with_root(file: &Path) -> io::Result<(Self, Option<PathBuf>)> {
        let (mut pack, mut start) = (File::open(file)?, [0; 8]);
        let end = pack.seek(SeekFrom::End(-8))?;
        pack.read_exact(&mut start)?;
        let start = pack.seek(SeekFrom::Start(u64::from_be_bytes(start)))?;
        let manifest: Manifest = serde_json::from_reader(BufReader::new(pack.take(end.saturating_sub(start))))?;
        let root = Some(manifest.root.clone()).filter(|root| root.is_absolute());
        Ok((manifest.into_set(file), root))
    }
}

impl Manifest {
    fn into_set(self, file: &Path) -> ChangeSet {
        let file: Arc<Path> = file.into();
        let time = |(number, time): (usize, SystemTime)| Some((PathBuf::from(self.steps.get(number)?.path()), time));
        ChangeSet {
            times: self.times.into_iter().filter_map(time).collect(),
            blobs: self
                .offsets
                .into_iter()
                .map(|(digest, offset)| (digest, Blob::Stored { file: file.clone(), offset }))
                .collect(),
            steps: self.steps,
        }
    }
}

fn copy_and_digest(from: impl Read, to: &mut impl Write) -> io::Result<Digest> {
    use io::BufRead;
    let (mut from, mut hasher) = (BufReader::with_capacity(1 << 16, from), Hasher::default());
    loop {
        let chunk = from.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hasher.finish());
        }
        hasher.write_all(chunk)?;
        to.write_all(chunk)?;
        let length = chunk.len();
        from.consume(length);
    }
}

/// Paths need not be UTF-8, so they are stored percent-encoded.
pub(super) mod path {
    use std::ffi::OsString;
    use std::os::unix::ffi::OsStringExt;
    use std::path::{Path, PathBuf};

    use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
    use serde::{Deserialize, Deserializer, Serializer};

    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        Ok(OsString::from_vec(percent_decode_str(&String::deserialize(deserializer)?).collect()).into())
    }
}
