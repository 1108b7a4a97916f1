//! What a session may see of a workspace.

use std::path::PathBuf;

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
}
