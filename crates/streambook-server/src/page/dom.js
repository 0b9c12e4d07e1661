// Builds and updates elements. A string only ever becomes a text node.

/** @typedef {Node | string | false | null | undefined | ContentList} Content */
/** @typedef {{ [position: number]: Content, flat: unknown }} ContentList JSDoc cannot say `Content[]` within `Content`. */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const SVG_TAGS = ["svg", "path"];

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/**
 * Makes an element. An attribute that is false or undefined is left out.
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Content} children
 * @returns {Element}
 */
export function el(tag, attributes, ...children) {
  const isSvg = SVG_TAGS.includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...flatten(children));
  return element;
}

/**
 * @param {Content} content
 * @returns {(Node | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  return content instanceof Node || (typeof content === "string" && content) ? [content] : [];
}

/**
 * Gives `parent` this content. Elements stay in place where they can, with their focus and selection.
 * @param {Element} parent
 * @param {...Content} content
 */
export function update(parent, ...content) {
  const focusedHref = () => document.activeElement?.getAttribute("href");
  const focused = parent.contains(document.activeElement) && focusedHref();
  updateChildren(parent, el("div", {}, content));
  // The focus follows a link whose row has moved.
  if (focused && focusedHref() !== focused) {
    const moved = [...parent.querySelectorAll("a")].find((link) => link.getAttribute("href") === focused);
    moved?.focus({ preventScroll: true });
  }
}

/**
 * @param {Element} parent
 * @param {Element} wanted
 */
function updateChildren(parent, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, position) => {
    const old = parent.childNodes[position];
    if (!old) {
      parent.append(child);
    } else if (old instanceof Element && child instanceof Element && old.tagName === child.tagName) {
      updateAttributes(old, child);
      updateChildren(old, child);
    } else if (!old.isEqualNode(child)) {
      old.replaceWith(child);
    }
  });
  while (parent.childNodes.length > children.length) parent.lastChild?.remove();
}

/**
 * @param {Element} element
 * @param {Element} wanted
 */
function updateAttributes(element, wanted) {
  for (const name of element.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) element.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (element.getAttribute(name) !== value) element.setAttribute(name, value);
  }
}
