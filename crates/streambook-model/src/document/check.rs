//! Finds the mistakes of meaning in a document that show without a catalog.

use std::collections::HashSet;

use super::{
    Document, Mistake, Mistakes, NamespaceSpec, StreamSpec,
    mistake::{FieldPath, MistakeInternals},
    spec::Spec,
};
use crate::{
    check::check_name,
    error::{Error, Result},
    schedule::Schedule,
    types::{
        Calendar, NewStream, PARTITION_COUNT_KEY, Policy, TableCatalog, check_namespace_name,
        check_partition_count,
    },
};

/// Checks all that needs no catalog.
///
/// # Errors
/// Every mistake, without its line.
pub fn check_document(document: &Document) -> Result<(), Mistakes> {
    let mut mistakes = Mistakes::default();
    check_each(&document.table_catalogs, &mut mistakes, table_catalog);
    check_each(document.default_policy.as_slice(), &mut mistakes, |it, checker| {
        checker.field("", it.validate());
    });
    check_each(&document.namespaces, &mut mistakes, namespace);
    check_each(&document.streams, &mut mistakes, stream);
    check_each(&document.calendars, &mut mistakes, calendar);
    mistakes.into_result()
}

/// Records the mistakes of one object.
struct Checker<'a> {
    object: FieldPath,
    mistakes: &'a mut Mistakes,
    has_failed: bool,
}

impl Checker<'_> {
    fn field<T>(&mut self, dotted: &str, outcome: Result<T>) {
        self.at(|object| object.field(dotted), outcome);
    }

    fn at<T>(&mut self, path: impl FnOnce(FieldPath) -> FieldPath, outcome: Result<T>) {
        if let Err(error) = outcome {
            self.mistakes.add(Mistake::of(path(self.object.clone()), &error));
            self.has_failed = true;
        }
    }

    fn policy(&mut self, policy: Option<&Policy>) {
        self.field("policy", policy.map_or(Ok(()), Policy::validate));
    }

    /// Checks the whole object as its command will, unless a field already has the blame.
    fn rest<T>(&mut self, check: impl FnOnce() -> Result<T>) {
        if !self.has_failed {
            self.field("", check());
        }
    }
}

fn check_each<S: Spec>(specs: &[S], mistakes: &mut Mistakes, check: fn(&S, &mut Checker<'_>)) {
    let mut names = HashSet::new();
    for (position, spec) in specs.iter().enumerate() {
        let object = FieldPath::object(S::KIND, position);
        let mut checker = Checker { object, mistakes, has_failed: false };
        for (field, map) in spec.clone().maps_mut() {
            checker.field(field, map.validate());
        }
        if !checker.has_failed {
            check(spec, &mut checker);
        }
        if !checker.has_failed
            && let Some(name) = spec.name().and_then(|name| names.replace(name))
        {
            checker.field::<()>("name", Err(Error::invalid(format!("{name:?} is listed twice"))));
        }
    }
}

fn table_catalog(catalog: &TableCatalog, checker: &mut Checker<'_>) {
    checker.field("name", check_name("table catalog name", &catalog.name));
    checker.rest(|| catalog.validate());
}

fn namespace(namespace: &NamespaceSpec, checker: &mut Checker<'_>) {
    checker.field("name", check_namespace_name(&namespace.name));
    checker.policy(namespace.policy.as_deref());
}

fn stream(stream: &StreamSpec, checker: &mut Checker<'_>) {
    checker.field("namespace", check_namespace_name(&stream.namespace));
    if !checker.has_failed {
        checker.field("name", stream.id().validate());
    }
    checker.field("partitions", check_partition_count(stream.partitions.into()));
    if stream.partitioning.config.contains_key(PARTITION_COUNT_KEY) {
        let error = Error::invalid("give the count as the stream's `partitions`");
        checker.field::<()>(&format!("partitioning.config.{PARTITION_COUNT_KEY}"), Err(error));
    }
    checker.policy(stream.policy.as_deref());
    checker.rest(|| NewStream::from(stream.clone()).validate());
}

fn calendar(calendar: &Calendar, checker: &mut Checker<'_>) {
    let Err(error) = Schedule::new(calendar) else { return };
    // Each part is tried in a calendar that is otherwise valid, to find the line at fault.
    let valid = || Calendar::new(calendar.name.clone(), "UTC", ["Mo 09:00-10:00"]);
    checker.field("zone", Schedule::new(&Calendar { zone: calendar.zone.clone(), ..valid() }));
    for (index, hours) in calendar.hours.iter().enumerate() {
        let part = Calendar { hours: vec![hours.clone()], ..valid() };
        checker.at(|object| object.key("hours").index(index), Schedule::new(&part));
    }
    for (index, closure) in calendar.closed.iter().enumerate() {
        let part = valid().with_closed([closure]);
        checker.at(|object| object.key("closed").index(index), Schedule::new(&part));
    }
    checker.rest::<()>(|| Err(error));
}
