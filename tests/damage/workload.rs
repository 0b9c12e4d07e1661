//! A seeded history of several runs, and what each of its streams must hold afterwards.

use std::path::Path;

use fastrand::Rng;
use streambook::{Result, Store};

use crate::support::{append, id, open, random_bytes};

const RUNS: usize = 3;

#[derive(Clone, Debug)]
pub enum Step {
    Create(String),
    Append(String, Vec<u8>),
    /// A purge also flushes and compacts `data/` in the middle of a run.
    Purge(String),
    Reopen,
}

pub fn steps(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut steps = Vec::new();
    let mut live = Vec::new();
    for run in 0..RUNS {
        if run > 0 {
            steps.push(Step::Reopen);
        }
        for _ in 0..rng.usize(8..24) {
            let chosen = rng.usize(..live.len().max(1));
            steps.push(match rng.u8(..16) {
                roll if roll < 4 || live.len() < 2 => {
                    live.push(format!("s{}", steps.len()));
                    Step::Create(live[live.len() - 1].clone())
                }
                4 => Step::Purge(live.remove(chosen)),
                roll => {
                    // Some are longer than a block of the write-ahead log.
                    let length = if roll == 5 { rng.usize(..70_000) } else { rng.usize(..400) };
                    Step::Append(live[chosen].clone(), random_bytes(rng.u64(..), length))
                }
            });
        }
    }
    steps
}

/// Runs the steps, and returns the store while it is still open.
pub fn perform(root: &Path, steps: &[Step]) -> Result<Store> {
    let mut store = open(root)?;
    for step in steps {
        match step {
            Step::Create(name) => drop(store.catalog().create_stream(id(name)).run()?),
            Step::Append(name, payload) => drop(append(&store, name, payload.clone())?),
            Step::Purge(name) => drop(store.catalog().drop_stream(&id(name), true).run()?),
            Step::Reopen => {
                store.close()?;
                store = open(root)?;
            }
        }
    }
    Ok(store)
}

/// What was acknowledged of one stream.
pub struct Expected {
    pub name: String,
    pub payloads: Vec<Vec<u8>>,
    pub is_purged: bool,
}

pub fn expected(steps: &[Step]) -> Vec<Expected> {
    let mut streams = Vec::<Expected>::new();
    for step in steps {
        let place = |name| streams.iter().position(|it| &it.name == name).unwrap();
        match step {
            Step::Create(name) => streams.push(Expected {
                name: name.clone(),
                payloads: Vec::new(),
                is_purged: false,
            }),
            Step::Append(name, payload) => {
                let place = place(name);
                streams[place].payloads.push(payload.clone());
            }
            Step::Purge(name) => {
                let place = place(name);
                streams[place].is_purged = true;
            }
            Step::Reopen => {}
        }
    }
    streams
}
