use streambook_observe::{DateOrder, TimeUnit, TimeZone};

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
