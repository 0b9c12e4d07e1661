use super::*;

fn records(shape: impl Fn(&str, &str) -> String) -> Vec<String> {
    let cells = TRADES.lines().skip(1).map(|line| line.split(',').collect::<Vec<_>>());
    cells.map(|cells| shape(cells[0], cells[1])).collect()
}

fn objects() -> Vec<String> {
    records(|symbol, time| {
        format!(r#"{{"note": "}}\"]", "symbol": "{symbol}", "ts": {time}, "p": -1.5e3}}"#)
    })
}

#[test]
fn every_framing_gives_the_same_rows() {
    let pretty = records(|symbol, time| {
        format!("{{\n  \"Symbol\": \"{symbol}\",\n  \"TS\": \"{time}\"\n}}")
    });
    let arrays = records(|symbol, time| format!(r#"["{symbol}", {time}]"#));
    for text in [
        objects().join("\n"),
        objects().join("\r\n\r\n") + "\r\n",
        objects().join("\n").replace("-USD", "\\u002dUSD"),
        format!("\u{feff}[{}]", objects().join(",")),
        format!("[{}]\n[{}]\n", objects()[..2].join(","), objects()[2..].join(",")),
        format!("[\n{}\n]\n", pretty.join(",\n")),
        pretty.join("\n"),
        objects().join("\n").replacen("-1.5e3", "NaN", 2).replace("1.5e3", "Infinity"),
        format!(r#"[["symbol","time"],{}]"#, arrays.join(",")),
    ] {
        let report = read(&text, &options()).expect(&text);
        assert_eq!((rows(&report), report.warnings), (trades(), vec![]), "{text}");
    }
    for text in [arrays.join("\n"), format!("[{}]", arrays.join(","))] {
        assert_eq!(rows(&read(text, &mapped(&["symbol=1"])).unwrap()), trades());
    }
}

#[test]
fn concatenated_files_may_each_have_a_byte_order_mark() {
    let objects = objects();
    for text in [
        format!("\u{feff}{}", objects.join("\n\u{feff}")),
        format!("\u{feff}[{}]\n\u{feff}[{}]", objects[..2].join(","), objects[2..].join(",")),
    ] {
        let report = read(&text, &options()).expect(&text);
        assert_eq!((rows(&report), report.warnings), (trades(), vec![]), "{text}");
    }
}

#[test]
fn dotted_paths_reach_into_objects_and_arrays() {
    let text = records(|symbol, time| {
        format!(r#"{{"data":{{"S":"Buy","s":"{symbol}"}},"fills":[{{"T":{time}}}]}}"#)
    });
    for time in ["time=fills.0.T", "time=fills[0].T"] {
        assert_eq!(
            rows(&read(text.join("\n"), &mapped(&["symbol=data.s", time])).unwrap()),
            trades()
        );
    }
    assert_refused(
        read(text.join("\n"), &mapped(&["time=fills.0.T"])),
        &["--symbol", "\"data.s\""],
    );
}

#[test]
fn a_bad_record_is_named_by_its_line() {
    for (bad, cause) in [
        (r#"{"op":"pong"}"#, "no \"ts\""),
        ("{\"ts\": 1", "JSON"),
        ("7", "JSON"),
        (r#"{"ts":null,"symbol":"X"}"#, "empty"),
    ] {
        let mut lines = objects();
        lines.insert(2, bad.to_owned());
        assert_refused(read(lines.join("\n"), &options()), &["line 3", cause]);
        assert_eq!(
            rows(&read(lines.join("\n"), &options().with_skip_bad_rows(true)).unwrap()),
            trades()
        );
    }
}

#[test]
fn a_half_written_last_record_is_left_out_wherever_it_is_cut() {
    let last = &objects()[0];
    for before in [objects().join("\n") + "\n", format!("[{},\n", objects().join(",\n"))] {
        for length in 1..last.len() {
            let text = format!("{before}{}", &last[..length]);
            let report = read(&text, &options()).expect(&text);
            assert_eq!(
                (rows(&report), warnings(&report)),
                (trades(), vec![WarningKind::HalfWritten])
            );
            assert_eq!(report.warnings[0].line, Some(5));
        }
    }
    let only = read(&last[..9], &options()).unwrap();
    assert_eq!(warnings(&only), [WarningKind::HalfWritten, WarningKind::NoRows]);
}

#[test]
fn a_large_array_on_one_line_is_read_in_parts() {
    let items: Vec<_> =
        (0..40_000).map(|step| format!(r#"{{"symbol":"X","ts":{}}}"#, T + 3 * step)).collect();
    let report = read(format!("[{}]", items.join(",")), &options()).unwrap();
    assert_eq!(
        (rows(&report), report.warnings),
        (vec![row("X", 40_000, T, T + 119_997, 3)], vec![])
    );
}

#[test]
fn a_comment_above_json_is_named() {
    assert_refused(
        read(format!("// trades\n{}", objects()[0]), &options()),
        &["line 1", "comment"],
    );
}

fn with_rows(path: &str) -> ObserveOptions {
    options().with_rows(path.parse::<streambook_observe::RowsPath>().unwrap())
}

#[test]
fn rows_are_found_inside_documents() {
    let page =
        |rows: &[String]| format!(r#"{{"result": {{"list": [{}]}}, "time": 1}}"#, rows.join(","));
    let objects = objects();
    for (text, path) in [
        (page(&objects), "result.list"),
        (page(&objects).replace('{', "{\n"), "result.list"),
        ([page(&objects[..1]), page(&[]), page(&objects[1..])].join("\n"), "result.list"),
        ((page(&[]) + "\n").repeat(10_000) + &page(&objects), "result.list"),
        (format!(r#"{{"pages": [7, {}]}}"#, page(&objects)), "pages[1].result.list"),
    ] {
        let report = read(&text, &with_rows(path)).unwrap();
        assert_eq!((rows(&report), report.warnings), (trades(), vec![]));
    }
    let empty = read(page(&[]), &with_rows("result.list")).unwrap();
    assert_eq!(warnings(&empty), [WarningKind::NoRows]);
    let cut = read(&page(&objects)[..40], &with_rows("result.list")).unwrap();
    assert_eq!(warnings(&cut), [WarningKind::HalfWritten, WarningKind::NoRows]);
    assert_refused(
        read(page(&objects), &with_rows("result")),
        &["line 1", "no list at --rows result"],
    );
    let bad = format!("{{\n\"data\": [\n{},\n{{}}\n]}}", objects[0]);
    assert_refused(read(bad, &with_rows("data")), &["line 4", "no \"ts\""]);
}

#[test]
fn a_document_that_wraps_its_rows_is_not_one_row_silently() {
    let options = options().with_symbol("X");
    let list = r#""result": {"list": [["1710496800000", "1"], ["1710496860000", "2"]]}"#;
    assert_refused(read(format!("{{{list}}}"), &options), &["--rows result.list"]);
    let dated = format!(r#"{{{list}, "time": 1710583200000}}"#);
    let report = read(&dated, &options).unwrap();
    assert_eq!(warnings(&report), [WarningKind::NestedRows]);
    assert!(report.warnings[0].message.contains("--rows result.list"));
    assert_eq!(read(&dated, &mapped(&["time=time"]).with_symbol("X")).unwrap().warnings, []);
    let book = r#"{"ts": 1710496800000, "bids": [["1.95", "6203"]]}"#;
    assert_eq!(read(book, &options).unwrap().warnings, []);
}
