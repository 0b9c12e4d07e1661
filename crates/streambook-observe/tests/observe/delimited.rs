use streambook_model::ErrorCode;
use streambook_observe::{Header, limits::RECORD_BYTES_MAX};

use super::*;

#[test]
fn the_way_a_table_is_saved_changes_nothing() {
    let (header, body) = TRADES.split_once('\n').unwrap();
    let quoted = format!("\"{}\"", TRADES.trim().replace(',', "\",\"").replace('\n', "\"\n\""));
    let texts = [
        TRADES.to_owned(),
        TRADES.trim().to_owned(),
        TRADES.replace('\n', "\r\n"),
        TRADES.replace('\n', "\r"),
        TRADES.replacen('\n', "\r", 2),
        TRADES.replace(',', "\t"),
        TRADES.replace(',', "|"),
        TRADES.replace(',', ";").replace('.', ","),
        TRADES.replace(',', " , "),
        TRADES.replace('\n', ",\n"),
        TRADES.replace('\n', "\n\n  \n,,\n"),
        TRADES.replace("61000.5", "\"two\nlines, \"\"quoted\"\"\""),
        TRADES.replace("61000.5", "5\" disk"),
        quoted.replace("\",\"", "\", \""),
        quoted,
        format!("\u{feff}{TRADES}"),
        format!("sep=;\n{}", TRADES.replace(',', ";")),
        format!("Trades,,\n,,\n{TRADES}"),
        format!("Trades, March 2024\nExported,2024-03-16\n\n{TRADES}"),
        format!("# Exported: 2024-03-16\n{TRADES}# end\n"),
        format!("Instrument,When,Values\n{TRADES}"),
        format!(" SYMBOL ,Time Stamp,Price\n{body}"),
        format!("{header}\n{}\n", body.lines().rev().collect::<Vec<_>>().join("\n")),
        TRADES.replacen("\nETH", &format!("\n\u{feff}{header}\nETH"), 1),
    ];
    let encoded = [utf16(TRADES, u16::to_le_bytes), utf16(TRADES, u16::to_be_bytes)];
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let shown = String::from_utf8_lossy(&bytes).into_owned();
        let report = read(bytes, &options()).expect(&shown);
        assert_eq!(rows(&report), trades(), "{shown}");
        assert!(warnings(&report).iter().all(|it| *it == WarningKind::NotData), "{shown}");
    }
}

#[test]
fn concatenated_files_may_each_have_a_byte_order_mark() {
    let text = "\u{feff}ts,symbol\n1710496800,X\n\u{feff}ts,symbol\n1710496801,X\n";
    let report = read(text, &options()).unwrap();
    assert_eq!((rows(&report), report.warnings), (vec![row("X", 2, T, T + 1000, 1000)], vec![]));
}

#[test]
fn bytes_that_are_not_utf8_matter_only_in_a_column_that_is_used() {
    let unused = read(b"ts,symbol,note\n1710496800,X,caf\xe9\n", &options()).unwrap();
    assert_eq!(rows(&unused), [row("X", 1, T, T, 0)]);
    let used = read(b"ts,symbol\n1710496800,caf\xe9\n", &options());
    assert_refused(used, &["line 2", "symbol", "is not UTF-8"]);
}

#[test]
fn a_file_without_a_header_has_its_time_first_or_in_its_only_time_column() {
    let options = options().with_symbol("X");
    let candles = "1710496800000,0.5,1710496859999\n1710496860000,0.6,1710496919999\n";
    assert_eq!(rows(&read(candles, &options).unwrap()), [row("X", 2, T, T + 60_000, 60_000)]);
    let trades = "7,5.25E+01,1710496800\n8,0.6,1710496802\n";
    assert_eq!(rows(&read(trades, &options).unwrap()), [row("X", 2, T, T + 2000, 2000)]);

    let ids = "1310496800,0.5,1710496800000\n";
    assert_refused(read(ids, &options), &["line 1", "column 1, column 3", "--column time="]);
    assert_eq!(
        rows(&read(ids, &mapped(&["time=3"]).with_symbol("X")).unwrap()),
        [row("X", 1, T, T, 0)]
    );
}

