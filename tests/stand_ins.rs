//! Stand-ins: files whose secrets are placeholders for the agent, and stay real on disk.
