//! Compares a document with a catalog, and puts the commands that close the gap into entries.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    Change, ChangeAction, Document, Mistake, Mistakes, PlanError, SpecKind, StreamSpec,
    check::check_document,
    commands::Commands,
    mistake::{FieldPath, MistakeInternals},
};
use crate::{
    check::check_limit,
    command::Command,
    error::{Error, ErrorCode, Result},
    limits::{ATOMIC_COMMANDS_MAX, ENTRY_BYTES_MAX, PLAN_BYTES_MAX},
    secrets::REDACTED,
    step::StepError,
    view::View,
};

/// One command of each entry is its `CheckRevision`.
const COMMANDS_PER_ENTRY_MAX: usize = ATOMIC_COMMANDS_MAX - 1;
/// The other half is for what the estimate leaves out, such as the feeds that a calendar judges again.
const BYTES_PER_ENTRY_MAX: usize = ENTRY_BYTES_MAX / 2;
/// What a command is taken to need besides its record.
const COMMAND_BYTES: usize = 512;

/// How a catalog differs from a document.
#[derive(Debug, Default)]
pub struct Diff {
    /// The objects that differ, in the order in which they are written.
    pub changes: Vec<Change>,
    /// The commands of each entry. Those of one object share an entry.
    pub entries: Vec<Vec<Command>>,
    /// How many objects the document lacks, and that stay.
    pub unlisted: u64,
    /// For each command of each entry, its object's kind and position in the document.
    origins: Vec<Vec<Option<(SpecKind, usize)>>>,
}

impl Diff {
    /// Blames the object behind one command for a refusal.
    pub fn blame(&self, entry: Option<usize>, StepError { step, error }: StepError) -> PlanError {
        let origins = entry.and_then(|entry| self.origins.get(entry));
        let Some(origins) = origins.filter(|_| error.code().is_refusal()) else {
            return error.into();
        };
        // The error of an entry's only command names no step.
        let step = step.or((origins.len() == 1).then_some(0));
        let origin = step.and_then(|step| *origins.get(step)?);
        let path = origin.map(|(kind, position)| FieldPath::object(kind, position));
        Mistakes::from(Mistake::of(path.unwrap_or_default(), &error)).into()
    }
}

/// The order of the writes. A plan of several entries may stop between any two.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    /// Table catalogs, policies and calendars come before the streams that rely on them.
    Settings,
    /// A stream goes early only if another is to have its logical name.
    Replaced,
    /// These follow the settings closely, so that both tend to move tables in the same entry.
    Updates,
    Creates,
    /// Drops come late because they cannot be undone.
    Drops,
    /// What the dropped streams relied on goes last.
    Leftovers,
}

/// The writes for one object.
struct Planned {
    phase: Phase,
    change: Change,
    position: Option<usize>,
    commands: Vec<Command>,
    bytes: usize,
}

struct Planner<'a> {
    view: &'a View<'a>,
    prune: bool,
    planned: Vec<Planned>,
    bytes: usize,
    unlisted: u64,
    mistakes: Mistakes,
}

impl View<'_> {
    /// Finds what must be written to make this catalog match `document`. With `prune`, that removes
    /// what the document lacks.
    pub fn diff(&self, document: &Document, prune: bool) -> Result<Diff, PlanError> {
        check_document(document)?;
        let mut planner = Planner {
            view: self,
            // An empty file is more likely the trace of a failed export than a wish to lose everything.
            prune: prune && !document.is_empty(),
            planned: Vec::new(),
            bytes: 0,
            unlisted: 0,
            mistakes: Mistakes::default(),
        };
        planner.compare_all(document)?;
        if prune && planner.unlisted > 0 {
            let message = "the document lists nothing, so pruning would remove the whole catalog";
            planner.refuse(FieldPath::default(), &Error::invalid(message));
        }
        planner.keep_namespaces_of(&document.streams);
        planner.mistakes.into_result()?;
        planner.planned.sort_by_key(|it| it.phase);
        Ok(Diff { unlisted: planner.unlisted, ..into_entries(planner.planned) })
    }
}

