// Building and updating the page. Text only ever becomes text nodes.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {Child[]} Children */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

const HANDLERS = /** @type {const} */ (["onclick", "onchange", "oninput", "onsubmit"]);

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child || child === 0 ? [document.createTextNode(String(child))] : [];
}

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Children} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Reflect.set(element, name, value);
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value !== undefined) element.setAttribute(name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} attributes @param {Children} children
 */
export function h(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Children} children */
export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes `parent` show `children`, changing as little as it can, so that focus and selected text
 * survive. Elements with different `data-key`s are never taken for each other.
 * @param {Element} parent @param {Children} children
 */
export function update(parent, ...children) {
  const [wanted, present] = [nodes(children), [...parent.childNodes]];
  for (const [index, node] of wanted.entries()) {
    const old = present[index];
    if (!old) parent.append(node);
    else if (old instanceof Element && node instanceof Element && isSame(old, node)) {
      copy(old, node);
    } else if (!(old instanceof Text && old.isEqualNode(node))) old.replaceWith(node);
  }
  for (const old of present.slice(wanted.length)) old.remove();
}

/** @param {Element} one @param {Element} other */
function isSame(one, other) {
  return (
    one.tagName === other.tagName && one.getAttribute("data-key") === other.getAttribute("data-key")
  );
}

/** @param {Element} to @param {Element} from */
function copy(to, from) {
  for (const name of to.getAttributeNames()) {
    // `aria-busy` belongs to the work that the element has started, which outlasts an update.
    if (!from.hasAttribute(name) && name !== "aria-busy") to.removeAttribute(name);
  }
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
  for (const name of HANDLERS) Reflect.set(to, name, Reflect.get(from, name));
  if (to instanceof HTMLInputElement) to.checked = from.hasAttribute("checked");
  update(to, [...from.childNodes]);
}

/** Has the browser save a file. @param {string} name @param {Blob} content */
export function saveAs(name, content) {
  const href = URL.createObjectURL(content);
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
