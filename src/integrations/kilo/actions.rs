//! The actions that a task's prompt announces, which the broker checks before the task starts.

use regex::Regex;

use super::files::tool_name;
use crate::call::{Code, Context, Result};
use crate::integrations::program::SERVER;

/// A tool's name is repeated for each bare path after it.
const MAX_TOOL_CHARS: usize = 256;
pub(super) const ACTIONS_SYNTAX: &str =
    " Write `Actions: TOOL [PATH], ...`, as in `Actions: fs_edit src/a.rs, command_run`, or `Actions: none`.";

/// Reads the lines `Actions: TOOL [PATH], ...`, with or without Markdown's marks.
pub(super) fn actions_in(prompt: &str) -> Result<Vec<String>> {
    // A remark stands apart, unlike the brackets in `app/[id]/page.tsx`.
    let remark = Regex::new(r"\s+(?:\([^()]*\)|\[[^\[\]]*\])\.?(,|\s|$)").or_fault(Code::Internal, "a pattern")?;
    let (prefix, mut tool, mut actions) = (tool_name(SERVER, ""), String::new(), Vec::new());
    for list in action_lists(prompt) {
        for item in remark.replace_all(&list.replace('`', ""), "$1").split(',') {
            let item = item.trim().trim_end_matches('.');
            let item = item.strip_prefix(&prefix).unwrap_or(item);
            if item.is_empty() || item.eq_ignore_ascii_case("none") {
                continue;
            }
            let first = item.split(' ').next().unwrap_or(item);
            let is_path = first.contains(['/', '.']) || first == item && item.starts_with(char::is_uppercase);
            if is_path && !tool.is_empty() {
                actions.push(format!("{tool} {item}"));
            } else {
                tool = first.trim_matches('*').chars().take(MAX_TOOL_CHARS).collect();
                actions.push(item.replacen(first, &tool, 1));
            }
        }
    }
    Ok(actions)
}

/// What follows each `Actions:`: the rest of its line, or else the bullets below it.
fn action_lists(prompt: &str) -> Vec<&str> {
    let (mut lines, mut lists) = (prompt.lines().filter(|line| !line.trim().is_empty()).peekable(), Vec::new());
    while let Some(line) = lines.next() {
        let rest = line.trim_start_matches([' ', '\t', '*', '-', '#']).strip_prefix("Actions");
        let Some(rest) = rest.and_then(|rest| rest.trim_start_matches('*').strip_prefix(':')) else { continue };
        match rest.trim_start_matches('*').trim() {
            "" => {
                let least = lines.peek().and_then(|line| bullet(line)).map_or(0, |(indent, _)| indent);
                while let Some((_, list)) =
                    lines.peek().and_then(|line| bullet(line)).filter(|(indent, _)| *indent >= least)
                {
                    lists.push(list);
                    lines.next();
                }
            }
            list => lists.push(list),
        }
    }
    lists
}

/// A bullet's indent and text.
fn bullet(line: &str) -> Option<(usize, &str)> {
    let (mark, text) = line.trim_start().split_once(' ')?;
    let is_number = mark.strip_suffix('.').is_some_and(|number| number.parse::<u16>().is_ok());
    (is_number || matches!(mark, "-" | "*" | "+")).then(|| (line.len() - line.trim_start().len(), text.trim()))
}
