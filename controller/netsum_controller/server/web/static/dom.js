// Elements and numbers. Every string becomes a text node, never markup.

function build(node, attributes, children) {
  const { style = {}, ...plain } = attributes;
  for (const [name, value] of Object.entries(plain)) node.setAttribute(name, value);
  for (const [name, value] of Object.entries(style)) node.style.setProperty(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

export const html = (tag, attributes, ...children) =>
  build(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const byId = (id) => document.getElementById(id);

const COPYING_MS = 5000;
let selectedAt = -Infinity;
document.addEventListener("selectionchange", () => (selectedAt = performance.now()));

// Leaves alone what has not changed, and gives the reader time to copy a selection.
export function fill(id, ...children) {
  const node = byId(id);
  const fresh = build(node.cloneNode(), {}, children);
  const selection = getSelection();
  const recent = performance.now() - selectedAt < COPYING_MS;
  const selecting = recent && !selection.isCollapsed && node.contains(selection.anchorNode);
  if (!selecting && !fresh.isEqualNode(node)) node.replaceChildren(...fresh.childNodes);
}

export const empty = (...text) => html("p", { class: "empty" }, ...text);

export const tag = (kind, text) => html("span", { class: `tag ${kind}` }, text);

export const jobName = (job) =>
  html("bdi", { class: "job", title: job.name, style: { "--job": job.colour } }, job.name);

export const count = (number) => Math.round(number).toLocaleString("en");

export const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

export const clock = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");

export function byteRate(rate) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, rate / 0.9995)) / 3));
  const scaled = power ? Number((rate / 1000 ** power).toPrecision(3)) : Math.round(rate);
  return `${scaled} ${["", "k", "M", "G", "T"][power]}B/s`;
}

export const eventRate = (rate) => `${rate < 10 ? Number(rate.toFixed(1)) : count(rate)}/s`;

export function duration(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes === 0) return `${Math.floor(seconds)} s`;
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}
