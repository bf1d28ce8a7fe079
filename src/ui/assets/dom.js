// Pages describe elements, and `patch` changes only what differs, so focus, selection and scrolling outlast an update.
// A string is always a text node: nothing here parses markup.

const SVG = "http://www.w3.org/2000/svg";
const described = new WeakMap();

// `h("a.open", { href }, "text")`. Beside attributes and `on...` handlers there are `key`, which follows an element as
// its place changes, and `after`, which is called with the element each time that it has been patched.
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = rest[0]?.constructor === Object && !("tag" in rest[0]);
  const { key, after, ...props } = hasProps ? rest.shift() : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, key, after, props, children: rest };
}

export function patch(parent, children) {
  const focused = document.activeElement;
  const hooks = [];
  patchChildren(parent, children, hooks);
  // Moving an element takes its focus away.
  if (focused?.isConnected && focused !== document.activeElement) focused.focus({ preventScroll: true });
  hooks.forEach((hook) => hook());
}

function patchChildren(parent, children, hooks) {
  const [keyed, plain] = [new Map(), []];
  for (const node of parent.childNodes) {
    const key = described.get(node)?.key;
    if (key === undefined) plain.push(node);
    else keyed.set(key, node);
  }
  const wanted = [children].flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false);
  const nodes = wanted.map((child) => {
    const old = child.key === undefined ? plain.shift() : keyed.get(child.key);
    keyed.delete(child.key);
    return child.tag ? patchElement(parent, old, child, hooks) : patchText(old, String(child));
  });
  const kept = new Set(nodes);
  [...parent.childNodes].filter((node) => !kept.has(node)).forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function patchText(old, text) {
  if (old?.nodeType !== Node.TEXT_NODE) return document.createTextNode(text);
  if (old.data !== text) old.data = text;
  return old;
}

function patchElement(parent, old, wanted, hooks) {
  const before = described.get(old)?.tag === wanted.tag ? described.get(old) : null;
  const element = before ? old : document.createElementNS(wanted.tag === "svg" ? SVG : parent.namespaceURI, wanted.tag);
  for (const name of Object.keys({ ...before?.props, ...wanted.props })) {
    const value = wanted.props[name] ?? null;
    if (name.startsWith("on")) element[name] = value;
    else if (name === "value") element.value = element === document.activeElement ? element.value : value;
    else if (value === null || value === false) element.removeAttribute(name);
    else if (value !== before?.props[name]) element.setAttribute(name, value);
  }
  described.set(element, wanted);
  patchChildren(element, wanted.children, hooks);
  if (wanted.after) hooks.push(() => wanted.after(element));
  return element;
}
