use std::time::Duration;

use streambook_model::{BindingId, CalendarName, Declaration, FeedKey, FeedKind, StreamIdentifier};
use streambook_observe::{DeclareOptions, Declared, WarningKind, read_declarations};

use super::*;

const FEEDS: &str = "exchange,market_type,symbol,datatype,kind,expected_cadence_ms,is_active
acme,spot,BTC-USD,candles,state,60000,1
acme,perp,1000,trades,,,0
";

/// Style 1 pads with zeros, 2 adds a suffix, and 3 is a date.
const STYLES: &str = r#"<styleSheet>
<numFmts><numFmt numFmtId="164" formatCode="00000"/><numFmt numFmtId="165" formatCode="0000\.\T"/></numFmts>
<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/><xf numFmtId="165"/><xf numFmtId="14"/></cellXfs>
</styleSheet>"#;
const ERROR_CELL: &str = r#"<c t="e"><f>NA()</f><v>#N/A</v></c>"#;
const UNCALCULATED_CELL: &str = "<c><f>60*1000</f><v/></c>";

fn feeds() -> Vec<Declaration> {
    let candles = Declaration::new(FeedKey::new("acme", "spot", "BTC-USD", "candles"));
    let trades = Declaration::new(FeedKey::new("acme", "perp", "1000", "trades"));
    vec![
        candles.with_kind(FeedKind::State).with_expected_cadence_ms(60_000),
        trades.with_active(false),
    ]
}

fn declare(bytes: impl AsRef<[u8]>, options: &DeclareOptions) -> Result<Declared> {
    let folder = Folder::new();
    read_declarations(&folder.write("feeds", bytes).into(), options)
}

