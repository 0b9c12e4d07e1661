use std::sync::{Arc, Mutex};

use streambook_model::{Declaration, FeedKey};
use streambook_observe::PathPattern;
use streambook_text::near_matches;

use super::*;

fn key(symbol: &str) -> FeedKey {
    FeedKey::new("acme", "spot", symbol, "trades")
}

fn by_path(pattern: &str) -> ObserveOptions {
    options().with_path_pattern(pattern.parse::<PathPattern>().unwrap())
}

fn recorded(report: &Report, declared: &[Declaration]) -> Vec<(String, u64)> {
    report.to_record(declared, true).into_iter().map(|it| (it.key.symbol, it.row_count)).collect()
}

#[test]
fn a_pattern_takes_identity_from_the_end_of_a_path() {
    for (pattern, path, feed) in [
        (
            "{exchange}/{datatype}/{symbol}-*.csv",
            "x/zed/book/BTCUSDT-2024-03-15.csv",
            "zed/spot/BTCUSDT/book",
        ),
        ("{symbol}-*.csv", "BTC-USD-2024-03-15.csv.gz", "acme/spot/BTC-USD/trades"),
        ("{symbol}-*.csv", "BTC-USD-20240315.CSV", "acme/spot/BTC-USD/trades"),
        ("{symbol}-*.csv", "BTCUSDT-trades-2024-03.csv", "acme/spot/BTCUSDT/trades"),
        ("{symbol}-{datatype}.dat", "BTC-book.dat", "acme/spot/BTC/book"),
        ("symbol={symbol}/**/*.csv", "symbol=É.1/y=2024/m=3/part.csv", "acme/spot/É.1/trades"),
        ("{market_type}/{symbol}/**/*", "perp/X/part", "acme/perp/X/trades"),
    ] {
        let folder = Folder::new();
        folder.write(path, "ts\n1710496800\n");
        assert_eq!(
            folder.observe(&by_path(pattern)).unwrap().observations[0].key.to_string(),
            feed
        );
    }
    assert_refused("{day}.csv".parse::<PathPattern>(), &["{symbol}"]);
    assert_refused(read(TRADES, &by_path("{symbol}.csv")), &["events", "--path-pattern"]);
}

#[test]
fn a_directory_gives_each_event_file_once_and_names_the_rest() {
    let folder = Folder::new();
    let file = folder.write("2024/a.csv", TRADES);
    for other in [".a.csv.swp", ".git/b.csv", "_SUCCESS", "notes.md"] {
        folder.write(other, "not events");
    }
    #[cfg(unix)]
    for (target, link) in [("2024/a.csv", "latest.csv"), ("nowhere", ".#a.csv"), ("..", "2024/up")]
    {
        std::os::unix::fs::symlink(target, folder.0.path().join(link)).unwrap();
    }
    let report = observe(&[folder.0.path().into(), file.into()], &options()).unwrap();
    assert_eq!((rows(&report), warnings(&report)), (trades(), vec![WarningKind::SkippedFiles]));
    assert!(report.warnings[0].message.contains("notes.md"));
    assert_refused(
        observe(&[folder.0.path().join("typo").into()], &options()),
        &["typo", "cannot be read"],
    );
}

#[test]
fn a_complete_run_makes_declared_feeds_in_scope_absent() {
    let declared = [
        Declaration::new(key("BTC-USD")),
        Declaration::new(key("DEAD")),
        Declaration::new(key("PAUSED")).with_active(false),
        Declaration::new(FeedKey::new("other", "spot", "ELSEWHERE", "trades")),
    ];
    let report = read(TRADES, &options()).unwrap();
    assert_eq!(
        recorded(&report, &declared),
        [("BTC-USD".into(), 3), ("DEAD".into(), 0), ("ETH-USD".into(), 1)]
    );
    assert_eq!(report.to_record(&declared, false), report.observations);
}

#[test]
fn a_bad_file_holds_back_only_its_own_feeds() {
    let folder = Folder::new();
    folder.write("good.csv", TRADES);
    folder.write("bad.csv", "symbol,ts\nSOL-USD,soon\nETH-USD,1710496809000\n");
    assert_refused(folder.observe(&options()), &["bad.csv, line 2"]);
    let report = folder.observe(&options().with_keep_going(true)).unwrap();
    assert_eq!(report.failures[0].feeds, [key("ETH-USD"), key("SOL-USD")]);
    let declared = ["BTC-USD", "ETH-USD", "SOL-USD", "DEAD"].map(key).map(Declaration::new);
    assert_eq!(recorded(&report, &declared), [("BTC-USD".into(), 3), ("DEAD".into(), 0)]);
}