#[test]
fn a_bad_first_row_does_not_pass_for_a_header() {
    let options = options().with_symbol("X");
    assert_refused(read("oops,0.5\n1710496800,0.6\n", &options), &["line 1", "\"oops\""]);
    let numbered = "0,1\n1710496800,0.6\n";
    assert_refused(read(numbered, &options), &["line 1"]);
    assert_eq!(
        rows(&read(numbered, &options.with_header(Header::Present)).unwrap()),
        [row("X", 1, T, T, 0)]
    );
}

#[test]
fn what_a_file_lacks_is_named_with_its_flag() {
    let mut lacking = options();
    lacking.market_type = None;
    assert_refused(read(TRADES, &lacking), &["events, line 1", "market_type", "--market-type"]);
    assert_refused(read(TRADES, &mapped(&["time=when"])), &["time=when", "\"timestamp\""]);
    let two = "symbol,sent,received\nX,1710496800000,1710496800001\n";
    assert_refused(read(two, &options()), &["line 1", "\"sent\", \"received\"", "--column time="]);
    assert_eq!(rows(&read(two, &mapped(&["time=received"])).unwrap())[0].2, T + 1);
}

#[test]
fn a_column_wins_over_a_constant_and_says_so() {
    let report = read(TRADES, &options().with_symbol("X")).unwrap();
    assert_eq!((rows(&report), warnings(&report)), (trades(), vec![WarningKind::UnusedConstant]));
}

#[test]
fn no_row_is_dropped_silently() {
    for (bad, cause) in [
        ("BTC-USD,,1", "the time is empty"),
        ("BTC-USD,#N/A,1", "\"#N/A\" is not a time"),
        (",1710496800000,1", "the symbol is empty"),
        ("BTC-USD", "1 fields"),
        ("BTC-USD,\u{1b}[2J,1", "\\u{1b}[2J"),
    ] {
        let text = format!("{TRADES}{bad}\n");
        assert_refused(read(&text, &options()), &["line 6", cause, "--skip-bad-rows"]);
        let report = read(&text, &options().with_skip_bad_rows(true)).unwrap();
        assert_eq!((rows(&report), warnings(&report)), (trades(), vec![WarningKind::BadRows]));
    }
    assert_refused(read(TRADES.replace("3000", "\"3"), &options()), &["line 3", "quote"]);
    let two_strays = TRADES.replace("61000", "\"6").replace("61001", "\"6");
    assert_refused(read(two_strays, &options()), &["line 2", "quote"]);
    let glued = read(TRADES.replace(".25\n", ""), &options()).unwrap();
    assert_eq!(warnings(&glued), [WarningKind::RaggedRows]);
}

#[test]
fn a_half_written_last_row_is_left_out_wherever_it_is_cut() {
    for (before, last) in [
        ("symbol,price,ts\nBTC-USD,1,1710496800000\n", "BTC-USD,1,1710496801000"),
        ("symbol,ts\nBTC-USD,2024-03-15T10:00:00Z\n", "BTC-USD,2024-03-15T10:00:01Z"),
        ("ts,symbol\n1710496800000,BTC-USD\n", "1710496801000,BTC-USD"),
        ("ts,symbol,note\n1710496800000,BTC-USD,\"a\"\n", "1710496801000,BTC-USD,\"b\""),
    ] {
        for length in 1..last.len() {
            let text = format!("{before}{}", &last[..length]);
            let report = read(&text, &options()).expect(&text);
            assert_eq!(rows(&report), [row("BTC-USD", 1, T, T, 0)], "{text}");
            assert_eq!(
                (report.warnings[0].kind, report.warnings[0].line),
                (WarningKind::HalfWritten, Some(3))
            );
        }
        let whole = read(format!("{before}{last}"), &options()).unwrap();
        assert_eq!((rows(&whole)[0].1, whole.warnings), (2, vec![]));
    }
}

