//! `person add`, `list` and `remove`, and `open`.

use super::context::Context;
use super::output::{Exit, table};
use crate::broker::{Link, Name, Person, Who};
use crate::call::Result;
use crate::client::segment;

#[derive(clap::Subcommand)]
pub enum PersonCommand {
    /// Enrol a person. With two or more, an R3 call takes two of them.
    Add { name: String },
    /// The people who are enrolled.
    List,
    /// Remove a person, with their logins and their passkey.
    Remove { name: String },
}

impl PersonCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let operator = context.operator()?;
        let people: Vec<Person> = match self {
            Self::Add { name } => operator.post("/v1/people", &Name { name })?,
            Self::List => operator.get("/v1/people")?,
            Self::Remove { name } => operator.delete(&format!("/v1/people/{}", segment(&name)))?,
        };
        let row = |person: &Person| [person.name.clone(), person.passkey.iter().map(|_| "has a passkey").collect()];
        Ok(context.out.show(&people, |people| table(people.iter().map(row))))
    }
}

/// It starts no browser, since other users can read a program's arguments.
pub(super) fn open(context: &Context, person: Option<String>) -> Result<Exit> {
    let link: Link = context.operator()?.post("/v1/links", &Who { person })?;
    context.out.remark(&[format!("This link signs in {} once, within five minutes:", link.person)]);
    Ok(context.out.show(&link, |link| vec![link.url.clone()]))
}
