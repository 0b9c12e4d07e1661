//! One checker for each watch guarantee, and proof that each can fail.

/// An event's place: its entry's index, and its rank among that entry's matching events.
pub type Spot = (u64, usize);

/// The spot just after a whole entry.
pub fn end_of(index: u64) -> Spot {
    (index, usize::MAX)
}

#[derive(Clone, Debug)]
pub enum Told {
    Entry(Vec<Spot>),
    /// A progress mark, and the head that the store had just after it was delivered.
    Progress {
        through: u64,
        head: u64,
    },
}

/// What one watch delivered, from its start until it was dropped or the store closed.
#[derive(Clone, Debug)]
pub struct Sitting {
    /// What the cursor that it started from was said to cover.
    pub after: Spot,
    pub told: Vec<Told>,
}

/// The watches of one subject, each resuming an earlier one, and the last run to the end of the log.
#[derive(Clone, Debug)]
pub struct History {
    /// The matching events in the log, in order.
    pub owed: Vec<Spot>,
    pub sittings: Vec<Sitting>,
}

impl Told {
    fn spots(&self) -> &[Spot] {
        match self {
            Self::Entry(spots) => spots,
            Self::Progress { .. } => &[],
        }
    }
}

impl Sitting {
    fn spots(&self) -> Vec<Spot> {
        self.told.iter().flat_map(Told::spots).copied().collect()
    }
}

type Checker = fn(&History, &Sitting) -> bool;

const GUARANTEES: [(&str, Checker); 6] = [
    ("ordered", is_ordered),
    ("unique", is_unique),
    ("gap-free", is_gap_free),
    ("atomic", is_atomic),
    ("resumable", is_resumed),
    ("honest progress", never_overstates),
];

impl History {
    /// The guarantees that do not hold.
    pub fn violations(&self) -> Vec<&'static str> {
        let fails = |holds: &Checker| !self.sittings.iter().all(|sitting| holds(self, sitting));
        GUARANTEES.iter().filter(|(_, holds)| fails(holds)).map(|&(name, _)| name).collect()
    }

    fn owed_between(&self, after: Spot, through: Spot) -> &[Spot] {
        let count_through = |bound| self.owed.partition_point(|&spot| spot <= bound);
        &self.owed[count_through(after)..count_through(through.max(after))]
    }
}

fn is_ordered(_: &History, sitting: &Sitting) -> bool {
    sitting.spots().is_sorted()
}

fn is_unique(_: &History, sitting: &Sitting) -> bool {
    let spots = sitting.spots();
    spots.iter().collect::<std::collections::BTreeSet<_>>().len() == spots.len()
}

fn is_gap_free(history: &History, sitting: &Sitting) -> bool {
    let spots = sitting.spots();
    let first = spots.iter().copied().min().unwrap_or(sitting.after);
    let is_last = history.sittings.last().is_some_and(|last| std::ptr::eq(last, sitting));
    let end = if is_last { end_of(u64::MAX) } else { spots.iter().copied().max().unwrap_or(first) };
    history.owed_between(first, end).iter().all(|spot| spots.contains(spot))
}

fn is_atomic(history: &History, sitting: &Sitting) -> bool {
    sitting.told.iter().all(|told| match told {
        Told::Progress { .. } => true,
        Told::Entry(spots) => spots.first().is_some_and(|&(index, _)| {
            // Only a cursor from within an entry may cut it.
            let after = if sitting.after.0 == index && sitting.after != end_of(index) {
                sitting.after
            } else {
                end_of(index - 1)
            };
            spots == history.owed_between(after, end_of(index))
        }),
    })
}

fn is_resumed(history: &History, sitting: &Sitting) -> bool {
    let next = history.owed_between(sitting.after, end_of(u64::MAX)).first();
    sitting.spots().iter().min().is_none_or(|first| Some(first) == next)
}

fn never_overstates(history: &History, sitting: &Sitting) -> bool {
    let mut delivered = Vec::new();
    sitting.told.iter().all(|told| {
        delivered.extend_from_slice(told.spots());
        let &Told::Progress { through, head } = told else { return true };
        let claimed = history.owed_between(sitting.after, end_of(through));
        through <= head && claimed.iter().all(|spot| delivered.contains(spot))
    })
}

#[test]
fn each_checker_catches_its_own_violation_and_no_other() {
    let entry = |spots: &[Spot]| Told::Entry(spots.to_vec());
    let progress = |through| Told::Progress { through, head: 9 };
    let (one, two, four, six) =
        (entry(&[(1, 0)]), entry(&[(2, 0), (2, 1)]), entry(&[(4, 0)]), entry(&[(6, 0)]));
    let check = |after, told: &[&Told], violations: &[&str]| {
        let sittings = vec![Sitting { after, told: told.iter().copied().cloned().collect() }];
        let history = History { owed: vec![(1, 0), (2, 0), (2, 1), (4, 0), (6, 0)], sittings };
        assert_eq!(history.violations(), violations, "{told:?}");
    };
    let start = end_of(0);

    check(start, &[&one, &two, &progress(3), &four, &six, &progress(9)], &[]);
    check((2, 0), &[&entry(&[(2, 1)]), &four, &six], &[]);

    check(start, &[&one, &four, &two, &six], &["ordered"]);
    check(start, &[&one, &two, &four, &four, &six], &["unique"]);
    check(start, &[&one, &two, &six], &["gap-free"]);
    check(start, &[&one, &two, &four], &["gap-free"]);
    check(start, &[], &["gap-free"]);
    check(start, &[&one, &entry(&[(2, 0)]), &entry(&[(2, 1)]), &four, &six], &["atomic"]);
    check(start, &[&one, &two, &entry(&[(4, 0), (6, 0)])], &["atomic"]);
    check(end_of(2), &[&six], &["resumable"]);
    check(end_of(2), &[&two, &four, &six], &["resumable"]);
    check(start, &[&one, &two, &progress(4), &four, &six], &["honest progress"]);
    check(start, &[&one, &two, &four, &six, &progress(10)], &["honest progress"]);
}
