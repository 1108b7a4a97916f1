//! The loopback HTTP API. It checks who is calling and hands over to the broker; no rule lives here.

mod connections;
mod guard;
mod openapi;
pub mod page;
mod problem;
mod routes;
mod server;
mod table;

pub use problem::Problem;
pub use server::{DEFAULT_ADDRESS, serve};
pub use table::MAX_BODY_BYTES;
