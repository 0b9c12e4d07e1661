//! Times one turn, and the work that it leaves for later.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use crate::{
    Result,
    contest::Turn,
    process::{Cpu, output_of, peak_mb, wait_until_idle},
    report::{Figures, RATE, RATE_WITH_DEFERRED, figures},
};

/// How long processes must rest to count as idle.
pub const REST: Duration = Duration::from_millis(200);

/// Operations that were done and checked.
#[derive(Default)]
pub struct Work {
    pub operations: u64,
    pub elapsed: Duration,
    /// How long each took, unless they were done in bulk.
    pub latencies: Vec<Duration>,
}

impl Work {
    /// Times `work`, which returns how many operations it did.
    pub fn in_bulk(work: impl FnOnce() -> Result<u64>) -> Result<Self> {
        let started = Instant::now();
        Ok(Self { operations: work()?, elapsed: started.elapsed(), latencies: Vec::new() })
    }

    /// Does `operation` again and again for `duration`.
    pub fn repeat(duration: Duration, mut operation: impl FnMut() -> Result) -> Result<Self> {
        let started = Instant::now();
        let mut work = Self::default();
        while work.elapsed < duration {
            operation()?;
            work.record(started.elapsed() - work.elapsed);
            work.elapsed = started.elapsed();
        }
        Ok(work)
    }

    /// Runs `work` on several threads at once. Each is told which one it is.
    pub fn on_threads(threads: usize, work: impl Fn(usize) -> Result<Self> + Sync) -> Result<Self> {
        let started = Instant::now();
        std::thread::scope(|scope| {
            let work = &work;
            let running: Vec<_> = (0..threads).map(|it| scope.spawn(move || work(it))).collect();
            let finished = running.into_iter().map(|it| it.join().map_err(|_| "a panic")?);
            Ok(Self::together(finished.collect::<Result<_>>()?, started))
        })
    }

    /// Adds up parts that ran at once, from `started` until now.
    pub fn together(parts: Vec<Self>, started: Instant) -> Self {
        Self {
            elapsed: started.elapsed(),
            operations: parts.iter().map(|it| it.operations).sum(),
            latencies: parts.into_iter().flat_map(|it| it.latencies).collect(),
        }
    }

    pub fn record(&mut self, latency: Duration) {
        self.operations += 1;
        self.latencies.push(latency);
    }

    /// Counts each operation as a batch of `size`.
    pub fn in_batches_of(self, size: u64) -> Self {
        Self { operations: self.operations * size, latencies: Vec::new(), ..self }
    }
}

/// What a turn did, and what that cost.
pub struct Sample {
    work: Work,
    cpu: Cpu,
    /// The timed operations' share of all, and so of the deferred work. The rest is the warm-up's.
    share: f64,
    deferred: Option<Duration>,
}

impl Sample {
    /// Lets `work` warm up, and then times it. It is told how long to go on.
    pub fn timed(turn: &Turn, mut work: impl FnMut(Duration) -> Result<Work>) -> Result<Self> {
        wait_for_quiet()?;
        let warm_up = work(turn.duration / 4)?.operations;
        let sample = Self::of(|| work(turn.duration))?;
        let operations = sample.work.operations as f64;
        Ok(Self { share: operations / (operations + warm_up as f64), ..sample })
    }

    /// Times `work` once through. It returns how many operations it did.
    pub fn once(work: impl FnOnce() -> Result<u64>) -> Result<Self> {
        wait_for_quiet()?;
        Self::of(|| Work::in_bulk(work))
    }

    fn of(work: impl FnOnce() -> Result<Work>) -> Result<Self> {
        let (work, cpu) = Cpu::spent_on(work)?;
        Ok(Self { work, cpu, share: 1.0, deferred: None })
    }

    /// Counts as deferred work whatever the processes do until they have rested for `rest`.
    pub fn then_idle(self, rest: Duration) -> Result<Self> {
        self.defer(|| wait_until_idle(rest))
    }

    /// Counts a clean close as deferred work.
    pub fn then_close(self, close: impl FnOnce() -> Result) -> Result<Self> {
        self.defer(|| {
            let started = Instant::now();
            close().map(|()| started.elapsed())
        })
    }

    fn defer(mut self, work: impl FnOnce() -> Result<Duration>) -> Result<Self> {
        let (time, cpu) = Cpu::spent_on(work)?;
        *self.deferred.get_or_insert_default() += time.mul_f64(self.share);
        self.cpu.own += cpu.own.mul_f64(self.share);
        self.cpu.servers += cpu.servers.mul_f64(self.share);
        Ok(self)
    }

    pub fn figures(self) -> Result<Figures> {
        let Work { operations, elapsed, mut latencies } = self.work;
        let rate = |time: Duration| operations as f64 / time.as_secs_f64();
        let micros_each = |time| 1e6 / rate(time);
        let mut all = figures([(RATE, rate(elapsed))]);
        if let Some(deferred) = self.deferred {
            all.extend(figures([(RATE_WITH_DEFERRED, rate(elapsed + deferred))]));
        }
        if !latencies.is_empty() {
            let mean = micros_each(latencies.iter().sum()) / 1e3;
            let [p50, p99] = percentiles_ms(&mut latencies, [50, 99]);
            all.extend(figures([("Mean, ms", mean), ("p50, ms", p50), ("p99, ms", p99)]));
        }
        let [own, servers] = [self.cpu.own, self.cpu.servers].map(micros_each);
        all.extend(if self.cpu.servers.is_zero() {
            figures([("CPU, µs", own), ("Peak MB", peak_mb()?)])
        } else {
            figures([("Server CPU, µs", servers), ("Generator CPU, µs", own)])
        });
        Ok(all)
    }
}

/// Waits until neither earlier writes to the disk nor a start-up's work can fall into a turn.
pub fn wait_for_quiet() -> Result {
    output_of(&mut Command::new("sync"))?;
    wait_until_idle(REST).map(drop)
}

/// `times` must not be empty.
pub fn percentiles_ms<const N: usize>(times: &mut [Duration], percents: [usize; N]) -> [f64; N] {
    times.sort_unstable();
    percents.map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3)
}

pub fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed()))
}
