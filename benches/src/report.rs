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
    println!("Rounds: {rounds}. Turns: {seconds} s. Filled stores: {}.", number(*size as f64));
    println!("SQLite {}", rusqlite::version());
    for version in [Streambook::version(), Postgres::version(), Etcd::version()] {
        println!("{}", version.unwrap_or_else(|error| error.to_string()));
    }
}

/// The first column also has the range. After each rate comes the first row's rate as a multiple
/// of it.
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
    for (name, turns) in rows {
        let mut cells = vec![name.to_string()];
        for &heading in &headings {
            let own = spread(turns, heading);
            cells.push(own.map_or_else(String::new, |it| match it.map(number) {
                [low, median, high] if heading == headings[0] && turns.len() > 1 => {
                    format!("{median} ({low} to {high})")
                }
                [_, median, _] => median,
            }));
            if has_ratio(heading) {
                let ratio = spread(&rows[0].1, heading).zip(own).map(|(a, b)| a[1] / b[1]);
                cells.push(ratio.map_or_else(String::new, |it| format!("{it:.2}")));
            }
        }
        println!("| {} |", cells.join(" | "));
    }
}

/// Returns the lowest, the median and the highest of a column.
fn spread(turns: &[Figures], heading: &str) -> Option<[f64; 3]> {
    let column = turns.iter().flatten().filter(|it| it.0 == heading);
    let mut column: Vec<_> = column.map(|it| it.1).collect();
    column.sort_by(f64::total_cmp);
    let last = column.len().checked_sub(1)?;
    Some([column[0], f64::midpoint(column[last / 2], column[last.div_ceil(2)]), column[last]])
}

fn number(value: f64) -> String {
    let whole = value.round() as u64;
    match value {
        999.5.. => {
            let thousands = whole / 1000;
            let start =
                if thousands < 1000 { thousands.to_string() } else { number(thousands as f64) };
            format!("{start},{:03}", whole % 1000)
        }
        100.0.. => whole.to_string(),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
