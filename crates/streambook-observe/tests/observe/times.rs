use streambook_observe::{DateOrder, TimeFormat, TimeUnit, TimeZone};

use super::*;

fn span(cells: &[&str], options: ObserveOptions) -> Result<(u64, u64)> {
    let body: String = cells.iter().map(|cell| format!("X\t{cell}\n")).collect();
    let (_, _, first, last, _) = rows(&read(format!("symbol\ttime\n{body}"), &options)?).remove(0);
    Ok((first, last))
}

#[test]
fn every_usual_spelling_gives_the_same_time() {
    let whole = [
        "1710496800",
        "1710496800000",
        "1710496800000000",
        "1710496800000000000",
        "1710496800000.0",
        "1.7104968e9",
        "1.710496800000E+12",
        "1,710,496,800,000",
        "1.710.496.800",
        "1 710 496 800",
        "2024-03-15T10:00:00Z",
        "2024-03-15 10:00:00",
        "2024-03-15t10:00z",
        "2024-03-15T15:30:00+05:30",
        "2024-03-15 06:00:00-0400",
        "2024-03-15 11:00:00+01",
        "2024-03-15 10:00:00 UTC",
        "2024-03-15 10:00:00 +0000 UTC",
        "2024-03-15T19:00:00+09:00[Asia/Tokyo]",
        "20240315 06:00:00 US/Eastern",
        "2024.03.15D10:00:00.000000000",
        "2024/03/15 10:00",
        "2024.03.15 10:00:00",
        "20240315T100000Z",
        "20240315100000",
        "20240315-10:00:00.000",
        "20240315 100000",
        "15/03/2024 10:00:00",
        "3/15/2024 10:00 AM",
        "3/15/24 10:00",
        "15.03.2024 10:00",
        "15-03-2024 10:00",
        "15 Mar 2024 10:00:00",
        "15-Mar-24 10:00",
        "March 15, 2024 10:00 am",
        "Fri, 15 Mar 2024 10:00:00 GMT",
        "Mar 15th 2024, 10:00",
        "2024-03-14 10:00:00 PM -12:00",
    ];
    let fractional = [
        "1710496800.123",
        "1710496800,1239",
        "1710496800123999",
        "1710496800123999999",
        "1.710496800123e9",
        "2024-03-15T10:00:00.123999999Z",
        "2024-03-15 10:00:00,123",
    ];
    let dates = ["2024-03-15", "20240315", "3/15/2024 12:00 AM"];
    for (cells, ms) in [(&whole[..], T), (&fractional, T + 123), (&dates, T - 36_000_000)] {
        for cell in cells {
            assert_eq!(span(&[cell], options()), Ok((ms, ms)), "{cell}");
        }
    }
}

#[test]
fn a_date_column_is_joined_with_the_time_of_day_and_never_hides_a_time() {
    for name in ["Time", "Time (UTC)"] {
        let report = read(format!("Date,{name},symbol\n2024-03-15,10:00:00,X\n"), &options());
        assert_eq!(rows(&report.unwrap()), [row("X", 1, T, T, 0)]);
    }
    let daily = read("date,expiry,symbol\n2024-03-15,2024-06-28,X\n", &options()).unwrap();
    assert_eq!(rows(&daily)[0].2, T - 36_000_000);
    let both = "date,sent_at,symbol\n2024-03-15,1710496800,X\n";
    assert_refused(read(both, &options()), &["\"date\", \"sent_at\"", "--column time="]);
}

#[test]
fn each_file_has_its_own_unit() {
    let folder = Folder::new();
    folder.write("a.csv", "symbol,ts\nX,1710496800000\n");
    folder.write("b.csv", "symbol,ts\nX,1710496801000000\n");
    assert_eq!(rows(&folder.observe(&options()).unwrap()), [row("X", 2, T, T + 1000, 1000)]);
    let forced = |unit| folder.observe(&options().with_time_unit(unit));
    assert_refused(
        forced(TimeUnit::Milliseconds),
        &["b.csv, line 2", "microseconds", "--time-unit us"],
    );
    assert_refused(forced(TimeUnit::Microseconds), &["a.csv, line 2", "--time-unit ms"]);
    let skipping = options().with_time_unit(TimeUnit::Seconds).with_skip_bad_rows(true);
    assert_refused(folder.observe(&skipping), &["--time-unit ms", "no row"]);
}

