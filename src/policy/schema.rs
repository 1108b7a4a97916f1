//! The JSON Schema of a policy file, for editors.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;

use super::document::Document;

/// Draft 7, which TOML editors know best.
pub fn document_schema() -> Schema {
    // TOML has no null for an editor to offer.
    let without_null = |schema: &mut Schema| {
        if schema.get("default").is_some_and(|value| value.is_null()) {
            schema.remove("default");
        }
    };
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(without_null));
    let mut schema = settings.into_generator().into_root_schema_for::<Document>();
    schema.insert("title".into(), "grantgate policy".into());
    schema
}
