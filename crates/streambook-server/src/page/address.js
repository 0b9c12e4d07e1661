// The address holds the whole view, as parameters after its `#`.

/** @typedef {Record<string, string | undefined>} Address */

/** @returns {Address} */
export const currentAddress = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Address} address */
export function hrefOf(address) {
  const parameters = new URLSearchParams();
  for (const [name, value] of Object.entries(address)) {
    if (value) parameters.set(name, value);
  }
  return `#${parameters}`;
}

/**
 * Links to another screen, of the same tenant and moment.
 * @param {Address} screen
 */
export function hrefTo(screen) {
  const { tenant, at } = currentAddress();
  return hrefOf({ tenant, at, ...screen });
}

/**
 * Links to this screen with some parameters changed, and its main list on the first page.
 * @param {Address} change
 */
export const hrefWith = (change) => hrefOf({ ...currentAddress(), page: undefined, ...change });
