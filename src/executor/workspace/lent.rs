//! Folders that the host lent read-only. Each is seen as a workspace of its own, so every rule holds in it.

use std::path::{Path, PathBuf};

use super::registry::Workspaces;
use super::view::View;
use crate::call::Result;

/// A real path, and the view of the folder that it is relative to.
#[derive(Clone)]
pub struct Target {
    pub view: View,
    pub real: PathBuf,
}

impl Workspaces {
    /// The session's views of the folders that it was lent, less those that are gone.
    pub fn lent_to(&self, view: &View) -> Vec<View> {
        view.clearance.lent.iter().filter_map(|folder| self.lent_view(view, folder, false).ok()).collect()
    }

    /// Absent unless `real`, as `view` resolved it, lies in a lent folder.
    pub fn in_lent_folder(&self, view: &View, real: &Path) -> Result<Option<Target>> {
        let Some((folder, inside)) = view.lent_folder_of(real) else { return Ok(None) };
        Ok(Some(Target { view: self.lent_view(view, folder, false)?, real: inside.into() }))
    }

    /// Only the folders that an upstream server writes are writable.
    pub fn lent_view(&self, view: &View, folder: &Path, is_writable: bool) -> Result<View> {
        // It is the checkout that lies beside the folder, and that may have links into it.
        let checkout = self.checkout_of(view);
        Ok(checkout.as_ref().unwrap_or(view).lent(self.get(folder)?, is_writable))
    }
}
