//! Parses and checks steps, in the notation that the head of `lifecycle.txt` describes.

use serde_json::{Map, Value, json};

#[derive(Clone, Debug)]
pub struct Step {
    /// The operation, as a line of a batch.
    pub call: Value,
    pub expected: Expected,
}

#[derive(Clone, Debug)]
pub enum Expected {
    Success,
    /// An error with this code, from a step that logs nothing.
    Refusal(String),
    /// An error with this code, from a step that may have logged part of its work.
    Failure(String),
    /// The value at each of these JSON pointers into the result.
    Parts(Map<String, Value>),
    Whole(Value),
    SameAsPrevious,
}

/// A result, or the code of an error.
pub type Answer = Result<Value, String>;

impl Expected {
    /// Checks `answer`. `previous` is the answer to the step before.
    pub fn is_met_by(&self, answer: &Answer, previous: Option<&Answer>) -> bool {
        match (self, answer) {
            (Self::Success, Ok(_)) => true,
            (Self::Refusal(code) | Self::Failure(code), Err(actual)) => code == actual,
            (Self::Parts(parts), Ok(result)) => {
                parts.iter().all(|(pointer, part)| value_at(result, pointer) == *part)
            }
            (Self::Whole(whole), Ok(result)) => whole == result,
            (Self::SameAsPrevious, Ok(_)) => previous == Some(answer),
            _ => false,
        }
    }

    fn parse(text: &str) -> Self {
        if let Some(code) = text.strip_prefix("refused ") {
            return Self::Refusal(code.to_owned());
        }
        if let Some(code) = text.strip_prefix("failed ") {
            return Self::Failure(code.to_owned());
        }
        let is_pointer = |key: &String| key.starts_with(['/', '#']);
        match text {
            "ok" => Self::Success,
            "same" => Self::SameAsPrevious,
            _ => match parse_json(text) {
                Value::Object(parts) if parts.keys().any(is_pointer) => Self::Parts(parts),
                whole => Self::Whole(whole),
            },
        }
    }
}

fn value_at(result: &Value, pointer: &str) -> Value {
    match pointer.strip_suffix('#') {
        Some(list) => json!(result.pointer(list).and_then(Value::as_array).map(Vec::len)),
        None => json!(result.pointer(pointer)),
    }
}

pub fn parse_script(script: &str) -> Vec<Step> {
    script.trim().lines().map(|line| parse_step(line.trim())).collect()
}

fn parse_step(line: &str) -> Step {
    let (call, expected) = line.split_once(" -> ").unwrap();
    let (op, arguments) = call.split_once(' ').unwrap();
    let mut call = parse_json(arguments);
    call["op"] = op.into();
    Step { call, expected: Expected::parse(expected) }
}

/// Parses JSON in which `@name` stands for the id of a stream.
fn parse_json(text: &str) -> Value {
    let mut text = text.to_owned();
    for name in ["baskets", "orders", "refunds", "returns"] {
        let id = json!({"namespace": "shop/eu", "name": name});
        text = text.replace(&format!("@{name}"), &id.to_string());
    }
    serde_json::from_str(&text).unwrap()
}

/// Returns the answer in a line that a batch printed.
pub fn answer_of(line: &Value) -> Answer {
    match line["error"]["code"].as_str() {
        Some(code) => Err(code.to_owned()),
        None => Ok(line["result"].clone()),
    }
}

/// Blanks the time and the index of a tombstone, so that the results of two stores can be compared.
/// The index differs because a purge may end with an entry from the background.
pub fn normalize(mut result: Value) -> Value {
    if result["deleted_at"].is_u64() && result["index"].is_u64() {
        result["deleted_at"] = Value::Null;
        result["index"] = Value::Null;
    }
    result
}
