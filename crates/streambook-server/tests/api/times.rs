//! A request may give any time in milliseconds, or in RFC 3339 with an offset.

use serde_json::json;

use crate::{
    presence::feed,
    support::{Server, listed},
};

const NOON_MS: u64 = 1_710_504_000_000;
const NOON: &str = "2024-03-15T14:00:00+02:00";

#[test]
fn a_query_takes_each_form() {
    let server = Server::new();
    server.call("POST declarations", json!({"declarations": [feed("a", json!({}))]}));
    // A feed that was never observed is so for the whole window, which shows where that ends.
    let window_ms = |until: &str| {
        server.get(&format!("uptime?since=0&until={until}"))["items"][0]["unobserved_ms"].clone()
    };
    for noon in [
        "1710504000000",
        "2024-03-15T12:00:00Z",
        "2024-03-15t12:00:00.0009z",
        "2024-03-15%2012:00:00Z",
        "2024-03-15T07:00:00-05:00",
        "2024-03-15T14:00:00%2B02:00",
        NOON,
    ] {
        assert_eq!(window_ms(noon), NOON_MS, "{noon}");
    }
    assert_eq!(window_ms("1969-12-31T23:00:00.250-01:00"), 250);

    assert_eq!(server.get(&format!("presence?at_time={NOON}"))["index"], 0);
    assert_eq!(server.send(&format!("GET log?until={NOON}"), &[], "").lines().len(), 0);
    assert_eq!(server.send(&format!("GET log?since={NOON}"), &[], "").lines().len(), 1);
    assert_eq!(server.send(&format!("GET diff?from_time={NOON}"), &[], "").lines().len(), 1);
}

#[test]
fn a_body_and_a_line_take_rfc_3339_and_answers_keep_milliseconds() {
    let server = Server::new();
    let times =
        json!({"first_seen_ms": NOON, "last_seen_ms": NOON, "observed_at": NOON, "row_count": 1});
    server.call("POST observations", json!({"observations": [feed("a", times)]}));
    assert_eq!(listed(&server.get("presence/undeclared"), "/last_seen_ms"), json!([NOON_MS]));

    let silence = json!({"symbol": "a", "until": "2100-01-01T00:00:00Z"});
    let added = server.call("POST silences?reason=why", silence);
    assert_eq!(added["result"]["until"], 4_102_444_800_000_u64);

    server.call("POST namespaces/a/streams", json!({"name": "x"}));
    let entries = "namespaces/a/streams/x/entries";
    server.call(&format!("POST {entries}"), json!({"payload": "p", "event_times": [NOON]}));
    let id = json!({"namespace": "a", "name": "x"});
    server.call(
        "POST batch",
        json!({"op": "append", "id": id, "payload": "p", "event_times": [NOON]}),
    );
    for at in 0..2 {
        assert_eq!(server.get(entries)["entries"][at]["event_times"], json!([NOON_MS]));
    }
}

#[test]
fn a_wrong_time_is_refused_with_its_field_and_the_reason() {
    let server = Server::new();
    for (time, reason) in [
        (json!("2024-03-15T12:00:00"), "has no offset"),
        (json!("2024-03-15 12:00"), "has no offset"),
        (json!("2024-03-15"), "has no offset"),
        (json!("1969-12-31T23:59:59.9999Z"), "before 1970"),
        (json!(-1), "before 1970"),
        (json!("2024-02-30T12:00:00Z"), "RFC 3339"),
        (json!("now"), "RFC 3339"),
        (json!(1.5), "RFC 3339"),
    ] {
        let text = time.to_string().replace('"', "").replace(' ', "%20");
        let in_query = server.send(&format!("GET log?until={text}"), &[], "");
        let in_body =
            server.send("POST silences?reason=r", &[], json!({"until": time}).to_string());
        for answer in [in_query, in_body] {
            let detail = answer.fails(422, "invalid_argument");
            assert!(detail.contains("until: ") && detail.contains(reason), "{time}: {detail}");
        }
    }
}
