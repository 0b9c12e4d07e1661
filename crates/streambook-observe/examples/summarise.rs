//! Prints what the library makes of some files, one JSON object on each line. It opens no store.
//!
//! ```text
//! cargo run -p streambook-observe --example summarise -- observe captures --market-type spot
//! cargo run -p streambook-observe --example summarise -- declare feeds.xlsx
//! ```

use std::{
    error::Error,
    io::{self, BufWriter, Write},
    num::NonZeroUsize,
    process::ExitCode,
};

use serde::Serialize;
use streambook_model::{Clock, SystemClock};
use streambook_observe::{
    DeclareOptions, Input, ObserveOptions, Warning, observe, read_declarations,
};
use streambook_text::parse_time;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<ExitCode> {
    run().or_else(|error| {
        writeln!(io::stderr(), "error: {error}")?;
        Ok(ExitCode::from(2))
    })
}

fn run() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let command = arguments.next();
    let (inputs, options) = parse(arguments)?;
    match (command.as_deref(), &inputs[..]) {
        (Some("observe"), [_, ..]) => {
            let report = observe(&inputs, &options)?;
            print(&report.observations, &report.warnings)?;
            for failure in &report.failures {
                writeln!(io::stderr(), "error: {}", failure.error)?;
            }
            Ok(ExitCode::from(if report.failures.is_empty() { 0 } else { 2 }))
        }
        (Some("declare"), [input]) => {
            let declared = read_declarations(input, &DeclareOptions::default())?;
            print(&declared.declarations, &declared.warnings)?;
            Ok(ExitCode::SUCCESS)
        }
        _ => Err("usage: summarise observe FILE... [FLAGS] | summarise declare FILE".into()),
    }
}

fn parse(mut arguments: impl Iterator<Item = String>) -> Result<(Vec<Input>, ObserveOptions)> {
    let mut inputs = Vec::new();
    let mut options = ObserveOptions::default();
    while let Some(argument) = arguments.next() {
        let mut value = || arguments.next().ok_or(format!("{argument} needs a value"));
        match argument.as_str() {
            "--exchange" => options.exchange = Some(value()?),
            "--market-type" => options.market_type = Some(value()?),
            "--symbol" => options.symbol = Some(value()?),
            "--datatype" => options.datatype = Some(value()?),
            "--column" => options.columns.push(value()?.parse()?),
            "--path-pattern" => options.path_pattern = Some(value()?.parse()?),
            "--rows" => options.rows = Some(value()?.parse()?),
            "--time-format" => options.time_format = Some(value()?.parse()?),
            "--time-unit" => options.time_unit = Some(value()?.parse()?),
            "--time-zone" => options.time_zone = Some(value()?.parse()?),
            "--date-order" => options.date_order = Some(value()?.parse()?),
            "--header" => options.header = Some(value()?.parse()?),
            "--delimiter" => options.delimiter = Some(value()?.parse()?),
            "--at" => options.observed_at = Some(parse_time(&value()?, SystemClock.now())?),
            "--cache" => options.cache = Some(value()?.into()),
            "--threads" => options.threads = Some(value()?.parse::<NonZeroUsize>()?),
            "--skip-bad-rows" => options.skip_bad_rows = true,
            "--keep-going" => options.keep_going = true,
            flag if flag.starts_with("--") => return Err(format!("unknown flag {flag}").into()),
            input => inputs.push(input.parse()?),
        }
    }
    Ok((inputs, options))
}

fn print(rows: &[impl Serialize], warnings: &[Warning]) -> Result<()> {
    for warning in warnings {
        writeln!(io::stderr(), "warning: {warning}")?;
    }
    let mut out = BufWriter::new(io::stdout().lock());
    for row in rows {
        serde_json::to_writer(&mut out, row)?;
        writeln!(out)?;
    }
    Ok(out.flush()?)
}
