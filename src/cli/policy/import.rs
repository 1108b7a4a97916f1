//! `policy import`: drafts contracts from tool definitions. Those are someone else's text, so they go
//! only into quoted strings and one-line comments, and nothing in them lowers a class.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::call::{Code, Context as _, Fault, Json, Result, check_name, visible};
use crate::cli::context::Context;
use crate::cli::output::{Exit, Lines, split};
use crate::client::segment;
use crate::executor::Definitions;
use crate::policy::{BUILT_IN_TOOLS, Policy, Schema, Source};

const MAX_TOOLS: usize = 1000;
const MAX_COMMENT_CHARS: usize = 200;
/// Words in an argument's name that suggest a destination, by its type. The first that fits wins.
const DESTINATIONS: [(&str, &[&str]); 8] = [
    ("email", &["email", "mail", "to", "cc", "bcc", "recipient", "attendee", "participant", "guest"]),
    ("url", &["url", "uri", "link", "webhook", "endpoint"]),
    ("host", &["host", "hostname", "domain"]),
    ("channel", &["channel", "room"]),
    ("repo", &["repo", "repository"]),
    ("owner", &["owner", "org", "organization"]),
    ("account", &["account", "iban", "payee", "phone"]),
    ("user", &["user", "username", "assignee", "reviewer"]),
];

#[derive(clap::Args)]
pub struct Import {
    /// A server that the active policy declares. With --server or --executor, a JSON file of tools.
    #[arg(value_name = "SERVER|FILE")]
    from: String,
    /// The file's tools are this MCP server's.
    #[arg(long, value_name = "NAME", conflicts_with = "executor")]
    server: Option<String>,
    /// The file's tools are this outside executor's.
    #[arg(long, value_name = "NAME")]
    executor: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    #[serde(alias = "inputSchema", alias = "parameters")]
    input_schema: Option<Json>,
    annotations: Option<Json>,
}

impl Import {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let tools =
            if self.server.is_some() || self.executor.is_some() { read(&self.from)? } else { self.ask(context)? };
        if !(1..=MAX_TOOLS).contains(&tools.len()) {
            return Err(invalid(format!("{} must have 1 to {MAX_TOOLS} tools", self.from)));
        }
        let mut lines = vec![
            "# A draft. Every tool is R2, with an untrusted result, until you edit it. Make one that only reads R0,"
                .into(),
            "# and one that destroys R3. Descriptions and hints are the service's own words: check them.".into(),
        ];
        lines.extend(self.server().map(|name| comment(&format!("It goes beside your [server.{name}]."))));
        let mut names = BTreeSet::new();
        for tool in &tools {
            let name = self.server().map_or_else(|| tool.name.clone(), |server| format!("{server}_{}", tool.name));
            let is_taken = BUILT_IN_TOOLS.contains(&name.as_str()) || !names.insert(name.clone());
            lines.push(String::new());
            match check_name(&name).err().or(is_taken.then(|| "another tool has that name".into())) {
                Some(why) => lines.push(comment(&format!("Left out, since {why}: {name}"))),
                None => lines.extend(self.contract(&name, tool)),
            }
        }
        let draft = lines.join("\n") + "\n";
        self.check(&draft)?;
        Ok(context.out.show(&json!({ "draft": draft }), |_| split(&draft)))
    }

    fn server(&self) -> Option<&String> {
        self.executor.is_none().then(|| self.server.as_ref().unwrap_or(&self.from))
    }

    fn ask(&self, context: &Context) -> Result<Vec<Tool>> {
        if self.from.contains(['.', '/']) {
            return Err(invalid("say whose tools the file holds, with --server NAME or --executor NAME".into()));
        }
        let offered: Definitions = context.operator()?.get(&format!("/v1/servers/{}/tools", segment(&self.from)))?;
        let tools = offered.tools.into_iter().map(|(name, about)| Tool {
            name,
            description: Some(about.description),
            input_schema: Some(about.input_schema),
            annotations: None,
        });
        Ok(tools.collect())
    }

    /// A server's description and schema are pinned, so only an executor's go into the policy.
    fn contract(&self, name: &str, tool: &Tool) -> Lines {
        let is_bare = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let mut lines = vec![format!("[tool.{}]", if is_bare { name.into() } else { quoted(name) })];
        let description = tool.description.as_deref().map(str::trim).filter(|text| !text.is_empty());
        lines.extend(description.filter(|_| self.executor.is_none()).map(|text| comment(&format!("It says: {text}"))));
        lines.extend(tool.annotations.iter().map(|hints| comment(&format!("It hints: {}", hints.text()))));
        lines.push("class = \"R2\"".into());
        if let Some(executor) = &self.executor {
            lines.push(format!("executor = {}", quoted(executor)));
            lines.extend(description.map(|text| format!("description = {}", quoted(text))));
            lines.extend(tool.input_schema.iter().map(|schema| match Schema::new(schema.clone()) {
                Ok(_) => format!("schema = {}", quoted(schema.text())),
                Err(_) => "deny = true    # Its schema is not valid: write one, then remove this line.".into(),
            }));
        }
        let schema = tool.input_schema.as_ref().and_then(|schema| serde_json::from_str(schema.text()).ok());
        let targets = destinations(&schema.unwrap_or_default(), None);
        if !targets.is_empty() {
            lines.push(format!("# targets = {{ {} }}", targets.join(", ")));
        }
        lines
    }

    /// What is left to go wrong is the name that the operator gave.
    fn check(&self, draft: &str) -> Result<()> {
        let server = self.server().map(|name| format!("[server.{}]\nrun = ['server']\n", quoted(name)));
        let source = Source { name: "the draft".into(), text: server.unwrap_or_default() + draft };
        let first = Policy::compile(&[source]).err().and_then(|errors| errors.0.into_iter().next());
        first.map_or(Ok(()), |error| Err(invalid(format!("{}: {}", error.message, error.hint))))
    }
}

