// Small helpers. Text from the rig or its users only ever enters the page as text nodes.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Messages quote commands in backticks.
export const prose = (text) => text.split("`").map((part, place) => (place % 2 ? element("code", {}, part) : part));

export function say(node, text, level = "") {
  if (node.textContent !== text) node.textContent = text;
  if (node.dataset.level !== level) node.dataset.level = level;
}

// Rebuilds a node only when its data changes, so that clicks, selections and screen readers are left alone.
const shown = new WeakMap();
export function fill(node, data, children) {
  const key = JSON.stringify(data);
  if (shown.get(node) !== key) node.replaceChildren(...children(data));
  shown.set(node, key);
}

export const words = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
export const count = (number) => Math.round(number).toLocaleString("en");
export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

export function signed(value, digits = 0) {
  const size = Math.abs(value).toFixed(digits);
  return (+size ? (value < 0 ? "−" : "+") : "") + size;
}

export async function ask(path, body) {
  const sent = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(path, { ...sent, signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
