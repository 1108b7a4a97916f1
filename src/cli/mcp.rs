//! `mcp`.

use std::path::PathBuf;

use super::context::Context;
use super::lending::Lending;
use super::output::Exit;
use crate::broker::NewSession;
use crate::call::{Code, Context as _, Result};

#[derive(clap::Args)]
pub struct Mcp {
    /// The workspace. By default, the current folder.
    #[arg(long, value_name = "DIR", default_value = ".", hide_default_value = true)]
    workspace: PathBuf,
    /// The session's name. Adapters with one name, role and workspace share their history and label.
    #[arg(long, value_name = "NAME", default_value = "mcp")]
    session: String,
    /// One of the policy's roles. Each has a session of its own.
    #[arg(long)]
    role: Option<String>,
    /// Work in a git worktree of the workspace. git_promote brings the commits back.
    #[arg(long)]
    worktree: bool,
    /// A command that takes longer than this goes on as a job. By default, a little less than the client waits.
    #[arg(long, value_name = "SECONDS")]
    patience: Option<u32>,
    #[command(flatten)]
    lending: Lending,
}

impl Mcp {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let Self { workspace, session, role, worktree, patience, lending } = self;
        let workspace = Some(workspace.canonicalize().or_fault(Code::InvalidWorkspace, workspace.display())?);
        let shared = NewSession {
            workspace,
            name: Some(session),
            role,
            per_role: true,
            worktree,
            read: Some(lending.real_paths()?),
            env: Some(crate::client::environment()),
            ..NewSession::default()
        };
        crate::mcp::serve(context.home.clone(), shared, patience).map(|()| Exit::Success)
    }
}