#[test]
fn a_unit_that_changes_within_a_file_must_be_asked_for() {
    let cells = ["1710496800000", "1710496801000000"];
    assert_refused(span(&cells, options()), &["line 3", "microseconds", "--time-unit mixed"]);
    assert_eq!(span(&cells, options().with_time_unit(TimeUnit::Mixed)), Ok((T, T + 1000)));
}

#[test]
fn an_implausible_time_is_refused() {
    for (cell, cause) in [
        ("0", "--time-unit"),
        ("45366.5", "--time-unit excel"),
        ("-1710496800", "not a time"),
        ("1.71050E+12", "rounded"),
        ("4000000000", "future"),
        ("2924-03-15", "future"),
        ("0024-03-15", "before 1970"),
        ("2024-02-30", "exists"),
        ("2024-03-15 25:00", "not a time"),
        ("2024-03-15 10:00 EST", "not a time"),
        ("2024-03-15 10:00 Mars/Olympus", "not a time"),
        ("99999999999999999999999", "not a time"),
    ] {
        assert_refused(span(&["1710496800", cell], options()), &["line 3", cell, cause]);
    }
    assert_eq!(span(&["5"], options().with_time_unit(TimeUnit::Seconds)), Ok((5000, 5000)));
    assert_eq!(span(&["45366.4166666667"], options().with_time_unit(TimeUnit::Excel)), Ok((T, T)));
}

#[test]
fn any_row_of_a_file_decides_whether_the_day_is_first() {
    const DAY: u64 = 86_400_000;
    let mut cells = vec!["01/03/2024 10:00"; 30_000];
    assert_refused(span(&cells, options()), &["line 2", "01/03/2024", "--date-order"]);
    let given = |order| span(&cells[..1], options().with_date_order(order)).unwrap().0;
    assert_eq!(given(DateOrder::DayFirst), T - 14 * DAY);
    assert_eq!(given(DateOrder::MonthFirst), T - 72 * DAY);
    cells.push("15/03/2024 10:00");
    assert_eq!(span(&cells, options()), Ok((T - 14 * DAY, T)));
    assert_eq!(span(&["01/03/2024 10:00", "03/15/2024 10:00"], options()), Ok((T - 72 * DAY, T)));
    assert_refused(span(&["15/03/2024", "03/15/2024"], options()), &["line 3", "line 2"]);
}

#[test]
fn a_zone_applies_only_to_times_without_one() {
    for zone in ["Asia/Tokyo", "+09:00"] {
        let options = options().with_time_zone(zone.parse::<TimeZone>().unwrap());
        assert_eq!(
            span(&["2024-03-15 19:00", "2024-03-15T10:00Z", "1710496800"], options),
            Ok((T, T))
        );
    }
    assert_refused("Mars/Olympus".parse::<TimeZone>(), &["Mars/Olympus"]);
}

#[test]
fn the_local_time_zone_does_not_leak_in() {
    let test = "times::every_usual_spelling_gives_the_same_time";
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output = child.args(["--exact", test]).env("TZ", "Asia/Tokyo").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed"), "{output:?}");
}

