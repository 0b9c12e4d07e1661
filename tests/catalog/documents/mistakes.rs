//! Reading a document as people write it, and refusing one by line and field.

use streambook::{ErrorCode, limits::DOCUMENT_BYTES_MAX};
use streambook_text::parse_document;

use super::{assert_starts, parsed};

const CLICKS: &str = "[[streams]]\nnamespace = 'web'\nname = 'clicks'\n";

#[track_caller]
fn mistakes(text: &str) -> Vec<String> {
    parse_document(text).unwrap_err().to_string().lines().map(str::to_owned).collect()
}

#[test]
fn a_mistake_in_toml_has_its_line_and_field() {
    for (rest, expected) in [
        (
            "partitons = 2",
            "line 4: streams[0].partitons: unknown field `partitons`; did you mean `partitions`?",
        ),
        (
            "materialization = {}",
            "line 4: streams[0].materialization: unknown field `materialization`; did you mean `policy`?",
        ),
        ("zzz = 2", "line 4: streams[0].zzz: unknown field `zzz`, expected one of `namespace`,"),
        ("partitions = '2'", "line 4: streams[0].partitions: expected a whole number from 0"),
        ("partitions = 0", "line 4: streams[0].partitions: a stream needs at least 1 partition"),
        ("partitions = 100001", "line 4: streams[0].partitions: too many partitions"),
        ("partitions = ", "line 4: this is not valid TOML"),
        (
            "[streams.properties]\npolicy.catalog_ref = 'lake'",
            r#"line 5: streams[0].properties."policy.catalog_ref": this stands among properties"#,
        ),
        (
            "policy.table.sort_by = [['a']]",
            "line 4: streams[0].policy.table.sort_by[0]: expected an",
        ),
        (
            "[calendars]",
            "line 4: calendars: expected a sequence, found map; in TOML, start each with",
        ),
        ("properties = { a = 1, a.b = 2 }", "line 4: this is not valid TOML: cannot extend value"),
        ("name = 'again'", "line 4: this is not valid TOML: duplicate key"),
        (
            "policy.table.compression = 'ZSTD'",
            "line 4: streams[0].policy.table.compression: unknown variant `ZSTD`; did you mean `zstd`?",
        ),
        (
            "policy.table_naming.table_name_template = ''",
            "line 4: streams[0].policy: the table name template is empty",
        ),
        (
            "partitioning.config.numPartitions = 2",
            "line 4: streams[0].partitioning.config.numPartitions: give the count as",
        ),
        ("properties.a = [1]", "line 4: streams[0].properties.a: a property's value is text"),
        (
            "properties = { a.b = 1, 'a.b' = 2 }",
            r#"line 4: streams[0].properties."a.b": duplicate key"#,
        ),
        (
            "[streams.properties]\nprotected = true",
            "line 5: streams[0].properties.protected: this stands among properties",
        ),
        ("[[streams]]\nname = 'views'", "line 4: streams[1]: missing field `namespace`"),
        (CLICKS, r#"line 6: streams[1].name: "web/clicks" is listed twice"#),
        (
            "[[namespace]]",
            "line 4: namespace: unknown field `namespace`; did you mean `namespaces`?",
        ),
    ] {
        assert_starts(&mistakes(&format!("{CLICKS}{rest}\n")), &[expected]);
    }
}

#[test]
fn a_mistake_in_json_has_its_line_and_field() {
    for (field, expected) in [
        (
            r#""protect": true"#,
            "line 3: streams[0].protect: unknown field `protect`; did you mean `protected`?",
        ),
        (r#""partitions": -1"#, "line 3: streams[0].partitions: expected a whole number from 0"),
        (r#""partitions": 0"#, "line 3: streams[0].partitions: a stream needs at least 1"),
        (r#""name": "again""#, "line 3: streams[0].name: duplicate key"),
        (r#""properties": {"a": null}"#, "line 3: streams[0].properties.a: null is not a value"),
        (r#""properties": {"a": {"b": 1}}"#, "line 3: streams[0].properties.a: expected a string"),
        (r#""properties": {"a": "\ud800"}"#, "line 3: streams[0].properties.a: an escape is not"),
        (r#""partitions": 1,"#, "line 4: this is not valid JSON: trailing comma"),
        (&format!(r#""x": {}{}"#, "[".repeat(9999), "]".repeat(9999)), "line 3: streams[0].x[0]"),
    ] {
        let text = format!(
            "{{\"streams\": [{{\n\"namespace\": \"web\", \"name\": \"clicks\",\n{field}\n}}]}}"
        );
        assert_starts(&mistakes(&text), &[expected]);
    }
}

#[test]
fn mistakes_of_meaning_are_collected_in_the_order_of_their_lines() {
    let text = "\
        [[calendars]]
        name = 'nyse'
        zone = 'America/Gotham'
        hours = ['Mo-Fr 09:30-16:00',
                 'sometimes']
        closed = ['2024-13-01']
        [[streams]]
        namespace = 'web'
        name = 'a/b'
        [[namespaces]]
        name = '_tombstones'";
    let expected = [
        "line 3: calendars[0].zone: \"America/Gotham\" is no time zone",
        "line 5: calendars[0].hours[1]: ",
        "line 6: calendars[0].closed[0]: ",
        "line 9: streams[0].name: the stream name \"a/b\" contains '/'",
        "line 11: namespaces[0].name: a namespace cannot start with",
    ];
    assert_starts(&mistakes(text), &expected);
    assert_eq!(mistakes(&CLICKS.repeat(26))[20..], ["and 5 more"]);
}

#[test]
fn a_mistake_repeats_neither_a_secret_nor_a_control_character() {
    for rest in [
        "properties = 'postgres://app:hunter2@db'",
        "properties.password = hunter2",
        "properties.password = ['hunter2']",
        "'postgres://app:hunter2@db' = 1",
        "policy.table.compression = 'postgres://app:hunter2@db'",
        r#""\u001b[2J\n" = 1"#,
    ] {
        let [only] = mistakes(&format!("{CLICKS}{rest}")).try_into().unwrap();
        assert!(!only.contains("hunter2") && !only.contains('\u{1b}'), "{only}");
    }
}

#[test]
fn what_people_type_and_editors_save_reads_as_the_clean_form() {
    let clean = parsed(
        r#"{"streams": [{"namespace": "web", "name": "clicks", "properties": {"retention.ms": "86400000",
            "v": "1.10", "on": "true", "since": "2024-01-01", "note": "a\nb"}}],
            "calendars": [{"name": "c", "zone": "UTC", "hours": ["Mo 01:00-02:00"], "closed": ["2024-11-28"]}]}"#,
    );
    let typed = format!(
        "{CLICKS}[streams.properties]\nretention.ms = 86_400_000\nv = 1.10\non = true\n\
         since = 2024-01-01\nnote = '''\na\nb'''\n\
         [[calendars]]\nname = 'c'\nzone = 'UTC'\nhours = ['Mo 01:00-02:00']\nclosed = [2024-11-28]"
    );
    assert_eq!(parsed(&typed), clean);
    assert_eq!(parsed(&format!("\u{feff}{}", typed.replace('\n', "\r\n"))), clean);

    let json = serde_json::to_string(&clean).unwrap();
    let json = json.replace(r#""1.10""#, "1.10").replace(r#""true""#, "true");
    assert_eq!(parsed(&json.replace(r#""partitions":1"#, r#""policy":null"#)), clean);
}

#[test]
fn a_text_above_the_limit_is_refused() {
    let refusal = parse_document(&" ".repeat(DOCUMENT_BYTES_MAX + 1)).unwrap_err();
    assert_eq!(refusal.code(), ErrorCode::LimitExceeded);
}
