// Shows a listing a page at a time. The page's token is a parameter of the address.

/** @import { Query } from "./client.js" */
/** @import { Context } from "./screens.js" */
/** @import { Page } from "./types.js" */

import { currentAddress, hrefOf } from "./address.js";
import { el } from "./dom.js";
import { link } from "./widgets.js";

export const ROWS_PER_PAGE = 25;

/**
 * Reads the page that the address names. If its rows have all gone, it turns to the first page.
 * @template T
 * @param {Context} context
 * @param {string[]} path
 * @param {Query} query
 * @param {string} parameter
 * @returns {Promise<Page<T>>}
 */
export async function readPage({ address, read }, path, query = {}, parameter = "page") {
  const token = address[parameter];
  /** @type {Page<T>} */
  const page = await read(path, { ...query, limit: ROWS_PER_PAGE, page_token: token });
  const hasGone = token && page.items.length === 0 && !page.next_page_token;
  if (hasGone && currentAddress()[parameter] === token) location.replace(hrefOfPage(parameter));
  return page;
}

/**
 * @param {Page<unknown>} page
 * @param {string} parameter
 */
export function pageLinks(page, parameter = "page") {
  const first = currentAddress()[parameter] && link(hrefOfPage(parameter), "First page");
  const next = page.next_page_token && link(hrefOfPage(parameter, page.next_page_token), "Next page");
  return (first || next) && el("footer", {}, first, next);
}

/**
 * @param {string} parameter
 * @param {string} [token]
 */
const hrefOfPage = (parameter, token) => hrefOf({ ...currentAddress(), [parameter]: token });
