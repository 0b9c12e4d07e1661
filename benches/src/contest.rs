//! Tables of contestants, who take turns in random order, each turn in a process of its own.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use crate::{
    Arguments, Result,
    report::{Figures, print_table},
};

pub struct Table {
    pub name: String,
    pub title: String,
    /// The first is the one that the others are compared with.
    pub contestants: Vec<Contestant>,
}

pub struct Contestant {
    pub name: String,
    /// Without one, each turn starts in an empty directory.
    fixture: Option<Fixture>,
    turn: Box<TakeTurn>,
}

type TakeTurn = dyn Fn(&Turn) -> Result<Figures>;

/// A store that is filled once, and opened again for each turn.
#[derive(Clone, Copy)]
pub struct Fixture {
    pub name: &'static str,
    /// Fills an empty directory to a size, and leaves nothing open or running.
    pub fill: fn(&Path, u64) -> Result,
}

/// What a contestant is given for one turn.
pub struct Turn {
    pub dir: PathBuf,
    pub size: u64,
    pub duration: Duration,
}

impl Table {
    pub fn new(
        name: impl Into<String>,
        title: impl Into<String>,
        contestants: impl Into<Vec<Contestant>>,
    ) -> Self {
        Self { name: name.into(), title: title.into(), contestants: contestants.into() }
    }

    /// Runs every round, and prints the table.
    pub fn measure(&self, arguments: &Arguments, scratch: &Path) -> Result {
        let mut rows: Vec<_> = self.contestants.iter().map(|it| (&*it.name, Vec::new())).collect();
        let mut order = Vec::from_iter(0..rows.len());
        for _ in 0..arguments.rounds {
            fastrand::shuffle(&mut order);
            for &at in &order {
                let contestant = &self.contestants[at];
                let dir = match contestant.fixture {
                    Some(fixture) => fixture.filled(scratch, arguments.size)?,
                    None => emptied(scratch.join("empty-store"))?,
                };
                rows[at].1.push(self.spawn_turn(contestant, arguments, &dir)?);
            }
        }
        print_table(&format!("{} (`{}`)", self.title, self.name), &rows);
        Ok(())
    }

    fn spawn_turn(
        &self,
        contestant: &Contestant,
        given: &Arguments,
        dir: &Path,
    ) -> Result<Figures> {
        let output = Command::new(std::env::current_exe()?)
            .args([&self.name, "--only", &contestant.name])
            .args(["--size", &given.size.to_string(), "--seconds", &given.seconds.to_string()])
            .arg("--turn")
            .arg(dir)
            .stderr(Stdio::inherit())
            .output()?;
        if !output.status.success() {
            return Err(
                format!("a turn of {} ended with {}", contestant.name, output.status).into()
            );
        }
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    /// Runs in the process that [`Self::spawn_turn`] starts.
    pub fn take_turn(&self, arguments: &Arguments, dir: &Path) -> Result {
        let named = self.contestants.iter().find(|it| Some(&it.name) == arguments.only.as_ref());
        let duration = Duration::from_secs(arguments.seconds);
        let turn = Turn { dir: dir.to_owned(), size: arguments.size, duration };
        let figures = (named.ok_or("no such contestant")?.turn)(&turn)?;
        Ok(serde_json::to_writer(std::io::stdout(), &figures)?)
    }
}

impl Contestant {
    pub fn new(
        name: impl Into<String>,
        fixture: Option<Fixture>,
        turn: impl Fn(&Turn) -> Result<Figures> + 'static,
    ) -> Self {
        Self { name: name.into(), fixture, turn: Box::new(turn) }
    }
}

impl Fixture {
    fn filled(self, scratch: &Path, size: u64) -> Result<PathBuf> {
        let dir = scratch.join(format!("{}-{size}", self.name));
        if !dir.exists() {
            eprintln!("filling {}", dir.display());
            // An interrupted fill must not pass for a whole one.
            let partial = emptied(scratch.join("partial-store"))?;
            (self.fill)(&partial, size)?;
            fs::rename(partial, &dir)?;
        }
        Ok(dir)
    }
}

fn emptied(dir: PathBuf) -> Result<PathBuf> {
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir_all(&dir)?;
    Ok(dir)
}
