//! Names and orders the variants of unions, so that a generated client can tell them apart.

use std::cmp::Reverse;

use heck::ToUpperCamelCase;
use serde_json::{Map, Value, json};

use super::components::{reference, resolve};

/// Returns the schema and, if it is a union, the variants that it now refers to.
///
/// A variant is named after the union and its tag, such as `EventStreamCreated`.
pub(super) fn name_variants(name: String, mut schema: Value) -> Vec<(String, Value)> {
    let mut named = Vec::new();
    if let Some(variants) = schema.get_mut("anyOf").and_then(Value::as_array_mut) {
        let tag_field = tag_field(variants);
        let mut mapping = Map::new();
        for variant in variants {
            let Some(tag) = tag_of(variant, tag_field.as_deref()) else { continue };
            if let Some(field) = &tag_field {
                // For an `enum` of one value, a generator makes another type.
                variant["properties"][field] =
                    json!({"type": "string", "const": tag, "default": tag});
            }
            let variant_name = format!("{name}{}", tag.to_upper_camel_case());
            let content = std::mem::replace(variant, reference(&variant_name));
            mapping.insert(tag, variant["$ref"].clone());
            named.push((variant_name, content));
        }
        if let Some(field) = tag_field {
            schema["discriminator"] = json!({"propertyName": field, "mapping": mapping});
        }
    }
    named.push((name, schema));
    named
}

/// Returns the field that has one fixed value in each variant, if there is one.
fn tag_field(variants: &[Value]) -> Option<String> {
    let is_tag =
        |field: &&String| variants.iter().all(|it| only_value(&it["properties"][field]).is_some());
    variants.first()?["properties"].as_object()?.keys().find(is_tag).cloned()
}

/// Without a field for it, serde writes the tag as the whole value, or as the only field's name.
fn tag_of(variant: &Value, tag_field: Option<&str>) -> Option<String> {
    let tag = match (tag_field, variant["properties"].as_object()) {
        (Some(field), _) => only_value(&variant["properties"][field]),
        (None, Some(fields)) if fields.len() == 1 => fields.keys().next().map(String::as_str),
        (None, _) => only_value(variant),
    };
    tag.map(str::to_owned)
}

fn only_value(schema: &Value) -> Option<&str> {
    match schema["enum"].as_array()?.as_slice() {
        [value] => value.as_str(),
        _ => None,
    }
}

/// A generated client takes the first variant whose required fields are all there. So where no field
/// holds a tag, this puts the variants that require the most first.
pub(super) fn order_variants(components: &mut Map<String, Value>) {
    let unordered = components.clone();
    for schema in components.values_mut() {
        let Some(mut variants) = untagged_variants(schema, &unordered) else { continue };
        variants.sort_by_key(|variant| {
            let required = resolve(variant, &unordered).and_then(|it| it["required"].as_array());
            Reverse(required.map_or(0, Vec::len))
        });
        schema["anyOf"] = variants.into();
    }
}

/// Returns the variants of a union that has no tag field, with those of such unions within it.
fn untagged_variants(schema: &Value, components: &Map<String, Value>) -> Option<Vec<Value>> {
    let variants = schema["anyOf"].as_array().filter(|_| schema["discriminator"].is_null())?;
    let expand = |variant: &Value| {
        let within = resolve(variant, components).and_then(|it| untagged_variants(it, components));
        within.unwrap_or_else(|| vec![variant.clone()])
    };
    Some(variants.iter().flat_map(expand).collect())
}
