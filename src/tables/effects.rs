//! Compares where every stream goes before and after a write.

use fastbloom::BloomFilter;
use serde::{Deserialize, Serialize};
use streambook_model::{
    Result, StreamIdentifier, TableChange,
    internal::{Placement, Reach, View},
};

use super::sort::{Member, Role, Sorted, folded, sort};
use crate::engine::Engine;

/// Each effect has at most this many examples.
const EXAMPLES_MAX: u64 = 5;
/// The size of the filter of the tables that streams join. A false match only costs sorting.
const FILTER_BITS: usize = 1 << 20;

/// What a write does to the tables of streams. A stream counts under at most one of the first four.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Effects {
    /// Streams that go to another table.
    pub moved: u64,
    /// Streams that had no table, or did not exist, and now have one.
    pub gained: u64,
    /// Streams that had a table, and now have none or are dropped.
    pub lost: u64,
    /// Streams whose template can no longer be expanded, so that resolving them is an error.
    pub failing: u64,
    /// Streams that now share a table, and before had another, or none, or had it to themselves.
    /// Names that differ only in case count as one table.
    pub shared: u64,
    /// Up to five streams for each count.
    pub examples: Vec<EffectExample>,
}

/// One of the counts of [`Effects`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the field of `Effects` with the same name explains each")]
pub enum Effect {
    Moved,
    Gained,
    Lost,
    Failing,
    Shared,
}

/// A stream that a write has an effect on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EffectExample {
    /// The effect.
    pub effect: Effect,
    /// The stream.
    pub stream: StreamIdentifier,
    /// Its table before and after.
    #[serde(flatten)]
    pub table: TableChange,
}

impl Effects {
    /// Whether no stream is affected.
    pub fn is_empty(&self) -> bool {
        self.gained == 0 && !self.is_harmful()
    }

    /// Whether any stream does anything but gain a table of its own.
    pub fn is_harmful(&self) -> bool {
        self.moved + self.lost + self.failing + self.shared > 0
    }

    /// Compares two views that differ only by commands of this reach.
    pub(super) fn between(
        engine: &Engine,
        before: View<'_>,
        after: View<'_>,
        reach: Reach,
    ) -> Result<Self> {
        let mut effects = Self::default();
        let mut joined = BloomFilter::with_num_bits(FILTER_BITS).hashes(2);
        reach.compare(before, after, |id, old, new| {
            if let Some(effect) = effect_of(old, new) {
                effects.add(effect, id, old, new);
                joined.extend(new.table().map(folded));
            }
            Ok(())
        })?;
        // Only a stream that joins a table can make it shared. Any other stream may be in that table.
        if effects.moved + effects.gained > 0 {
            let sorted = sort_members(engine, before, after, reach, &joined)?;
            for id in effects.count_shared(sorted)? {
                let table = before.placement(&id)?.change_to(&after.placement(&id)?);
                effects.examples.push(EffectExample { effect: Effect::Shared, stream: id, table });
            }
        }
        effects.examples.sort_by_key(|example| example.effect);
        Ok(effects)
    }

    fn add(&mut self, effect: Effect, id: &StreamIdentifier, old: &Placement, new: &Placement) {
        let count = match effect {
            Effect::Moved => &mut self.moved,
            Effect::Gained => &mut self.gained,
            Effect::Lost => &mut self.lost,
            Effect::Failing => &mut self.failing,
            Effect::Shared => &mut self.shared,
        };
        *count += 1;
        if *count <= EXAMPLES_MAX {
            self.examples.push(EffectExample {
                effect,
                stream: id.clone(),
                table: old.change_to(new),
            });
        }
    }

    /// Counts the streams that come to share a table, and returns the first few.
    fn count_shared(&mut self, mut sorted: Sorted) -> Result<Vec<StreamIdentifier>> {
        let mut examples = Vec::new();
        let mut next = sorted.next()?;
        while let Some(group) = next.as_ref().map(|member| member.group.clone()) {
            let mut table = Sharing::default();
            while let Some(member) = next.take_if(|member| member.group == group) {
                table.add(member);
                next = sorted.next()?;
            }
            let (count, streams) = table.into_newly_shared();
            self.shared += count;
            examples.extend(streams);
            examples.truncate(EXAMPLES_MAX as usize);
        }
        Ok(examples)
    }
}

/// Sorts the streams that join, stay in or leave the tables that `joined` may hold.
fn sort_members(
    engine: &Engine,
    before: View<'_>,
    after: View<'_>,
    reach: Reach,
    joined: &BloomFilter,
) -> Result<Sorted> {
    sort(engine, |unsorted| {
        reach.with_whole_tenant().compare(before, after, |id, old, new| {
            let (from, to) = (old.table().map(folded), new.table().map(folded));
            let stays = from == to;
            if to.is_some_and(|table| joined.contains(&table)) {
                unsorted.add(id, new, if stays { Role::Stays } else { Role::Joins })?;
            }
            if !stays && from.is_some_and(|table| joined.contains(&table)) {
                unsorted.add(id, old, Role::Leaves)?;
            }
            Ok(())
        })
    })
}

/// Returns what happened to one stream, apart from sharing.
pub(crate) fn effect_of(old: &Placement, new: &Placement) -> Option<Effect> {
    if new.is_failing() {
        return (!old.is_failing()).then_some(Effect::Failing);
    }
    match (old.table(), new.table()) {
        (Some(from), Some(to)) => (from != to).then_some(Effect::Moved),
        (None, Some(_)) => Some(Effect::Gained),
        (Some(_), None) => Some(Effect::Lost),
        (None, None) => None,
    }
}

/// The streams that join, stay in and leave one table.
#[derive(Default)]
struct Sharing {
    joining: u64,
    staying: u64,
    leaving: u64,
    first_joining: Vec<StreamIdentifier>,
    last_staying: Option<StreamIdentifier>,
}

impl Sharing {
    fn add(&mut self, member: Member) {
        match member.role {
            Role::Joins => {
                self.joining += 1;
                if self.joining <= EXAMPLES_MAX {
                    self.first_joining.push(member.stream);
                }
            }
            Role::Stays => {
                self.staying += 1;
                self.last_staying = Some(member.stream);
            }
            Role::Leaves => self.leaving += 1,
        }
    }

    /// Returns how many streams come to share this table, and some of them.
    fn into_newly_shared(self) -> (u64, Vec<StreamIdentifier>) {
        if self.joining == 0 || self.joining + self.staying < 2 {
            return (0, Vec::new());
        }
        let was_alone = self.last_staying.filter(|_| self.staying + self.leaving == 1);
        let count = self.joining + u64::from(was_alone.is_some());
        (count, was_alone.into_iter().chain(self.first_joining).collect())
    }
}
