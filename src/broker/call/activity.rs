//! What a session's commands are waiting for, so that a client can show it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Calls;
use crate::call::{Result, SessionId};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// The long step that the broker is taking for the workspace, such as its first copy. Or else the last line that
    /// was printed by the newest command that the session waits for. Absent if there is neither.
    pub message: Option<String>,
}

impl Calls {
    pub fn activity(&self, session: SessionId) -> Result<Activity> {
        let workspace = self.sessions.context(session)?.workspace.clone();
        let step = self.executor.activity(&workspace).map(String::from);
        Ok(Activity { message: step.or_else(|| self.executor.jobs.last_line(session)) })
    }
}
