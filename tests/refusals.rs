//! A refusal starts nothing and tells nothing.
