// @ts-check
// Builds and updates elements. A string only ever becomes a text node or an
// attribute's value, so nothing from the fleet can be read as markup.

/** @typedef {Node|string|number|false|null|undefined} Child */
/** @typedef {Record<string, string|number|boolean|undefined>} Attributes */

const svgTags = new Set(["svg", "path"]);

/**
 * Makes an element from "tag.class.class".
 * @param {string} selector
 * @param {Attributes} attributes
 * @param {...(Child|Child[])} children
 * @returns {HTMLElement|SVGElement}
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries({ class: classes.join(" ").trim() || undefined, ...attributes })) {
    if (value !== undefined && value !== false) set(element, name, value === true ? "" : String(value));
  }
  for (const child of children.flat()) {
    if (child || child === 0) element.append(child instanceof Node ? child : String(child));
  }
  return element;
}

/** @param {Element} element @param {string} name @param {string} value */
function set(element, name, value) {
  // The content security policy forbids the style attribute, but not this.
  if (name === "style") /** @type {HTMLElement} */ (element).style.cssText = value;
  else element.setAttribute(name, value);
}

/**
 * Makes parent's children match wanted, in place, so that focus, selection and
 * scrolling survive an update. Children with an equal data-key are the same one.
 * @param {Element} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) {
    if (!keys.has(keyOf(old))) old.remove();
  }
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old || keyOf(old) !== keyOf(node)) parent.insertBefore(node, old ?? null);
    else if (old instanceof Element && node instanceof Element) updateElement(old, node);
    else if (old.nodeValue !== node.nodeValue) old.nodeValue = node.nodeValue;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {Node} node */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName} ${node.getAttribute("data-key")}` : node.nodeName;
}

/** @param {Element} old @param {Element} wanted */
function updateElement(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) set(old, name, value);
  }
  update(old, [...wanted.childNodes]);
}
