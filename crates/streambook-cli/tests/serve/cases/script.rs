//! Steps and what is expected of them, in the form that `lifecycle.txt` describes.

use serde_json::{Value, json};

pub type Step = (Value, Expected);

#[derive(Debug)]
pub enum Expected {
    Success,
    Refusal(String),
    Result(Value),
}

/// A result, or the code of a refusal.
pub type Answer = Result<Value, String>;

impl Expected {
    pub fn is_met_by(&self, answer: &Answer) -> bool {
        match (self, answer) {
            (Self::Success, Ok(_)) => true,
            (Self::Refusal(code), Err(actual)) => code == actual,
            (Self::Result(Value::Object(parts)), Ok(result)) => {
                parts.iter().all(|(pointer, part)| at(result, pointer) == *part)
            }
            (Self::Result(whole), Ok(result)) => whole == result,
            _ => false,
        }
    }
}

fn at(result: &Value, pointer: &str) -> Value {
    match pointer.strip_suffix('#') {
        Some(list) => json!(result.pointer(list).and_then(Value::as_array).map(Vec::len)),
        None => json!(result.pointer(pointer)),
    }
}

pub fn steps(script: &str) -> Vec<Step> {
    script.trim().lines().map(|line| step(line.trim())).collect()
}

fn step(line: &str) -> Step {
    let (call, expected) = line.split_once(" -> ").unwrap();
    let (op, arguments) = call.split_once(' ').unwrap();
    let mut step = parse(arguments);
    step["op"] = op.into();
    match expected.strip_prefix('!') {
        Some(code) => (step, Expected::Refusal(code.to_owned())),
        None if expected == "ok" => (step, Expected::Success),
        None => (step, Expected::Result(parse(expected))),
    }
}

fn parse(text: &str) -> Value {
    let names = ["baskets", "orders", "refunds", "returns"];
    let text = names.iter().fold(text.to_owned(), |text, name| {
        text.replace(
            &format!("@{name}"),
            &json!({"namespace": "shop/eu", "name": name}).to_string(),
        )
    });
    serde_json::from_str(&text).unwrap()
}

/// What a line that a batch printed says.
pub fn answer_of(line: &Value) -> Answer {
    let refusal = line["error"]["code"].as_str().map(str::to_owned);
    refusal.map_or_else(|| Ok(line["result"].clone()), Err)
}

/// A tombstone's time differs from store to store. So does its index, as a purge may end with an
/// entry from the background.
pub fn timeless(mut result: Value) -> Value {
    if result["deleted_at"].is_u64() && result["index"].is_u64() {
        (result["deleted_at"], result["index"]) = (Value::Null, Value::Null);
    }
    result
}