/// A minimal xlsx with a sheet for each table. Numbers, TRUE and FALSE get their own types.
/// A cell that starts with `<` is XML, which may use a style of `STYLES`.
fn workbook(tables: &[&str]) -> Vec<u8> {
    let cell = |text: &str| match text {
        "" => "<c/>".to_owned(),
        _ if text.starts_with('<') => text.to_owned(),
        "TRUE" | "FALSE" => format!("<c t=\"b\"><v>{}</v></c>", u8::from(text == "TRUE")),
        _ if text.parse::<f64>().is_ok() => format!("<c><v>{text}</v></c>"),
        _ => format!("<c t=\"inlineStr\"><is><t>{text}</t></is></c>"),
    };
    let office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    let mut parts = vec![("xl/styles.xml".to_owned(), STYLES.to_owned())];
    let mut sheets = String::new();
    let mut links = String::new();
    for (number, table) in (1..).zip(tables) {
        let rows = table
            .lines()
            .map(|line| format!("<row>{}</row>", line.split(',').map(cell).collect::<String>()));
        let xml =
            format!("<worksheet><sheetData>{}</sheetData></worksheet>", rows.collect::<String>());
        parts.push((format!("xl/worksheets/{number}.xml"), xml));
        sheets += &format!(r#"<sheet name="S{number}" sheetId="{number}" r:id="r{number}"/>"#);
        links += &format!(
            r#"<Relationship Id="r{number}" Type="{office}/worksheet" Target="worksheets/{number}.xml"/>"#
        );
    }
    let root = format!(
        r#"<Relationship Id="r" Type="{office}/officeDocument" Target="xl/workbook.xml"/>"#
    );
    parts.push(("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")));
    parts.push((
        "xl/workbook.xml".into(),
        format!(r#"<workbook xmlns:r="{office}"><sheets>{sheets}</sheets></workbook>"#),
    ));
    parts.push((
        "xl/_rels/workbook.xml.rels".into(),
        format!("<Relationships>{links}</Relationships>"),
    ));
    zip(&parts.iter().map(|(name, xml)| (name.as_str(), xml.as_bytes())).collect::<Vec<_>>())
}

#[test]
fn every_format_gives_the_same_declarations() {
    let flags =
        |yes, no| FEEDS.replace(",1\n", &format!(",{yes}\n")).replace(",0\n", &format!(",{no}\n"));
    let json = serde_json::to_string_pretty(&feeds()).unwrap();
    let lines: Vec<_> = feeds().iter().map(|it| serde_json::to_string(it).unwrap()).collect();
    let texts = [
        FEEDS.to_owned(),
        flags("Yes", "no").replace(',', ";").replace('\n', "\r\n"),
        flags("TRUE", "FALSE").replace(',', "\t").replace("state", " State "),
        FEEDS.replace("market_type", "Market Type").replace("cadence_ms", "Cadence (ms)"),
        FEEDS.replace("60000", "\"60,000\""),
        FEEDS.replace("60000", "6.0e4"),
        FEEDS.replace("_ms", "").replace("60000", "1m"),
        format!("\u{feff}Our feeds,,\n\n{FEEDS},,,\n"),
        format!("{{\"feeds\": {json}}}"),
        json,
        lines.join("\n"),
    ];
    let others = [
        utf16(FEEDS, u16::to_le_bytes),
        gzip(FEEDS),
        workbook(&["Notes", &format!("Title\n{}", flags("TRUE", "FALSE"))]),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain(others) {
        let shown = String::from_utf8_lossy(&bytes).into_owned();
        assert_eq!(
            declare(bytes, &DeclareOptions::default()).expect(&shown).declarations,
            feeds(),
            "{shown}"
        );
    }
}

#[test]
fn a_row_wins_over_the_defaults() {
    let binding = |name| BindingId::new(name).unwrap();
    let calendar = |name| CalendarName::new(name).unwrap();
    let options = DeclareOptions::default()
        .with_calendar(calendar("fx"))
        .with_exchange("acme")
        .with_market_type("spot")
        .with_binding_id(binding("v1"))
        .with_stale_after(Duration::from_secs(5));
    let text = "symbol,datatype,binding_id,stale_after,updated_at,stream,calendar\nA,t,,,,,\nB,t,v2,2m,2024-03-15 10:00,md/b,nyse\n";
    let feed = |symbol| Declaration::new(FeedKey::new("acme", "spot", symbol, "t"));
    let own = feed("B")
        .with_calendar(calendar("nyse"))
        .with_binding_id(binding("v2"))
        .with_stale_after_ms(120_000)
        .with_updated_at(UnixMs::new(T));
    let expected = [
        feed("A")
            .with_calendar(calendar("fx"))
            .with_binding_id(binding("v1"))
            .with_stale_after_ms(5000),
        own.with_stream(StreamIdentifier::new("md", "b")),
    ];
    assert_eq!(declare(text, &options).unwrap().declarations, expected);
}

#[test]
fn a_bad_file_names_the_line_and_the_cause() {
    let json = serde_json::to_string_pretty(&feeds()).unwrap();
    for (text, parts) in [
        (String::new(), &["empty"][..]),
        (FEEDS.replace("market_type", "market"), &["line 1", "--market-type"]),
        (FEEDS.replace("1000", ""), &["line 3", "symbol"]),
        (FEEDS.replace("state", "status"), &["line 2", "\"status\"", "state or event"]),
        (FEEDS.replace(",1\n", ",maybe\n"), &["line 2", "\"maybe\""]),
        (FEEDS.replace("60000", "-1"), &["line 2", "milliseconds"]),
        (FEEDS.replace("60000", "60.000"), &["line 2", "60.000"]),
        (FEEDS.replace("60000", "60,000"), &["line 2", "8 fields"]),
        (FEEDS.replace("60000", "5000000000"), &["line 2", "49 days"]),
        (FEEDS.replace("_ms", ""), &["line 2", "unit"]),
        (FEEDS.replace("kind", "Symbol"), &["line 1", "twice"]),
        (json.trim_end_matches(']').to_owned(), &["JSON"]),
    ] {
        assert_refused(declare(text, &DeclareOptions::default()), parts);
    }
}

#[test]
fn a_misspelt_column_and_a_repeated_feed_get_warnings() {
    let text = FEEDS.replace("is_active", "is_activ") + "acme,perp,1000,trades\n";
    let warnings = declare(text, &DeclareOptions::default()).unwrap().warnings;
    let messages: Vec<_> = warnings.iter().map(|it| it.message.as_str()).collect();
    assert_eq!(
        messages,
        [
            "the column \"is_activ\" is not used; did you mean is_active?",
            "acme/perp/1000/trades is also declared on line 3"
        ]
    );
}

#[test]
fn one_of_several_sheets_must_be_chosen() {
    let bytes = workbook(&[&FEEDS.replace("acme", "old"), FEEDS]);
    assert_refused(declare(&bytes, &DeclareOptions::default()), &["\"S1\", \"S2\"", "--sheet"]);
    assert_eq!(
        declare(&bytes, &DeclareOptions::default().with_sheet("S2")).unwrap().declarations,
        feeds()
    );
}

#[test]
fn updated_at_has_its_unit_recognised_and_is_never_a_day_number() {
    let updated_at = |cell| {
        let text = format!("exchange,market_type,symbol,datatype,updated_at\na,b,c,d,{cell}\n");
        declare(text, &DeclareOptions::default())
            .map(|it| it.declarations[0].updated_at.unwrap().get())
    };
    assert_eq!(["1710496800", "1710496800000", "7"].map(updated_at), [Ok(T), Ok(T), Ok(7)]);
    for day in ["45366", "45366.41"] {
        assert_refused(updated_at(day), &["line 2", day, "day number"]);
    }
    let json =
        r#"{"exchange":"a","market_type":"b","symbol":"c","datatype":"d","updated_at":45366}"#;
    let declared = declare(json, &DeclareOptions::default()).unwrap();
    assert_eq!(declared.declarations[0].updated_at, Some(UnixMs::new(45_366)));
    assert_refused(updated_at("01/02/2024"), &["line 2", "day and month", "year first"]);
}

#[test]
fn a_cell_without_a_value_is_refused_by_name() {
    let shared_formula = r#"<c><f t="shared" si="0"/></c>"#;
    for (table, parts) in [
        (FEEDS.replace("BTC-USD", ERROR_CELL), ["row 2", "C2", "#N/A"]),
        (FEEDS.replace("60000", UNCALCULATED_CELL), ["row 2", "F2", "without a saved value"]),
        (FEEDS.replace("is_active", UNCALCULATED_CELL), ["row 1", "G1", "formula"]),
        (format!("{FEEDS}{shared_formula}"), ["row 4", "A4", "formula"]),
    ] {
        assert_refused(declare(workbook(&[&table]), &DeclareOptions::default()), &parts);
    }
    let saved_as_csv = declare(FEEDS.replace("BTC-USD", "#REF!"), &DeclareOptions::default());
    assert_refused(saved_as_csv, &["line 2", "symbol", "#REF!"]);
}

#[test]
fn saved_formulas_are_read_and_unused_cells_may_lack_a_value() {
    let table = FEEDS
        .replace("is_active", "is_active,note")
        .replace("60000,1", &format!("<c><f>60*1000</f><v>60000</v></c>,1,{ERROR_CELL}"))
        .replace(",,,0", &format!(r#",<c t="str"><f>T(0)</f><v></v></c>,,0,{UNCALCULATED_CELL}"#));
    let bytes = workbook(&[ERROR_CELL, &format!("{UNCALCULATED_CELL}\n{table}")]);
    assert_eq!(declare(bytes, &DeclareOptions::default()).unwrap().declarations, feeds());
}

#[test]
fn a_name_keeps_the_zeros_that_it_shows_and_any_other_format_gets_a_warning() {
    let styled = |style, number| format!(r#"<c s="{style}"><v>{number}</v></c>"#);
    let read = |symbol: String| {
        let table = FEEDS.replace("1000", &symbol).replace("60000", &styled(2, 60_000));
        declare(workbook(&[&table]), &DeclareOptions::default()).unwrap()
    };
    let padded = read(styled(1, 700));
    assert_eq!((padded.declarations[1].key.symbol.as_str(), padded.warnings), ("00700", vec![]));
    for symbol in [styled(2, 7203), styled(3, 45_366)] {
        let [warning] = read(symbol).warnings.try_into().unwrap();
        assert_eq!(warning.kind, WarningKind::FormattedName);
        assert!(warning.message.contains("the symbol in the cell C3"), "{warning}");
    }
}
