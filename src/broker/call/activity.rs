//! What a session's commands are waiting for, so that a client can show it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Calls;
use crate::call::{Result, SessionId};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Activity {
    /// The long step that the broker is taking for the workspace, such as its first copy. Absent if there is none.
    pub message: Option<String>,
}

impl Calls {
    pub fn activity(&self, session: SessionId) -> Result<Activity> {
        let workspace = self.sessions.context(session)?.workspace.clone();
        Ok(Activity { message: self.executor.activity(&workspace).map(String::from) })
    }
}
