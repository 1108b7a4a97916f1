//! Credentials as people really store them, and ordinary text that only looks like one.