#[test]
fn an_unreadable_file_never_makes_a_feed_stale_or_absent() {
    let folder = Folder::new();
    folder.write("good.csv", TRADES);
    folder.write("bad.csv", [0; 64]);
    let report = folder.observe(&options().with_keep_going(true)).unwrap();
    let mut declared = ["BTC-USD", "ETH-USD", "DEAD"].map(key).map(Declaration::new);
    declared[1].stale_after_ms = 1;
    assert_eq!(recorded(&report, &declared), [("BTC-USD".into(), 3)]);
}

#[test]
fn the_path_of_an_unreadable_file_tells_its_feed() {
    let folder = Folder::new();
    folder.write("A-1.csv", "ts\n1710496800\n");
    folder.write("A-2.csv", [0; 64]);
    folder.write("B-1.csv", "ts\n1710496800\n");
    let report = folder.observe(&by_path("{symbol}-*.csv").with_keep_going(true)).unwrap();
    let declared = ["A", "B", "DEAD"].map(key).map(Declaration::new);
    assert_eq!(recorded(&report, &declared), [("B".into(), 1), ("DEAD".into(), 0)]);
}

#[test]
fn an_undeclared_feed_is_shown_with_what_it_resembles() {
    let declared = ["BTCUSD", "ETH-USD", "XRP-EUR"].map(key).map(Declaration::new);
    let warnings = read(TRADES, &options()).unwrap().undeclared(&declared);
    let messages: Vec<_> = warnings.iter().map(ToString::to_string).collect();
    assert_eq!(
        messages,
        [
            "acme/spot/BTC-USD/trades is observed but not declared; did you mean acme/spot/BTCUSD/trades?"
        ]
    );

    let twice = read(TRADES.replacen("BTC-USD", "btc-usd", 1), &options()).unwrap();
    let declared = ["BTC-USD", "ETH-USD"].map(key).map(Declaration::new);
    assert!(
        twice.undeclared(&declared)[0].message.ends_with("did you mean acme/spot/BTC-USD/trades?")
    );

    let known = [key("BTC-USDT"), key("ETH-USD"), FeedKey::new("acme", "perp", "SOL", "trades")];
    assert_eq!(near_matches(&key("btcusd"), &known), [&known[0]]);
    assert_eq!(near_matches(&key("SOL"), &known), [&known[2]]);
    assert!(near_matches(&key("DOGE"), &known).is_empty());
}

#[test]
fn progress_only_rises_and_ends_at_the_total() {
    let folder = Folder::new();
    let bytes =
        fs::metadata(folder.write("a.csv.gz", gzip(TRADES))).unwrap().len() + TRADES.len() as u64;
    folder.write("b.csv", TRADES);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = seen.clone();
    folder.observe(&options().with_progress(move |it| noted.lock().unwrap().push(it))).unwrap();
    let seen = seen.lock().unwrap();
    assert!(seen.is_sorted_by_key(|it| it.bytes_done));
    let last = seen.last().unwrap();
    assert_eq!(
        (last.files_done, last.files_total, last.bytes_done, last.bytes_total),
        (2, 2, bytes, bytes)
    );
}

#[test]
fn hive_partitions_are_unescaped_and_null_is_no_symbol() {
    let folder = Folder::new();
    for symbol in ["A%2FB", "100%", "__HIVE_DEFAULT_PARTITION__"] {
        folder.write(&format!("symbol={symbol}/part.csv"), "ts\n1710496800\n");
    }
    let report = folder.observe(&by_path("symbol={symbol}/*.csv")).unwrap();
    assert_eq!(rows(&report), [row("100%", 1, T, T, 0), row("A/B", 1, T, T, 0)]);
    assert_eq!(warnings(&report), [WarningKind::SkippedFiles]);
}

#[test]
fn archives_are_chosen_as_plain_files_are() {
    let folder = Folder::new();
    folder.write("X/1m/a.zip", zip(&[("a.csv", b"ts\n1710496800\n")]));
    folder.write("X/1h/b.zip", zip(&[("b.csv", b"ts\n1710496801\n")]));
    for pattern in ["{symbol}/1m/*.zip", "{symbol}/1m/*.csv", "{symbol}/1m/*.zip/*.csv"] {
        let report = folder.observe(&by_path(pattern)).unwrap();
        assert_eq!(rows(&report), [row("X", 1, T, T, 0)], "{pattern}");
        assert_eq!(warnings(&report), [WarningKind::SkippedFiles], "{pattern}");
    }
    folder.write("X/1h/damaged.zip", b"PK\x03\x04");
    assert_eq!(rows(&folder.observe(&by_path("{symbol}/1m/*.zip")).unwrap()).len(), 1);
    assert_refused(read(zip(&[("a.txt", b"")]), &by_path("{symbol}.csv")), &["--path-pattern"]);
}

