//! Black-box tests of the real binary, in one test program because linking is slow.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unwrap_used,
    reason = "a test fails by panicking"
)]

mod support;

mod activation;
mod api;
mod approvals;
mod audit;
mod backups;
mod cli;
mod commands;
mod connect;
mod contracts;
mod crashes;
mod credentials;
mod downloads;
mod faults;
mod fetch;
mod file_edits;
mod files;
mod full_stack;
mod fuzz;
mod gate;
mod git;
mod git_crashes;
mod git_outside;
mod grants;
mod history_store;
mod init;
mod job_network;
mod jobs;
mod kilo;
mod labels;
mod ladder;
mod layers;
mod lent;
mod levels;
mod limits;
mod mail;
mod mcp;
mod media;
mod model;
mod outside;
mod own_devices;
mod package_caches;
mod package_managers;
mod people;
mod plugin;
mod policy;
mod policy_tests;
mod ports;
mod promises;
mod protected;
mod protocol;
mod pruning;
mod refusals;
mod remotes;
mod renames;
mod rewind;
mod rewind_model;
mod roles;
mod sanitizers;
mod searching;
mod server_writes;
mod shell;
mod stand_ins;
mod standing_views;
mod stored;
mod surroundings;
mod tokens;
mod toolchains;
mod transactions;
mod undo;
mod upkeep;
mod upstream;
mod watching;
mod ways_out;
mod whatif;
mod workday;
mod worktrees;
