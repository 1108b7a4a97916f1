//! Builds the OpenAPI 3.1 document from the routes' own types.

use std::collections::BTreeMap;

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};

use super::guard::Caller;
use super::problem::Problem;

pub(super) struct Document {
    schemas: SchemaGenerator,
    paths: BTreeMap<String, Map<String, Value>>,
}

impl Default for Document {
    fn default() -> Self {
        let settings =
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = "/components/schemas".into());
        Self { schemas: settings.into_generator(), paths: BTreeMap::new() }
    }
}

impl Document {
    pub fn add<Body: JsonSchema, Output: JsonSchema>(
        &mut self,
        method: &str,
        path: &str,
        caller: Caller,
        summary: &str,
    ) {
        let mut parameters = Vec::new();
        if path.contains("{id}") {
            parameters.push(
                json!({ "name": "id", "in": "path", "required": true, "schema": { "type": "string", "minLength": 1 } }),
            );
        }
        let mut operation = Map::new();
        let body = Body::json_schema(&mut self.schemas);
        if method == "POST" {
            let content = json!({ "application/json": { "schema": self.schemas.subschema_for::<Body>() } });
            operation.insert(
                "requestBody".into(),
                json!({ "required": body.get("required").is_some(), "content": content }),
            );
        } else {
            let properties = body.get("properties").and_then(Value::as_object).into_iter().flatten();
            parameters.extend(
                properties.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": without_null(schema) })),
            );
        }
        let response =
            |text, media: &str, schema| json!({ "description": text, "content": { media: { "schema": schema } } });
        let responses = json!({
            "200": response("The answer.", "application/json", self.schemas.subschema_for::<Output>()),
            "default": response("An error, with a stable code.", "application/problem+json", self.schemas.subschema_for::<Problem>()),
        });
        operation.insert("summary".into(), summary.into());
        operation.insert("description".into(), format!("Takes {}.", caller.key()).into());
        operation.insert("parameters".into(), parameters.into());
        operation.insert("responses".into(), responses);
        self.paths.entry(path.into()).or_default().insert(method.to_lowercase(), operation.into());
    }

    pub fn finish(mut self) -> Value {
        json!({
            "openapi": "3.1.0",
            "info": { "title": "grantgate", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION") },
            "security": [{ "key": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
                "schemas": self.schemas.take_definitions(true),
            },
        })
    }
}

/// In a query, an optional value is left out; it cannot be null.
fn without_null(schema: &Value) -> Value {
    json!({ "allOf": [schema, { "not": { "type": "null" } }] })
}
