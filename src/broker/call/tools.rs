//! The tools that can be proposed.

use super::Calls;
use crate::call::{Result, SessionId};
use crate::executor::ToolInfo;

impl Calls {
    pub fn tools(&self) -> Vec<ToolInfo> {
        self.list_tools(self.sessions.rules().hold.is_some())
    }

    /// Those that a session's role may use.
    pub fn tools_for(&self, session: SessionId) -> Result<Vec<ToolInfo>> {
        let context = self.sessions.context(session)?;
        let roles = &context.session_facts.roles;
        let mut tools = self.list_tools(context.session_facts.hold.is_some());
        tools.retain(|tool| context.policy.refusing_role(roles, |role| role.may_use(&tool.name)).is_none());
        Ok(tools)
    }

    /// During a hold no server is started, so one that was never seen has no tools yet.
    fn list_tools(&self, is_held: bool) -> Vec<ToolInfo> {
        let deps = self.sessions.server_deps();
        if !is_held {
            self.executor.servers.discover(&deps);
        }
        let tools = [self.executor.tools(&deps.policy), self.executor.upstream_tools(&deps)].concat();
        tools.into_iter().map(|tool| tool.with_sanitizers(&deps.policy)).collect()
    }
}
