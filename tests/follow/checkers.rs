//! One checker for each watch guarantee, and proof that each can fail.

/// An event's position: its entry's index, and its rank among that entry's matching events.
pub type EventPosition = (u64, usize);

/// Returns the position just after a whole entry.
pub fn end_of(index: u64) -> EventPosition {
    (index, usize::MAX)
}

#[derive(Clone, Debug)]
pub enum Delivered {
    Entry(Vec<EventPosition>),
    /// A progress mark, and the head that the store had just after it was delivered.
    Progress {
        through: u64,
        head: u64,
    },
}

/// What one watch delivered, from its start until it was dropped or the store closed.
#[derive(Clone, Debug)]
pub struct Session {
    /// The position of the cursor that it started from.
    pub after: EventPosition,
    pub deliveries: Vec<Delivered>,
}

/// The watches of one subject, each resuming an earlier one, and the last run to the end of the
/// log.
#[derive(Clone, Debug)]
pub struct History {
    /// The matching events in the log, in order.
    pub expected: Vec<EventPosition>,
    pub sessions: Vec<Session>,
}

impl Delivered {
    fn positions(&self) -> &[EventPosition] {
        match self {
            Self::Entry(positions) => positions,
            Self::Progress { .. } => &[],
        }
    }
}

impl Session {
    fn positions(&self) -> Vec<EventPosition> {
        self.deliveries.iter().flat_map(Delivered::positions).copied().collect()
    }
}

type Checker = fn(&History, &Session) -> bool;

const GUARANTEES: [(&str, Checker); 6] = [
    ("ordered", is_ordered),
    ("unique", is_unique),
    ("gap-free", is_gap_free),
    ("atomic", is_atomic),
    ("resumable", is_resumed),
    ("honest progress", never_overstates),
];

impl History {
    /// Returns the guarantees that do not hold.
    pub fn violations(&self) -> Vec<&'static str> {
        let fails = |holds: &Checker| !self.sessions.iter().all(|session| holds(self, session));
        GUARANTEES.iter().filter(|(_, holds)| fails(holds)).map(|&(name, _)| name).collect()
    }

    fn expected_between(&self, after: EventPosition, through: EventPosition) -> &[EventPosition] {
        let count_through = |bound| self.expected.partition_point(|&position| position <= bound);
        &self.expected[count_through(after)..count_through(through.max(after))]
    }
}

fn is_ordered(_: &History, session: &Session) -> bool {
    session.positions().is_sorted()
}

fn is_unique(_: &History, session: &Session) -> bool {
    let positions = session.positions();
    positions.iter().collect::<std::collections::BTreeSet<_>>().len() == positions.len()
}

fn is_gap_free(history: &History, session: &Session) -> bool {
    let positions = session.positions();
    let first = positions.iter().copied().min().unwrap_or(session.after);
    let is_last = history.sessions.last().is_some_and(|last| std::ptr::eq(last, session));
    let end =
        if is_last { end_of(u64::MAX) } else { positions.iter().copied().max().unwrap_or(first) };
    history.expected_between(first, end).iter().all(|position| positions.contains(position))
}

fn is_atomic(history: &History, session: &Session) -> bool {
    session.deliveries.iter().all(|delivery| match delivery {
        Delivered::Progress { .. } => true,
        Delivered::Entry(positions) => positions.first().is_some_and(|&(index, _)| {
            // Only a cursor from within an entry may cut it.
            let after = if session.after.0 == index && session.after != end_of(index) {
                session.after
            } else {
                end_of(index - 1)
            };
            positions == history.expected_between(after, end_of(index))
        }),
    })
}

fn is_resumed(history: &History, session: &Session) -> bool {
    let next = history.expected_between(session.after, end_of(u64::MAX)).first();
    session.positions().iter().min().is_none_or(|first| Some(first) == next)
}

fn never_overstates(history: &History, session: &Session) -> bool {
    let mut delivered = Vec::new();
    for delivery in &session.deliveries {
        delivered.extend_from_slice(delivery.positions());
        let &Delivered::Progress { through, head } = delivery else { continue };
        let claimed = history.expected_between(session.after, end_of(through));
        if through > head || !claimed.iter().all(|position| delivered.contains(position)) {
            return false;
        }
    }
    true
}

#[test]
fn each_checker_catches_its_own_violation_and_no_other() {
    let entry = |positions: &[EventPosition]| Delivered::Entry(positions.to_vec());
    let progress = |through| Delivered::Progress { through, head: 9 };
    let one = entry(&[(1, 0)]);
    let two = entry(&[(2, 0), (2, 1)]);
    let four = entry(&[(4, 0)]);
    let six = entry(&[(6, 0)]);
    let check = |after, deliveries: &[&Delivered], violations: &[&str]| {
        let sessions =
            vec![Session { after, deliveries: deliveries.iter().copied().cloned().collect() }];
        let history = History { expected: vec![(1, 0), (2, 0), (2, 1), (4, 0), (6, 0)], sessions };
        assert_eq!(history.violations(), violations, "{deliveries:?}");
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
