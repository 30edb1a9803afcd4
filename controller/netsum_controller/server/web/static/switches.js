// The list of switches: those in trouble first, and then by share.

import { byteRate, count, html, percent, tag } from "./dom.js";

const names = new Intl.Collator("en", { numeric: true });
const trouble = (each) => 2 * !each.up + each.slow;

// Loads change with every update, so rows that were sorted by them would never rest.
const inOrder = (a, b) =>
  trouble(b) - trouble(a) || b.share - a.share || names.compare(a.name, b.name);

function health({ up, slow }) {
  if (!up) return tag("failure", "down");
  return slow ? tag("warning", "slow") : "up";
}

function row(each, largest) {
  const { name, role, host, job, groups, share, problem, up } = each;
  const place = [role, host && ` on ${host}`, job && " for "].join("");
  const bar = html("i", { style: { "--part": `${largest && (100 * share) / largest}%` } });
  const use = groups ? `${percent(share, 1)} share` : "unused";
  return html(
    "li",
    {},
    html("bdi", {}, name),
    html("span", { class: "place" }, place, html("bdi", {}, job)),
    html("span", { class: "share" }, bar, html("span", {}, use)),
    html("span", { class: "load" }, up && groups ? byteRate(each.bytes_per_second) : "–"),
    html("span", { class: "health" }, health(each)),
    problem && html("small", {}, problem),
  );
}

export function switchRows({ switches }) {
  const largest = Math.max(...switches.map((each) => each.share));
  return switches.toSorted(inOrder).map((each) => row(each, largest));
}

export function poolSummary({ switches }) {
  const counted = Object.entries({
    "in all": () => true,
    spare: (each) => each.role === "spare",
    slow: (each) => each.slow,
    down: (each) => !each.up,
  }).map(([what, test]) => [switches.filter(test).length, what]);
  return counted.flatMap(([number, what]) => (number ? `${count(number)} ${what}` : [])).join(", ");
}
