//! Contracts: what the policy says about a tool that the broker does not implement itself.

use serde_json::{Map, Value};
use toml::Spanned;

use super::check::Checker;
use super::{BUILT_IN_TOOLS, Policy, ToolRule};
use crate::call::{Class, Code, Destination, Effect, Fault, Json, Label, Result, Secrecy, Trust, check_name};

/// A JSON Schema, with the text that it was given as.
#[derive(Debug)]
pub struct Schema {
    pub text: Json,
    validator: jsonschema::Validator,
    value: Value,
}

/// The members that a schema lists, unless it takes others too.
fn listed(schema: &Value) -> Option<&Map<String, Value>> {
    let is_open = ["additionalProperties", "patternProperties", "oneOf", "anyOf", "allOf", "$ref"]
        .iter()
        .any(|key| schema.get(key).is_some_and(|value| *value != false));
    schema.get("properties").and_then(Value::as_object).filter(|_| !is_open)
}

impl Schema {
    pub fn new(text: Json) -> Result<Self, String> {
        let value: Value = serde_json::from_str(text.text()).map_err(|error| error.to_string())?;
        let validator = jsonschema::validator_for(&value).map_err(|error| error.to_string())?;
        Ok(Self { text, validator, value })
    }

    fn may_have(&self, path: &str) -> bool {
        let mut schema = &self.value;
        for name in path.split('.').take_while(|name| !name.starts_with('*')) {
            match listed(schema.get("items").unwrap_or(schema)).map(|members| members.get(name)) {
                Some(Some(member)) => schema = member,
                found => return found.is_none(),
            }
        }
        true
    }

    /// Says what is wrong with a value, without quoting it. An argument that nobody declared could
    /// be a destination, so it is refused.
    pub fn check(&self, value: &Json) -> Result<()> {
        let invalid = |why: String| Fault::new(Code::InvalidArguments, why.chars().take(400).collect::<String>());
        let value: Value = serde_json::from_str(value.text()).map_err(|error| invalid(error.to_string()))?;
        if let Some((listed, given)) = listed(&self.value).zip(value.as_object())
            && !given.keys().all(|name| listed.contains_key(name))
        {
            let names: Vec<_> = listed.keys().map(String::as_str).collect();
            return Err(invalid(format!("it takes only these arguments: {}", names.join(", "))));
        }
        self.validator
            .validate(&value)
            .map_err(|error| invalid(format!("args{}: {}", error.instance_path(), error.masked())))
    }
}

impl Policy {
    /// Even a declared tool that only reads hands its arguments to someone else's program. That may
    /// be told what it holds already, or what it is cleared for as a contact.
    pub fn may_be_told(&self, tool: &str, class: Secrecy) -> bool {
        if !self.tool(tool).is_some_and(ToolRule::is_contract) {
            return true;
        }
        self.held_by(tool) >= class || self.outward().clearance(&Destination::new("tool", tool)) >= Some(class)
    }

    /// The highest class that any tool of the same service returns.
    pub fn held_by(&self, tool: &str) -> Secrecy {
        // A server and an outside executor may have the same name.
        let service = self.tool(tool).map(|rule| (rule.service(), &rule.server));
        let siblings = self.contracts().filter(|(_, rule)| Some((rule.service(), &rule.server)) == service);
        siblings.map(|(_, rule)| rule.result_label().class).max().unwrap_or_default()
    }

    /// Whether some tool's results are objects of this type.
    pub fn has_objects(&self, kind: &str) -> bool {
        self.contracts()
            .any(|(_, rule)| rule.result.iter().flat_map(|result| &result.object).any(|object| object.kind == kind))
    }
}

impl ToolRule {
    /// Who runs it, if the policy declares it.
    pub fn service(&self) -> Option<&str> {
        self.executor.as_ref().map(Spanned::get_ref).or(self.server.as_ref()).map(String::as_str)
    }

    /// Whether putting it in place of an earlier contract would lose that one's checks unseen.
    pub(super) fn would_drop(&self, earlier: &Self) -> bool {
        let loses =
            !earlier.targets.is_empty() && self.targets.is_empty() || !earlier.when.is_empty() && self.when.is_empty();
        earlier.is_contract() && (!self.is_contract() || loses && !self.deny)
    }

    pub fn is_contract(&self) -> bool {
        self.service().is_some()
    }

    /// A call that has destinations goes outward whatever this says.
    pub fn effect(&self) -> Effect {
        match self.class {
            Some(Class::R0) => Effect::Read,
            Some(Class::R1) => Effect::Private,
            _ => Effect::Outward,
        }
    }

    pub fn result_label(&self) -> Label {
        self.result_label_for(&Json::default())
    }

    /// The highest label that a call's result can have.
    pub fn result_label_for(&self, args: &Json) -> Label {
        self.result.as_ref().map_or_else(|| Label::of(Trust::Untrusted, Secrecy::Internal), |rule| rule.worst(args))
    }

    pub fn arguments_missing_from(&self, schema: &Schema) -> impl Iterator<Item = &Spanned<String>> {
        self.targets
            .keys()
            .chain(self.sources.keys())
            .chain(self.when.iter().map(|when| &when.argument))
            .filter(|path| !path.get_ref().split('/').all(|part| schema.may_have(part)))
    }

    /// Checks the contract, and gives its schema.
    pub(super) fn check_contract(&self, name: &Spanned<String>, check: &mut Checker) -> Option<Schema> {
        let is_built_in = BUILT_IN_TOOLS.contains(&name.get_ref().as_str());
        let describes = self.description.is_some() || self.schema.is_some() || self.result.is_some() || self.fetches;
        if is_built_in && (self.is_contract() || describes || !self.targets.is_empty()) {
            check.fail(
                name.span(),
                format!("`{name}` is built in, and cannot be declared"),
                "give your tool another name",
            );
        }
        for name in [Some(name), self.executor.as_ref()].into_iter().flatten() {
            if let Err(why) = check_name(name.get_ref()) {
                check.fail(name.span(), format!("`{name}` cannot be a name"), why);
            }
        }
        check.destinations(self.result.as_ref().and_then(|rule| rule.readers.as_deref()).unwrap_or_default());
        for (path, kind) in self.targets.iter().chain(&self.sources) {
            // Two letters have changed places.
            if strsim::damerau_levenshtein(kind, Destination::EMAIL) == 1
                && strsim::levenshtein(kind, Destination::EMAIL) == 2
            {
                check.fail(path.span(), format!("`{kind}` would be a type of your own"), "write `email`");
            }
        }
        let written = self.schema.as_ref()?;
        let text = match written.get_ref() {
            toml::Value::String(text) => serde_json::from_str(text).map_err(|error| error.to_string()),
            table => Ok(Json::of(table)),
        };
        let schema =
            text.and_then(Schema::new).map_err(|why| check.fail(written.span(), why, "write a JSON Schema")).ok()?;
        for path in self.arguments_missing_from(&schema) {
            check.fail(path.span(), format!("this can never match: the schema has no `{path}`"), "check its spelling");
        }
        Some(schema)
    }
}
