//! How a plan shows the difference of one object, field by field.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{export::compact_value, spec::Spec};
use crate::{field_change::FieldChange, types::keyword_enum};

keyword_enum! {
    /// A kind of object in a document.
    pub enum SpecKind {
        /// A table catalog.
        TableCatalog,
        /// The tenant's default policy.
        DefaultPolicy,
        /// A namespace's record.
        Namespace,
        /// A stream.
        Stream,
        /// A calendar.
        Calendar,
    }
}

keyword_enum! {
    /// What a plan does to an object.
    pub enum ChangeAction {
        /// The catalog lacks it.
        Create,
        /// Some of its fields differ.
        Update,
        /// The document lacks it. A stream is dropped for ever, but its data is not purged.
        Remove,
    }
}

/// One object in which a catalog and a document differ.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema), schema(as = PlannedChange))]
#[non_exhaustive]
pub struct Change {
    /// What is done to it.
    pub action: ChangeAction,
    /// What it is.
    pub kind: SpecKind,
    /// Its name, which for a stream is `NAMESPACE/NAME`. The default policy has none.
    pub name: Option<String>,
    /// The fields that differ, with secrets redacted. A removal lists none.
    pub fields: Vec<FieldChange>,
}

impl Change {
    pub(super) fn between<S: Spec>(stored: Option<&S>, wanted: &S) -> Self {
        let before = stored.map_or(json!({}), fields_of);
        let fields = FieldChange::between(&before, &fields_of(wanted));
        let action = if stored.is_some() { ChangeAction::Update } else { ChangeAction::Create };
        Self { action, kind: S::KIND, name: wanted.name(), fields }
    }

    pub(super) fn removal<S: Spec>(stored: &S) -> Self {
        Self {
            action: ChangeAction::Remove,
            kind: S::KIND,
            name: stored.name(),
            fields: Vec::new(),
        }
    }
}

/// Returns an object's fields, apart from its name and its empty property maps.
fn fields_of(spec: &impl Spec) -> Value {
    let mut record = compact_value(spec);
    if let Value::Object(fields) = &mut record {
        fields.retain(|name, _| name != "name" && name != "namespace");
    }
    record
}
