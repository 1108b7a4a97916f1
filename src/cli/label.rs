//! `label list` and `label clear`.

use std::path::PathBuf;

use super::context::Context;
use super::output::{Exit, table};
use crate::broker::{ClearMarks, Mark};
use crate::call::{Code, Context as _, Result};

#[derive(clap::Subcommand)]
pub enum LabelCommand {
    /// The files that a session wrote after it read something above the workspace's label.
    List,
    /// Take the label off a path and all below it, once you have looked at what is there.
    Clear { path: PathBuf },
}

impl LabelCommand {
    pub(super) fn run(self, context: &Context) -> Result<Exit> {
        let operator = context.operator()?;
        let (marks, state): (Vec<Mark>, _) = match self {
            Self::List => (operator.get("/v1/marks")?, ""),
            Self::Clear { path } => {
                let path =
                    path.canonicalize().or_else(|_| std::path::absolute(&path)).or_fault(Code::Io, path.display())?;
                (operator.post("/v1/marks/clear", &ClearMarks { path })?, "no longer ")
            }
        };
        let row = |mark: &Mark| [mark.path.display().to_string(), format!("{state}{}", mark.label)];
        Ok(context.out.show(&marks, |marks| table(marks.iter().map(row))))
    }
}