impl Planner<'_> {
    fn compare_all(&mut self, document: &Document) -> Result<()> {
        let of_setting = |action| {
            if action == ChangeAction::Remove { Phase::Leftovers } else { Phase::Settings }
        };
        let logical_ids: HashSet<_> = document.streams.iter().map(StreamSpec::logical_id).collect();
        self.compare(&document.table_catalogs, |action, _| of_setting(action))?;
        self.compare(document.default_policy.as_slice(), |_, _| Phase::Settings)?;
        self.compare(&document.namespaces, |action, _| of_setting(action))?;
        self.compare(&document.calendars, |action, _| of_setting(action))?;
        self.compare(&document.streams, |action, stream| match action {
            ChangeAction::Create => Phase::Creates,
            ChangeAction::Update => Phase::Updates,
            ChangeAction::Remove if logical_ids.contains(&stream.logical_id()) => Phase::Replaced,
            ChangeAction::Remove => Phase::Drops,
        })
    }

    /// Compares the objects of one kind, in one pass over those that are stored.
    fn compare<S: Commands>(
        &mut self,
        wanted: &[S],
        phase_of: impl Fn(ChangeAction, &S) -> Phase,
    ) -> Result<()> {
        let positions: HashMap<_, _> = wanted.iter().map(S::name).zip(0..).collect();
        let mut is_stored = vec![false; wanted.len()];
        for stored in S::stored(self.view) {
            let stored = stored?;
            match positions.get(&stored.name()) {
                Some(&position) => {
                    is_stored[position] = true;
                    let phase = phase_of(ChangeAction::Update, &stored);
                    self.update(phase, position, &wanted[position], stored)?;
                }
                None if self.prune => {
                    self.remove(phase_of(ChangeAction::Remove, &stored), &stored)?
                }
                None => self.unlisted += 1,
            }
        }
        for (position, spec) in wanted.iter().enumerate().filter(|&(at, _)| !is_stored[at]) {
            self.create(phase_of(ChangeAction::Create, spec), position, spec)?;
        }
        Ok(())
    }

    fn create<S: Commands>(&mut self, phase: Phase, position: usize, wanted: &S) -> Result<()> {
        if let Some(error) = wanted.obstacle_to_create(self.view)? {
            self.refuse(FieldPath::object(S::KIND, position).key("name"), &error);
        }
        let wanted = self.with_stored_secrets(position, wanted, None);
        let bytes = wanted.record_bytes();
        let change = Change::between(None, &wanted);
        self.add(phase, change, Some(position), vec![wanted.create()], bytes)
    }

    fn update<S: Commands>(
        &mut self,
        phase: Phase,
        position: usize,
        wanted: &S,
        mut stored: S,
    ) -> Result<()> {
        if *wanted == stored {
            return Ok(());
        }
        let wanted = self.with_stored_secrets(position, wanted, Some(&mut stored));
        if wanted == stored {
            return Ok(());
        }
        for (field, error) in wanted.obstacles_to_update(&stored) {
            self.refuse(FieldPath::object(S::KIND, position).key(field), &error);
        }
        let bytes = wanted.record_bytes() + stored.record_bytes();
        let change = Change::between(Some(&stored), &wanted);
        self.add(phase, change, Some(position), wanted.update(&stored), bytes)
    }

    fn remove<S: Commands>(&mut self, phase: Phase, stored: &S) -> Result<()> {
        if let Some(error) = stored.obstacle_to_remove(self.view)? {
            let message = format!("cannot prune: {error}");
            self.mistakes.add(Mistake::new(FieldPath::default(), error.code(), &message));
        }
        // A stream's tombstone repeats its log ids.
        let bytes = 2 * stored.record_bytes();
        self.add(phase, Change::removal(stored), None, vec![stored.remove()], bytes)
    }

    fn add(
        &mut self,
        phase: Phase,
        change: Change,
        position: Option<usize>,
        commands: Vec<Command>,
        record_bytes: usize,
    ) -> Result<()> {
        let bytes = commands.len() * (COMMAND_BYTES + record_bytes);
        self.bytes += bytes;
        self.planned.push(Planned { phase, change, position, commands, bytes });
        check_limit("bytes for one plan to write", self.bytes, PLAN_BYTES_MAX)
    }

    fn refuse(&mut self, path: FieldPath, error: &Error) {
        self.mistakes.add(Mistake::of(path, error));
    }

    /// Puts the stored value in place of each redacted one, and refuses any placeholder that is left.
    fn with_stored_secrets<S: Commands>(
        &mut self,
        position: usize,
        wanted: &S,
        stored: Option<&mut S>,
    ) -> S {
        let mut wanted = wanted.clone();
        let stored_maps = stored.map(S::maps_mut).unwrap_or_default();
        for (field, map) in wanted.maps_mut() {
            if !map.iter().any(|(_, value)| value.contains(REDACTED)) {
                continue;
            }
            let same_map = stored_maps.iter().filter(|(other, _)| *other == field);
            let stored_values: BTreeMap<_, _> = same_map.flat_map(|(_, map)| map.iter()).collect();
            let restored = map.iter().map(|(key, value)| match stored_values.get(key) {
                Some(&stored) if value == REDACTED || value == stored => (key, stored),
                _ => {
                    if value.contains(REDACTED) {
                        let path = FieldPath::object(S::KIND, position).field(field).key(key);
                        self.refuse(path, &unknown_secret(value));
                    }
                    (key, value)
                }
            });
            *map = restored.collect();
        }
        wanted
    }

    /// Refuses to prune the record of a namespace in which the document still has streams.
    fn keep_namespaces_of(&mut self, streams: &[StreamSpec]) {
        let changes = self.planned.iter().map(|it| &it.change);
        let mut pruned: HashSet<_> = changes
            .filter(|it| it.action == ChangeAction::Remove && it.kind == SpecKind::Namespace)
            .filter_map(|it| it.name.as_deref())
            .collect();
        for (position, StreamSpec { namespace, .. }) in streams.iter().enumerate() {
            if pruned.remove(namespace.as_str()) {
                let path = FieldPath::object(SpecKind::Stream, position).key("namespace");
                let message = format!(
                    "cannot prune the namespace {namespace:?}, which holds this stream: \
                     list it under `namespaces`"
                );
                self.mistakes.add(Mistake::new(path, ErrorCode::NamespaceNotEmpty, &message));
            }
        }
    }
}

fn unknown_secret(value: &str) -> Error {
    let cause = match value {
        REDACTED => "keeps a stored value, and this catalog has none here",
        _ => "can stand only for a whole value",
    };
    Error::invalid(format!("{REDACTED} {cause}: write a reference such as env:NAME, or the value"))
}

fn into_entries(planned: Vec<Planned>) -> Diff {
    let mut diff = Diff::default();
    let (mut entry_commands, mut entry_bytes) = (0, 0);
    for Planned { change, position, commands, bytes, .. } in planned {
        entry_commands += commands.len();
        entry_bytes += bytes;
        let is_full = entry_commands > COMMANDS_PER_ENTRY_MAX || entry_bytes > BYTES_PER_ENTRY_MAX;
        if is_full || diff.entries.is_empty() {
            (entry_commands, entry_bytes) = (commands.len(), bytes);
            diff.entries.push(Vec::new());
            diff.origins.push(Vec::new());
        }
        let last = diff.entries.len() - 1;
        diff.origins[last].resize(entry_commands, position.map(|at| (change.kind, at)));
        diff.entries[last].extend(commands);
        diff.changes.push(change);
    }
    diff
}
