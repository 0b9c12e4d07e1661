//! Compares the results with a plain sort in memory, and the splitting of cells with the `csv`
//! crate.

use std::{collections::BTreeMap, num::NonZeroUsize};

use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::*;

fn model(events: impl IntoIterator<Item = (String, u64)>) -> Vec<Row> {
    let mut feeds = BTreeMap::<_, Vec<_>>::new();
    for (symbol, time) in events {
        feeds.entry(symbol).or_default().push(time);
    }
    let summary = |(symbol, mut times): (String, Vec<u64>)| {
        times.sort_unstable();
        let mut gaps: Vec<_> = times.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_unstable();
        let median = if gaps.is_empty() {
            0
        } else {
            (gaps[(gaps.len() - 1) / 2] + gaps[gaps.len() / 2]) / 2
        };
        (
            symbol,
            times.len() as u64,
            times[0],
            times[times.len() - 1],
            median.try_into().unwrap_or(u32::MAX),
        )
    };
    feeds.into_iter().map(summary).collect()
}

fn table(events: &[(String, u64)]) -> String {
    let lines = events.iter().map(|(symbol, time)| format!("{symbol},{time}\n"));
    "symbol,ts\n".to_owned() + &lines.collect::<String>()
}

fn event() -> impl Strategy<Value = (String, u64)> {
    ("[A-C]", prop_oneof![0..20_u64, 0..400_000_u64, 0..20_000_000_000_u64].prop_map(|it| T + it))
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_history_of_files_gives_the_exact_median_with_or_without_the_cache(
        writes in vec((0..4_usize, vec(event(), 0..30)), 1..7),
    ) {
        let folder = Folder::new();
        let mut files = BTreeMap::new();
        let cached = options().with_cache(folder.0.path().join(".cache"));
        for (file, events) in writes {
            folder.write(&format!("{file}.csv"), table(&events));
            files.insert(file, events);
            let expected = model(files.values().flatten().cloned());
            prop_assert_eq!(&rows(&folder.observe(&options()).unwrap()), &expected);
            prop_assert_eq!(&rows(&folder.observe(&cached).unwrap()), &expected);
        }
    }

    #[test]
    fn whatever_the_csv_crate_writes_is_read_back(
        cells in vec(("[a-cé][a-c,;\"\n\r ]{0,9}[a-c\"]", "[a,;\t\"\n\r #]{0,20}|[a \"]{30,150}"), 1..40),
        delimiter in prop::sample::select(&b",;\t"[..]),
        copies in prop_oneof![9 => Just(1), 1 => Just(1500)],
    ) {
        let mut writer = csv::WriterBuilder::new().delimiter(delimiter).from_writer(Vec::new());
        writer.write_record(["symbol", "note", "ts"]).unwrap();
        let mut events = Vec::new();
        for (time, (symbol, note)) in (T..).zip(cells.iter().cycle().take(cells.len() * copies)) {
            writer.write_record([symbol, note, &time.to_string()]).unwrap();
            events.push((symbol.clone(), time));
        }
        prop_assert_eq!(rows(&read(writer.into_inner().unwrap(), &options()).unwrap()), model(events));
    }

    #[test]
    fn no_edit_of_a_file_panics_or_invents_rows(
        edits in vec(vec((any::<prop::sample::Index>(), prop::sample::select(&b"\",;\n\r[]{}\\:.e-/ 09\0\xff"[..])), 1..6), 20),
    ) {
        let json = r#"[{"symbol":"X","ts":"15/03/2024 10:00"},{"symbol":"X","ts":1.7104968e9}]"#;
        for (edits, text) in edits.iter().zip([TRADES, json].iter().cycle()) {
            let mut bytes = text.as_bytes().to_vec();
            for (index, byte) in edits {
                *index.get_mut(&mut bytes) = *byte;
            }
            if let Ok(report) = read(bytes, &options().with_skip_bad_rows(true)) {
                prop_assert!(report.observations.iter().map(|it| it.row_count).sum::<u64>() <= 4);
            }
        }
    }
}

#[test]
fn a_large_unsorted_file_gives_the_same_on_any_number_of_threads() {
    let scattered = |step: u64| T + step.wrapping_mul(0x9e37_79b9_7f4a_7c15) % 40_000_000;
    let events: Vec<_> =
        (0..600_000).map(|step| ((step % 7 / 6).to_string(), scattered(step))).collect();
    let text = table(&events);
    let expected = model(events);
    for threads in [1, 3] {
        let options = options().with_threads(NonZeroUsize::new(threads).unwrap());
        assert_eq!(rows(&read(&text, &options).unwrap()), expected);
    }
}
