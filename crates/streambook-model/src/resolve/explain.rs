//! Explains which layer gave each field of a resolution, or why there is no resolution.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Inputs, Layer, ResolvedMaterialization, Unresolved};
use crate::{
    error::{Error, Result},
    types::{Policy, StreamIdentifier, keyword_enum},
    view::View,
};

/// The fields of a policy that merge field by field, rather than whole.
const GROUPS: [&str; 5] =
    ["framework", "framework.commit", "evolution", "table", "table.retention"];

keyword_enum! {
    /// What named a table.
    pub enum TableSource {
        /// The stream's own `table_identifier`.
        Pinned,
        /// The baseline's `table_naming`.
        Template,
        /// Neither, so it is the stream's namespace and logical name.
        LogicalName,
    }
}

/// A resolution, with its reasons.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Explanation {
    /// The result, if there is one.
    pub resolved: Option<ResolvedMaterialization>,
    /// Why there is no result, if there is none.
    pub unresolved: Option<Unresolved>,
    /// The layer that the stream's policy was laid over, if any has a policy.
    pub baseline: Option<Layer>,
    /// What named the table.
    pub table_source: Option<TableSource>,
    /// The layer that gave each field of the effective policy, by its dotted path.
    pub fields: BTreeMap<String, Layer>,
}

impl View<'_> {
    /// Resolves an active stream, and says why the result is what it is.
    pub fn explain(&self, id: &StreamIdentifier) -> Result<Explanation> {
        let inputs = self.inputs(id)?;
        let outcome = match self.resolve_from(id, &inputs) {
            Err(Error::InvalidArgument(cause)) => Err(Unresolved::NamingFailed(cause)),
            other => other?,
        };
        let unresolved = outcome.as_ref().err().cloned();
        let (resolved, table_source) = outcome.ok().unzip();
        let fields =
            resolved.as_ref().map(|it| origins(&it.effective_policy, &inputs)).unwrap_or_default();
        let baseline = inputs.baseline.map(|(layer, _)| layer);
        Ok(Explanation { resolved, unresolved, baseline, table_source, fields })
    }
}

fn origins(effective: &Policy, inputs: &Inputs) -> BTreeMap<String, Layer> {
    let own = inputs.stream.policy.as_ref().map(paths_in).unwrap_or_default();
    let origin = |path: &str| match path {
        _ if path != "table_naming" && own.iter().any(|it| it == path) => Some(Layer::Stream),
        // The table's identifier is derived, and `table_source` says from what.
        "table_identifier" => None,
        _ => inputs.baseline.as_ref().map(|&(layer, _)| layer),
    };
    paths_in(effective).into_iter().filter_map(|path| origin(&path).map(|it| (path, it))).collect()
}

/// The dotted paths of the fields that a policy sets.
fn paths_in(policy: &Policy) -> Vec<String> {
    let mut paths = Vec::new();
    let mut groups = vec![(String::new(), serde_json::to_value(policy).unwrap_or_default())];
    while let Some((prefix, Value::Object(fields))) = groups.pop() {
        for (name, value) in fields {
            let path = format!("{prefix}{name}");
            if GROUPS.contains(&path.as_str()) {
                groups.push((path + ".", value));
            } else if value.as_object().is_none_or(|map| !map.is_empty()) {
                paths.push(path);
            }
        }
    }
    paths
}
