//! A plain HTTP caller that knows nothing of the broker's types.

use std::path::PathBuf;

use super::{Value, json};

#[derive(Clone)]
pub struct Caller {
    pub endpoint: PathBuf,
    pub agent: ureq::Agent,
    pub key: String,
    pub session: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub content_type: String,
    pub text: String,
}

impl Caller {
    pub fn new(endpoint: PathBuf, key: &str) -> Self {
        let agent =
            ureq::Agent::config_builder().proxy(None).max_redirects(0).http_status_as_error(false).build().into();
        Self { endpoint, agent, key: key.into(), session: String::new() }
    }

    /// Absent if the broker did not answer.
    pub fn try_send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Option<Reply> {
        let url = std::fs::read_to_string(&self.endpoint).ok()?;
        let mut request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", url.trim()));
        if !self.key.is_empty() {
            request = request.header("authorization", format!("Bearer {}", self.key));
        }
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut response = self.agent.run(request.body(body).unwrap()).ok()?;
        Some(Reply {
            status: response.status().as_u16(),
            content_type: response.headers().get("content-type").map_or("", |value| value.to_str().unwrap()).into(),
            text: response.body_mut().with_config().limit(u64::MAX).read_to_string().ok()?,
        })
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        self.try_send(method, path, headers, body).expect("the broker answers")
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, &[], "")
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, &[], &body.to_string())
    }

    #[track_caller]
    pub fn propose(&self, tool: &str, args: &Value) -> Value {
        self.post("/v1/proposals", json!({ "tool": tool, "args": args })).ok()
    }

    pub fn execute(&self, grant: &Value, tool: &str, args: &Value) -> Reply {
        self.post("/v1/executions", json!({ "grant": grant, "tool": tool, "args": args }))
    }

    #[track_caller]
    pub fn call(&self, tool: &str, args: Value) -> Value {
        self.post("/v1/calls", json!({ "tool": tool, "args": args })).ok()
    }

    /// A call that must succeed unasked. Gives the whole answer.
    #[track_caller]
    pub fn done(&self, tool: &str, args: Value) -> Value {
        let answer = self.call(tool, args);
        assert_eq!(answer["status"], "succeeded", "{answer}");
        answer
    }

    #[track_caller]
    pub fn result(&self, tool: &str, args: Value) -> Value {
        self.done(tool, args)["result"].take()
    }

    /// A call that is granted and must fail with this code. Gives the message.
    #[track_caller]
    pub fn fails(&self, tool: &str, args: Value, code: &str) -> String {
        let answer = self.call(tool, args);
        assert_eq!(
            (&answer["status"], &answer["result"]["error"]["code"]),
            (&json!("failed"), &json!(code)),
            "{answer}"
        );
        super::text(&answer["message"]).into()
    }

    #[track_caller]
    pub fn mail(&self, to: &str, body: &str) -> Value {
        self.call("mail_send", json!({ "to": to, "subject": "Hello", "body": body }))
    }

    /// The proposal as it now stands.
    pub fn poll(&self, answer: &Value, seconds: u32) -> Value {
        self.get(&format!("/v1/proposals/{}?wait={seconds}", super::text(&answer["id"]))).ok()
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn problem(self, status: u16, code: &str) {
        let body: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(
            (self.status, body["code"].as_str(), self.content_type.as_str()),
            (status, Some(code), "application/problem+json"),
            "{body}"
        );
    }
}
