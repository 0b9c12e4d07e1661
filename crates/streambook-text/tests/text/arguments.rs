use std::time::Duration;

use streambook_model::UnixMs;
use streambook_text::{parse_duration, parse_time};

use super::*;

/// 2024-03-15T10:00:00Z
const T: u64 = 1_710_496_800_000;

#[test]
fn flags_take_times_and_durations() {
    let time = |text| parse_time(text, UnixMs::new(7)).map(UnixMs::get);
    assert_eq!(
        [time("now"), time("12"), time("2024-03-15T11:00:00+01:00")],
        [Ok(7), Ok(12), Ok(T)]
    );
    for text in ["", "-5", "soon", "01/02/2024", "1969-12-31T00:00:00Z"] {
        assert_refused(time(text), &["RFC 3339"]);
    }
    for (text, ms) in [
        ("0", 0),
        ("500ms", 500),
        ("1h 30m", 5_400_000),
        ("2 days", 172_800_000),
        ("PT5M", 300_000),
    ] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(ms)));
    }
    for text in ["60", "-5m", "1 month"] {
        assert_refused(parse_duration(text), &["90s"]);
    }
}
