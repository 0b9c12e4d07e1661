//! Files that change between cached runs.

use std::{
    fs::File,
    io::{Seek, SeekFrom},
    num::NonZeroUsize,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use proptest::{prelude::*, test_runner::RngSeed};
use streambook_model::{Clock, SystemClock, limits::CLOCK_AHEAD_MAX};

use super::*;

/// A folder of event files, and a cache outside it.
struct Live {
    files: Folder,
    scratch: Folder,
    options: ObserveOptions,
}

impl Live {
    fn new(options: ObserveOptions) -> Self {
        Self { files: Folder::new(), scratch: Folder::new(), options }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.files.0.path().join(name)
    }

    fn cache(&self) -> PathBuf {
        self.scratch.0.path().join("cache")
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let mut file = File::options().create(true).append(true).open(self.path(name)).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    /// Checks that a cached run gives what a full run does. Returns how many files it resumed and
    /// how many bytes it read, unless both runs failed.
    #[track_caller]
    fn run(&self) -> Option<(u64, u64)> {
        let bytes = Arc::new(AtomicU64::new(0));
        let seen = bytes.clone();
        let options = self.options.clone().with_cache(self.cache());
        let cached = self
            .files
            .observe(&options.with_progress(move |it| seen.store(it.bytes_done, Relaxed)));
        let results = |report: Report| (report.observations, report.warnings);
        assert_eq!(cached.clone().map(results), self.files.observe(&self.options).map(results));
        Some((cached.ok()?.files_resumed, bytes.load(Relaxed)))
    }
}

/// Returns a table that is longer than the bytes that a rerun compares.
fn table() -> String {
    let rows = (0..3000).map(|row| format!("X,{},note\n", T + row * row));
    format!("symbol,ts,note\n{}", String::from_iter(rows))
}

#[test]
fn only_what_was_appended_is_read() {
    let live = Live::new(options());
    live.append("a.csv", format!("\u{feff}{}", table()));
    live.run().unwrap();
    let row = format!("X,{},\"two\nlines\"\n", T + 10_000_000);
    live.append("a.csv", &row);
    assert_eq!(live.run(), Some((1, row.len() as u64)));
    // Until a row has its line end, each run reads it from its start.
    for (length, byte) in (1..).zip(row.bytes()) {
        live.append("a.csv", [byte]);
        // A quote that is open across a line end could hide any number of rows, so it is an error.
        let written = &row[..length as usize];
        let is_refused = written.contains('\n') && written.matches('"').count() == 1;
        assert_eq!(live.run(), (!is_refused).then_some((1, length)), "{written:?}");
    }
}

#[test]
fn a_late_row_splits_the_gap_that_it_falls_into() {
    let live = Live::new(options());
    live.append("a.csv", table());
    live.run().unwrap();
    // All gaps of the table differ, so one that is miscounted moves the median.
    let end = T + 2999 * 2999;
    for after_end in [7_200_000, 1_500, 3_600_000, 3_601_500, 1_501] {
        live.append("a.csv", format!("X,{},note\n", end + after_end));
        assert_eq!(live.run().unwrap().0, 1);
    }
}

#[test]
fn an_appended_row_is_checked_against_the_whole_file() {
    let dates = format!("symbol,ts\n{}", "X,15/03/2024 10:00\n".repeat(2000));
    for (before, row, cause) in [
        (table(), "X,soon,note\n", "line 3002: \"soon\""),
        (table(), "X,1710496800,note\n", "line 3002: this time looks like seconds"),
        (dates, "X,03/15/2024 10:00\n", "on line 2 has the day first"),
    ] {
        let live = Live::new(options());
        live.append("a.csv", before);
        live.run().unwrap();
        live.append("a.csv", row);
        assert_refused(live.files.observe(&options().with_cache(live.cache())), &[cause]);
    }
}

#[test]
fn a_file_that_was_not_only_appended_to_is_read_again() {
    let text = table();
    let with_time = |row: u64, time: &str| text.replace(&(T + row * row).to_string(), time);
    let more = format!("X,{T},note\n");
    for rewritten in [
        text[..text.len() / 2].to_owned(),
        with_time(1500, "1710400000000"),
        with_time(1, "1710400000000") + &more,
        with_time(2999, "1710400000000") + &more,
        with_time(1500, "1710400000000.5"),
    ] {
        let live = Live::new(options());
        live.append("a.csv", &text);
        live.run().unwrap();
        live.files.write("a.csv", rewritten);
        assert_eq!(live.run().unwrap().0, 0);
    }
}

#[test]
fn an_edit_just_after_an_append_and_a_run_is_noticed() {
    let live = Live::new(options());
    live.append("a.csv", table());
    live.run().unwrap();
    let mut file = File::options().write(true).open(live.path("a.csv")).unwrap();
    let middle = table().find(&(T + 1500 * 1500).to_string()).unwrap() as u64;
    let cached = options().with_cache(live.cache());
    for earlier in 1..20 {
        live.append("a.csv", format!("X,{T},note\n"));
        assert_eq!(live.files.observe(&cached).unwrap().files_resumed, 1);
        file.seek(SeekFrom::Start(middle)).unwrap();
        write!(file, "{}", T - earlier).unwrap();
        let report = live.files.observe(&cached).unwrap();
        assert_eq!(report.observations[0].first_seen_ms.get(), T - earlier);
    }
}

#[cfg(unix)]
#[test]
fn a_file_that_was_replaced_is_read_again() {
    let live = Live::new(options());
    live.append("a.csv", table());
    live.run().unwrap();
    let middle = (T + 1500 * 1500).to_string();
    live.append("new", table().replace(&middle, "1710400000000") + "X,1710400000000,note\n");
    fs::rename(live.path("new"), live.path("a.csv")).unwrap();
    assert_eq!(live.run().unwrap().0, 0);
}

#[test]
fn compressed_text_and_utf16_are_read_again() {
    let more = format!("X,{T},note\n");
    let noise = (0..20_000_u64).map(|row| format!("X,{},note\n", T + row.pow(3) % 999_983));
    let text = table() + &String::from_iter(noise);
    for (start, end) in [
        (gzip(&text), gzip(&more)),
        (utf16(&text, u16::to_le_bytes), utf16(&more, u16::to_le_bytes)[2..].to_vec()),
    ] {
        let live = Live::new(options());
        live.append("a.csv", start);
        live.run().unwrap();
        live.append("a.csv", end);
        assert_eq!(live.run().unwrap().0, 0);
    }
}

#[test]
fn a_row_that_was_too_far_ahead_counts_once_it_no_longer_is() {
    let live = Live::new(options().with_skip_bad_rows(true));
    let limit = || SystemClock.now().plus(CLOCK_AHEAD_MAX).get();
    let ahead = limit() + 300;
    live.append("a.csv", format!("{}X,{ahead},note\n", table()));
    live.files.observe(&live.options.clone().with_cache(live.cache())).unwrap();
    while limit() < ahead {
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    live.append("a.csv", format!("X,{T},note\n"));
    assert_eq!(live.run().unwrap().0, 0);
}

#[test]
fn a_last_row_that_is_too_far_ahead_is_not_taken_for_half_written() {
    let ahead = SystemClock.now().plus(CLOCK_AHEAD_MAX).get() + 3_600_000;
    assert_refused(read(format!("symbol,ts\nX,{T}\nX,{ahead}"), &options()), &["line 3", "future"]);
}

#[test]
fn the_cache_of_a_live_file_grows_with_its_rows_and_not_its_runs() {
    let live = Live::new(options());
    let rows = |ms: u64| String::from_iter((0..50).map(|feed| format!("S{feed},{ms},note\n")));
    live.append("a.csv", table() + &rows(T));
    live.run().unwrap();
    let first = fs::metadata(live.cache()).unwrap().len();
    for run in 1..40 {
        live.append("a.csv", rows(T + run));
        assert_eq!(live.run().unwrap().0, 1);
    }
    assert!(fs::metadata(live.cache()).unwrap().len() < 4 * first);
}

#[test]
fn a_cache_of_an_earlier_format_is_not_used() {
    let live = Live::new(options());
    live.append("a.csv", TRADES);
    live.run().unwrap();
    let mut bytes = fs::read(live.cache()).unwrap();
    bytes["streambook observe cache".len()] = 1;
    fs::write(live.cache(), bytes).unwrap();
    let report = live.files.observe(&options().with_cache(live.cache())).unwrap();
    assert_eq!((report.files_cached, warnings(&report)), (0, vec![WarningKind::Cache]));
    assert_eq!(rows(&report), trades());
}

/// The ways in which a file is written.
#[derive(Clone, Copy, Debug)]
enum Shape {
    Csv,
    DayFirstCsv,
    JsonLines,
    JsonArray,
}

/// A row: its feed, the gap since the row before, how late it is, and a number that makes it
/// unusual if it is under 3.
type Event = (usize, u64, u64, u8);

/// Writes the text of a file, and releases it in pieces that may end anywhere.
struct Writer {
    shape: Shape,
    ms: u64,
    unwritten: Vec<u8>,
}

impl Writer {
    fn new(shape: Shape, ms: u64) -> Self {
        let start = match shape {
            Shape::Csv => "# A title\r\nts,note,symbol\r\n",
            Shape::DayFirstCsv => "symbol;time\n",
            Shape::JsonLines => "",
            Shape::JsonArray => "[\n",
        };
        Self { shape, ms, unwritten: start.into() }
    }

    /// Returns the text of `events`, apart from its last `held_back` bytes.
    fn write(&mut self, events: &[Event], held_back: usize) -> Vec<u8> {
        for &(feed, gap, late, oddity) in events {
            self.ms += gap;
            let ms = self.ms - late;
            let symbol = ["BTC", "BTC-USD", "ETH"][feed];
            let time = jiff::Timestamp::from_millisecond(ms as i64).unwrap();
            let row = match (self.shape, oddity) {
                (Shape::Csv, 0) => format!("{ms},\"two\r\n\"\"lines\"\"\",{symbol}\r\n"),
                (Shape::Csv, 1) => format!("{ms},ragged,{symbol},more\r\n# A comment\r\n"),
                (Shape::Csv, 2) => format!("soon,bad,{symbol}-BAD\r\n"),
                (Shape::Csv, _) => format!("{ms},plain,{symbol}\r\n"),
                (Shape::DayFirstCsv, _) => {
                    format!("{symbol};{}\n", time.strftime("%d/%m/%Y %T%.3f"))
                }
                (Shape::JsonLines, 2) => "{\"op\":\"pong\"}\n".to_owned(),
                (Shape::JsonLines, _) => format!("{{\"symbol\":\"{symbol}\",\"ts\":{ms}}}\n"),
                (Shape::JsonArray, _) => format!("{{\"symbol\":\"{symbol}\",\n\"ts\":{ms}}},\n"),
            };
            self.unwritten.extend(row.bytes());
        }
        self.unwritten.drain(..self.unwritten.len().saturating_sub(held_back)).collect()
    }
}

#[derive(Clone, Debug)]
enum Change {
    Append {
        events: Vec<Event>,
        held_back: usize,
    },
    /// The file is renamed, and a new one takes its name.
    Rotate(Vec<Event>),
    /// The file is truncated and written anew, and may end up shorter or longer.
    Rewrite(Vec<Event>),
    Remove,
}

fn events(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<Event>> {
    // Each batch has its own pace, so that the median moves.
    (prop::sample::select(&[2_u64, 50, 5000, 400_000]), any::<bool>()).prop_flat_map(
        move |(gap_max, is_ordered)| {
            let feed = prop_oneof![8 => Just(0), 1 => 1..3_usize];
            let late = 0..if is_ordered { 1 } else { 20 * gap_max };
            prop::collection::vec((feed, 0..gap_max, late, 0..150_u8), count.clone())
        },
    )
}

fn change() -> impl Strategy<Value = Change> {
    let append = |count| {
        (events(count), prop_oneof![Just(0), Just(1), 0..40_usize])
            .prop_map(|(events, held_back)| Change::Append { events, held_back })
    };
    prop_oneof![
        12 => append(0..4),
        3 => append(0..1500),
        1 => events(0..1500).prop_map(Change::Rotate),
        1 => events(0..3000).prop_map(Change::Rewrite),
        1 => Just(Change::Remove),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        max_shrink_iters: 0,
        ..ProptestConfig::default()
    })]

    #[test]
    fn cached_runs_equal_full_runs(
        shapes in prop::array::uniform2(prop::sample::select(
            &[Shape::Csv, Shape::DayFirstCsv, Shape::JsonLines, Shape::JsonArray],
        )),
        first in prop::array::uniform2(events(1200..3000)),
        changes in prop::collection::vec((0..2_usize, change()), 16),
        skips_bad_rows in prop::bool::weighted(0.9),
    ) {
        let threads = NonZeroUsize::new(2).unwrap();
        let live = Live::new(options().with_skip_bad_rows(skips_bad_rows).with_threads(threads));
        let names = ["a.txt", "b.txt"];
        let mut writers = shapes.map(|shape| Writer::new(shape, T));
        for file in 0..2 {
            live.append(names[file], writers[file].write(&first[file], 0));
        }
        live.run();
        for (step, (file, change)) in changes.into_iter().enumerate() {
            let (name, writer) = (names[file], &mut writers[file]);
            if !matches!(change, Change::Append { .. }) {
                *writer = Writer::new(writer.shape, writer.ms);
                live.append(name, "");
            }
            match change {
                Change::Append { events, held_back } => {
                    live.append(name, writer.write(&events, held_back));
                }
                Change::Rotate(events) => {
                    fs::rename(live.path(name), live.path(&format!("{step}.txt"))).unwrap();
                    live.append(name, writer.write(&events, 0));
                }
                Change::Rewrite(events) => fs::write(live.path(name), writer.write(&events, 0)).unwrap(),
                Change::Remove => fs::remove_file(live.path(name)).unwrap(),
            }
            live.run();
        }
    }
}
