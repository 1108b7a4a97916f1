//! The Kilo plugin's way to the broker, so that the plugin holds no key. Each chat is a named
//! session whose role is the chat's agent. A failure blocks the tool that the plugin asked about.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::actions::{ACTIONS_SYNTAX, actions_in};
use super::files::tool_name;
use crate::broker::{Delegation, Message, Named, NewSession, SessionKey, SessionSummary, Ticket};
use crate::call::{Change, Code, Fault, Json, Refusal, Result, count, name_of, parse, visible};
use crate::client::Client;
use crate::executor::ToolInfo;
use crate::home::{Home, Key};
use crate::integrations::program::SERVER;

const MAX_LISTED_CHANGES: usize = 200;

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

/// Answers one event of the plugin, given as JSON.
pub fn answer_event(home: &Home, input: &[u8]) -> Result<Value> {
    let Input { workspace, chat, event } = parse(input, Code::InvalidRequest)?;
    match event {
        // Ending a person's chat would let its next turn shed the label.
        Event::End {} if chat.parent.is_none() => Ok(json!({})),
        event => answer(&Client::connect_or_start(home, Key::Host)?, &workspace, &chat, event),
    }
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
        // Kilo starts the hook, so this is Kilo's environment.
        env: parent.is_none().then(crate::client::environment),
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

fn report(SessionSummary { changes, green, .. }: &SessionSummary) -> String {
    let describe = |change: &Change| {
        let runs: String = change.lines.iter().map(|[first, last]| format!(" {first}-{last}")).collect();
        let lines = if runs.is_empty() { runs } else { format!(", lines{runs}") };
        format!("- {} {} (+{} -{}{lines})", name_of(&change.kind), visible(&change.path), change.added, change.removed)
    };
    let mut lines = vec![format!("grantgate's receipts for this task show {}.", count(changes.len(), "change"))];
    lines.extend(changes.iter().take(MAX_LISTED_CHANGES).map(describe));
    if changes.len() > MAX_LISTED_CHANGES {
        lines.push(format!("Only the first {MAX_LISTED_CHANGES} are listed."));
    }
    if let Some(green) = *green {
        lines.push(format!("The tests {} after its last change.", if green { "passed" } else { "did not pass" }));
    }
    lines.join("\n")
}
