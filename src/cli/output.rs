//! Printing. All text goes through here, so nothing that an agent wrote can drive the terminal.

use std::io::{self, Write};

use serde::Serialize;

use crate::call::{Fault, Json, Preview, visible};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    /// A call failed or was denied, a check found a fault, or the broker gave an error.
    Failure = 1,
    /// Policy tests could not be run.
    Unable = 2,
    /// A call waits for a person.
    Pending = 3,
}

impl Exit {
    pub fn from_success(succeeded: bool) -> Self {
        if succeeded { Self::Success } else { Self::Failure }
    }
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// Lines for a person. A line break inside one is shown as a marker.
pub type Lines = Vec<String>;

impl Output {
    /// Prints a value as JSON, or else as the lines that describe it.
    pub fn show<T: Serialize>(self, value: &T, describe: impl FnOnce(&T) -> Lines) -> Exit {
        if self.json {
            let _ = writeln!(io::stdout(), "{}", Json::of(value).text());
        } else {
            write_lines(io::stdout().lock(), &describe(value));
        }
        Exit::Success
    }

    /// Tells the person something that is no part of the result.
    pub fn remark(self, lines: &[String]) {
        write_lines(io::stderr().lock(), lines);
    }

    /// Prints a text of our own exactly, for a program to read.
    pub fn verbatim(self, text: &str) -> Exit {
        if self.json {
            return self.show(&text, |_| Lines::new());
        }
        Exit::from_success(io::stdout().write_all(text.as_bytes()).is_ok())
    }

    pub fn ring(self) {
        if io::IsTerminal::is_terminal(&io::stderr()) {
            let _ = io::stderr().write_all(b"\x07");
        }
    }

    pub fn fault(self, fault: &Fault) -> Exit {
        if self.json {
            self.show(&serde_json::json!({ "error": fault }), |_| Lines::new());
        }
        self.remark(&split(&format!("grantgate: {fault}")));
        Exit::Failure
    }
}

/// The lines of a text. A CR stays, and is shown.
pub fn split(text: &str) -> Lines {
    text.split_terminator('\n').map(String::from).collect()
}

/// As much of a script as a row shows. `explain` shows it all.
pub fn first_line(script: &str) -> String {
    const MAX_CHARS: usize = 100;
    let start: String = script.trim().chars().take_while(|letter| *letter != '\n').take(MAX_CHARS).collect();
    if start.len() < script.trim().len() { start + " …" } else { start }
}

/// Whatever the agent wrote stands behind a bar, so that it cannot pass for our words.
pub fn quote(text: &str) -> Lines {
    split(text).into_iter().map(|line| format!("    | {line}")).collect()
}

pub fn sections(preview: &Preview) -> Lines {
    let mut lines = Lines::new();
    for section in &preview.sections {
        lines.push(format!("  {}:", section.title));
        lines.extend(quote(&section.body));
    }
    lines
}

/// A reader that has gone away, as `head` does, is no error.
fn write_lines(to: impl Write, lines: &[String]) {
    let mut to = io::BufWriter::new(to);
    let _ = lines.iter().try_for_each(|line| writeln!(to, "{}", visible(line)));
}

/// Lines up the cells of each column.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Lines {
    let rows: Vec<_> = rows.into_iter().collect();
    let mut widths = [0; N];
    for row in &rows {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = cell.chars().count().clamp(*width, 40.max(*width)));
    }
    let pad = |row: &[String; N]| {
        row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect::<Vec<_>>().join("  ")
    };
    rows.iter().map(|row| pad(row).trim_end().to_owned()).collect()
}