#[test]
fn a_date_and_a_time_of_day_are_joined_when_asked() {
    for (text, columns) in [
        ("2024.03.15,10:00,1.5\n", "time=1+2"),
        ("<TICKER>,<DATE>,<TIME>\nA,20240315,100000\n", "time=2+3"),
        ("<TICKER>,<DATE>,<TIME>\nA,20240315,100000\n", "time=date+time"),
        ("Title,\nclock,day\n10:00,2024-03-15 00:00:00\n", "time=day + clock"),
        (r#"{"at":[{"d":"2024-03-15"}],"t":"10:00:00Z"}"#, "time=at.0.d+t"),
        ("a,b,a+b\n1,2,1710496800\n", "time=a+b"),
    ] {
        let report = read(text, &mapped(&[columns]).with_symbol("X")).expect(text);
        assert_eq!(rows(&report), [row("X", 1, T, T, 0)], "{text}");
    }
    for text in ["20240315,93000\n", "20240315.0,93000.0\n"] {
        let report = read(text, &mapped(&["time=1+2"]).with_symbol("X")).expect(text);
        assert_eq!(rows(&report)[0].2, T - 1_800_000, "{text}");
    }
    assert_refused(read("a,b\n1,2\n", &mapped(&["time=a+c"])), &["time=a+c", "no column"]);
}

#[test]
fn a_time_of_day_is_never_dropped_silently() {
    let options = options().with_symbol("X");
    for (text, ms, flag) in [
        ("2024.03.15,10:00,1.5\n", T, "--column time=1+2"),
        ("2024.03.15,00:00,1.5\n", T - 36_000_000, "--column time=1+2"),
        ("2024.03.15,1.5,16:00\n", T - 36_000_000, "--column time=1+3"),
        ("clock,day\n10:00,2024-03-15\n", T - 36_000_000, "--column time=2+1"),
    ] {
        let report = read(text, &options).unwrap();
        assert_eq!(rows(&report)[0].2, ms, "{text}");
        assert!(report.warnings.iter().any(|it| it.message.contains(flag)), "{text}");
    }
    assert_refused(read("date,time\n20240315,100000\n", &options), &["--column time=DATE+TIME"]);
    let compact = read("20240315,100000,1.5\n", &options).unwrap();
    assert_eq!(warnings(&compact), [WarningKind::GuessedTimeColumn]);
    let date_alone = read("2024.03.15,10:00\n", &mapped(&["time=1"]).with_symbol("X")).unwrap();
    assert_eq!(rows(&date_alone)[0].2, T - 36_000_000);
}

#[test]
fn an_id_or_a_volume_is_not_taken_for_the_time_silently() {
    let options = options().with_symbol("X");
    assert_refused(read("1710000001,0.5,1710496800000\n", &options), &["column 1, column 3"]);
    for text in [
        "1710000001,0.5,1710496800\n",
        "1710496800000,0.5,1710000001\n",
        "36000000,0.5,900000000\n",
        "offset,contracts\n36000000,900000000\n",
        "update_id,price\n1710000001,0.5\n",
    ] {
        assert_eq!(
            warnings(&read(text, &options).unwrap()),
            [WarningKind::GuessedTimeColumn],
            "{text}"
        );
    }
    for text in ["1710496800,0.5,1710496800123\n", "A,2024-03-15 10:00\n", "sent_at\n1710496800\n"]
    {
        let report = read(text, &options).unwrap();
        assert_eq!((rows(&report)[0].2, report.warnings), (T, vec![]), "{text}");
    }
}

#[test]
fn a_zone_in_the_heading_is_not_ignored_silently() {
    let text = |heading: &str, time: &str| format!("{heading},symbol\n2024-03-15 {time},X\n");
    for heading in ["Time (EET)", "time_est", "Local time", "Time UTC+2", "Time [Asia/Tokyo]"] {
        let report = read(text(heading, "12:00"), &options()).unwrap();
        assert_eq!(warnings(&report), [WarningKind::AssumedUtc], "{heading}");
        assert!(report.warnings[0].message.contains("--time-zone"));
    }
    let in_zone = options().with_time_zone("EET".parse::<TimeZone>().unwrap());
    for (heading, time, options) in [
        ("Time (EET)", "12:00", in_zone),
        ("Time (EET)", "12:00+02:00", options()),
        ("Time (UTC)", "10:00", options()),
        ("Gmt time", "10:00", options()),
    ] {
        let report = read(text(heading, time), &options).unwrap();
        assert_eq!((rows(&report)[0].2, report.warnings), (T, vec![]), "{heading}");
    }
}

#[test]
fn a_format_reads_any_other_spelling() {
    let in_format =
        |format: &str| options().with_time_format(format.parse::<TimeFormat>().unwrap());
    for (cell, format, ms) in [
        ("15|03|2024 10h00", "%d|%m|%Y %Hh%M", T),
        ("240315100000", "%y%m%d%H%M%S", T),
        ("2024-075 11:00:00.123456 +0100", "%Y-%j %T.%f %z", T + 123),
        ("06:00 15.03.2024 America/New_York", "%R %d.%m.%Y %Z", T),
        ("@1710496800", "@%s", T),
        ("15032024", "%d%m%Y", T - 36_000_000),
    ] {
        assert_eq!(span(&[cell], in_format(format)), Ok((ms, ms)), "{cell}");
    }
    let tokyo = in_format("%F %Hh").with_time_zone("Asia/Tokyo".parse::<TimeZone>().unwrap());
    let unnamed = read("A,2024-03-15 19h\nB,2024-03-15 20h\n", &tokyo.clone().with_symbol("X"));
    assert_eq!(rows(&unnamed.unwrap()), [row("X", 2, T, T + 3_600_000, 3_600_000)]);
    assert_refused(span(&["1710496800"], tokyo), &["line 2", "does not match --time-format"]);
    assert_refused(span(&["2024-03-15 19h"], options()), &["--time-format"]);
    for format in ["%H:%M", "yyyy-MM-dd", "%Y-%m-%d %!"] {
        assert_refused(format.parse::<TimeFormat>(), &[format, "not a time format"]);
    }
}
