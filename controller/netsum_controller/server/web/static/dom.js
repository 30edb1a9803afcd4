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

// Makes a node's children like another's, in place, so that the keyboard's focus stays put.
function patch(node, fresh) {
  const wanted = [...fresh.childNodes];
  for (const [index, child] of wanted.entries()) {
    const old = node.childNodes[index];
    if (!old) node.append(child);
    else if (old.isEqualNode(child)) continue;
    else if (old.nodeName !== child.nodeName || !child.attributes) old.replaceWith(child);
    else {
      for (const name of old.getAttributeNames()) {
        if (!child.hasAttribute(name)) old.removeAttribute(name);
      }
      for (const { name, value } of child.attributes) {
        // The content policy lets a style be set as a property, and not as an attribute.
        if (name === "style") old.style.cssText = value;
        else old.setAttribute(name, value);
      }
      patch(old, child);
    }
  }
  while (node.childNodes.length > wanted.length) node.lastChild.remove();
}

// Sets an element's content, but first gives the reader time to copy a selection.
export function fill(id, ...children) {
  const node = byId(id);
  const selection = getSelection();
  const recent = performance.now() - selectedAt < COPYING_MS;
  const selecting = recent && !selection.isCollapsed && node.contains(selection.anchorNode);
  if (!selecting) patch(node, html("div", {}, ...children));
}

export const empty = (...text) => html("p", { class: "empty" }, ...text);

export const tag = (kind, text) => html("span", { class: `tag ${kind}` }, text);

// A name is never cut short: names often differ only at their end.
export const jobName = ({ name, colour }) =>
  html("span", { class: "job", style: { "--job": colour } }, html("bdi", {}, name));

// Each column has a name and a function of an item, and the first names the row. A narrow screen
// shows each row as a card. `below` may give a line that spans the row.
export function table(items, columns, below = () => null) {
  const names = Object.keys(columns);
  const cell = (item, name, index) =>
    index === 0
      ? html("th", { scope: "row" }, columns[name](item))
      : html("td", { "data-column": name }, columns[name](item) || "–");
  const rows = (item, line = below(item)) => [
    html("tr", {}, names.map((name, index) => cell(item, name, index))),
    line && html("tr", { class: "below" }, html("td", { colspan: names.length }, line)),
  ];
  return html(
    "table",
    {},
    html("thead", {}, html("tr", {}, names.map((name) => html("th", { scope: "col" }, name)))),
    items.map((item) => html("tbody", {}, rows(item))),
  );
}

export const count = (number) => Math.round(number).toLocaleString("en");

export const counted = (number, word) => `${count(number)} ${word}${number === 1 ? "" : "s"}`;

export const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");

export const clock = (time) => new Date(1000 * time).toLocaleTimeString("en-GB");

const DAY = { day: "numeric", month: "short", year: "numeric" };

// The date and time, in the reader's time zone.
export function moment(time) {
  const date = new Date(1000 * time);
  const day = html("span", {}, `${date.toLocaleDateString("en-GB", DAY)},`);
  return html("time", { datetime: date.toISOString() }, day, " ", html("span", {}, clock(time)));
}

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
