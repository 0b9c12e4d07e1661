// How a stream comes by its table, layer by layer.

/** @import { Content } from "../dom.js" */
/** @import { Context, Draw } from "../screens.js" */
/** @import { Explanation, Namespace, Policy, Stream } from "../types.js" */

import { optional } from "../client.js";
import { el } from "../dom.js";
import { dottedFields } from "../format.js";
import { tableLink } from "../names.js";
import { facts, note, panel, text } from "../widgets.js";

/** @type {Record<string, string | undefined>} */
const TABLE_SOURCES = {
  pinned: "The stream's own policy names it.",
  template: "The baseline's template names it.",
  logical_name: "It is named after the stream's namespace and logical name.",
};

/**
 * @param {Context} context
 * @param {Stream} stream
 * @param {string[]} path
 * @returns {Promise<Draw>}
 */
export async function loadResolution({ read }, stream, path) {
  /** @type {[Explanation, Policy | null, Namespace | null]} */
  const [explanation, defaultPolicy, namespace] = await Promise.all([
    read([...path, "materialization", "explanation"]),
    optional(read(["default-policy"])),
    optional(read(["namespaces", stream.identifier.namespace])),
  ]);
  const effective = explanation.resolved && new Map(dottedFields(explanation.resolved.effective_policy));
  const isDefaultUsed = explanation.baseline === "default";
  return () => {
    const layers = [
      layer(
        "Tenant's default",
        defaultPolicy,
        isDefaultUsed ? "The baseline." : "Not used: the namespace's policy replaces it whole.",
        isDefaultUsed ? effective : new Map(),
      ),
      layer("Namespace", namespace?.materialization, "The baseline.", effective),
      layer("Stream", stream.materialization, "Laid over the baseline.", effective),
    ];
    return panel("Resolution", null, el("ol", { class: "steps" }, layers, outcome(explanation)));
  };
}

/**
 * Lists a layer's fields. One that did not reach the effective policy is struck out.
 * @param {string} name
 * @param {Policy | null | undefined} policy
 * @param {string} role
 * @param {Map<string, string> | null} effective
 */
function layer(name, policy, role, effective) {
  if (!policy) return el("li", { class: "unused" }, el("b", {}, name), note("No policy."));
  const fields = dottedFields(policy).map(([path, value]) => {
    const isUnused = effective !== null && effective.get(path) !== value;
    return /** @type {[Content, Content]} */ ([
      el("code", {}, text(path)),
      isUnused ? el("s", {}, text(value)) : text(value),
    ]);
  });
  return el("li", {}, el("b", {}, name), note(role), facts(fields));
}

/** @param {Explanation} explanation */
function outcome({ resolved, unresolved, table_source }) {
  if (!resolved) return el("li", { class: "warn" }, el("b", {}, "No table"), note(whyUnresolved(unresolved)));
  const table = tableLink({ catalog: resolved.catalog.name, table_identifier: resolved.table_identifier });
  return el("li", { class: "good" }, el("b", {}, "Table "), table, note(TABLE_SOURCES[table_source ?? ""]));
}

/** @param {Explanation["unresolved"]} unresolved */
function whyUnresolved(unresolved) {
  switch (unresolved?.code) {
    case "disabled":
      return "Its own policy turns materialization off.";
    case "no_catalog_ref":
      return "No policy names a table catalog.";
    case "catalog_not_registered":
      return ["The table catalog ", text(unresolved.detail ?? ""), " is not registered."];
    default:
      return text(unresolved?.detail ?? "");
  }
}
