// Building elements, and updating a page in place. Strings only ever become text nodes or attribute values.

// A filter shows what the URL says, unless it was typed in since the last navigation.
let typedIn = new WeakSet();
addEventListener("input", ({ target }) => typedIn.add(target), { capture: true });
addEventListener("hashchange", () => (typedIn = new WeakSet()));

/** `h("a.button", {href}, "Edit")`. `key` names a row, `on` holds handlers, and `style` is an object. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  const {
    key,
    on = {},
    style = {},
    class: more,
    ...attributes
  } = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length || more) node.className = [...classes, more ?? ""].join(" ").trim();
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  node.key = key;
  listen(node, on);
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

/** Make `parent` show `children`. Nodes that are still wanted stay, and so do focus, selection and what was typed. */
export function patch(parent, ...children) {
  patchChildren(parent, h("div", children));
}

function listen(node, handlers) {
  for (const type of Object.keys(node.handlers ?? {})) node[`on${type}`] = null;
  for (const [type, handler] of Object.entries(handlers)) node[`on${type}`] = handler;
  node.handlers = handlers;
}

function patchChildren(parent, fresh) {
  const old = new Map(identified(parent));
  const wanted = new Map(identified(fresh));
  for (const [id, node] of old) if (!wanted.has(id)) node.remove();
  let next = parent.firstChild;
  for (const [id, node] of wanted) {
    const kept = old.get(id);
    if (kept) patchNode(kept, node);
    if (kept && kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? node, next);
  }
}

/** Without a key, a node is the nth of its kind. So a button never turns into another row's. */
function identified(parent) {
  const seen = new Map();
  return [...parent.childNodes].map((node) => {
    const kind = `${node.nodeName} ${node.key ?? node.classList?.[0] ?? ""}`;
    seen.set(kind, (seen.get(kind) ?? 0) + 1);
    return [`${seen.get(kind)} ${kind}`, node];
  });
}

function patchNode(node, fresh) {
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (name === "style") node.style.cssText = fresh.style.cssText;
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (node.type === "search" && !typedIn.has(node) && node.value !== node.defaultValue) node.value = node.defaultValue;
  listen(node, fresh.handlers);
  patchChildren(node, fresh);
}
