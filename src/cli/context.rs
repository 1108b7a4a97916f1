//! What every command works with.

use super::output::Output;
use crate::call::Result;
use crate::client::Client;
use crate::home::{Home, Key};

pub(super) struct Context {
    pub home: Home,
    pub out: Output,
}

impl Context {
    pub fn operator(&self) -> Result<Client> {
        Client::connect(&self.home, Key::Operator)
    }
}
