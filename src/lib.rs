//! grantgate: the only way an AI agent acts.
//!
//! The agent proposes a call, the [`gate`] gives it a risk class, the [`broker`] mints a [`grant`]
//! for that one call, and the [`executor`] runs nothing without it. Each module imports only from
//! those declared below it.

pub mod cli;

pub mod integrations;

pub mod mcp;

pub mod client;

pub mod api;

pub mod broker;

pub mod executor;

pub mod ledger;

pub mod grant;

pub mod gate;

pub mod policy;

pub mod home;

pub mod call;
