// The slot map: a lane for each job, over one axis of slots. Where lanes overlap, jobs share.

import { count, counted, empty, html, jobName } from "./dom.js";

const end = (range) => range.first_slot + range.slots;

const overlap = (a, b) => a.first_slot < end(b) && b.first_slot < end(a);

// As in a bdi element, a name's direction does not reach the words around it.
const isolated = (name) => `\u2068${name}\u2069`;

// Cuts a range wherever the other jobs' ranges begin or end, and says who else may use each run.
function runs(range, others) {
  const rivals = others.filter((rival) => overlap(rival, range));
  const above = rivals.filter((rival) => rival.priority > range.priority);
  const edges = [range, ...rivals]
    .flatMap((each) => [each.first_slot, end(each)])
    .filter((edge) => range.first_slot <= edge && edge <= end(range));
  const cuts = [...new Set(edges)].sort((a, b) => a - b);
  const found = [];
  for (const [index, first_slot] of cuts.slice(0, -1).entries()) {
    const piece = { first_slot, slots: cuts[index + 1] - first_slot };
    const here = (rival) => overlap(rival, piece);
    const kind = above.some(here) ? "preemptible" : rivals.some(here) ? "first" : "alone";
    if (found.at(-1)?.kind === kind) found.at(-1).slots += piece.slots;
    else found.push({ ...piece, kind });
  }
  return found.map((run) => {
    const met = (run.kind === "preemptible" ? above : rivals).filter((r) => overlap(r, run));
    return { ...run, with: new Set(met.map((rival) => rival.name)) };
  });
}

function describe(run, range) {
  const names = [...run.with];
  const who = names.length > 2 ? `${names.length} jobs` : names.map(isolated).join(" and ");
  if (range.borrowed) return "borrowed while idle";
  const standing = `at priority ${range.priority}`;
  if (run.kind === "alone") return `${standing}, its own`;
  return `${standing}, ${run.kind === "first" ? "shared with" : "preemptible by"} ${who}`;
}

function lane(job, all, total) {
  const others = all.filter((range) => range.name !== job.name);
  const place = (range) => ({
    left: `${(100 * range.first_slot) / total}%`,
    width: `${(100 * range.slots) / total}%`,
  });
  const slotsByText = new Map();
  const bars = job.ranges.flatMap((range) =>
    runs(range, others).map((run) => {
      const text = describe(run, range);
      slotsByText.set(text, (slotsByText.get(text) ?? 0) + run.slots);
      return html("div", { class: `run ${run.kind}`, style: place(run) });
    }),
  );
  const mapped = job.mapped.map((range) => html("div", { class: "mapped", style: place(range) }));
  const caption =
    [...slotsByText].map(([text, slots]) => `${counted(slots, "slot")} ${text}`).join("; ") ||
    `${job.evicted ? "Evicted" : "No slots"}: its reducers do its sums`;
  return html(
    "div",
    { class: "lane", style: { "--job": job.colour } },
    jobName(job),
    html("small", {}, caption),
    html("div", { class: "track" }, bars, mapped),
  );
}

export function slotMap({ jobs, slots: { total } }) {
  if (!total) return [empty("This fabric has no slots. Reducers do every sum.")];
  const all = jobs.flatMap((job) => job.ranges.map((range) => ({ ...range, name: job.name })));
  const parts = [4, 2, 1].find((parts) => total % parts === 0);
  const ticks = Array.from({ length: parts + 1 }, (_, index) => count((total * index) / parts));
  return [
    ...jobs.map((job) => lane(job, all, total)),
    html("div", { class: "axis" }, ticks.map((tick) => html("span", {}, tick))),
  ];
}