#[test]
fn a_copy_of_a_file_is_named() {
    let folder = Folder::new();
    folder.write("a.csv", TRADES);
    folder.write("a.zip", zip(&[("a.csv", TRADES.as_bytes())]));
    folder.write("other-feeds.csv", TRADES.replace("USD", "EUR"));
    folder.write("other-times.csv", TRADES.replace("800000,", "800001,").replace("3001,", "3000,"));
    let report = folder.observe(&options()).unwrap();
    assert_eq!(warnings(&report), [WarningKind::RepeatedFile]);
    let warning = &report.warnings[0];
    assert!(warning.file.as_ref().unwrap().ends_with("a.zip/a.csv"), "{warning}");
    assert!(warning.message.contains("a.csv, and both are counted"), "{warning}");
}

#[test]
fn files_without_rows_and_feeds_with_the_same_times_are_not_copies() {
    let folder = Folder::new();
    for exchange in ["a", "b"] {
        folder.write(&format!("{exchange}/X-1.csv"), "ts\n1710496800\n1710496860\n");
        folder.write(&format!("{exchange}/X-2.csv"), "ts\n");
        folder.write(&format!("{exchange}/X-3.csv"), "ts\n");
        folder.write(&format!("{exchange}/X-4.csv"), "");
    }
    let report = folder.observe(&by_path("{exchange}/{symbol}-*.csv")).unwrap();
    assert_eq!(rows(&report), vec![row("X", 2, T, T + 60_000, 60_000); 2]);
    assert_eq!(warnings(&report), [WarningKind::NoRows; 6]);
}

#[test]
fn a_file_is_refused_if_its_delta_table_may_have_removed_it() {
    let folder = Folder::new();
    let commit =
        |version: u8, text: &str| folder.write(&format!("t/_delta_log/{version:020}.json"), text);
    let assert_read = || {
        let report = folder.observe(&options()).unwrap();
        assert_eq!((rows(&report), report.warnings), (trades(), vec![]));
    };
    let old = folder.write("t/day=1 a/part-0.csv", TRADES);
    let first = commit(0, r#"{"add":{"path":"day=1%20a/part-0.csv","stats":"{\"remove\":1}"}}"#);
    assert_read();
    folder.write("t/part-1.csv", TRADES);
    commit(1, r#"{"remove":{"path":"day=1%20a/part-0.csv"}} {"add":{"path":"part-1.csv"}}"#);
    assert_refused(folder.observe(&options()), &["part-0.csv", "Delta"]);
    assert_eq!(rows(&observe(&[old.clone().into()], &options()).unwrap()), trades());
    fs::remove_file(old).unwrap();
    assert_read();
    let changes = folder.write("t/_change_data/a.csv", TRADES);
    commit(2, r#"{"cdc":{"path":"_change_data/a.csv"}}"#);
    assert_refused(folder.observe(&options()), &["_change_data", "Delta"]);
    fs::remove_file(changes).unwrap();
    // A log that has lost its start may have lost the removal of a file that it does not name.
    fs::remove_file(first).unwrap();
    assert_read();
    commit(1, "{}");
    assert_refused(folder.observe(&options()), &["part-1.csv", "Delta"]);
    folder.write(&format!("t/_delta_log/{:020}.checkpoint.parquet", 1), checkpoint("part-1.csv"));
    assert_read();
    commit(2, r#"{"add":{"path":"part-1.csv","deletionVector":{"cardinality":1}}}"#);
    assert_refused(folder.observe(&options()), &["part-1.csv", "Delta"]);
}

/// Returns the checkpoint of a Delta table that has one file.
fn checkpoint(path: &str) -> Vec<u8> {
    use parquet::{data_type::ByteArrayType, file::writer::SerializedFileWriter, schema::parser};

    let schema = "message checkpoint { optional group add { optional binary path (UTF8); } }";
    let schema = parser::parse_message_type(schema).unwrap().into();
    let mut writer = SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    column.typed::<ByteArrayType>().write_batch(&[path.into()], Some(&[0, 2]), None).unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}
