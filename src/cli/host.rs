//! `host`: the Kilo plugin's way to the broker, so that the plugin holds no key. Each chat is a named
//! session whose role is the chat's agent. A failure blocks the tool that the plugin asked about.

use std::io::Read;
use std::path::{Path, PathBuf};

use regex::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::kilo::{SERVER, tool_name};
use super::{Context, Exit, Output};
use crate::broker::{Delegation, Message, Named, NewSession, SessionKey, SessionSummary, Ticket};
use crate::call::{Change, Code, Context as _, Fault, Json, Refusal, Result, count, name_of, parse, visible};
use crate::client::Client;
use crate::executor::ToolInfo;
use crate::home::Key;

const MAX_INPUT_BYTES: u64 = 32 << 20;
const MAX_LISTED_CHANGES: usize = 200;
/// A tool's name is repeated for each bare path after it.
const MAX_TOOL_CHARS: usize = 256;
const ACTIONS_SYNTAX: &str =
    " Write `Actions: TOOL [PATH], ...`, as in `Actions: fs_edit src/a.rs, command_run`, or `Actions: none`.";

#[derive(Deserialize)]
struct Input {
    workspace: PathBuf,
    chat: Chat,
    event: Event,
}

#[derive(Deserialize)]
struct Chat {
    id: String,
    agent: String,
    /// It had turns before the plugin first saw it.
    #[serde(default)]
    has_past: bool,
    parent: Option<Box<Chat>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    /// `command` is what followed a slash command, whose expansion is then in `parts`.
    Message {
        parts: Vec<Part>,
        command: Option<String>,
    },
    /// `servers` are all the MCP servers that Kilo knows.
    Tool {
        name: String,
        servers: Vec<String>,
    },
    /// `owner` is the parent of the chat that the task will run in.
    Task {
        agent: String,
        prompt: String,
        owner: String,
    },
    End {},
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    r#type: String,
    text: String,
    /// Kilo wrote it, as it does for the text of an attached file.
    synthetic: bool,
}

pub(super) fn run(context: &Context) -> Result<Exit> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_INPUT_BYTES).read_to_end(&mut bytes).or_fault(Code::Io, "standard input")?;
    let Input { workspace, chat, event } = parse(&bytes, Code::InvalidRequest)?;
    let reply = match event {
        // Ending a person's chat would let its next turn shed the label.
        Event::End {} if chat.parent.is_none() => json!({}),
        event => answer(&Client::connect_or_start(&context.home, Key::Host)?, &workspace, &chat, event)?,
    };
    Ok(Output { json: true }.show(&reply, |_| Vec::new()))
}

fn answer(host: &Client, workspace: &Path, chat: &Chat, event: Event) -> Result<Value> {
    let session = open(host, workspace, chat)?;
    let route = |name: &str| format!("/v1/sessions/{}/{name}", session.id);
    match event {
        Event::Message { .. } if chat.parent.is_some() => Ok(json!({})),
        Event::Message { parts, command } => {
            let typed = parts.into_iter().filter(|part| part.r#type == "text" && !part.synthetic);
            let text = command.unwrap_or_else(|| typed.map(|part| part.text).collect::<Vec<_>>().join("\n"));
            Ok(json!(host.post::<Named>(&route("messages"), &Message { text })?))
        }
        Event::Tool { name, servers } => {
            check_ours(&name, &servers, &host.with_key(&session.key).get::<Vec<ToolInfo>>("/v1/tools")?)?;
            Ok(json!(host.post::<Ticket>(&route("tickets"), &Json::default())?))
        }
        // In a person's chat, the model's prompt would pass for that person's words.
        Event::Task { owner, .. } if owner != chat.id => {
            Err(refusal("`task_id` is not a task of this chat. Leave it out"))
        }
        Event::Task { agent, prompt, .. } => {
            let delegation = Delegation { role: Some(agent), actions: actions_in(&prompt)? };
            let checked = host.post::<Delegation>(&route("delegations"), &delegation).map_err(|mut fault| {
                if fault.refusal == Some(Refusal::BadAction) {
                    fault.message += ACTIONS_SYNTAX;
                }
                fault
            });
            Ok(json!(checked?))
        }
        Event::End {} => Ok(json!({ "report": report(&host.post(&route("end"), &Json::default())?) })),
    }
}

fn open(host: &Client, workspace: &Path, chat: &Chat) -> Result<SessionKey> {
    let parent = chat.parent.as_ref().map(|parent| open(host, workspace, parent)).transpose()?;
    let request = NewSession {
        workspace: Some(workspace.into()),
        name: Some(format!("kilo:{}", chat.id)),
        role: Some(chat.agent.clone()),
        has_past: chat.has_past,
        parent: parent.map(|parent| parent.id),
        ..NewSession::default()
    };
    host.post("/v1/sessions", &request)
}

fn refusal(why: &str) -> Fault {
    Fault::refused(Code::Forbidden, format!("{why}."))
}

/// A prefix proves nothing: the tool `read` of a server `grantgate_fs` has the name of our `fs_read`.
fn check_ours(name: &str, servers: &[String], tools: &[ToolInfo]) -> Result<()> {
    if !tools.iter().any(|tool| tool_name(SERVER, &tool.name) == name) {
        return Err(refusal(&format!("`{name}` is not a grantgate tool of this role. Use the `{SERVER}_` tools")));
    }
    match servers.iter().find(|server| *server != SERVER && name.starts_with(&tool_name(server, ""))) {
        Some(server) => Err(refusal(&format!("`{name}` may belong to the MCP server `{server}`. Rename that server"))),
        None => Ok(()),
    }
}

/// Reads the lines `Actions: TOOL [PATH], ...`, with or without Markdown's marks.
fn actions_in(prompt: &str) -> Result<Vec<String>> {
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

fn report(SessionSummary { changes, green, .. }: &SessionSummary) -> String {
    let describe = |change: &Change| {
        let runs: String = change.lines.iter().map(|[first, last]| format!(" {first}-{last}")).collect();
        let lines = if runs.is_empty() { runs } else { format!(", lines{runs}") };
        format!("- {} {} (+{} -{}{lines})", name_of(&change.kind), visible(&change.path), change.added, change.removed)
    };
    let mut lines = vec![format!("grantgate's receipts for this task show {}.", count(changes.len(), "change"))];
    lines.extend(changes.iter().take(MAX_LISTED_CHANGES).map(describe));
    lines.extend(
        (changes.len() > MAX_LISTED_CHANGES).then(|| format!("Only the first {MAX_LISTED_CHANGES} are listed.")),
    );
    lines
        .extend(green.map(|green| {
            format!("The tests {} after its last change.", if green { "passed" } else { "did not pass" })
        }));
    lines.join("\n")
}
