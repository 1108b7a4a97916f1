//! What a session may see of a workspace.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use super::marks::Marks;
use crate::call::{Label, SessionId};

#[derive(Clone)]
pub struct Clearance {
    pub session: SessionId,
    /// The first session of its family.
    pub family: SessionId,
    pub label: Label,
    pub roles: Vec<String>,
    pub marks: Marks,
    /// The folder under which the workspace's files are marked: for a worktree, its checkout.
    pub marked_as: PathBuf,
    /// The real paths of the folders that the host lent read-only, sorted. None lies in another, but one may
    /// hold the workspace.
    pub lent: Arc<[PathBuf]>,
    /// What the policy keeps of the client's environment. Absent if the client gave none: the broker's serves then.
    pub env: Option<Arc<BTreeMap<String, String>>>,
}
