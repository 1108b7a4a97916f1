//! The labels that have stuck to files. A mark on a folder covers all below it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use unicode_normalization::UnicodeNormalization;

use crate::call::Label;

/// By absolute path, shared by the broker and every view.
#[derive(Clone, Default)]
pub struct Marks(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Each with the generation in which it was set.
    labels: RwLock<BTreeMap<PathBuf, (Label, u64)>>,
    generation: AtomicU64,
}

impl Marks {
    /// Some file systems open one file under both spellings of an accent, so a mark holds for both.
    pub fn on(&self, path: &Path) -> Label {
        let label = self.on_spelling(path);
        let Some(text) = path.to_str().filter(|text| !text.is_ascii()) else { return label };
        let spellings: [String; 2] = [text.nfc().collect(), text.nfd().collect()];
        spellings.iter().fold(label, |all, spelling| all.join(&self.on_spelling(Path::new(spelling))))
    }

    fn on_spelling(&self, path: &Path) -> Label {
        let labels = self.0.labels.read();
        path.ancestors().filter_map(|path| labels.get(path)).fold(Label::default(), |all, (label, _)| all.join(label))
    }

    /// Gives the new mark, unless the path was marked that high already.
    pub fn raise(&self, path: &Path, label: &Label) -> Option<Label> {
        // Where two spellings are two files, commands are kept from each by its own mark.
        let old = self.on_spelling(path);
        let new = (!label.flows_to(&old)).then(|| old.join(label))?;
        let mut labels = self.0.labels.write();
        labels.insert(path.into(), (new.clone(), self.0.generation.fetch_add(1, Ordering::SeqCst) + 1));
        Some(new)
    }

    pub fn remove(&self, path: &Path) {
        self.0.labels.write().remove(path);
        self.0.generation.fetch_add(1, Ordering::SeqCst);
    }

    /// Goes up whenever a mark changes.
    pub fn generation(&self) -> u64 {
        self.0.generation.load(Ordering::SeqCst)
    }

    /// The marks at and below a folder that were set after a generation.
    pub fn below(&self, folder: &Path, after: u64) -> Vec<(PathBuf, Label)> {
        let labels = self.0.labels.read();
        let inside = labels.range(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
        inside.filter(|(_, (_, set))| *set > after).map(|(path, (label, _))| (path.clone(), label.clone())).collect()
    }
}