fn invalid(why: String) -> Fault {
    Fault::new(Code::InvalidRequest, why)
}

fn read(file: &str) -> Result<Vec<Tool>> {
    #[derive(Deserialize)]
    struct Listing {
        tools: Vec<Tool>,
    }
    let source = Source::read(Path::new(file))?;
    let text = source.text.trim_start_matches('\u{feff}').trim_start();
    let tools = match text.starts_with('[') {
        true => serde_json::from_str(text),
        false => serde_json::from_str(text).map(|listing: Listing| listing.tools),
    };
    tools.or_fault(
        Code::InvalidRequest,
        format_args!("{file} must hold a JSON list of tools, or an object with `tools`"),
    )
}

/// The entries of `targets` that the arguments' names and formats suggest.
fn destinations(schema: &Value, path: Option<&str>) -> Vec<String> {
    let schema = schema.get("items").unwrap_or(schema);
    if let Some(members) = schema.get("properties").and_then(Value::as_object) {
        let members = members.iter().filter(|(name, _)| !name.contains(['.', '*']));
        let below = |name: &String| path.map_or_else(|| name.clone(), |path| format!("{path}.{name}"));
        return members.flat_map(|(name, member)| destinations(member, Some(&below(name)))).collect();
    }
    let keyword = |key| schema.get(key).and_then(Value::as_str).unwrap_or_default();
    let Some(path) = path.filter(|_| !matches!(keyword("type"), "boolean" | "object")) else { return Vec::new() };
    let name = path.rsplit('.').next().unwrap_or_default();
    let spaced: String = name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c])).collect();
    let text = format!("{} {spaced} {name}", keyword("format")).to_lowercase();
    let kind_of = |word: &str| DESTINATIONS.iter().position(|(_, words)| words.contains(&word.trim_end_matches('s')));
    let kind = text.split(|c: char| !c.is_alphanumeric()).filter_map(kind_of).min().and_then(|at| DESTINATIONS.get(at));
    kind.map(|(kind, _)| format!("{} = \"{kind}\"", quoted(path))).into_iter().collect()
}

fn comment(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let cut = if line.chars().count() > MAX_COMMENT_CHARS { "…" } else { "" };
    format!("# {}{cut}", visible(&line.chars().take(MAX_COMMENT_CHARS).collect::<String>()))
}

/// A TOML string on one line. All that a terminal would hide is escaped, so what is printed is exact.
fn quoted(text: &str) -> String {
    if !text.contains('\'') && text.contains('"') && visible(text) == text {
        return format!("'{text}'");
    }
    let escape = |(c, before): (char, char)| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".into(),
        _ if c == '\t' || (c, before) == (' ', ' ') || visible(&c.to_string()) != c.to_string() => {
            format!("\\U{:08X}", u32::from(c))
        }
        _ => c.into(),
    };
    format!("\"{}\"", text.chars().zip("\"".chars().chain(text.chars())).map(escape).collect::<String>())
}
