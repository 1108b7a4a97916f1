//! Rewind, and finding what a call changed.
