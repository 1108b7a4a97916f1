//! The keys and credential files in a workspace: which files hold them, and which of them are committed.

mod committed;
mod credentials;
pub mod dotenv;
mod index;
mod opaque;
mod reader;

pub use committed::Committed;
pub use credentials::detector_for;
pub use dotenv::is_dotenv;
pub use index::{Holders, Index, is_scanned_path, is_text, read_text};
pub use reader::StandInReader;
