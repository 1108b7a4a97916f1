//! The load driver: the real binary against a floor or a peer, measured in the same run.
//!
//! `cargo bench --bench load [-- SECTION...]`

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::indexing_slicing,
    reason = "a benchmark that cannot run should stop"
)]

mod calls;
mod commands;
mod files;
mod floor;
mod git;
mod history;
mod jobs;
mod mcp;
mod measure;
mod page;
#[path = "../../tests/support/postgres.rs"]
mod postgres;
mod rewind;
mod rig;
mod scale;
mod upstream;
mod whatif;

const SECTIONS: &[(&str, fn())] = &[
    ("calls", calls::run),
    ("files", files::run),
    ("commands", commands::run),
    ("large", scale::large),
    ("huge", scale::huge),
    ("shell", scale::in_the_shell),
    ("store", scale::store),
    ("watches", scale::watches),
    ("workspaces", scale::workspaces),
    ("jobs", jobs::run),
    ("connect", jobs::queries),
    ("git", git::run),
    ("rewind", rewind::run),
    ("mcp", mcp::run),
    ("upstream", upstream::run),
    ("page", page::run),
    ("history", history::run),
    ("whatif", whatif::run),
];

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if wanted == [floor::SERVE] {
        return floor::serve();
    }
    if wanted == [upstream::SERVE] {
        return upstream::serve();
    }
    for (name, run) in
        SECTIONS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|wanted| wanted == name))
    {
        println!("\n{name}");
        run();
    }
}
