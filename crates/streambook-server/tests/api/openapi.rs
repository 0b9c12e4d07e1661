//! What a generator needs from the OpenAPI document to make a readable client.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

fn document() -> Value {
    serde_json::from_str(streambook_server::api::document()).unwrap()
}

fn operations(document: &Value) -> impl Iterator<Item = &Value> {
    document["paths"].as_object().unwrap().values().flat_map(|it| it.as_object().unwrap().values())
}

fn components(document: &Value) -> &Map<String, Value> {
    document["components"]["schemas"].as_object().unwrap()
}

/// Leaves out the bodies of requests. Each operation has its own, so that it can gain a field alone.
fn shared_components(document: &Value) -> impl Iterator<Item = (&String, &Value)> {
    components(document).iter().filter(|(name, _)| !name.ends_with("Body"))
}

/// Returns every value beneath `value`, with its JSON pointer.
fn descendants<'a>(pointer: &str, value: &'a Value) -> Vec<(String, &'a Value)> {
    let children: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(name, it)| (name.clone(), it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(at, it)| (at.to_string(), it)).collect()
        }
        _ => Vec::new(),
    };
    let mut all = Vec::new();
    for (step, child) in children {
        let pointer = format!("{pointer}/{step}");
        all.extend(descendants(&pointer, child));
        all.push((pointer, child));
    }
    all
}

/// A map has no fields of its own, so it is no record.
fn is_record(schema: &Value) -> bool {
    schema["type"] == "object" && !schema["additionalProperties"].is_object()
}

#[test]
fn every_operation_has_one_described_tag() {
    let document = document();
    let tags = document["tags"].as_array().unwrap();
    assert!(tags.iter().all(|it| it["description"].as_str().unwrap().ends_with('.')));
    let described: BTreeSet<_> = tags.iter().map(|it| json!([it["name"]]).to_string()).collect();
    assert_eq!(described.len(), tags.len());
    assert_eq!(described, operations(&document).map(|it| it["tags"].to_string()).collect());
}

#[test]
fn every_reference_leads_somewhere() {
    let document = document();
    for (pointer, value) in descendants("", &document) {
        if let Some(target) = value.as_str().and_then(|it| it.strip_prefix("#/")) {
            assert!(document.pointer(&format!("/{target}")).is_some(), "{pointer} is {value}");
        }
    }
}

#[test]
fn no_description_holds_a_rustdoc_link_or_example() {
    let document = document();
    for (pointer, value) in descendants("", &document) {
        let text = value.as_str().unwrap_or_default();
        assert!(!["[`", "](", "```"].iter().any(|it| text.contains(it)), "{pointer} is {value}");
    }
    let schemas = components(&document);
    assert_eq!(schemas["Change"]["description"], "One record that differs.");
    assert_eq!(schemas["Change"]["properties"]["object"]["description"], "Its path.");
    assert_eq!(schemas["Effect"]["description"], "One of the counts of `Effects`.");
    assert!(schemas["Position"]["description"].as_str().unwrap().contains("is an *anchor*"));
}

#[test]
fn no_name_shows_a_generic_type_or_a_number() {
    for name in components(&document()).keys() {
        let is_plain =
            name.starts_with(char::is_uppercase) && name.chars().all(char::is_alphabetic);
        let has_wrapper = name
            .split(char::is_uppercase)
            .any(|rest| ["rc", "ox", "ec", "ption", "uple"].contains(&rest));
        assert!(is_plain && !has_wrapper, "{name}");
    }
}

#[test]
fn every_record_and_enum_is_a_component() {
    let document = document();
    for (pointer, schema) in descendants("", &document) {
        let is_component = pointer.rsplit_once('/').unwrap().0 == "/components/schemas";
        let needs_name = is_record(schema) || schema["enum"].is_array();
        assert!(is_component || !needs_name, "{pointer} has no name");
    }
}

#[test]
fn no_record_has_two_names() {
    let document = document();
    let mut by_shape = BTreeMap::<_, Vec<_>>::new();
    for (name, schema) in shared_components(&document).filter(|(_, it)| is_record(it)) {
        let mut leaves = descendants("", schema);
        leaves
            .retain(|(at, it)| !(at.ends_with("/description") || it.is_object() || it.is_array()));
        by_shape.entry(json!(leaves).to_string()).or_default().push(name.as_str());
    }
    let mut alike: Vec<_> = by_shape.into_values().filter(|names| names.len() > 1).collect();
    alike.sort();
    // These mean different things, and only happen to have the same fields.
    let unrelated =
        [["EventSubjectNamespace", "ScopeNamespace"], ["StreamIdentifier", "TableIdentifier"]];
    assert_eq!(alike, unrelated);
}

#[test]
fn every_streamed_body_describes_its_items() {
    let document = document();
    for operation in operations(&document) {
        for message in [&operation["requestBody"], &operation["responses"]["200"]] {
            for (kind, content) in message["content"].as_object().into_iter().flatten() {
                let is_whole = ["application/json", "application/octet-stream"].contains(&&**kind);
                let name = &operation["operationId"];
                assert!(content["schema"].is_object(), "{name}");
                assert_eq!(content["x-item-schema"].is_null(), is_whole, "{name}");
            }
        }
    }
}

#[test]
fn every_response_may_gain_fields() {
    let document = document();
    let responses = operations(&document).map(|it| &it["responses"]);
    for part in responses.chain(shared_components(&document).map(|(_, schema)| schema)) {
        assert!(!part.to_string().contains(r#""additionalProperties":false"#), "{part}");
    }
}
