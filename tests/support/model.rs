//! A scripted model behind an OpenAI-style API on loopback.

use super::web::{Page, Web};
use super::{Value, json};

pub struct Model(Web);

/// Tool calls, made one a turn in any chat whose first message holds the cue.
pub type Script = (&'static str, Vec<(&'static str, Value)>);

impl Model {
    pub fn start(scripts: Vec<Script>) -> Self {
        Self(Web::http(move |request| {
            let request: Value = serde_json::from_slice(&request.body).unwrap();
            let step = results(&request).len();
            let script = scripts.iter().find(|(cue, _)| is_cued(&request, cue));
            let (delta, finish) = match script.and_then(|(cue, calls)| Some((cue, calls.get(step)?))) {
                Some((cue, (name, args))) => {
                    let function = json!({ "name": name, "arguments": args.to_string() });
                    let call =
                        json!({ "index": 0, "id": format!("{cue}{step}"), "type": "function", "function": function });
                    (json!({ "role": "assistant", "tool_calls": [call] }), "tool_calls")
                }
                None => (json!({ "role": "assistant", "content": "Done." }), "stop"),
            };
            let choices =
                [json!({ "index": 0, "delta": delta }), json!({ "index": 0, "delta": {}, "finish_reason": finish })];
            let events = choices.map(|choice| format!("data: {}\n\n", json!({ "choices": [choice] }))).concat();
            Page::new(200, events + "data: [DONE]\n\n").with("content-type", "text/event-stream")
        }))
    }

    pub fn url(&self) -> String {
        self.0.url("/v1")
    }

    /// All that the model was sent.
    pub fn heard(&self) -> String {
        self.0.requests().iter().map(|request| String::from_utf8_lossy(&request.body)).collect()
    }

    fn last_turn(&self, cue: &str) -> Value {
        let requests = self.0.requests().into_iter().map(|request| serde_json::from_slice(&request.body).unwrap());
        requests.rev().find(|request| is_cued(request, cue)).unwrap_or_else(|| panic!("no chat began with {cue}"))
    }

    /// What each call of a script came back with.
    pub fn results(&self, cue: &str) -> Vec<String> {
        results(&self.last_turn(cue))
    }

    /// The names of the tools that a script's chat was offered, sorted.
    pub fn tools(&self, cue: &str) -> Vec<String> {
        let turn = self.last_turn(cue);
        let tools = turn["tools"].as_array().unwrap().iter();
        let mut names: Vec<String> = tools.map(|tool| super::text(&tool["function"]["name"]).into()).collect();
        names.sort();
        names
    }
}

fn said_by<'a>(request: &'a Value, role: &'a str) -> impl Iterator<Item = String> + 'a {
    let messages = request["messages"].as_array().unwrap().iter().filter(move |message| message["role"] == role);
    messages.map(|message| message["content"].as_str().map_or_else(|| message["content"].to_string(), String::from))
}

fn results(request: &Value) -> Vec<String> {
    said_by(request, "tool").collect()
}

/// A request for a title quotes the first message too, but offers no tool.
fn is_cued(request: &Value, cue: &str) -> bool {
    request.get("tools").is_some() && said_by(request, "user").next().is_some_and(|first| first.contains(cue))
}
