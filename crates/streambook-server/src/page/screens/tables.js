// The tables that streams resolve to, and which of them are shared.

/** @import { Content } from "../dom.js" */
/** @import { Context, Draw } from "../screens.js" */
/** @import { TableRow } from "../types.js" */
/** @import { Column } from "../widgets.js" */

import { hrefWith } from "../address.js";
import { el } from "../dom.js";
import { ago, number } from "../format.js";
import { streamLink, tableName } from "../names.js";
import { ROWS_PER_PAGE, pageLinks } from "../paging.js";
import { activeFilters, badge, choices, link, note, panel, table, text } from "../widgets.js";

const STREAMS_IN_LIST = 5;
const STREAMS_OF_ONE_TABLE = 200;

/** @type {Column<TableRow>[]} */
const COLUMNS = [
  ["Table", nameCell, "main"],
  ["Table catalog", ({ catalog }) => link(hrefWith({ catalog }), text(catalog))],
  ["Streams", streamsCell],
];

/**
 * @param {Context} context
 * @returns {Promise<Draw>}
 */
export async function loadTables(context) {
  const { catalog, table_namespace, table_name, shared } = context.address;
  const filters = { catalog, table_namespace, table_name };
  const streams_max = table_name ? STREAMS_OF_ONE_TABLE : STREAMS_IN_LIST;
  const skip = Number(context.address.page ?? 0);
  /** @type {TableRow[]} */
  const rows = await context.read(["tables"], { ...filters, shared, streams_max, skip, rows_max: ROWS_PER_PAGE + 1 });
  const page = {
    items: rows.slice(0, ROWS_PER_PAGE),
    next_page_token: rows.length > ROWS_PER_PAGE ? String(skip + ROWS_PER_PAGE) : null,
  };
  const readAt = context.now();
  const whenEmpty = shared ? "No table is shared." : "No stream resolves to a table here.";
  return () => {
    const controls = [
      !context.address.at && note(`Read ${ago(readAt, context.now())}`),
      activeFilters(filters),
      choices("shared", [
        [undefined, "All"],
        ["true", "Shared"],
      ]),
    ];
    return panel("Tables", controls, table(COLUMNS, page.items, whenEmpty), pageLinks(page));
  };
}

/**
 * @param {TableRow} row
 * @returns {Content}
 */
function nameCell({ catalog, table_identifier: id, shared, differs_only_in_case }) {
  const href = hrefWith({ catalog, table_namespace: id.namespace, table_name: id.name });
  return [
    link(href, tableName(id)),
    " ",
    shared && badge("shared"),
    differs_only_in_case && note("Another table's name differs only in case."),
  ];
}

/** @param {TableRow} row */
function streamsCell({ streams, stream_count }) {
  const unlisted = stream_count - streams.length;
  return [streams.map((id) => el("div", {}, streamLink(id))), unlisted > 0 && note(`and ${number(unlisted)} more`)];
}
