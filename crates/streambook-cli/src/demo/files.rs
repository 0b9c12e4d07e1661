//! The made-up feeds and event files of the tour.

use std::{fmt::Write, fs, path::Path};

use streambook::{Error, UnixMs};

use crate::failure::Result;

pub const PATH_PATTERN: &str = "{exchange}/{market_type}/{datatype}/{symbol}.csv";
const NOTICE: &str = "`streambook demo` made these files up. They are not market data.\n";
const FEEDS: &str = "\
exchange,market_type,symbol,datatype,kind,cadence,stale_after
acme,spot,BTC-USD,trades,event,,1m
acme,spot,BTC-USD,candles,state,1m,3m
acme,spot,ETH-USD,trades,event,,1m
acme,spot,SOL-USD,trades,event,,1m
";
/// Each capture's name, its rows, the milliseconds between them, and those since the last.
const CAPTURES: [(&str, u64, u64, u64); 3] = [
    ("trades/BTC-USD", 2400, 250, 2000),
    ("candles/BTC-USD", 60, 60_000, 20_000),
    ("trades/ETH-USD", 900, 1000, 42 * 60_000),
];

pub fn write(folder: &Path, now: UnixMs) -> Result<()> {
    let captures = folder.join("captures/acme/spot");
    let write = || {
        fs::create_dir_all(captures.join("trades"))?;
        fs::create_dir_all(captures.join("candles"))?;
        fs::write(folder.join("README.txt"), NOTICE)?;
        fs::write(folder.join("feeds.csv"), FEEDS)?;
        CAPTURES.into_iter().try_for_each(|(name, rows, gap_ms, silent_ms)| {
            let mut text = "timestamp,synthetic_price\n".to_owned();
            for left in (0..rows).rev() {
                let time = now.get().saturating_sub(silent_ms + left * gap_ms);
                let _ = writeln!(text, "{time},{}", 100 + left % 7);
            }
            fs::write(captures.join(format!("{name}.csv")), text)
        })
    };
    write().map_err(|cause| Error::io(format!("write to {}", folder.display()), cause).into())
}
