//! Prints the medians of the rounds as Markdown.

use crate::{
    Arguments,
    servers::{Etcd, Postgres, Server, Streambook},
};

/// What one turn measured: each figure with its column's heading.
pub type Figures = Vec<(String, f64)>;

pub const RATE: &str = "Per second";
pub const RATE_WITH_DEFERRED: &str = "With deferred work";

pub fn figures<const N: usize>(named: [(&str, f64); N]) -> Figures {
    named.map(|(heading, figure)| (heading.to_owned(), figure)).into()
}

pub fn print_header(Arguments { rounds, seconds, size, .. }: &Arguments) {
    println!("Rounds: {rounds}. Turns: {seconds} s. Filled stores: {}.", with_commas(*size));
    println!("SQLite {}", rusqlite::version());
    for version in [Streambook::version(), Postgres::version(), Etcd::version()] {
        println!("{}", version.unwrap_or_else(|error| error.to_string()));
    }
}

/// Each row has its turns in the order of the rounds. After each rate comes the first row's rate as
/// a multiple of it. That is taken within each round, since a machine's speed drifts between them.
pub fn print_table(title: &str, rows: &[(&str, Vec<Figures>)]) {
    let mut headings = Vec::new();
    for (heading, _) in rows.iter().flat_map(|(_, turns)| turns).flatten() {
        if !headings.contains(&heading.as_str()) {
            headings.push(heading.as_str());
        }
    }
    let has_ratio = |heading| rows.len() > 1 && [RATE, RATE_WITH_DEFERRED].contains(&heading);
    let mut top = vec![""];
    for &heading in &headings {
        top.push(heading);
        top.extend(has_ratio(heading).then_some("Ratio"));
    }
    println!("\n{title}\n\n| {} |\n|{}", top.join(" | "), "---|".repeat(top.len()));
    for (row, (name, turns)) in rows.iter().enumerate() {
        let mut cells = vec![name.to_string()];
        for &heading in &headings {
            let with_range = heading == headings[0];
            cells.push(cell(column(turns, heading), with_range));
            if has_ratio(heading) {
                let pairs = column(&rows[0].1, heading).zip(column(turns, heading));
                let ratios = pairs.map(|(first, own)| first / own);
                cells.push(if row == 0 { String::new() } else { cell(ratios, with_range) });
            }
        }
        println!("| {} |", cells.join(" | "));
    }
}

fn column(turns: &[Figures], heading: &str) -> impl Iterator<Item = f64> {
    turns.iter().flatten().filter(move |it| it.0 == heading).map(|it| it.1)
}

fn cell(rounds: impl Iterator<Item = f64>, with_range: bool) -> String {
    let mut sorted = Vec::from_iter(rounds);
    sorted.sort_by(f64::total_cmp);
    let Some(last) = sorted.len().checked_sub(1) else { return String::new() };
    let median = number(f64::midpoint(sorted[last / 2], sorted[last.div_ceil(2)]));
    if with_range && last > 0 {
        format!("{median} ({} to {})", number(sorted[0]), number(sorted[last]))
    } else {
        median
    }
}

fn number(value: f64) -> String {
    match value {
        100.0.. => with_commas(value.round() as u64),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

fn with_commas(whole: u64) -> String {
    match whole / 1000 {
        0 => whole.to_string(),
        thousands => format!("{},{:03}", with_commas(thousands), whole % 1000),
    }
}
