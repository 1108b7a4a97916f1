//! What grantgate knows about each agent client: the files that set it up, and its hooks. Nothing here prints.

pub mod init;
pub mod kilo;
mod program;

pub use program::is_on_path;
