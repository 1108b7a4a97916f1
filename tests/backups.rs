//! Backups: encrypted by default, and restored whole.