#[test]
fn a_file_with_no_rows_is_absent_and_has_no_age() {
    for text in ["", "\n", "timestamp,price\n", "when,price\n", "[]"] {
        let report = read(text, &options().with_symbol("X")).expect(text);
        assert_eq!(
            (rows(&report), warnings(&report)),
            (vec![row("X", 0, 0, 0, 0)], vec![WarningKind::NoRows])
        );
        assert_eq!(report.observations[0].age_ms(), None);
    }
}

#[test]
fn an_endless_line_meets_the_limit() {
    for start in ["", TRADES, "{\"ts\":\"", "[{\"ts\":\""] {
        let error =
            read(start.to_owned() + &"x".repeat(RECORD_BYTES_MAX + 1), &options()).unwrap_err();
        assert_eq!(error.code(), ErrorCode::LimitExceeded, "{error}");
    }
    assert_refused(read([0; 100], &options()), &["not text"]);
}

#[test]
fn the_first_bad_line_of_a_large_file_is_named_by_its_number() {
    let good = "X,1710496800000,\"a\r\nb\"\r\n".repeat(30_000);
    let text = format!("symbol,ts,note\r\n{good}X,soon,c\r\n{good}X,later,c\r\n");
    let options = options().with_threads(std::num::NonZeroUsize::new(4).unwrap());
    assert_refused(read(text, &options), &["line 60002", "\"soon\""]);
}

#[test]
fn identity_columns_may_lie_anywhere_and_be_spelled_differently() {
    let mut options = options();
    options.exchange = None;
    for text in [
        "ts,exchange,symbol\n1710496800,a,bc\n1710496801,\"a\", bc\n1710496802,ab,c\n",
        "exchange,ts,symbol\na,1710496800,bc\n\"a\",1710496801, bc\nab,1710496802,c\n",
    ] {
        let expected = [row("bc", 2, T, T + 1000, 1000), row("c", 1, T + 2000, T + 2000, 0)];
        assert_eq!(rows(&read(text, &options).unwrap()), expected);
    }
}

#[test]
fn flags_print_as_they_parse() {
    for text in ["tab", "space", ";"] {
        assert_eq!(text.parse::<streambook_observe::Delimiter>().unwrap().to_string(), text);
    }
    for text in ["time=1", "symbol=data.s"] {
        assert_eq!(text.parse::<streambook_observe::ColumnMapping>().unwrap().to_string(), text);
    }
}

#[test]
fn the_last_of_several_header_rows_may_name_only_the_time() {
    let text = "Price,Close,Volume\nTicker,X,X\nDatetime,,\n2024-03-15 10:00:00+00:00,10.5,300\n";
    let report = read(text, &options().with_symbol("X")).unwrap();
    assert_eq!(
        (rows(&report), warnings(&report)),
        (vec![row("X", 1, T, T, 0)], vec![WarningKind::NotData])
    );
}

#[test]
fn the_header_may_follow_any_length_of_comments_or_blank_rows() {
    for above in ["# A comment, of sorts; or two\n".repeat(2000), ",,\n".repeat(200_000)] {
        assert_eq!(rows(&read(above + TRADES, &options()).unwrap()), trades());
    }
}

#[test]
fn a_row_may_have_16_384_fields_and_no_more() {
    let table = |fields: usize| {
        let more = ",1".repeat(fields - 2);
        read(format!("symbol,ts\nX,{T}\nX,{T}\nX,{T}{more}\n"), &options())
    };
    assert_eq!(table(16_384).unwrap().observations[0].row_count, 3);
    for fields in [16_385, 100_000] {
        assert_refused(table(fields), &["line 4", "more than 16,384 fields"]);
    }
}
