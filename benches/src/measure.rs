//! Alternating runs, and their medians.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use crate::Result;

const ROUNDS: usize = 5;

/// One run of one candidate.
pub struct Sample {
    per_second: f64,
    latencies: Vec<Duration>,
}

impl Sample {
    /// Times `work`, which does `operations` and may report how long each took.
    pub fn of(operations: u64, work: impl FnOnce() -> Result<Vec<Duration>>) -> Result<Self> {
        let started = Instant::now();
        let latencies = work()?;
        Ok(Self { per_second: operations as f64 / started.elapsed().as_secs_f64(), latencies })
    }

    /// Times `work` as a whole.
    pub fn of_all<T>(operations: u64, work: impl FnOnce() -> Result<T>) -> Result<Self> {
        Self::of(operations, || work().map(|_| Vec::new()))
    }

    /// Times `work` on several threads at once. Each is told which one it is.
    pub fn of_threads(
        threads: u64,
        operations_each: u64,
        work: impl Fn(u64) -> Result<Vec<Duration>> + Sync,
    ) -> Result<Self> {
        Self::of(threads * operations_each, || {
            std::thread::scope(|scope| {
                let work = &work;
                let running: Vec<_> =
                    (0..threads).map(|thread| scope.spawn(move || work(thread))).collect();
                let finished =
                    running.into_iter().map(|it| it.join().map_err(|_| "a thread panicked")?);
                Ok(finished.collect::<Result<Vec<_>>>()?.concat())
            })
        })
    }
}

pub type Candidate<'a> = (&'a str, &'a mut dyn FnMut() -> Result<Sample>);

/// Runs the candidates in turn, round after round, so that a noisy moment hits them alike. Each
/// row ends with the first candidate's rate as a multiple of that row's.
pub fn compare(title: &str, candidates: &mut [Candidate<'_>]) -> Result {
    compare_in(ROUNDS, title, candidates)
}

pub fn compare_in(rounds: usize, title: &str, candidates: &mut [Candidate<'_>]) -> Result {
    let mut results: Vec<(Vec<Sample>, _)> = candidates.iter().map(|_| (vec![], None)).collect();
    for _ in 0..rounds {
        for ((_, run), (samples, highest)) in candidates.iter_mut().zip(&mut results) {
            let (sample, peak) = with_peak_mb(run)?;
            samples.push(sample);
            *highest = peak.max(*highest);
        }
    }
    println!("\n{title}");
    let mut first_rate = None;
    for ((name, _), (mut samples, peak)) in candidates.iter().zip(results) {
        samples.sort_by(|a, b| a.per_second.total_cmp(&b.per_second));
        let [low, median, high] = [0, rounds / 2, rounds - 1].map(|at| samples[at].per_second);
        let ratio = *first_rate.get_or_insert(median) / median;
        print!("  {name:26} {median:>10.0}/s  ({low:.0} to {high:.0})  {ratio:.2} x");
        let mut latencies: Vec<_> = samples.into_iter().flat_map(|it| it.latencies).collect();
        latencies.sort();
        if !latencies.is_empty() {
            let [p50, p99] =
                [50, 99].map(|percent| latencies[latencies.len() * percent / 100].as_micros());
            print!("  p50 {p50} us  p99 {p99} us");
        }
        println!("{}", peak.map_or_else(String::new, |mb| format!("  process {mb} MB")));
    }
    Ok(())
}

/// Does `operation` `count` times, and returns how long each took.
pub fn timed(count: u64, mut operation: impl FnMut() -> Result) -> Result<Vec<Duration>> {
    let once = |_| {
        let started = Instant::now();
        operation().map(|()| started.elapsed())
    };
    (0..count).map(once).collect()
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

/// Runs `work`, and also returns the most memory that the whole process held meanwhile, if Linux
/// reports that.
pub fn with_peak_mb<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Option<u64>)> {
    const RESET_PEAK: &str = "5";
    let is_reset = std::fs::write("/proc/self/clear_refs", RESET_PEAK).is_ok();
    Ok((work()?, memory_mb("VmHWM").filter(|_| is_reset)))
}

/// Returns a figure of this process from Linux, such as `VmRSS`, in MB.
pub fn memory_mb(field: &str) -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix(field))?;
    Some(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().ok()? * 1024 / 1_000_000)
}

pub fn bytes_in(dir: &Path) -> Result<u64> {
    std::fs::read_dir(dir)?.map(|entry| Ok(entry?.metadata()?.len())).sum()
}
